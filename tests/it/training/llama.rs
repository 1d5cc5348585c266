//! A real llama.cpp server with a real model, through the client and through the proxy.

use super::{json_lines, tool};
use crate::support::project::KEY;
use crate::support::*;
use std::net::TcpListener;
use std::process::{Child, Command};

const QUESTION: &str = "What is the capital of France?";
const APIS: [&str; 3] = ["chat", "responses", "messages"];

struct Llama {
    server: Child,
    url: String,
}

impl Llama {
    /// Its context holds 256 tokens.
    fn start(project: &Project) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let log = project.path("llama.log");
        let mut command = Command::new(tool("llama/bin/llama-server"));
        command.args(["--model", &tool("smol.gguf"), "--alias", "smol", "--api-key", KEY]);
        command.args(["--host", "127.0.0.1", "--port", &address.port().to_string()]);
        command.args(["--ctx-size", "256", "--parallel", "1", "--threads", "1"]);
        command.args(["--jinja", "--offline"]).stderr(std::fs::File::create(&log).unwrap());
        let mut llama =
            Self { server: command.spawn().unwrap(), url: format!("http://{address}/v1") };
        eventually("the model is loaded", || {
            let said = std::fs::read_to_string(&log).unwrap();
            assert_eq!(llama.server.try_wait().unwrap(), None, "{said}");
            said.contains("server is listening")
        });
        llama
    }

    fn run(&self, project: &Project, arguments: &[&str]) -> RunOutput {
        let _ = std::fs::remove_dir_all(project.path("out"));
        let mut command = project.run_command(None, arguments);
        command.args(["--base-url", &self.url, "--model", "smol", "--concurrency", "1"]);
        project.ran(command.output().unwrap())
    }
}

impl Drop for Llama {
    fn drop(&mut self) {
        let _ = self.server.kill().and_then(|()| self.server.wait());
    }
}

fn model() -> Value {
    json!({"temperature": 0, "max_tokens_per_turn": 40})
}

/// One question fits the context, and the other does not.
fn questions(layer: Value) -> [Value; 2] {
    let long = format!("{}{QUESTION}", "Think hard. ".repeat(200));
    [("fits", QUESTION), ("overflows", &long)]
        .map(|(id, prompt)| with(json!({"id": id, "prompt": prompt}), layer.clone()))
}

#[track_caller]
fn assert_answered_and_overflowed(project: &Project, ran: &RunOutput, case: &str) {
    let (fits, overflows) = (ran.result("fits"), ran.result("overflows"));
    assert_eq!(
        (fits["reward"].as_f64(), overflows.get("reward")),
        (Some(1.0), None),
        "{case}: {fits} {overflows}"
    );
    assert_eq!((&fits["stop_reason"], &fits["turns"]), (&json!("finished"), &json!(1)), "{case}");
    assert_eq!(fits["usage"]["input_tokens"], 37, "{case}");
    assert!(fits["usage"]["output_tokens"].as_u64() > Some(1), "{case}: {fits}");
    assert_has!(overflows["error"]["message"], "does not fit the model's context");

    let exported = project.unirun(&["export", "out", "--format", "chat"]).exits(0);
    let messages = &json_lines(&exported.stdout)[0]["messages"];
    assert_eq!(messages[0], json!({"role": "user", "content": QUESTION}), "{case}");
    assert_has!(messages[1]["content"], "Paris");
}

fn answer_project() -> Project {
    let config = json!({"name": "answer", "scorer": "regex", "agent": {"model": model()}});
    Project::new(Provider::Local, config, &questions(json!({"answer": "Paris"})))
}

#[test]
#[ignore = "needs llama.cpp"]
fn react_works_with_llama_cpp_on_each_api() {
    let project = answer_project();
    let llama = Llama::start(&project);
    for api in APIS {
        let ran = llama.run(&project, &["--set", &format!("agent.model.api={api}")]).exits(3);
        assert_answered_and_overflowed(&project, &ran, api);
    }
}

#[test]
#[ignore = "needs llama.cpp"]
fn llama_cpp_returns_no_prompt_ids_to_export() {
    let project = answer_project();
    let llama = Llama::start(&project);
    llama.run(&project, &["--set", "agent.model.token_ids=true"]).exits(3);
    assert_has!(
        project.unirun(&["export", "out"]).exits(1).stderr,
        "the response has no prompt ids"
    );
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_key_that_llama_cpp_rejects_stops_the_run() {
    let project = answer_project();
    let llama = Llama::start(&project);
    let rejected = llama.run(&project, &["--api-key-env", "PATH"]).exits(2);
    assert_has!(rejected.stderr, "401", "check the key");
}

#[test]
#[ignore = "needs llama.cpp"]
fn an_agent_with_no_network_reaches_llama_cpp_through_the_proxy() {
    let agent = json!({"name": "command", "command": ["true"], "model": model()});
    let grader = json!({"grader": {"command": ["grep", "Paris", "answer"], "score": "exit_code"}});
    let project = Project::new(Provider::Native, json!({"agent": agent}), &questions(grader));
    let llama = Llama::start(&project);
    for (api, mode) in APIS.into_iter().flat_map(|api| [(api, "whole"), (api, "streamed")]) {
        let command = json!(["python3", "-c", include_str!("ask.py"), api, mode]);
        let ran = llama.run(&project, &["--set", &format!("agent.command={command}")]).exits(3);
        assert_answered_and_overflowed(&project, &ran, &format!("{api}, {mode}"));
    }
}
