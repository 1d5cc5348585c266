//! The providers under test, and the faults that can be injected into each.

use super::super::daemon::PrivateDaemon;
use super::Fault;
use crate::kubernetes::Namespace;
use crate::support::*;
use fastrand::Rng;

pub trait Backend {
    /// The faults that `inject` supports.
    const FAULTS: &[Fault] = &[];

    fn project(&self, config: Value, rows: &[Value]) -> Project;

    fn runner_env(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    fn has_writable_sandboxes(&self) -> bool {
        true
    }

    fn inject(&mut self, _: Fault, _: &mut Rng) {}

    /// Lists leaked containers, pods and other resources. Empty if there are none.
    fn leftovers(&mut self) -> String {
        String::new()
    }
}

/// With or without an image.
pub struct Native(pub Provider);

impl Backend for Native {
    /// Each sandbox has a mount that distinguishes its processes from those of other tests.
    fn project(&self, config: Value, rows: &[Value]) -> Project {
        let project = Project::new(self.0, config, rows);
        project.write("mark/file", "");
        let mounts =
            json!({"sandbox": {"mounts": [{"source": project.path("mark"), "target": "/mark"}]}});
        project.write(
            "config.yaml",
            with(project::read_json(&project.path("config.yaml")), mounts).to_string(),
        );
        project
    }

    fn has_writable_sandboxes(&self) -> bool {
        self.0 == Provider::NativeImage
    }
}

pub struct Docker(PrivateDaemon);

impl Docker {
    pub fn start() -> Self {
        Self(PrivateDaemon::start(2048))
    }
}

impl Backend for Docker {
    const FAULTS: &[Fault] = &[
        Fault::RemoveSandboxes,
        Fault::RemoveSandboxes,
        Fault::RemoveSandboxes,
        Fault::RestartDaemon,
        Fault::KillDaemon,
    ];

    fn project(&self, config: Value, rows: &[Value]) -> Project {
        Project::new(Provider::Docker, config, rows)
    }

    fn runner_env(&self) -> Vec<(&'static str, String)> {
        vec![("DOCKER_HOST", self.0.host())]
    }

    fn inject(&mut self, fault: Fault, rng: &mut Rng) {
        match fault {
            Fault::RestartDaemon => self.0.restart("TERM"),
            Fault::KillDaemon => self.0.restart("KILL"),
            _ => {
                let listed = self.0.client(&["ps", "--all", "--quiet"]).unwrap();
                let chosen = rng.choose_multiple(listed.lines(), 3);
                self.0.client(&["rm", "--force"].into_iter().chain(chosen).collect::<Vec<_>>());
            }
        }
    }

    fn leftovers(&mut self) -> String {
        self.0.leftovers()
    }
}

pub struct Kubernetes(pub Namespace);

impl Backend for Kubernetes {
    const FAULTS: &[Fault] = &[Fault::RemoveSandboxes, Fault::DeletePods, Fault::DeletePods];

    fn project(&self, config: Value, rows: &[Value]) -> Project {
        let namespace = json!({"sandbox": {"sandbox_kwargs": {"namespace": self.0.0}}});
        Project::new(Provider::Kubernetes, with(config, namespace), rows)
    }

    fn inject(&mut self, fault: Fault, rng: &mut Rng) {
        let listed = self.0.kubectl(&["get", "pods", "--output=name"]);
        for name in rng.choose_multiple(listed.lines(), 3) {
            let how = if fault == Fault::DeletePods { "--grace-period=2" } else { "--force" };
            self.0.kubectl(&["delete", name, how, "--wait=false", "--ignore-not-found"]);
        }
    }

    fn leftovers(&mut self) -> String {
        self.0.kubectl(&["get", "pods,jobs,networkpolicies", "--no-headers"])
    }
}
