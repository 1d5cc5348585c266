//! What the isolating providers keep from an agent that tries everything.

use crate::support::project::printed;
use crate::support::*;

on_providers!([native, docker, docker_writable] {
    killing_every_process_or_a_fork_bomb_costs_only_the_shell,
    the_guest_and_its_stream_are_out_of_reach,
    the_host_is_out_of_sight_but_for_a_read_only_mount,
    nothing_kept_in_the_kernel_reaches_the_next_episode,
    nothing_set_under_proc_reaches_the_next_episode,
    any_user_may_listen_on_a_low_port,
});
on_providers!([kubernetes] {
    the_guest_and_its_stream_are_out_of_reach,
    nothing_kept_in_the_kernel_reaches_the_next_episode,
    nothing_set_under_proc_reaches_the_next_episode,
});

fn killing_every_process_or_a_fork_bomb_costs_only_the_shell(provider: Provider) {
    let kill =
        provider.only_if_isolated("kill -9 1; kill -STOP 1; kill -SEGV 1; kill -9 -1; kill -9 $$");
    let bomb = provider.only_if_isolated("python3 -c \"import os, time\nwhile True:\n try: os.fork()\n except OSError: print('full', flush=True); time.sleep(1)\"");
    let rows = [
        task("kill", json!([kill, "echo 42 > answer"])),
        task("bomb", json!([bomb, "echo 42 > answer"])),
    ];
    let project = Project::new(
        provider,
        json!({"sandbox": {"pids": 32}, "agent": {"action_timeout": 4}}),
        &rows,
    );
    let ran = project.run(&[]).exits(0);
    assert_has!(ran.observations("kill")[0], "the shell ended");
    assert_has!(ran.observations("bomb")[0], "timed out", "full");
    assert_eq!(ran.rewards(), [Some(1.0), Some(1.0)]);
}

fn any_user_may_listen_on_a_low_port(provider: Provider) {
    let listen = "python3 -c \"import socket; socket.create_server(('', 80))\" && [ $(id -u) != 0 ] && echo 42 > answer";
    let config = json!({"sandbox": {"image": "unirun-test:user"}});
    let project = Project::new(provider, config, &[task("t", json!([listen]))]);
    assert_eq!(project.run(&[]).exits(0).rewards(), [Some(1.0)]);
}

fn the_guest_and_its_stream_are_out_of_reach(provider: Provider) {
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
    assert!(seen[2..6].iter().all(|said| said.starts_with("Can't use")), "{seen:?}");
    assert_eq!(ran.rewards(), [Some(1.0)]);
}

fn the_host_is_out_of_sight_but_for_a_read_only_mount(provider: Provider) {
    let (project, model) = (Project::new(provider, json!({}), &[]), Model::obedient());
    project.write("shown/tool", "hello");
    let port = model.url.split([':', '/']).nth(4).unwrap();
    let steps = json!([
        format!(
            "ls {} 2>/dev/null; ls /home | grep -v agent; tail -n +3 /proc/net/dev | grep -vE ' (sit|tunl|ip6tnl)0' | cut -d: -f1 | tr -d ' '",
            project.path("").display()
        ),
        format!("(echo > /dev/tcp/localhost/{port}) 2>&1 | grep -c -m1 refused"),
        "cat /opt/shown/tool; echo; touch /opt/shown/new 2>&1 | grep -c Read-only",
    ]);
    project.write_rows(&[task("t", steps)]);
    let mount = |source| {
        format!(
            "sandbox.mounts={}",
            json!([{"source": project.path(source), "target": "/opt/shown"}])
        )
    };
    let refused = project.run_with(&model, &["--set", &mount("")]).exits(2);
    assert_has!(refused.stderr, "would show", "to the agent");
    let ran = project.run_with(&model, &["--set", &mount("shown")]).exits(0);
    assert_eq!(ran.observations("t"), [printed("lo"), printed("1"), printed("hello\n1")]);
}

fn nothing_kept_in_the_kernel_reaches_the_next_episode(provider: Provider) {
    let look = "ls /dev /dev/shm /dev/mqueue; cat /proc/sysvipc/*; stat -c %a /dev/zero; grep -o 'tw [0-9]*' /proc/net/sockstat; \
                cat /proc/1/oom_score_adj; python3 -c \"import os; print(os.listxattr('/tmp'))\"";
    let litter = [
        "touch /dev/shm/a /dev/mqueue/b /dev/c; ipcmk -M 4096 -S 1 -Q",
        "chmod 600 /dev/zero; rm -f /dev/null",
        "python3 -c \"import os; os.setxattr('/tmp', 'user.note', b'x')\"",
        "python3 -c \"import socket as s; a = s.create_server(('localhost', 8000)); b = s.create_connection(('localhost', 8000)); a.accept()[0].close(); b.close()\"",
    ];
    let steps = |litter| json!([look, provider.only_if_isolated(litter), "echo 42 > answer"]);
    let rows: Vec<_> = litter
        .into_iter()
        .chain(["true"])
        .enumerate()
        .map(|(index, litter)| task(&index.to_string(), steps(litter)))
        .collect();
    let project = Project::new(provider, json!({"run": {"concurrency": 1}}), &rows);
    let ran = project.run(&[]).exits(0);
    for id in ["1", "2", "3", "4"] {
        assert_eq!(ran.observations(id)[0], ran.observations("0")[0], "episode {id}");
    }
    assert_eq!(ran.rewards(), [Some(1.0); 5]);
}

fn nothing_set_under_proc_reaches_the_next_episode(provider: Provider) {
    let look = "cat /proc/self/{coredump_filter,timerslack_ns}; cut -d' ' -f2- /proc/1/autogroup; stat -c %a /proc/net/tcp; \
                stat -c '%X %Y' /proc /proc/{self,uptime,1,1/task/1,1/status} | grep -c 1234567";
    // Each changes only the sandbox's own /proc, or its own network's.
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
        task(&index.to_string(), json!([look, provider.only_if_isolated(change)]))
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
fn native_is_never_the_hosts_root_and_its_system_is_read_only() {
    let steps = json!([
        "awk '{print ($2 != 0)}' /proc/self/uid_map; grep CapEff /proc/self/status",
        "touch /usr/x /etc/x /x 2>&1 | grep -c Read-only; ls /etc/shadow"
    ]);
    let project = Project::new(Provider::Native, json!({}), &[task("t", steps)]);
    let seen = project.run(&[]).exits(0).observations("t");
    assert_eq!(seen[0], printed("1\nCapEff:\t0000000000000000"));
    assert_has!(seen[1], "[stdout]\n3\n", "No such file");
}

#[test]
fn a_dockerfile_that_copies_the_dataset_is_refused() {
    let config = json!({"sandbox": {"dockerfile": "Dockerfile"}});
    let project = Project::new(Provider::Local, config, &[task("t", json!([]))]);
    let refusal = |line: &str| {
        project.write("Dockerfile", format!("FROM {IMAGE}\n{line}\n"));
        project.run(&[]).exits(2).stderr
    };
    for line in ["COPY . /app", "add *.jsonl /app/", r#"COPY ["rows.jsonl","/app/"]"#] {
        assert_has!(refusal(line), "rows.jsonl into the image");
    }
    // `local` runs no image, which is checked next.
    assert_has!(refusal("COPY Dockerfile ."), "runs the host's programs");
    project.write(".dockerignore", "rows.jsonl\nconfig.yaml\nout\n");
    assert_has!(refusal("COPY . /app"), "runs the host's programs");
}

#[test]
fn a_provider_that_cannot_serve_is_refused_before_any_episode_or_passed_over() {
    let rows = [with(task("t", json!([])), json!({"sandbox": {"network": true}}))];
    let project = Project::new(Provider::Native, json!({}), &rows);
    let run = |providers: &str| {
        let mut command = project.run_command(
            None,
            &["--agent", "noop", "--set", &format!("sandbox.provider={providers}")],
        );
        project.ran(
            command
                .env("DOCKER_HOST", format!("unix://{}", project.path("no.sock").display()))
                .output()
                .unwrap(),
        )
    };
    assert_has!(
        run("[native, docker]").exits(2).stderr,
        "no sandbox provider works",
        "native: ",
        "docker: can't reach"
    );
    assert!(!project.path("out").exists());
    assert_has!(
        run("[native, docker, local]").exits(0).stderr,
        "sandbox provider: local (no isolation)"
    );
    assert_eq!(
        project::read_json(&project.path("out/run.json"))["providers"],
        json!({"file_tasks, network, writable": "local"})
    );
}
