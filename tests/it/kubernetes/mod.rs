//! The `kubernetes` provider, on the cluster of `.ci/setup/90-cluster`.

mod access;
mod confinement;
mod lifetime;
mod settings;

use crate::support::providers::{kubectl, kubernetes_objects};
use crate::support::*;
use rustix::process::{Pid, Signal, kill_process};
use std::io::{BufRead, BufReader};
use std::process::Child;

/// A namespace for one test, which is deleted on drop.
pub struct Namespace(pub String);

impl Namespace {
    pub fn new() -> Self {
        let namespace = Self(format!("test-{}", uuid::Uuid::new_v4().simple()));
        kubectl(&["create", "namespace", &namespace.0]);
        eventually("pods are admitted", || !namespace.objects("serviceaccounts").is_empty());
        namespace
    }

    pub fn kubectl(&self, arguments: &[&str]) -> String {
        kubectl(&[&["--namespace", &self.0], arguments].concat())
    }

    fn objects(&self, kinds: &str) -> Vec<Value> {
        let mut objects = kubernetes_objects(kinds);
        objects.retain(|object| object["metadata"]["namespace"] == self.0);
        objects
    }

    fn is_empty(&self) -> bool {
        self.objects("pods,jobs,networkpolicies").is_empty()
    }

    /// `sandbox` is merged over the provider's block, and `options` over its `sandbox_kwargs`.
    fn project(&self, mut sandbox: Value, mut options: Value, rows: &[Value]) -> Project {
        options["namespace"] = self.0.as_str().into();
        sandbox["sandbox_kwargs"] = options;
        let config = json!({"sandbox": sandbox, "run": {"retries": 0}});
        Project::new(Provider::Kubernetes, config, rows)
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        kubectl(&["delete", "namespace", &self.0, "--wait=false"]);
    }
}

fn solving(id: &str) -> Value {
    task(id, json!(["echo 42 > answer"]))
}

/// Waits for a line of the runner's standard error that contains `words`, and returns it.
fn wait_for_line(runner: &mut Child, words: &str) -> String {
    let lines = BufReader::new(runner.stderr.as_mut().unwrap()).lines();
    lines.map(Result::unwrap).find(|line| line.contains(words)).expect(words)
}

fn interrupt(runner: &Child) {
    kill_process(Pid::from_child(runner), Signal::INT).unwrap();
}

/// A run whose only episode is blocked in a command until `release` is called.
struct Paused {
    project: Project,
    runner: Child,
    pod: Value,
    marker: String,
    _model: Model,
}

impl Paused {
    fn start(namespace: &Namespace, sandbox: Value, options: Value) -> Self {
        let (marker, model) = (marker(), Model::obedient());
        let steps = json!([format!("echo $((6 * 7))-printed; sleep {marker}; echo 42 > answer")]);
        let sandbox = with(json!({"read_only": false}), sandbox);
        let row = with(task("t", steps), json!({"grading": "in_place"}));
        let project = namespace.project(sandbox, options, &[row]);
        let runner = project.run_command(Some(&model), &[]).spawn().unwrap();
        eventually("the episode runs", || sleepers(&marker) == 1);
        Self { pod: project.pods().remove(0), project, runner, marker, _model: model }
    }

    fn pod_name(&self) -> &str {
        self.pod["metadata"]["name"].as_str().unwrap()
    }

    fn release(self, namespace: &Namespace) -> (Project, RunOutput) {
        let wake =
            "for p in /proc/[0-9]*; do [ $(cat $p/comm) != sleep ] || kill ${p#/proc/}; done";
        namespace.kubectl(&["exec", self.pod_name(), "-c", "sandbox", "--", "sh", "-c", wake]);
        self.end()
    }

    fn end(self) -> (Project, RunOutput) {
        let ran = self.project.ran(self.runner.wait_with_output().unwrap());
        (self.project, ran)
    }
}
