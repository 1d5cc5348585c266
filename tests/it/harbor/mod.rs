//! The `harbor` and `terminal_bench` families.

mod agent_logs;
mod controls;
mod environments;
mod reading;
mod rewards;
mod separate;
mod tampering;
mod time;

use crate::support::*;

/// Gives 1 if `answer` in the working folder holds 42.
const CHECK: &str = r#"#!/bin/bash
if [ "$(cat answer)" = 42 ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt"#;
const SOLVE: &str = "echo 42 > answer";

/// A folder of task directories. Those that name no image run in the tests' own.
struct Suite(Project);

impl Suite {
    fn new(config: Value) -> Self {
        // With no budget, a run leaves none of the images that it builds.
        let base = json!({
            "name": "harbor", "sandbox": {"sandbox_kwargs": {"image_budget_mb": 0}},
            "run": {"dataset": "tasks"},
        });
        Self(Project::new(Provider::Docker, with(base, config), &[]))
    }

    /// A task in which the obedient model runs `commands`. `files` replace the usual ones.
    fn add(&self, id: &str, toml: &str, commands: &[&str], files: &[(&str, &str)]) -> &Self {
        let steps = json!(commands).to_string();
        let usual = [
            ("task.toml", toml),
            ("instruction.md", &steps),
            ("tests/test.sh", CHECK),
            ("solution/solve.sh", SOLVE),
        ];
        for (name, content) in usual.iter().chain(files) {
            self.0.write(&format!("tasks/{id}/{name}"), content);
        }
        self
    }

    /// The same with another test script.
    fn add_tested(&self, id: &str, commands: &[&str], script: &str) -> &Self {
        self.add(id, "[environment]\nworkdir = '/app'", commands, &[("tests/test.sh", script)])
    }

    fn run(&self, arguments: &[&str]) -> RunOutput {
        let model = Model::obedient();
        let mut command = self.0.run_command(Some(&model), arguments);
        command.env("LISTED", "given");
        self.0.ran(command.output().unwrap())
    }

    fn run_offline(&self) -> RunOutput {
        self.run(&["--no-network"])
    }
}

#[track_caller]
fn assert_rewards(ran: &RunOutput, expected: &[(&str, f64)]) {
    for (id, reward) in expected {
        assert_eq!(ran.result(id)["reward"], *reward, "{id}: {}", ran.result(id));
    }
}

#[test]
#[ignore = "needs Docker"]
fn the_bundled_configs_score_one_for_the_solution_and_zero_for_nothing() {
    let map = format!("sandbox.image_map={{from: python, to: '{IMAGE}'}}");
    for config in ["configs/harbor.yaml", "configs/terminal-bench.yaml"] {
        let config = std::path::absolute(config).unwrap().display().to_string();
        for (agent, reward) in [("oracle", 1.0), ("noop", 0.0)] {
            let project = Project::empty();
            let mut command = project.command(&["run", "--config", &config, "--out", "out"]);
            command.args(["--agent", agent, "--no-network", "--set", &map]);
            command
                .args(["--set", "sandbox.sandbox_kwargs={pull_policy: never, image_budget_mb: 0}"]);
            let ran = command.output().unwrap();
            assert_eq!(project.ran(ran).exits(0).rewards(), [Some(reward)], "{config}");
        }
    }
}
