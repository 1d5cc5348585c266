//! The real agents, in containers with no network. `.ci/setup/90-agents` installs them.

use super::trajectory::assert_valid;
use super::wire::{Said, run_and_finish, solver};
use super::*;

pub fn tools() -> String {
    std::env::var("UNIRUN_TOOLS").expect("UNIRUN_TOOLS names the directory with the agents")
}

pub fn agent(name: &str) -> Value {
    let pi = json!({"name": "pi", "files": {"pi": format!("{}/pi", tools())}, "program": ["/opt/agent/pi/bin/node", "/opt/agent/pi/pi4py/_vendor/npm_runtime/cli.mjs"]});
    if name == "pi" { pi } else { json!({"name": name}) }
}

fn run(project: &Project, model: &Model) -> RunOutput {
    let mut command = project.run_command(Some(model), &["--concurrency=2"]);
    project.ran(command.env("XDG_DATA_HOME", tools()).output().unwrap())
}

/// The task's id is in its prompt, and selects the behaviour of `scripted_model`.
fn row(id: &str) -> Value {
    let long = if id == "right" { "Take care. ".repeat(13_000) } else { String::new() };
    let prompt = json!([{"role": "system", "content": "Be brief."}, {"role": "user", "content": format!("--<{id}> {long}")}]);
    with(task(id, json!([])), json!({"prompt": prompt, "max_turns": 3}))
}

fn scripted_model() -> Model {
    Model::new(|request| {
        let is = |id: &str| request.text.contains(&format!("--<{id}>"));
        let has_begun = wire::results(request) > 0;
        if is("outage") && has_begun {
            return Reply::status(503, "down");
        }
        let mut request = request.clone();
        if is("endless") {
            let id = format!("call_{}", request.number);
            request.body["messages"] = json!([]);
            let reply = run_and_finish(&request, &format!("echo {id}"));
            return Reply { body: reply.body.replace("call_0", &id), ..reply };
        }
        run_and_finish(
            &request,
            if is("wrong") { "echo 7 > answer" } else { "echo 42 > answer; echo written" },
        )
    })
}

fn run_task(name: &str, id: &str, model: &Model) -> (RunOutput, Project) {
    let config = json!({"agent": with(agent(name), json!({"model": {"max_retries": 0}}))});
    let project = Project::new(Provider::Docker, config, &[row(id)]);
    let ran = run(&project, model);
    assert!(model.requests().iter().all(|request| request.body["model"] == "m"));
    assert_valid(&ran);
    (ran, project)
}

fn a_wrong_answer_scores_zero(name: &str) {
    let (ran, _project) = run_task(name, "wrong", &scripted_model());
    assert_ends(&ran, "wrong", json!(0.0), json!("finished"));
}

fn max_turns_stops_the_agent(name: &str) {
    let (ran, _project) = run_task(name, "endless", &scripted_model());
    assert_ends(&ran, "endless", json!(0.0), json!("max_turns"));
}

fn an_outage_is_a_model_error(name: &str) {
    let (ran, _project) = run_task(name, "outage", &scripted_model());
    assert_ends(&ran, "outage", json!("model"), Value::Null);
}

fn a_solved_task_has_a_trajectory_and_logs(name: &str) {
    let (ran, _project) = run_task(name, "right", &scripted_model());
    assert_solved(&ran, "right");

    let trajectory = std::fs::read_to_string(ran.episode("right").join("trajectory.json")).unwrap();
    assert_has!(trajectory, "Be brief.", "source_call_id", "written");
    let logs = ran.episode("right").join("artifacts/agent/logs");
    let found = std::process::Command::new("grep").args(["-rq", "echo 42"]).arg(logs).status();
    assert!(found.unwrap().success(), "the agent's log was not saved");
}

fn a_context_that_compaction_cannot_fix_is_a_token_limit(name: &str) {
    let full = Model::new(|request| match request.number {
        0 => run_and_finish(request, "true"),
        _ => Reply::status(400, json!({"error": {"message": "prompt is too long: 9 tokens > 8"}})),
    });
    let (ran, _project) = run_task(name, "full", &full);
    assert_ends(&ran, "full", json!(0.0), json!("token_limit"));
}

fn the_conversation_continues_in_the_next_step(name: &str) {
    let config = json!({"name": "harbor", "resume_trajectory": true, "agent": agent(name), "run": {"dataset": "tasks"}});
    let project = Project::new(Provider::Docker, config, &[]);
    let manifest =
        "steps = [{name = 'one'}, {name = 'two'}]\n[environment]\nnetwork_mode = 'no-network'";
    project.write("tasks/t/task.toml", manifest);
    project.write("tasks/t/tests/test.sh", "echo 1 > /logs/verifier/reward.txt");
    for step in ["one", "two"] {
        project.write(&format!("tasks/t/steps/{step}/instruction.md"), format!("Do part {step}."));
    }
    let model = Model::new(|request| run_and_finish(request, "echo result-$((6 * 7))"));
    let ran = run(&project, &model).exits(0);
    assert_ends(&ran, "t", json!(1.0), json!("finished"));
    assert_has!(model.requests().pop().unwrap().text, "Do part one.", "result-42", "Do part two.");
    assert_valid(&ran);
}

/// Makes each function a test for each preset.
macro_rules! on_presets {
    ([$($preset:ident),+] $tests:tt) => { $(on_presets!($preset $tests);)+ };
    ($preset:ident { $($test:ident),+ $(,)? }) => {
        mod $preset {$(
            #[test]
            #[ignore = "needs Docker and the agent"]
            fn $test() {
                super::$test(stringify!($preset));
            }
        )+}
    };
}

mod resuming {
    use super::*;

    on_presets!([claude_code, codex, pi] { the_conversation_continues_in_the_next_step });
}

on_presets!([mini_swe_agent, claude_code, codex, pi] {
    a_solved_task_has_a_trajectory_and_logs,
    a_wrong_answer_scores_zero,
    max_turns_stops_the_agent,
    an_outage_is_a_model_error,
    a_context_that_compaction_cannot_fix_is_a_token_limit,
});

#[test]
#[ignore = "needs Docker and the agent"]
fn the_demo_is_graded_alike_under_react_and_mini_swe_agent() {
    let solved = Project::empty();
    let demo = [
        "run",
        "--config",
        &bundled("configs/demo.yaml"),
        "--out=out",
        "--agent=oracle",
        "--limit=4",
    ];
    let oracle = solved.unirun(&demo).exits(0);
    // The model reproduces the reference solution's files, except for the last task.
    let mut scripts = Vec::new();
    for result in oracle.results() {
        let id = result["task_id"].as_str().unwrap();
        let prompt = std::fs::read_to_string(format!("datasets/demo/{id}/prompt.md")).unwrap();
        let archive = std::fs::read(oracle.episode(id).join("artifacts/submission.tar")).unwrap();
        let encoded = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, archive);
        let quoted = Value::from(prompt.trim()).to_string();
        scripts.push((
            quoted.trim_matches('"').to_string(),
            format!("rm -rf ./*; echo {encoded} | base64 -d | tar x"),
        ));
    }
    scripts[3].1 = "true".into();
    let model = Model::new(move |request| {
        let script = scripts.iter().find(|(prompt, _)| request.text.contains(prompt)).unwrap();
        run_and_finish(request, &script.1)
    });
    let rewards = ["react", "mini_swe_agent"].map(|name| {
        let config =
            json!({"agent": agent(name), "run": {"dataset": bundled("datasets/demo"), "limit": 4}});
        run(&Project::new(Provider::Docker, config, &[]), &model).exits(0).rewards()
    });
    assert_eq!(rewards, [[1.0, 1.0, 1.0, 0.0].map(Some); 2]);
}

#[test]
fn a_preset_that_is_not_installed_stops_the_run() {
    let rows = [task("t", json!([]))];
    let missing = Project::new(Provider::Local, json!({"agent": {"name": "codex"}}), &rows);
    let model = solver();
    let mut command = missing.run_command(Some(&model), &[]);
    let ran = missing.ran(command.env("XDG_DATA_HOME", missing.path("none")).output().unwrap());
    assert_has!(ran.exits(2).stderr, "unirun install-agent codex");
}

#[test]
fn an_agent_installed_for_another_processor_is_an_error_with_advice() {
    let config = json!({"agent": {"name": "codex"}});
    let (project, model) =
        (Project::new(Provider::Native, config, &[task("t", json!([]))]), solver());
    let mut program = std::fs::read("/bin/true").unwrap();
    // The processor in the ELF header becomes s390x.
    program[18] = 22;
    let path = "data/unirun/agents/codex/current/codex_cli_bin/bin/codex";
    project.write(path, program);
    let executable = std::os::unix::fs::PermissionsExt::from_mode(0o755);
    std::fs::set_permissions(project.path(path), executable).unwrap();
    let mut command = project.run_command(Some(&model), &[]);
    let ran = project.ran(command.env("XDG_DATA_HOME", project.path("data")).output().unwrap());
    assert_has!(ran.exits(3).result("t")["error"], "sandbox", "install-agent codex --platform");
}

#[test]
fn an_agent_is_installed_from_the_wheel_for_the_sandboxs_platform() {
    let project = Project::empty();
    // This stands in for pip, whose last argument is the target directory.
    let pip = "#!/bin/sh\nfor dir; do :; done\nmkdir -p $dir/codex_cli_bin/bin\n\
               echo \"$@\" > $dir/codex_cli_bin/bin/codex";
    project.write("pip", pip);
    let mut install = std::process::Command::new("install");
    assert!(
        install
            .args(["-D", "pip", "bin/python3"])
            .current_dir(project.path(""))
            .status()
            .unwrap()
            .success()
    );
    for (platform, processor) in [("linux/arm64", "aarch64"), ("linux/amd64", "x86_64")] {
        let mut command = project.command(&["install-agent", "codex", "--platform", platform]);
        command.env("PATH", format!("{}:/usr/bin:/bin", project.path("bin").display()));
        project.ran(command.env("XDG_DATA_HOME", project.path("data")).output().unwrap()).exits(0);
        let program = project.path("data/unirun/agents/codex/current/codex_cli_bin/bin/codex");
        assert_has!(
            std::fs::read_to_string(program).unwrap(),
            format!("manylinux_2_17_{processor}")
        );
    }
}

cases!(a_preset_that_gets_no_reply_is_an_error {
    crash: ("sys.exit('no config')", "sandbox", "no config"),
    rejected_request: ("post(ask())", "model", "unsupported"),
});

fn a_preset_that_gets_no_reply_is_an_error(code: &str, kind: &str, cause: &str) {
    let model = Model::new(|_| Reply::status(400, "unsupported parameter"));
    let agent = json!({"name": "pi", "program": program("t", code)["agent"]["command"]});
    let project = Project::new(Provider::Local, json!({"agent": agent}), &[task("t", json!([]))]);
    let ran = project.run_with(&model, &[]).exits(3);
    assert_ends(&ran, "t", json!(kind), Value::Null);
    assert_has!(ran.result("t")["error"], cause);
}

on_providers!([native] {
    a_preset_activates_the_environment_in_opt_miniconda3,
    a_preset_activates_the_environment_in_opt_conda,
});

fn a_preset_activates_the_environment_in_opt_miniconda3(provider: Provider) {
    assert_activates_conda(provider, "/opt/miniconda3");
}

fn a_preset_activates_the_environment_in_opt_conda(provider: Provider) {
    assert_activates_conda(provider, "/opt/conda");
}

fn assert_activates_conda(provider: Provider, root: &str) {
    let code = "post(ask()); print(os.environ['CONDA_PREFIX'])";
    let agent = json!({"name": "pi", "files": {root: "conda"}, "program": program("t", code)["agent"]["command"]});
    let project = Project::new(provider, json!({"agent": agent}), &[task("t", json!([]))]);
    project.write("conda/envs/testbed/bin/tool", "");
    let ran = project.run_with(&Model::new(|request| Said("", None).to(request)), &[]).exits(0);
    assert_eq!(ran.result("t")["agent_output"], format!("{root}/envs/testbed"));
}

cases!(the_status_from_uni_agents_driver_sets_the_stop_reason {
    submitted: (json!([]), 1.0, "finished"),
    error: (json!([1]), 0.0, "failed"),
});

fn the_status_from_uni_agents_driver_sets_the_stop_reason(
    prompt: Value,
    reward: f64,
    stop_reason: &str,
) {
    let driver = r#"
order = json.load(sys.stdin)
assert order["gateway_url"] == os.environ["OPENAI_BASE_URL"] and order["agent"] == {"step_limit": 7}
post(ask()); solve()
print(json.dumps({"exit_status": "Submitted" if order["task"] == "[]" else "Error", "submission": ""}))"#;
    let agent = json!({"name": "mini_swe_agent", "step_limit": 7, "run_timeout": 60, "conda_env": "base",
        "files": {"driver.py": "driver.py"}, "tool_python": "python3", "run_agent_script": "/opt/agent/driver.py"});
    let rows = [task("t", prompt)];
    let project = Project::new(Provider::Local, json!({"agent": agent}), &rows);
    project.write("driver.py", format!("{CLIENT}{driver}"));
    let ran = project.run_with(&Model::new(|request| Said("", None).to(request)), &[]).exits(0);
    assert_ends(&ran, "t", json!(reward), json!(stop_reason));
}
