//! Fault injection: episodes with known rewards run while the runner, sandboxes and model fail.
//!
//! `UNIRUN_FAULT_EPISODES` sets the size of each test, and `UNIRUN_FAULT_SEED` its tasks and faults.

mod backend;
mod server;

use crate::support::*;
use backend::Backend;
use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};
use server::Server;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::process::Child;
use std::time::Duration;

#[test]
#[ignore = "takes a minute"]
fn on_native() {
    rewards_survive_faults(backend::Native(Provider::Native), Tasks::Single, 400);
}

#[test]
#[ignore = "needs the test images"]
fn on_native_with_an_image() {
    rewards_survive_faults(backend::Native(Provider::NativeImage), Tasks::Single, 400);
}

#[test]
#[ignore = "needs root, for a Docker daemon of its own"]
fn on_docker() {
    rewards_survive_faults(backend::Docker::start(), Tasks::Single, 240);
}

#[test]
#[ignore = "needs the test cluster"]
fn on_kubernetes() {
    rewards_survive_faults(
        backend::Kubernetes(crate::kubernetes::Namespace::new()),
        Tasks::Single,
        180,
    );
}

#[test]
#[ignore = "needs the test images"]
fn with_sidecars_on_native() {
    rewards_survive_faults(backend::Native(Provider::NativeImage), Tasks::WithSidecars, 80);
}

#[test]
#[ignore = "needs root, for a Docker daemon of its own"]
fn with_sidecars_on_docker() {
    rewards_survive_faults(backend::Docker::start(), Tasks::WithSidecars, 60);
}

#[test]
#[ignore = "needs the test cluster"]
fn with_sidecars_on_kubernetes() {
    let backend = backend::Kubernetes(crate::kubernetes::Namespace::new());
    rewards_survive_faults(backend, Tasks::WithSidecars, 32);
}

#[derive(Clone, Copy, PartialEq)]
enum Tasks {
    Single,
    /// Each episode has three sandboxes.
    WithSidecars,
}

/// The approximate number of runner and sandbox faults in a large test. Model faults are extra.
const MAX_FAULTS: usize = 50;

/// An agent that runs as much of a streamed script as it receives, and never retries.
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
    /// Deletes pods with a grace period, as an eviction does.
    DeletePods,
    RestartDaemon,
    KillDaemon,
}

fn env_number(name: &str) -> Option<usize> {
    std::env::var(name).ok().map(|text| text.parse().expect(name))
}

/// Returns a row and its expected reward. A lost or repeated step changes the reward, and so does
/// an interrupted grader.
fn known_task(id: usize, marker: &str, backend: &impl Backend, rng: &mut Rng) -> (Value, f64) {
    let (digit, reward) = [(2, 1.0), (2, 1.0), (1, 0.5), (0, 0.0)][rng.usize(..4)];
    let steps = json!([
        format!("(setsid sleep {marker} &>/dev/null &); printf 4 >> answer; digit={digit}"),
        "sleep 0.1; printf $digit >> answer",
    ]);
    let by_json = grader(&format!("#!/bin/sh\nsleep 0.1\n{GRADER}"));
    let by_code =
        with(grader("#!/bin/sh\nsleep 0.1\n[ $(cat answer) = 42 ]"), json!({"score": "exit_code"}));
    let mut row = task(&id.to_string(), steps);
    let is_by_code = digit != 1 && rng.usize(..2) == 0;
    row["grader"] = if is_by_code { by_code } else { by_json };
    let variation = match rng.usize(..20) {
        0 | 1 => json!({"grading": "in_place"}),
        2 if backend.has_writable_sandboxes() => json!({"sandbox": {"read_only": false}}),
        3..7 => {
            json!({"agent": {"name": "command", "command": ["python3", "-ISc", STREAMING_AGENT]}})
        }
        _ => json!({}),
    };
    (with(row, variation), reward)
}

/// Like `known_task`. A lost sidecar would give a zero.
fn known_group(id: usize, marker: &str, rng: &mut Rng) -> (Value, f64) {
    let (digit, reward) = [(2, 1.0), (2, 1.0), (2, 1.0), (0, 0.0)][rng.usize(..4)];
    (crate::harbor::sidecars::row_with_sidecars(&id.to_string(), [4, digit], marker), reward)
}

/// A runner process that is killed on drop, so that a failed test does not leak it.
struct Runner(Child);

impl Drop for Runner {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

struct Trial<B> {
    project: Project,
    backend: B,
    server: Server,
    rng: Rng,
    /// The session of every episode that was seen to be scored.
    sessions: BTreeMap<String, String>,
    faults: BTreeMap<Fault, usize>,
    /// How many times the runner exited on its own with episodes left.
    gave_up: usize,
}

impl<B: Backend> Trial<B> {
    fn start_runner(&self) -> Runner {
        let mut command =
            self.project.run_command(None, &["--base-url", &self.server.url, "--model", "m"]);
        let log = File::options().create(true).append(true).open(self.project.path("log")).unwrap();
        command.envs(self.backend.runner_env()).env("TMPDIR", self.project.path("tmp"));
        Runner(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
    }

    fn finished_episodes(&self) -> usize {
        let lines = fs::read(self.project.path("out/results.jsonl")).unwrap_or_default();
        memchr::memchr_iter(b'\n', &lines).count()
    }

    fn record_sessions(&mut self) {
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

    /// Injects a fault after every few episodes, until the runner exits successfully.
    fn run(&mut self, size: usize, min_spacing: usize) {
        let spacing = (size / MAX_FAULTS).max(min_spacing);
        let (mut runner, mut pending_faults, mut next_fault) =
            (self.start_runner(), Vec::new(), min_spacing / 2);
        loop {
            std::thread::sleep(Duration::from_millis(50));
            if let Some(status) = runner.0.try_wait().unwrap() {
                self.record_sessions();
                if status.success() {
                    return;
                }
                self.gave_up += usize::from(!matches!(status.code(), None | Some(130)));
                assert!(self.gave_up < 10, "{}", self.log());
                runner = self.start_runner();
            } else if self.finished_episodes() >= next_fault {
                next_fault = self.finished_episodes() + spacing / 2 + self.rng.usize(..spacing);
                if pending_faults.is_empty() {
                    pending_faults = [
                        &[
                            Fault::KillRunner,
                            Fault::KillRunner,
                            Fault::InterruptRunner,
                            Fault::ModelOutage,
                        ],
                        B::FAULTS,
                    ]
                    .concat();
                }
                let fault = pending_faults.swap_remove(self.rng.usize(..pending_faults.len()));
                *self.faults.entry(fault).or_default() += 1;
                let signal = |signal| kill_process(Pid::from_child(&runner.0), signal).unwrap();
                match fault {
                    Fault::KillRunner => signal(Signal::KILL),
                    Fault::InterruptRunner => signal(Signal::TERM),
                    Fault::ModelOutage => self.server.go_down_for(Duration::from_secs(2)),
                    _ => self.backend.inject(fault, &mut self.rng),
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

fn rewards_survive_faults<B: Backend>(backend: B, tasks: Tasks, default_size: usize) {
    let (seed, marker) = (env_number("UNIRUN_FAULT_SEED").unwrap_or(1), marker());
    let size = env_number("UNIRUN_FAULT_EPISODES").unwrap_or(default_size);
    let mut rng = Rng::with_seed(seed as u64);
    let (rows, rewards): (Vec<_>, Vec<_>) = (0..size)
        .map(|id| match tasks {
            Tasks::Single => known_task(id, &marker, &backend, &mut rng),
            Tasks::WithSidecars => known_group(id, &marker, &mut rng),
        })
        .unzip();
    let mut config = json!({"agent": {"model": {"request_timeout": 3, "max_retries": 2}}, "run": {"retries": null, "grading_concurrency": 8}});
    if tasks == Tasks::WithSidecars {
        // The pool is always full, and has fewer places than a group has members.
        let run = json!({"concurrency": 2, "spare_sandboxes": 0});
        config = with(config, json!({"name": "harbor", "skip_entrypoint": true, "run": run}));
    }
    let project = backend.project(config, &rows);
    fs::create_dir(project.path("tmp")).unwrap();
    let mut trial = Trial {
        project,
        backend,
        server: Server::start(rng.fork()),
        rng,
        sessions: BTreeMap::new(),
        faults: BTreeMap::new(),
        gave_up: 0,
    };
    trial.run(size, if tasks == Tasks::Single { 20 } else { 4 });

    let ran = RunOutput {
        code: 0,
        stdout: String::new(),
        stderr: String::new(),
        out: trial.project.path("out"),
    };
    let results = ran.results();
    let attempts: u64 = results.iter().filter_map(|it| it["earlier"]["attempts"].as_u64()).sum();
    let (faults, model_faults, gave_up) = (&trial.faults, trial.server.faults(), trial.gave_up);
    println!(
        "{size} episodes, {attempts} lost attempts, gave up {gave_up} times\n{faults:?}\n{model_faults:?}"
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
        B::FAULTS.iter().all(|fault| faults.contains_key(fault))
            && (tasks == Tasks::WithSidecars || model_faults.len() == 7),
        "some kinds of fault never happened: raise UNIRUN_FAULT_EPISODES"
    );

    let mut left = String::new();
    let deadline = std::time::Instant::now() + Duration::from_secs(30);
    while std::time::Instant::now() < deadline {
        left = trial.backend.leftovers()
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
