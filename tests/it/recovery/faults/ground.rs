//! Where the sandboxes are, and what can go wrong there.

use super::super::daemon::PrivateDaemon;
use super::Fault;
use super::dice::Dice;
use crate::kubernetes::Namespace;
use crate::support::*;

pub trait Ground {
    /// Those that `strike` can bring about.
    const FAULTS: &[Fault] = &[];

    fn project(&self, config: Value, rows: &[Value]) -> Project;

    /// For the runner.
    fn variables(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    fn has_writable_sandboxes(&self) -> bool {
        true
    }

    fn strike(&mut self, _: Fault, _: &Dice) {}

    /// Empty if nothing is left.
    fn leftovers(&mut self) -> String {
        String::new()
    }
}

pub struct Native;

impl Ground for Native {
    /// Each sandbox has a mount by which its processes can be told from those of other tests.
    fn project(&self, config: Value, rows: &[Value]) -> Project {
        let project = Project::new(Provider::Native, config, rows);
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
        false
    }
}

pub struct Docker(PrivateDaemon);

impl Docker {
    pub fn start() -> Self {
        Self(PrivateDaemon::start(2048))
    }
}

impl Ground for Docker {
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

    fn variables(&self) -> Vec<(&'static str, String)> {
        vec![("DOCKER_HOST", self.0.host())]
    }

    fn strike(&mut self, fault: Fault, dice: &Dice) {
        match fault {
            Fault::RestartDaemon => self.0.restart("TERM"),
            Fault::KillDaemon => self.0.restart("KILL"),
            _ => {
                let listed = self.0.client(&["ps", "--all", "--quiet"]).unwrap();
                let mut ids = listed.lines().collect();
                let chosen = (0..3).filter_map(|_| dice.draw(&mut ids));
                self.0.client(&["rm", "--force"].into_iter().chain(chosen).collect::<Vec<_>>());
            }
        }
    }

    fn leftovers(&mut self) -> String {
        self.0.leftovers()
    }
}

pub struct Kubernetes(pub Namespace);

impl Ground for Kubernetes {
    const FAULTS: &[Fault] = &[Fault::RemoveSandboxes, Fault::DeletePods, Fault::DeletePods];

    fn project(&self, config: Value, rows: &[Value]) -> Project {
        let place = json!({"sandbox": {"sandbox_kwargs": {"namespace": self.0.0}}});
        Project::new(Provider::Kubernetes, with(config, place), rows)
    }

    fn strike(&mut self, fault: Fault, dice: &Dice) {
        let listed = self.0.kubectl(&["get", "pods", "--output=name"]);
        let mut names = listed.lines().collect();
        for name in (0..3).filter_map(|_| dice.draw(&mut names)) {
            let how = if fault == Fault::DeletePods { "--grace-period=2" } else { "--force" };
            self.0.kubectl(&["delete", name, how, "--wait=false", "--ignore-not-found"]);
        }
    }

    fn leftovers(&mut self) -> String {
        self.0.kubectl(&["get", "pods,jobs,networkpolicies", "--no-headers"])
    }
}
