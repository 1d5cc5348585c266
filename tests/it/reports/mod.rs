//! `report`, `show` and `compare`.

mod compare;
mod leaderboard;
mod metrics;
mod page;
mod shards;
mod show;
mod summary;

use crate::support::*;
use std::fs;
use std::path::Path;
use std::process::Command;

/// Text with special meaning in HTML, a terminal, Markdown and XML.
const HOSTILE: &str = "</script><img src=x onerror=\"window.hacked=1\"><!--<script>]]>&amp;\u{1b}[2J\u{ffff}|`[a](//b)";

fn answering(id: &str, answer: u32) -> Value {
    task(id, json!([format!("echo {answer} > answer")]))
}

fn text_of(project: &Project, name: &str) -> String {
    fs::read_to_string(project.path(name)).unwrap()
}

/// Writes a finished run with these rewards for each task's samples; `null` is an error.
fn store_run(project: &Project, name: &str, tasks: Value) {
    let manifest = json!({"format_version": 1, "complete": true, "dataset_digest": "rows"});
    project.write(&format!("{name}/run.json"), manifest.to_string());
    for (index, (id, rewards)) in tasks.as_object().unwrap().iter().enumerate() {
        for (sample, reward) in rewards.as_array().unwrap().iter().enumerate() {
            let outcome = match reward {
                Value::Null => {
                    json!({"status": "error", "error": {"kind": "model", "message": "down"}})
                }
                _ => {
                    json!({"status": "scored", "reward": reward, "accuracy": reward, "stop_reason": "finished"})
                }
            };
            let result = json!({
                "task_id": id, "prompt_index": index, "sample_index": sample, "session_id": format!("{index}-{sample}"),
                "family": "file_tasks", "task_digest": "", "info": {}, "turns": 1, "agent_output": "", "agent_info": {},
                "usage": {"input_tokens": 10, "output_tokens": 1}, "labels": {"level": (index % 3).to_string()},
                "seconds": {"sandbox": 0.0, "agent": index * 7 + sample, "grading": 1.0},
                "started_at": index, "ended_at": index * 8 + sample + 1,
            });
            let path =
                unirun::internals::episode_dir(Path::new(name), id, sample).join("result.json");
            project.write(path.to_str().unwrap(), with(result, outcome).to_string());
        }
    }
}

/// A project with a run of the first release in `old`.
fn with_old_run() -> Project {
    let project = Project::empty();
    let fixture = bundled("tests/fixtures/run-v1/out");
    unirun::internals::copy_dir(fixture.as_ref(), &project.path("old"), &|_| false).unwrap();
    project
}

/// Runs a script of this directory in the project, with the libraries that `.ci/setup` installs.
fn check_with(script: &str, project: &Project, arguments: &[&str]) {
    let tools = std::env::var("UNIRUN_TOOLS").expect("UNIRUN_TOOLS names the installed tools");
    let mut python = Command::new(format!("{tools}/reports/bin/python"));
    python.arg(bundled(&format!("tests/it/reports/{script}"))).args(arguments);
    project.ran(python.current_dir(project.path("")).output().unwrap()).exits(0);
}
