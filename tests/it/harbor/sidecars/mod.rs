//! Tasks with a Compose file.

mod collecting;
mod failures;
mod groups;
mod main_service;
mod networks;
mod reading;
mod starting;

use super::*;
use base64::prelude::{BASE64_STANDARD, Engine};

const COMPOSE: &str = "environment/docker-compose.yaml";
const SERVER: &str = include_str!("server.py");
/// `ask HOST PORT COMMAND` makes that server run the command. It prints `down` if it can't connect.
const ASK: &str = r#"#!/bin/bash
{ exec 3<>"/dev/tcp/$1/$2" && echo "$3" >&3 && cat <&3; } 2>/dev/null || echo down"#;
/// Gives 1 if the service `db` has 42 in the file `/answer`.
const CHECK_DB: &str = r#"#!/bin/bash
[ "$(bash /ask db 80 'cat /answer')" = 42 ]; echo $(($? == 0)) > /logs/verifier/reward.txt"#;
const SOLVE_DB: &str = "bash /ask db 80 'echo 42 > /answer'";

/// A service that runs `SERVER` on port 80, with `more` merged over it.
fn server(more: Value) -> Value {
    let base = json!({
        "image": IMAGE,
        "entrypoint": "python3 -IS /server.py",
        "command": ["0.0.0.0", 80],
        "volumes": ["./server.py:/server.py:ro", "./ask:/ask:ro"],
        "healthcheck": {"test": ["CMD", "bash", "-c", ": </dev/tcp/127.0.0.1/80"], "interval": "20s"},
    });
    with(base, more)
}

/// A Compose file with these services. Main gets `/ask`.
fn services(services: Value) -> Value {
    json!({"services": with(json!({"main": {"volumes": ["./ask:/ask:ro"]}}), services)})
}

fn with_db() -> Value {
    services(json!({"db": server(json!({}))}))
}

impl Suite {
    /// Adds a task whose reward is decided by the service `db`, unless `files` has other tests.
    fn add_composed(
        &self,
        id: &str,
        toml: &str,
        compose: &Value,
        commands: &[&str],
        files: &[(&str, &str)],
    ) -> &Self {
        let compose = serde_json::to_string_pretty(compose).unwrap();
        let usual = [
            (COMPOSE, &*compose),
            ("environment/server.py", SERVER),
            ("environment/ask", ASK),
            ("tests/test.sh", CHECK_DB),
            ("solution/solve.sh", SOLVE_DB),
        ];
        self.add(id, toml, commands, &[&usual, files].concat())
    }
}

/// A row for the fault test, in which each step adds to the answer in a sidecar. Both sidecars have
/// a process with this marker.
pub fn row_with_sidecars(id: &str, digits: [u8; 2], marker: &str) -> Value {
    let archive = |files: &[(&str, &str)]| {
        let files =
            files.iter().map(|(name, text)| (name.to_string(), unirun::files::Entry::file(*text)));
        BASE64_STANDARD.encode(unirun::internals::to_tar(&files.collect(), 0).unwrap())
    };
    let idle =
        json!({"image": IMAGE, "entrypoint": ["sleep", marker], "healthcheck": {"test": "true"}});
    let compose = services(json!({"db": server(json!({})), "idle": idle})).to_string();
    let step = |digit| {
        format!("bash /ask db 80 '(sleep {marker} &>/dev/null &); printf {digit} >> /answer'")
    };
    json!({
        "id": id,
        "prompt": json!(digits.map(step)).to_string(),
        "task_toml": "environment.allow_internet = false",
        "environment_archive": archive(&[("docker-compose.yaml", &compose), ("server.py", SERVER), ("ask", ASK)]),
        "tests_archive": archive(&[("test.sh", CHECK_DB)]),
    })
}

/// Runs one task with no network.
fn run_composed(
    provider: Provider,
    toml: &str,
    compose: &Value,
    commands: &[&str],
    files: &[(&str, &str)],
) -> (Suite, RunOutput) {
    let suite = Suite::on(provider, json!({"skip_entrypoint": provider == Provider::Kubernetes}));
    let ran = suite.add_composed("t", toml, compose, commands, files).run_offline();
    (suite, ran)
}

/// Checks that the agent's one command prints this in a task with a working `db`.
#[track_caller]
fn assert_prints(
    provider: Provider,
    compose: &Value,
    files: &[(&str, &str)],
    command: &str,
    expected: &str,
) {
    let (_suite, ran) =
        run_composed(provider, "", compose, &[&format!("{SOLVE_DB}; {command}")], files);
    let ran = ran.exits(0);
    assert_eq!(ran.observations("t"), [project::printed(expected)]);
    assert_rewards(&ran, &[("t", 1.0)]);
}

/// The message of the `sandbox` error that the task ends with.
#[track_caller]
fn start_error(provider: Provider, compose: &Value) -> String {
    let (_suite, ran) = run_composed(provider, "", compose, &[], &[]);
    let result = ran.exits(3).result("t");
    assert_eq!(result["error"]["kind"], "sandbox", "{result}");
    result["error"]["message"].to_string()
}
