//! Episodes whose rewards are known, while everything around them fails.
//!
//! `UNIRUN_FAULT_EPISODES` sets the size of each test, and `UNIRUN_FAULT_SEED` its tasks and faults.

mod dice;
mod ground;
mod server;

use crate::support::*;
use dice::Dice;
use ground::Ground;
use rustix::process::{Pid, Signal, kill_process};
use server::Server;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::process::Child;
use std::time::Duration;

#[test]
#[ignore = "takes a minute"]
fn on_native() {
    survives(ground::Native, 400);
}

#[test]
#[ignore = "needs root, for a Docker daemon of its own"]
fn on_docker() {
    survives(ground::Docker::start(), 240);
}

#[test]
#[ignore = "needs the test cluster"]
fn on_kubernetes() {
    survives(ground::Kubernetes(crate::kubernetes::Namespace::new()), 180);
}

/// About how many strike the runner and the sandboxes in a large test. The model's come on top.
const MOST_FAULTS: usize = 50;

/// Runs whatever part of a streamed script reaches it, and tries nothing again.
const STREAMING_AGENT: &str = r#"
import json, os, socket, sys
body = json.dumps({"model": "m", "stream": True, "messages": [{"role": "user", "content": sys.stdin.read()}]})
proxy = socket.create_connection(("127.0.0.1", int(os.environ["OPENAI_BASE_URL"].split(":")[2][:-3])))
head = f"authorization: Bearer {os.environ['OPENAI_API_KEY']}\r\ncontent-length: {len(body)}"
proxy.sendall(f"POST /v1/chat/completions HTTP/1.0\r\n{head}\r\n\r\n{body}".encode())
events = [json.loads(line[6:]) for line in proxy.makefile() if line.startswith("data: {")]
script = "".join(choice["delta"].get("content") or "" for it in events for choice in it.get("choices", []))
os.execvp("bash", ["bash", "-c", script])
"#;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillRunner,
    InterruptRunner,
    ModelOutage,
    RemoveSandboxes,
    /// With time to end, as in an eviction.
    DeletePods,
    RestartDaemon,
    KillDaemon,
}

fn setting(name: &str) -> Option<usize> {
    std::env::var(name).ok().map(|text| text.parse().expect(name))
}

/// A row, and its reward. A step that is lost or taken twice spoils the answer, and so does a
/// grader that is cut short.
fn known_task(id: usize, marker: &str, ground: &impl Ground, dice: &Dice) -> (Value, f64) {
    let (digit, reward) = [(2, 1.0), (2, 1.0), (1, 0.5), (0, 0.0)][dice.below(4)];
    let steps = json!([
        format!("(setsid sleep {marker} &>/dev/null &); printf 4 >> answer; digit={digit}"),
        "sleep 0.1; printf $digit >> answer",
    ]);
    let by_json = grader(&format!("#!/bin/sh\nsleep 0.1\n{GRADER}"));
    let by_code =
        with(grader("#!/bin/sh\nsleep 0.1\n[ $(cat answer) = 42 ]"), json!({"score": "exit_code"}));
    let mut row = task(&id.to_string(), steps);
    let is_by_code = digit != 1 && dice.below(2) == 0;
    row["grader"] = if is_by_code { by_code } else { by_json };
    let variation = match dice.below(20) {
        0 | 1 => json!({"grading": "in_place"}),
        2 if ground.has_writable_sandboxes() => json!({"sandbox": {"read_only": false}}),
        3..7 => {
            json!({"agent": {"name": "command", "command": ["python3", "-ISc", STREAMING_AGENT]}})
        }
        _ => json!({}),
    };
    (with(row, variation), reward)
}

/// It ends with the test, even one that fails.
struct Runner(Child);

impl Drop for Runner {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

struct Trial<G> {
    project: Project,
    ground: G,
    server: Server,
    dice: Dice,
    /// The session of every episode that was seen to be scored.
    sessions: BTreeMap<String, String>,
    faults: BTreeMap<Fault, usize>,
    /// How often the runner ended by itself with work left.
    gave_up: usize,
}

impl<G: Ground> Trial<G> {
    fn start_runner(&self) -> Runner {
        let mut command =
            self.project.run_command(None, &["--base-url", &self.server.url, "--model", "m"]);
        let log = File::options().create(true).append(true).open(self.project.path("log")).unwrap();
        command.envs(self.ground.variables()).env("TMPDIR", self.project.path("tmp"));
        Runner(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
    }

    fn ended(&self) -> usize {
        let lines = fs::read(self.project.path("out/results.jsonl")).unwrap_or_default();
        memchr::memchr_iter(b'\n', &lines).count()
    }

    fn note_sessions(&mut self) {
        let note = |result: unirun::internals::EpisodeResult| {
            if result.error.is_none() {
                let first =
                    self.sessions.entry(result.id.task_id).or_insert(result.id.session_id.clone());
                assert_eq!(*first, result.id.session_id, "a scored episode was run again");
            }
            Ok(())
        };
        unirun::internals::stored_results(&self.project.path("out"), note).unwrap();
    }

    /// Has a fault strike after every few episodes, until the runner ends with success.
    fn run(&mut self, size: usize) {
        let spacing = (size / MOST_FAULTS).max(20);
        let (mut runner, mut deck, mut next_fault) = (self.start_runner(), Vec::new(), 10);
        loop {
            std::thread::sleep(Duration::from_millis(50));
            if let Some(status) = runner.0.try_wait().unwrap() {
                self.note_sessions();
                if status.success() {
                    return;
                }
                self.gave_up += usize::from(!matches!(status.code(), None | Some(130)));
                assert!(self.gave_up < 10, "{}", self.log());
                runner = self.start_runner();
            } else if self.ended() >= next_fault {
                next_fault = self.ended() + spacing / 2 + self.dice.below(spacing);
                if deck.is_empty() {
                    deck = [
                        &[
                            Fault::KillRunner,
                            Fault::KillRunner,
                            Fault::InterruptRunner,
                            Fault::ModelOutage,
                        ],
                        G::FAULTS,
                    ]
                    .concat();
                }
                let fault = self.dice.draw(&mut deck).unwrap();
                *self.faults.entry(fault).or_default() += 1;
                let signal = |signal| kill_process(Pid::from_child(&runner.0), signal).unwrap();
                match fault {
                    Fault::KillRunner => signal(Signal::KILL),
                    Fault::InterruptRunner => signal(Signal::TERM),
                    Fault::ModelOutage => self.server.go_down_for(Duration::from_secs(2)),
                    _ => self.ground.strike(fault, &self.dice),
                }
            }
        }
    }

    fn log(&self) -> String {
        unirun::internals::tail(&fs::read_to_string(self.project.path("log")).unwrap(), 5000)
    }

    /// The processes that work in the project's directory, or have a part of it mounted.
    fn processes(&self) -> Vec<String> {
        let dir = self.project.path("");
        let is_ours = |process: &std::path::PathBuf| {
            fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd == dir)
                || fs::read_to_string(process.join("mountinfo")).is_ok_and(|mounts| {
                    mounts.contains(&*dir.file_name().unwrap().to_string_lossy())
                })
        };
        let all = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
        all.filter(is_ours)
            .filter_map(|process| fs::read_to_string(process.join("stat")).ok())
            .collect()
    }
}

fn survives<G: Ground>(ground: G, usual_size: usize) {
    let (seed, marker) = (setting("UNIRUN_FAULT_SEED").unwrap_or(1), marker());
    let (size, dice) =
        (setting("UNIRUN_FAULT_EPISODES").unwrap_or(usual_size), Dice::new(seed, "tasks"));
    let (rows, rewards): (Vec<_>, Vec<_>) =
        (0..size).map(|id| known_task(id, &marker, &ground, &dice)).unzip();
    let config = json!({"agent": {"model": {"request_timeout": 3, "max_retries": 2}}, "run": {"retries": null, "grading_concurrency": 8}});
    let project = ground.project(config, &rows);
    fs::create_dir(project.path("tmp")).unwrap();
    let mut trial = Trial {
        project,
        ground,
        server: Server::start(Dice::new(seed, "model")),
        dice: Dice::new(seed, "faults"),
        sessions: BTreeMap::new(),
        faults: BTreeMap::new(),
        gave_up: 0,
    };
    trial.run(size);

    let ran = RunOutput {
        code: 0,
        stdout: String::new(),
        stderr: String::new(),
        out: trial.project.path("out"),
    };
    let results = ran.results();
    let attempts: u64 = results.iter().filter_map(|it| it["earlier"]["attempts"].as_u64()).sum();
    let (faults, of_model, gave_up) = (&trial.faults, trial.server.faults(), trial.gave_up);
    println!(
        "{size} episodes, {attempts} lost attempts, gave up {gave_up} times\n{faults:?}\n{of_model:?}"
    );
    assert_eq!((results.len(), trial.sessions.len()), (size, size));
    for (id, (result, reward)) in results.iter().zip(rewards).enumerate() {
        let id = id.to_string();
        let log = fs::read_to_string(ran.episode(&id).join("episode.log")).unwrap();
        assert_eq!(
            json!([result["task_id"], result["reward"]]),
            json!([id, reward]),
            "{result}\n{log}"
        );
        assert_eq!(*result, ran.result(&id));
    }
    assert!(
        G::FAULTS.iter().all(|fault| faults.contains_key(fault)) && of_model.len() == 7,
        "too small"
    );

    let mut left = String::new();
    let deadline = std::time::Instant::now() + Duration::from_secs(30);
    while std::time::Instant::now() < deadline {
        left = trial.ground.leftovers()
            + &trial.processes().concat()
            + &"sleep ".repeat(sleepers(&marker));
        if left.is_empty() {
            break;
        }
        std::thread::sleep(Duration::from_millis(200));
    }
    assert_eq!(left, "");
    assert_eq!(fs::read_dir(trial.project.path("tmp")).unwrap().count(), 0);
    let partial =
        |pattern: &str| glob::glob(ran.out.join(pattern).to_str().unwrap()).unwrap().count();
    assert_eq!(partial("*.partial") + partial("episodes/*/*/*.partial"), 0);
}
