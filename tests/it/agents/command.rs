//! The `command` agent in each kind of sandbox.

use super::wire::Said;
use super::*;
use crate::support::project::KEY;

on_providers!([local, native, native_image, docker, docker_writable] {
    only_the_agent_reaches_the_model_and_never_sees_the_key,
    the_agents_files_are_mounted_and_its_logs_are_saved,
});
mod pods {
    use super::*;
    on_providers!([kubernetes] {
        only_the_agent_reaches_the_model_and_never_sees_the_key,
        the_program_can_come_from_a_read_only_volume,
        an_unknown_kind_of_volume_is_rejected,
    });
}
mod reuse {
    use super::*;
    on_providers!([native, docker] { a_sandbox_that_used_the_proxy_is_reused });
}

fn only_the_agent_reaches_the_model_and_never_sees_the_key(provider: Provider) {
    let code = r#"
assert "hello" in post(ask("é" * 1_000_000))[1]
assert sys.stdin.read() == "[]"
print(os.environ)
open("url", "w").write(os.environ["OPENAI_BASE_URL"])
solve()"#;
    let closed = r#"python3 -c 'import socket; socket.create_connection(("127.0.0.1", int(open("url").read().split(":")[2][:-3])))' 2>&1 | grep -q refused || exit 1"#;
    let grading = json!({"grading": "in_place", "grader": grader(&GRADER.replacen('\n', &format!("\n{closed}\n"), 1))});
    let project = Project::new(provider, json!({}), &[with(program("t", code), grading)]);
    let ran =
        project.run_with(&Model::new(|request| Said("hello", None).to(request)), &[]).exits(0);
    assert_solved(&ran, "t");
    let variables = ran.result("t")["agent_output"].to_string();
    assert_has!(variables, "ANTHROPIC_BASE_URL", "sk-unirun-");
    assert!(!variables.contains(KEY));
}

fn the_agents_files_are_mounted_and_its_logs_are_saved(provider: Provider) {
    let script = r#"echo $WORD > answer; echo kept > "$UNIRUN_LOG_DIR/own.log"; ln -s /etc "$UNIRUN_LOG_DIR/link"; echo said"#;
    let agent = json!({"name": "command", "command": ["sh", "/opt/agent/tools/run.sh"], "files": {"tools": "mine"}, "env": {"WORD": 42}});
    let project = Project::new(provider, json!({"agent": agent}), &[task("t", json!([]))]);
    project.write("mine/run.sh", script);
    let mut from_elsewhere =
        project.command(&["run", "--config", "../config.yaml", "--out", "../out"]);
    let ran =
        project.ran(from_elsewhere.current_dir(project.path("mine")).output().unwrap()).exits(0);
    assert_solved(&ran, "t");
    let kept = ran.episode("t").join("artifacts/agent");
    let read = |name| std::fs::read_to_string(kept.join(name)).unwrap();
    assert_eq!([read("stdout.txt"), read("logs/own.log")], ["said\n", "kept\n"]);
    assert!(!kept.join("logs/link").exists());
}

/// Returns the project, and the directory that it mounts as a volume of this kind.
fn project_with_volume(provider: Provider, kind: &str) -> (Project, Project) {
    let volume = Project::empty();
    volume.write("mine/run.sh", "touch /opt/mine/new || echo 42 > answer");
    let agent = json!({"name": "command", "command": ["sh", "/opt/mine/run.sh"]});
    let volumes = json!({"/opt/mine": {kind: {"path": volume.path("mine")}}});
    let config = json!({"agent": agent, "sandbox": {"sandbox_kwargs": {"volumes": volumes}}});
    (Project::new(provider, config, &[task("t", json!([]))]), volume)
}

fn the_program_can_come_from_a_read_only_volume(provider: Provider) {
    let (project, _volume) = project_with_volume(provider, "hostPath");
    assert_solved(&project.run(&[]).exits(0), "t");
}

fn an_unknown_kind_of_volume_is_rejected(provider: Provider) {
    let (project, _volume) = project_with_volume(provider, "host_path");
    assert_has!(project.run(&[]).exits(2).stderr, "expected a volume source");
}

fn a_sandbox_that_used_the_proxy_is_reused(provider: Provider) {
    let code = "post(ask()); post(ask(stream=True))\nprint(open('/proc/1/stat').read().split()[21])\nsolve()";
    let project = Project::new(provider, json!({}), &[program("t", code)]);
    let model = Model::new(|request| Said("", None).to(request));
    let ran = project.run_with(&model, &["--samples=3", "--concurrency=1"]).exits(0);
    let start_times: Vec<_> =
        ran.results().iter().map(|result| result["agent_output"].clone()).collect();
    assert_eq!(
        (ran.rewards(), &start_times[1], &start_times[2]),
        (vec![Some(1.0); 3], &start_times[0], &start_times[0])
    );
}

fn command_row(command: &[&str]) -> Value {
    with(task("t", json!([])), json!({"agent": {"name": "command", "command": command}}))
}

cases!(a_program_that_does_not_start_is_a_sandbox_error {
    directly: (&["no-such-program"]),
    in_a_shell: (&["sh", "-c", "no-such-program"]),
});

fn a_program_that_does_not_start_is_a_sandbox_error(command: &[&str]) {
    let project = Project::local(&[command_row(command)]);
    assert_ends(&project.run(&[]).exits(3), "t", json!("sandbox"), Value::Null);
}

#[test]
fn a_timeout_before_any_model_reply_is_a_model_error() {
    let project = Project::local(&[with(command_row(&["sleep", "600"]), json!({"timeout": 1}))]);
    assert_ends(&project.run(&[]).exits(3), "t", json!("model"), Value::Null);
}

#[test]
fn a_model_call_with_no_endpoint_stops_the_run() {
    let project = Project::local(&[program("t", "post(ask())")]);
    assert_has!(
        project.unirun(&["run", "--config=config.yaml"]).exits(2).stderr,
        "give --base-url"
    );
}

cases!(an_unsafe_or_invalid_agent_block_is_rejected {
    files_that_expose_the_dataset: (json!({"files": {"all": "."}}), json!({}), "would expose"),
    missing_file: (json!({"files": {"run.py": "print(1)"}}), json!({}), "can't find"),
    files_in_a_row: (json!({}), json!({"files": ["/etc"]}), "a row can't set this"),
    env_in_a_row: (json!({}), json!({"env": {"A": "b"}}), "a row can't set this"),
});

fn an_unsafe_or_invalid_agent_block_is_rejected(config: Value, row: Value, problem: &str) {
    let agent =
        |more| json!({"agent": with(json!({"name": "command", "command": ["true"]}), more)});
    let project =
        Project::new(Provider::Local, agent(config), &[with(task("t", json!([])), agent(row))]);
    assert_has!(project.run(&[]).exits(2).stderr, problem);
}
