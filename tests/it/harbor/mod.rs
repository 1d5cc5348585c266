//! The `harbor` and `terminal_bench` families.

mod agent_logs;
mod changes;
mod controls;
mod environments;
mod inspecting;
mod mcp;
mod networks;
mod reading;
mod rewards;
mod separate;
pub mod sidecars;
mod skills;
mod steps;
mod tampering;
mod time;

use crate::support::*;

on_providers!([docker, native_image] {
    the_bundled_harbor_config_rewards_only_the_solution,
    the_bundled_terminal_bench_config_rewards_only_the_solution,
});

/// Gives 1 if the file `answer` in the working directory contains 42.
const CHECK: &str = r#"#!/bin/bash
if [ "$(cat answer)" = 42 ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt"#;
const SOLVE: &str = "echo 42 > answer";

/// The provider's settings, with no image.
fn sandbox(provider: Provider) -> Value {
    let mut options = provider.sandbox()["sandbox_kwargs"].take();
    if provider == Provider::Docker {
        // With no budget, a run removes every image that it builds. In the image store, which the
        // tests share, it would also remove those of other tests.
        options["image_budget_mb"] = 0.into();
    }
    json!({"provider": provider.sandbox()["provider"], "sandbox_kwargs": options})
}

/// A directory of Harbor tasks. Those that name no image run in the test image.
struct Suite(Project);

impl Suite {
    fn on(provider: Provider, config: Value) -> Self {
        let base =
            json!({"name": "harbor", "sandbox": sandbox(provider), "run": {"dataset": "tasks"}});
        Self(Project::new(provider, with(base, config), &[]))
    }

    /// Adds a task in which the obedient model runs `commands`. `files` replace the default ones.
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

    /// Adds a task that works in `/app` and has this test script.
    fn add_tested(&self, id: &str, commands: &[&str], script: &str) -> &Self {
        self.add(id, "[environment]\nworkdir = '/app'", commands, &[("tests/test.sh", script)])
    }

    fn run(&self, arguments: &[&str]) -> RunOutput {
        let model = Model::obedient();
        let mut command = self.0.run_command(Some(&model), arguments);
        command.env("LISTED", "given");
        self.0.ran(command.output().unwrap())
    }

    /// Runs with no network, where the installed agents are found.
    fn run_preset(&self, model: &Model) -> RunOutput {
        let mut command = self.0.run_command(Some(model), &["--no-network"]);
        command.env("LISTED", "given").env("XDG_DATA_HOME", crate::agents::presets::tools());
        self.0.ran(command.output().unwrap())
    }

    fn run_offline(&self) -> RunOutput {
        self.run(&["--no-network"])
    }
}

/// Runs one task with no network, and returns its result.
fn run_task(provider: Provider, toml: &str, commands: &[&str], files: &[(&str, &str)]) -> Value {
    let suite = Suite::on(provider, json!({}));
    let ran = suite.add("t", toml, commands, files).run_offline();
    let result = ran.result("t");
    ran.exits(if result.get("error").is_some() { 3 } else { 0 });
    result
}

/// `run_task` for a task that works in `/app` and has this test script.
fn run_tested(provider: Provider, commands: &[&str], script: &str) -> Value {
    run_task(provider, "[environment]\nworkdir = '/app'", commands, &[("tests/test.sh", script)])
}

#[track_caller]
fn assert_rewards(ran: &RunOutput, expected: &[(&str, f64)]) {
    for (id, reward) in expected {
        assert_eq!(ran.result(id)["reward"], *reward, "{id}: {}", ran.result(id));
    }
}

#[track_caller]
fn assert_oracle_scores_one_and_noop_zero(provider: Provider, config: &str) {
    let map = format!("sandbox.image_map={{from: python, to: '{IMAGE}'}}");
    for (agent, reward) in [("oracle", 1.0), ("noop", 0.0)] {
        let project = Project::empty_on(provider);
        let mut command = project.command(&["run", "--config", &bundled(config), "--out", "out"]);
        command.args(["--agent", agent, "--no-network", "--set", &map]);
        command.args(["--set", &format!("sandbox={}", sandbox(provider))]);
        let ran = project.ran(command.output().unwrap()).exits(0);
        assert_eq!(ran.rewards(), [Some(reward)], "{agent}");
    }
}

fn the_bundled_harbor_config_rewards_only_the_solution(provider: Provider) {
    assert_oracle_scores_one_and_noop_zero(provider, "configs/harbor.yaml");
}

fn the_bundled_terminal_bench_config_rewards_only_the_solution(provider: Provider) {
    assert_oracle_scores_one_and_noop_zero(provider, "configs/terminal-bench.yaml");
}
