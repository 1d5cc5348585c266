//! Sandboxes with a network. Every server that they reach is the test's own.

mod builds;
mod clients;
mod rules;
mod settings;
mod sockets;

use crate::support::project::read_json;
use crate::support::providers::kubeconfig;
use crate::support::*;
use std::process::Command;

fn allow(hosts: &[&str]) -> Value {
    json!({"network": {"allow": hosts}})
}

/// A project with one task, `t`, whose agent is a bash script.
fn project_running(provider: Provider, sandbox: Value, script: &str) -> Project {
    let agent =
        json!({"name": "command", "command": ["bash", "-c", format!("exec 2>&1\n{script}")]});
    let config = json!({"sandbox": sandbox, "agent": agent, "grading": "in_place", "timeout": 120});
    Project::new(provider, config, &[task("t", json!([]))])
}

/// A finished run, and what the servers of `internet.py` saw of it.
pub struct Online {
    pub ran: RunOutput,
    seen: Value,
    _project: Project,
}

impl Online {
    /// Runs a script as the agent.
    fn run(provider: Provider, sandbox: Value, script: &str) -> Self {
        Self::run_project(project_running(provider, sandbox, script), &[])
    }

    /// Runs the project in the network of `internet.py`, which needs root.
    pub fn run_project(project: Project, env: &[(&str, &str)]) -> Self {
        let runner = project.run_command(None, &[]);
        let mut command = Command::new("unshare");
        command.args(["--mount", "python3", &bundled("tests/it/network/internet.py")]);
        command.arg(runner.get_program()).args(runner.get_args()).current_dir(project.path(""));
        command
            .env_clear()
            .envs(runner.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.envs(env.iter().copied());
        if read_json(&project.path("config.yaml"))["sandbox"]["provider"] == "kubernetes" {
            let config = std::fs::read_to_string(kubeconfig()).unwrap();
            let address = config.lines().find_map(|line| line.split_once("server: https://"));
            command.env("CLUSTER_ADDRESS", address.unwrap().1);
        }
        let ran = project.ran(command.output().unwrap()).exits(0);
        Self { ran, seen: read_json(&project.path("internet.json")), _project: project }
    }

    fn output(&self) -> String {
        agent_output(&self.ran)
    }

    fn network_info(&self) -> Value {
        self.ran.result("t")["info"]["network"].take()
    }
}

fn agent_output(ran: &RunOutput) -> String {
    ran.result("t")["agent_output"].as_str().unwrap().trim().into()
}

/// A script that prints, for each URL, what it returns or else `failed`.
fn fetch(urls: &[&str]) -> String {
    format!("for url in {}; do curl -fsk $url/hello || echo failed; done", urls.join(" "))
}

fn python(program: &str) -> String {
    format!("python3 - <<'END'\n{program}\nEND")
}
