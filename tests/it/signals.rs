//! However a run is stopped, it leaves no sandbox, and the same command resumes it.

use crate::support::*;
use rustix::process::{Pid, Signal, kill_process};
use std::path::PathBuf;
use std::process::Child;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

on_providers!([local, native, native_image, docker] {
    ctrl_c_leaves_no_sandbox,
    a_second_ctrl_c_leaves_no_sandbox,
    sigterm_leaves_no_sandbox,
    sigkill_leaves_no_sandbox,
});

fn ctrl_c_leaves_no_sandbox(provider: Provider) {
    stop_and_check(provider, &[Signal::INT], 130);
}

fn a_second_ctrl_c_leaves_no_sandbox(provider: Provider) {
    stop_and_check(provider, &[Signal::INT, Signal::INT], 130);
}

fn sigterm_leaves_no_sandbox(provider: Provider) {
    stop_and_check(provider, &[Signal::TERM], 130);
}

fn sigkill_leaves_no_sandbox(provider: Provider) {
    stop_and_check(provider, &[Signal::KILL], -1);
}

fn stop_and_check(provider: Provider, signals: &[Signal], code: i32) {
    let marker = marker();
    let steps =
        json!([format!("(setsid sleep {marker} &)"), format!("trap '' INT TERM; sleep {marker}")]);
    let (project, model) =
        (Project::new(provider, json!({}), &[task("t", steps)]), Model::obedient());
    let runner = project.run_command(Some(&model), &["--samples", "2"]).spawn().unwrap();
    eventually("both episodes run", || sleepers(&marker) == 4);
    for &signal in signals {
        kill_process(Pid::from_child(&runner), signal).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    let ran = project.ran(runner.wait_with_output().unwrap()).exits(code);
    let is_clean = || {
        let dirs = std::fs::read_dir(project.path("attempts")).into_iter().flatten().count();
        sleepers(&marker) + dirs == 0
            && (provider != Provider::Docker || project.containers().is_empty())
    };
    if signals.len() == 1 && code == 130 {
        assert!(is_clean() && ran.summary()["pending"] == 2);
    }
    eventually("nothing is left", is_clean);
    assert_eq!(
        unirun::internals::read_trace(&ran.episode("t").join("trace.jsonl")).unwrap().count(),
        2
    );
}

/// A run with no `--out`, of which one episode is scored and the other waits for the model.
struct StalledRun {
    project: Project,
    model: Model,
    stalls: Arc<AtomicBool>,
    runner: Child,
}

impl StalledRun {
    fn start() -> Self {
        let stalls = Arc::new(AtomicBool::new(true));
        let is_stalling = stalls.clone();
        let model = Model::new(move |request| {
            if is_stalling.load(Ordering::Relaxed) && request.prompt().contains("41") {
                Reply::never()
            } else {
                request.obey()
            }
        });
        let project = Project::local(&[
            task("quick", json!(["echo 42 > answer"])),
            task("stalled", json!(["echo 41 > answer"])),
        ]);
        let runner = project.command(&arguments(&model)).spawn().unwrap();
        eventually("one episode is scored and the other waits", || {
            let is_scored = |run: &PathBuf| run.join("episodes/quick/0/result.json").exists();
            run_dirs(&project).iter().any(is_scored) && model.requests().len() == 3
        });
        Self { project, model, stalls, runner }
    }

    fn interrupt(self) -> (Project, Model) {
        kill_process(Pid::from_child(&self.runner), Signal::INT).unwrap();
        self.project.ran(self.runner.wait_with_output().unwrap()).exits(130);
        self.stalls.store(false, Ordering::Relaxed);
        (self.project, self.model)
    }
}

fn arguments(model: &Model) -> [&str; 7] {
    ["run", "--config", "config.yaml", "--base-url", &model.url, "--model", "m"]
}

fn run_dirs(project: &Project) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(project.path("runs")).into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_second_runner_is_refused_the_directory_of_a_running_one() {
    let run = StalledRun::start();
    let out = run_dirs(&run.project).remove(0);
    let second = [&arguments(&run.model)[..], &["--out", out.to_str().unwrap()]].concat();
    let refused = run.project.unirun(&second);
    run.interrupt();
    assert_has!(refused.exits(2).stderr, "another unirun");
}

#[test]
fn the_same_command_resumes_an_interrupted_run() {
    let (project, model) = StalledRun::start().interrupt();
    let before = model.requests().len();
    let out = run_dirs(&project).remove(0);
    let resumed = RunOutput { out, ..project.unirun(&arguments(&model)).exits(0) };
    assert_eq!(resumed.rewards(), [Some(1.0), Some(0.5)]);
    assert_eq!(model.requests().len() - before, 2);
}

#[test]
fn the_same_command_starts_a_new_run_after_a_finished_one() {
    let (project, model) = (Project::local(&[task("t", json!([]))]), Model::obedient());
    project.unirun(&arguments(&model)).exits(0);
    project.unirun(&arguments(&model)).exits(0);
    assert_eq!(run_dirs(&project).len(), 2);
}
