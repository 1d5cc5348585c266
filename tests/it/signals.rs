//! However a run is stopped, it leaves no sandbox, and the same command resumes it.

use crate::support::*;
use rustix::process::{Pid, Signal, kill_process};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

on_providers!([local, native, docker] { no_way_of_stopping_leaves_a_sandbox });

fn no_way_of_stopping_leaves_a_sandbox(provider: Provider) {
    let ways: [(&[Signal], i32); 4] = [
        (&[Signal::INT], 130),
        (&[Signal::INT, Signal::INT], 130),
        (&[Signal::TERM], 130),
        (&[Signal::KILL], -1),
    ];
    for (signals, code) in ways {
        let marker = marker();
        let steps = json!([
            format!("(setsid sleep {marker} &)"),
            format!("trap '' INT TERM; sleep {marker}")
        ]);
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
            unirun::model::trace::read(&ran.episode("t").join("trace.jsonl")).unwrap().count(),
            2
        );
    }
}

#[test]
fn the_same_command_resumes_an_interrupted_run_and_only_that() {
    let stalls = Arc::new(AtomicBool::new(true));
    let is_stalling = stalls.clone();
    let model = Model::new(move |request| {
        match is_stalling.load(Ordering::Relaxed) && request.prompt().contains("41") {
            true => Reply::never(),
            false => request.obey(),
        }
    });
    let project = Project::local(&[
        task("quick", json!(["echo 42 > answer"])),
        task("stalled", json!(["echo 41 > answer"])),
    ]);
    let arguments = ["run", "--config", "config.yaml", "--base-url", &model.url, "--model", "m"];
    let runs = || {
        std::fs::read_dir(project.path("runs"))
            .into_iter()
            .flatten()
            .map(|run| run.unwrap().path())
            .collect::<Vec<_>>()
    };

    let runner = project.command(&arguments).spawn().unwrap();
    eventually("one is scored", || {
        runs().iter().any(|run| run.join("episodes/quick/0/result.json").exists())
    });
    let out = runs().remove(0);
    assert_has!(
        project
            .unirun(&[&arguments[..], &["--out", out.to_str().unwrap()]].concat())
            .exits(2)
            .stderr,
        "another unirun"
    );
    kill_process(Pid::from_child(&runner), Signal::INT).unwrap();
    project.ran(runner.wait_with_output().unwrap()).exits(130);

    stalls.store(false, Ordering::Relaxed);
    let before = model.requests().len();
    let resumed = RunOutput { out, ..project.unirun(&arguments).exits(0) };
    assert_eq!(
        (resumed.rewards(), model.requests().len() - before),
        (vec![Some(1.0), Some(0.5)], 2)
    );
    project.unirun(&arguments).exits(0);
    assert_eq!(runs().len(), 2);
}
