//! The `command` agent in each sort of sandbox.

use super::wire::Said;
use super::*;
use crate::support::project::KEY;

on_providers!([local, native, docker, docker_writable] {
    it_reaches_the_model_without_the_key_and_the_grader_does_not,
    it_brings_its_files_and_leaves_its_logs,
});
mod pods {
    use super::*;
    on_providers!([kubernetes] {
        it_reaches_the_model_without_the_key_and_the_grader_does_not,
        its_program_comes_from_a_read_only_volume,
    });
}
mod reuse {
    use super::*;
    on_providers!([native, docker] { a_sandbox_that_used_the_proxy_is_reused });
}

fn it_reaches_the_model_without_the_key_and_the_grader_does_not(provider: Provider) {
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

fn it_brings_its_files_and_leaves_its_logs(provider: Provider) {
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

fn its_program_comes_from_a_read_only_volume(provider: Provider) {
    let project = Project::empty();
    project.write("mine/run.sh", "touch /opt/mine/new || echo 42 > answer");
    let agent = json!({"name": "command", "command": ["sh", "/opt/mine/run.sh"]});
    for (kind, code) in [("hostPath", 0), ("host_path", 2)] {
        let volumes = json!({"/opt/mine": {kind: {"path": project.path("mine")}}});
        let config = json!({"agent": agent, "sandbox": {"sandbox_kwargs": {"volumes": volumes}}});
        let project = Project::new(provider, config, &[task("t", json!([]))]);
        match project.run(&[]).exits(code) {
            ran if code == 0 => assert_solved(&ran, "t"),
            ran => assert_has!(ran.stderr, "expected a volume's source"),
        }
    }
}

fn a_sandbox_that_used_the_proxy_is_reused(provider: Provider) {
    let code = "post(ask()); post(ask(stream=True))\nprint(open('/proc/1/stat').read().split()[21])\nsolve()";
    let project = Project::new(provider, json!({}), &[program("t", code)]);
    let model = Model::new(|request| Said("", None).to(request));
    let ran = project.run_with(&model, &["--samples=3", "--concurrency=1"]).exits(0);
    let births: Vec<_> =
        ran.results().iter().map(|result| result["agent_output"].clone()).collect();
    assert_eq!(
        (ran.rewards(), &births[1], &births[2]),
        (vec![Some(1.0); 3], &births[0], &births[0])
    );
}

#[test]
fn a_program_that_never_starts_or_never_calls_the_model_is_not_scored() {
    let row = |id, command: &[&str]| {
        with(task(id, json!([])), json!({"agent": {"name": "command", "command": command}}))
    };
    let rows = [
        row("missing", &["no-such-program"]),
        row("wrapped", &["sh", "-c", "no-such-program"]),
        with(row("silent", &["sleep", "600"]), json!({"timeout": 1})),
    ];
    let project = Project::local(&rows);
    let ran = project.run(&[]).exits(3);
    for (id, kind) in [("missing", "sandbox"), ("wrapped", "sandbox"), ("silent", "model")] {
        assert_ends(&ran, id, json!(kind), Value::Null);
    }
}

#[test]
fn a_model_is_needed_only_if_it_is_called() {
    let project = Project::local(&[program("t", "post(ask())")]);
    assert_has!(
        project.unirun(&["run", "--config=config.yaml"]).exits(2).stderr,
        "give --base-url"
    );
}

#[test]
fn its_files_are_the_operators_and_never_hold_the_dataset() {
    let agent =
        |more| json!({"agent": with(json!({"name": "command", "command": ["true"]}), more)});
    for (config, row, problem) in [
        (json!({"files": {"all": "."}}), json!({}), "would show"),
        (json!({"files": {"run.py": "print(1)"}}), json!({}), "can't find"),
        (json!({}), json!({"files": ["/etc"]}), "a row can't set this"),
        (json!({}), json!({"env": {"A": "b"}}), "a row can't set this"),
    ] {
        let project =
            Project::new(Provider::Local, agent(config), &[with(task("t", json!([])), agent(row))]);
        assert_has!(project.run(&[]).exits(2).stderr, problem);
    }
}
