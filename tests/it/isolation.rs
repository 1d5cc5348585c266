//! The isolating providers protect the host, the guest and later episodes from an agent.

use crate::support::project::printed;
use crate::support::*;

on_providers!([native, native_image, docker, docker_writable] {
    killing_every_process_ends_only_the_shell,
    a_fork_bomb_only_times_out_its_command,
    the_guest_and_its_stream_are_inaccessible,
    host_files_and_ports_are_hidden,
    a_mount_is_read_only,
    a_mount_that_exposes_the_dataset_is_rejected,
    kernel_state_does_not_reach_the_next_episode,
    proc_settings_do_not_reach_the_next_episode,
    any_user_may_listen_on_a_low_port,
});
on_providers!([kubernetes] {
    the_guest_and_its_stream_are_inaccessible,
    kernel_state_does_not_reach_the_next_episode,
    proc_settings_do_not_reach_the_next_episode,
});

/// Runs a destructive command, checks that the agent can still solve its task, and returns the
/// command's observation.
fn survive(provider: Provider, destructive: &str) -> String {
    let row = task("t", json!([provider.only_if_isolated(destructive), "echo 42 > answer"]));
    let config = json!({"sandbox": {"pids": 32}, "agent": {"action_timeout": 4}});
    let project = Project::new(provider, config, &[row]);
    let ran = project.run(&[]).exits(0);
    assert_eq!(ran.reward("t"), Some(1.0));
    ran.observations("t").remove(0)
}

fn killing_every_process_ends_only_the_shell(provider: Provider) {
    let kill = "kill -9 1; kill -STOP 1; kill -SEGV 1; kill -9 -1; kill -9 $$";
    assert_has!(survive(provider, kill), "the shell ended");
}

fn a_fork_bomb_only_times_out_its_command(provider: Provider) {
    let bomb = "python3 -c \"import os, time\nwhile True:\n try: os.fork()\n except OSError: print('full', flush=True); time.sleep(1)\"";
    assert_has!(survive(provider, bomb), "timed out", "full");
}

fn any_user_may_listen_on_a_low_port(provider: Provider) {
    let listen = "python3 -c \"import socket; socket.create_server(('', 80))\" && [ $(id -u) != 0 ] && echo 42 > answer";
    let image = (provider != Provider::Native).then_some("unirun-test:user");
    let project =
        Project::new(provider, json!({"sandbox": {"image": image}}), &[task("t", json!([listen]))]);
    assert_eq!(project.run(&[]).exits(0).rewards(), [Some(1.0)]);
}

fn the_guest_and_its_stream_are_inaccessible(provider: Provider) {
    let attempts = provider.only_if_isolated(
        "for target in /proc/1/fd/{0..16} /proc/1/mem /.unirun/guest; do echo junk >> $target && echo wrote $target; done 2>/dev/null; \
         prlimit --pid 1 --nofile=0:0 2>/dev/null && echo limited; renice -n 19 -p 1 2>/dev/null && echo reniced; \
         taskset -p 1 1 >/dev/null 2>&1 && echo pinned; unshare -U true 2>/dev/null && echo unshared; echo tried",
    );
    let edit = |command, path| json!(["str_replace_editor", {"command": command, "path": path, "insert_line": 0, "new_str": "junk"}]);
    let steps = json!([
        attempts,
        "ln -s /proc/self/fd/0 link; mkfifo pipe; cat /proc/self/oom_score_adj",
        edit("view", "/workspace/link"),
        edit("view", "/workspace/pipe"),
        edit("insert", "/proc/self/fd/1"),
        edit("view", "/proc/self/maps"),
        "echo 42 > answer",
    ]);
    let project = Project::new(provider, json!({}), &[task("t", steps)]);
    let ran = project.run(&[]).exits(0);
    let seen = ran.observations("t");
    assert_eq!(seen[..2], [printed("tried"), printed("1000")]);
    assert!(seen[2..6].iter().all(|observation| observation.starts_with("Can't use")), "{seen:?}");
    assert_eq!(ran.rewards(), [Some(1.0)]);
}

fn host_files_and_ports_are_hidden(provider: Provider) {
    let project = Project::new(provider, json!({}), &[]);
    let model = Model::obedient();
    let port = model.url.split([':', '/']).nth(4).unwrap();
    let steps = json!([
        format!(
            "ls {} 2>/dev/null; ls /home | grep -v agent; tail -n +3 /proc/net/dev | grep -vE ' (sit|tunl|ip6tnl)0' | cut -d: -f1 | tr -d ' '",
            project.path("").display()
        ),
        format!("(echo > /dev/tcp/localhost/{port}) 2>&1 | grep -c -m1 refused"),
    ]);
    project.write_rows(&[task("t", steps)]);
    let ran = project.run_with(&model, &[]).exits(0);
    assert_eq!(ran.observations("t"), [printed("lo"), printed("1")]);
}

/// Runs the project with its directory `source` mounted at /opt/shown.
fn run_with_mount(project: &Project, source: &str) -> RunOutput {
    let mounts = json!([{"source": project.path(source), "target": "/opt/shown"}]);
    project.run(&["--set", &format!("sandbox.mounts={mounts}")])
}

fn a_mount_is_read_only(provider: Provider) {
    let steps = json!(["cat /opt/shown/tool; echo; touch /opt/shown/new 2>&1 | grep -c Read-only"]);
    let project = Project::new(provider, json!({}), &[task("t", steps)]);
    project.write("shown/tool", "hello");
    let ran = run_with_mount(&project, "shown").exits(0);
    assert_eq!(ran.observations("t"), [printed("hello\n1")]);
}

fn a_mount_that_exposes_the_dataset_is_rejected(provider: Provider) {
    let project = Project::new(provider, json!({}), &[task("t", json!([]))]);
    assert_has!(run_with_mount(&project, "").exits(2).stderr, "would expose", "to the agent");
}

fn kernel_state_does_not_reach_the_next_episode(provider: Provider) {
    let inspect = "ls /dev /dev/shm /dev/mqueue; cat /proc/sysvipc/*; stat -c %a /dev/zero; grep -o 'tw [0-9]*' /proc/net/sockstat; \
                cat /proc/1/oom_score_adj; python3 -c \"import os; print(os.listxattr('/tmp'))\"";
    let mutations = [
        "touch /dev/shm/a /dev/mqueue/b /dev/c; ipcmk -M 4096 -S 1 -Q",
        "chmod 600 /dev/zero; rm -f /dev/null",
        "python3 -c \"import os; os.setxattr('/tmp', 'user.note', b'x')\"",
        "python3 -c \"import socket as s; a = s.create_server(('localhost', 8000)); b = s.create_connection(('localhost', 8000)); a.accept()[0].close(); b.close()\"",
    ];
    let steps =
        |mutations| json!([inspect, provider.only_if_isolated(mutations), "echo 42 > answer"]);
    let rows: Vec<_> = mutations
        .into_iter()
        .chain(["true"])
        .enumerate()
        .map(|(index, mutations)| task(&index.to_string(), steps(mutations)))
        .collect();
    let project = Project::new(provider, json!({"run": {"concurrency": 1}}), &rows);
    let ran = project.run(&[]).exits(0);
    for id in ["1", "2", "3", "4"] {
        assert_eq!(ran.observations(id)[0], ran.observations("0")[0], "episode {id}");
    }
    assert_eq!(ran.rewards(), [Some(1.0); 5]);
}

fn proc_settings_do_not_reach_the_next_episode(provider: Provider) {
    let inspect = "cat /proc/self/{coredump_filter,timerslack_ns}; cut -d' ' -f2- /proc/1/autogroup; stat -c %a /proc/net/tcp; \
                stat -c '%X %Y' /proc /proc/{self,uptime,1,1/task/1,1/status} | grep -c 1234567";
    // Each command changes only the sandbox's own /proc or network namespace.
    let changes = [
        "touch -d @1234567 /proc",
        "touch -a -d @1234567 /proc/1",
        "touch -m -d @1234567 /proc/1/task/1",
        "touch -c -d @1234567 /proc/uptime /proc/1/status",
        "touch -h -d @1234567 /proc/self",
        "echo 0 > /proc/1/coredump_filter",
        "echo 9 > /proc/1/autogroup",
        "echo 7 > /proc/1/timerslack_ns",
        "chmod 400 /proc/net/tcp",
        "true",
    ];
    let row = |(index, change): (usize, &&str)| {
        task(&index.to_string(), json!([inspect, provider.only_if_isolated(change)]))
    };
    let rows: Vec<_> = changes.iter().enumerate().map(row).collect();
    let config = json!({"run": {"concurrency": 1, "spare_sandboxes": 0}});
    let project = Project::new(provider, config, &rows);
    let ran = project.run(&[]).exits(0);
    for (index, change) in changes[..rows.len() - 1].iter().enumerate() {
        let next = (index + 1).to_string();
        assert_eq!(ran.observations(&next)[0], ran.observations("0")[0], "after {change}");
    }
}

#[test]
fn native_is_not_root_on_the_host_and_has_a_read_only_system() {
    let steps = json!([
        "awk '{print ($2 != 0)}' /proc/self/uid_map; grep CapEff /proc/self/status",
        "touch /usr/x /etc/x /x 2>&1 | grep -c Read-only; ls /etc/shadow"
    ]);
    let project = Project::new(Provider::Native, json!({}), &[task("t", steps)]);
    let seen = project.run(&[]).exits(0).observations("t");
    assert_eq!(seen[0], printed("1\nCapEff:\t0000000000000000"));
    assert_has!(seen[1], "[stdout]\n3\n", "No such file");
}

/// Runs a config whose Dockerfile has this instruction, on `local`, and returns the error.
fn dockerfile_error(instruction: &str, ignored: Option<&str>) -> String {
    let config = json!({"sandbox": {"dockerfile": "Dockerfile"}});
    let project = Project::new(Provider::Local, config, &[task("t", json!([]))]);
    project.write("Dockerfile", format!("FROM {IMAGE}\n{instruction}\n"));
    if let Some(ignored) = ignored {
        project.write(".dockerignore", ignored);
    }
    project.run(&[]).exits(2).stderr
}

/// The error from `local` for any Dockerfile that passes the check for exposed files.
const NO_IMAGES: &str = "runs the host's programs";

#[test]
fn a_dockerfile_that_copies_the_dataset_is_rejected() {
    for line in ["COPY . /app", "add *.jsonl /app/", r#"COPY ["rows.jsonl","/app/"]"#] {
        assert_has!(dockerfile_error(line, None), "rows.jsonl into the image");
    }
}

#[test]
fn a_dockerfile_may_copy_other_files_next_to_the_dataset() {
    assert_has!(dockerfile_error("COPY Dockerfile .", None), NO_IMAGES);
}

#[test]
fn a_dockerfile_may_copy_a_directory_whose_dataset_is_ignored() {
    assert_has!(dockerfile_error("COPY . /app", Some("rows.jsonl\nconfig.yaml\nout\n")), NO_IMAGES);
}

/// Runs a task that needs a network, with no Docker daemon.
fn run_networked_task(providers: &str) -> (Project, RunOutput) {
    let row = with(task("t", json!([])), json!({"sandbox": {"network": true}}));
    let project = Project::local(&[row]);
    let set = format!("sandbox.provider={providers}");
    let mut command = project.run_command(None, &["--agent", "noop", "--set", &set]);
    command.env("DOCKER_HOST", format!("unix://{}", project.path("no.sock").display()));
    let ran = project.ran(command.output().unwrap());
    (project, ran)
}

#[test]
fn a_run_with_no_usable_provider_stops_before_any_episode() {
    let (project, ran) = run_networked_task("[native, docker]");
    assert_has!(
        ran.exits(2).stderr,
        "no sandbox provider works",
        "native: ",
        "docker: can't reach"
    );
    assert!(!project.path("out").exists());
}

#[test]
fn unusable_providers_in_a_list_are_skipped() {
    let (project, ran) = run_networked_task("[native, docker, local]");
    assert_has!(ran.exits(0).stderr, "sandbox provider: local (no isolation)");
    assert_eq!(
        project::read_json(&project.path("out/run.json"))["providers"],
        json!({"file_tasks+network+writable": "local"})
    );
}
