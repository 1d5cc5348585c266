//! The real agents, in containers with no network. `.ci/setup/60-agents` installs them.

use super::trajectory::assert_valid;
use super::wire::{Said, run_and_finish, solver};
use super::*;

fn tools() -> String {
    std::env::var("UNIRUN_TOOLS").expect("UNIRUN_TOOLS names the folder with the agents")
}

fn agent(name: &str) -> Value {
    let pi = json!({"name": "pi", "files": {"pi": format!("{}/pi", tools())}, "program": ["/opt/agent/pi/bin/node", "/opt/agent/pi/pi4py/_vendor/npm_runtime/cli.mjs"]});
    if name == "pi" { pi } else { json!({"name": name}) }
}

fn run(project: &Project, model: &Model) -> RunOutput {
    let mut command = project.run_command(Some(model), &["--concurrency=2"]);
    project.ran(command.env("XDG_DATA_HOME", tools()).output().unwrap())
}

/// One episode of each ending. The tasks' names are in their prompts, for the model to act on.
fn every_ending(name: &str) {
    let row = |id: &str| {
        let long = if id == "right" { "Take care. ".repeat(13_000) } else { String::new() };
        let prompt = json!([{"role": "system", "content": "Be brief."}, {"role": "user", "content": format!("--<{id}> {long}")}]);
        with(task(id, json!([])), json!({"prompt": prompt, "max_turns": 3}))
    };
    let model = Model::new(|request| {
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
    });
    let config = json!({"agent": with(agent(name), json!({"model": {"max_retries": 0}}))});
    let rows = ["right", "wrong", "endless", "outage"].map(row);
    let project = Project::new(Provider::Docker, config.clone(), &rows);
    let ran = run(&project, &model);
    assert_solved(&ran, "right");
    assert_ends(&ran, "wrong", json!(0.0), json!("finished"));
    assert_ends(&ran, "endless", json!(0.0), json!("max_turns"));
    assert_ends(&ran, "outage", json!("model"), Value::Null);
    assert!(model.requests().iter().all(|request| request.body["model"] == "m"));

    let trajectory = std::fs::read_to_string(ran.episode("right").join("trajectory.json")).unwrap();
    assert_has!(trajectory, "Be brief.", "source_call_id", "written");
    assert_valid(&ran);
    let logs = ran.episode("right").join("artifacts/agent/logs");
    let found = std::process::Command::new("grep").args(["-rq", "echo 42"]).arg(logs).status();
    assert!(found.unwrap().success(), "its own log is not kept");

    // No compacting helps.
    let full = Model::new(|request| match request.number {
        0 => run_and_finish(request, "true"),
        _ => Reply::status(400, json!({"error": {"message": "prompt is too long: 9 tokens > 8"}})),
    });
    let project = Project::new(Provider::Docker, config, &[row("full")]);
    assert_ends(&run(&project, &full), "full", json!(0.0), json!("token_limit"));
}

macro_rules! presets {
    ($($name:ident),+) => {$(
        #[test]
        #[ignore = "needs Docker and the agent"]
        fn $name() {
            every_ending(stringify!($name));
        }
    )+};
}
presets!(mini_swe_agent, claude_code, codex, pi);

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
    // The model leaves what the reference solution left, but for the last task.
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
fn a_preset_that_never_gets_a_reply_is_not_scored() {
    let rows = [task("t", json!([]))];
    let missing = Project::new(Provider::Local, json!({"agent": {"name": "codex"}}), &rows);
    let model = solver();
    let mut command = missing.run_command(Some(&model), &[]);
    let ran = missing.ran(command.env("XDG_DATA_HOME", missing.path("none")).output().unwrap());
    assert_has!(ran.exits(2).stderr, "unirun install-agent codex");

    let refuser = Model::new(|_| Reply::status(400, "unsupported parameter"));
    for (code, kind, cause) in
        [("sys.exit('no config')", "sandbox", "no config"), ("post(ask())", "model", "unsupported")]
    {
        let agent = json!({"name": "pi", "program": program("t", code)["agent"]["command"]});
        let project = Project::new(Provider::Local, json!({"agent": agent}), &rows);
        let ran = project.run_with(&refuser, &[]).exits(3);
        assert_ends(&ran, "t", json!(kind), Value::Null);
        assert_has!(ran.result("t")["error"], cause);
    }
}

#[test]
fn a_preset_enters_the_conda_environment_under_either_prefix() {
    for root in ["/opt/miniconda3", "/opt/conda"] {
        let code = "post(ask()); print(os.environ['CONDA_PREFIX'])";
        let agent = json!({"name": "pi", "files": {root: "conda"}, "program": program("t", code)["agent"]["command"]});
        let project =
            Project::new(Provider::Native, json!({"agent": agent}), &[task("t", json!([]))]);
        project.write("conda/envs/testbed/bin/tool", "");
        let ran = project.run_with(&Model::new(|request| Said("", None).to(request)), &[]).exits(0);
        assert_eq!(ran.result("t")["agent_output"], format!("{root}/envs/testbed"));
    }
}

#[test]
fn uni_agents_own_driver_gets_what_it_expects() {
    let driver = r#"
order = json.load(sys.stdin)
assert order["gateway_url"] == os.environ["OPENAI_BASE_URL"] and order["agent"] == {"step_limit": 7}
post(ask()); solve()
print(json.dumps({"exit_status": "Submitted" if order["task"] == "[]" else "Error", "submission": ""}))"#;
    let agent = json!({"name": "mini_swe_agent", "step_limit": 7, "run_timeout": 60, "conda_env": "base",
        "files": {"driver.py": "driver.py"}, "tool_python": "python3", "run_agent_script": "/opt/agent/driver.py"});
    let rows = [task("good", json!([])), task("bad", json!([1]))];
    let project = Project::new(Provider::Local, json!({"agent": agent}), &rows);
    project.write("driver.py", format!("{CLIENT}{driver}"));
    let ran = project.run_with(&Model::new(|request| Said("", None).to(request)), &[]).exits(0);
    assert_solved(&ran, "good");
    assert_ends(&ran, "bad", json!(0.0), json!("failed"));
}
