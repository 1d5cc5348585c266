//! Reads what one service runs, and the settings of its sandbox.

use super::keys::{self, UNSUPPORTED};
use super::tables::{DeployTable, HealthTable, ServiceTable};
use super::values::{Argv, Flag, Pairs, Text, Time};
use super::{Reader, key_of};
use crate::base::text;
use crate::base::typed::{self, AtLeast, Invalid, NoOptions};
use crate::sandbox::SandboxConfig;
use crate::sandbox::group::{HealthOverride, MAIN, Restart, ServicePlan};
use serde::Deserialize;
use serde_json::{Value, json};
use std::path::PathBuf;

/// What a service changes in its sandbox.
#[derive(Clone)]
pub struct Settings {
    env: Vec<(String, String)>,
    user: Option<String>,
    workdir: Option<PathBuf>,
    cpus: Option<f64>,
    memory_mb: Option<AtLeast<32>>,
    pids: Option<AtLeast<16>>,
    replaces_entrypoint: bool,
}

impl Settings {
    pub fn apply(&self, sandbox: &mut SandboxConfig) {
        sandbox.env.0.extend(self.env.clone());
        sandbox.image_user.clone_from(&self.user);
        sandbox.workdir = sandbox.workdir.take().or(self.workdir.clone());
        sandbox.cpus = self.cpus.or(sandbox.cpus);
        sandbox.memory_mb = self.memory_mb.or(sandbox.memory_mb);
        sandbox.pids = self.pids.or(sandbox.pids);
        sandbox.runs_entrypoint &= !self.replaces_entrypoint;
    }
}

#[derive(Deserialize)]
struct EnvFileTable {
    path: String,
    required: Option<Flag>,
}

impl Reader<'_> {
    /// Gives each variable with no value that of the scope, or leaves it out.
    pub(super) fn with_values(&self, pairs: &Pairs) -> Vec<(String, String)> {
        let with_value = |(name, value): &(String, Option<String>)| {
            Some((name.clone(), value.as_deref().or_else(|| self.scope.get_or_warn(name))?.into()))
        };
        pairs.0.iter().filter_map(with_value).collect()
    }

    pub(super) fn settings(&mut self, name: &str, table: &ServiceTable) -> Settings {
        let mut env = Vec::new();
        for (index, written) in table.env_file.0.iter().enumerate() {
            let read = self.env_file(written);
            env.extend(
                self.errors
                    .keep(&key_of(name, &format!("env_file[{index}]")), read)
                    .unwrap_or_default(),
            );
        }
        env.extend(self.with_values(&table.environment));
        if table.working_dir.as_ref().is_some_and(|path| !path.starts_with('/')) {
            self.errors.add(&key_of(name, "working_dir"), "expected an absolute path");
        }
        // These two only restrict a service, which matters where the agent works.
        for (key, value) in [("cap_drop", &table.cap_drop), ("read_only", &table.read_only)] {
            if name == MAIN && !keys::asks_for_nothing(value) {
                self.errors.add(&key_of(name, key), UNSUPPORTED);
            }
        }

        let key = key_of(name, "deploy");
        let DeployTable { replicas, resources } =
            self.errors.read(&key, table.deploy.clone(), &keys::DEPLOY);
        if replicas.is_some_and(|count| count.0 != 1.0) {
            self.errors.add(&format!("{key}.replicas"), "a service runs exactly once");
        }
        let NoOptions {} = self.errors.read(
            &format!("{key}.resources.reservations"),
            resources.reservations,
            &keys::RESERVATIONS,
        );
        // A limit of 0 or less means none.
        let limits = resources.limits;
        let cpus = limits.cpus.or(table.cpus).map(|it| it.0).filter(|cpus| *cpus > 0.0);
        let memory_mb = limits.memory.or(table.mem_limit).map(|it| it.0).filter(|size| *size > 0);
        let pids = limits.pids.or(table.pids_limit).map(|it| it.0).filter(|count| *count > 0.0);
        Settings {
            env,
            user: table.user.clone().map(|user| user.0).filter(|user| !user.is_empty()),
            workdir: table.working_dir.clone().map(Into::into),
            cpus: cpus.map(|cpus| cpus.clamp(0.01, 4096.0)),
            memory_mb: memory_mb.map(|size| AtLeast(size.max(32))),
            pids: pids.map(|count| AtLeast(count.clamp(16.0, 1e6) as u32)),
            replaces_entrypoint: table.entrypoint.is_some(),
        }
    }

    fn env_file(&self, written: &Value) -> Result<Vec<(String, String)>, Invalid> {
        let written = if written.is_string() { json!({"path": written}) } else { written.clone() };
        let EnvFileTable { path, required } = typed::parse(written)?;
        match self.dir.text(&path)? {
            Some(text) => self
                .scope
                .read_env_file(&text)
                .map_err(|problem| Invalid::new("", format!("{path} {problem}"))),
            None if required.is_some_and(|required| !required.0) => Ok(Vec::new()),
            None => Err(self.dir.missing(&path)),
        }
    }

    /// Leaves out the dependencies and the volumes.
    pub(super) fn plan(&mut self, name: &str, table: &ServiceTable) -> ServicePlan {
        let health = table.healthcheck.as_ref().map(read_health).transpose();
        let restart = table.restart.as_ref().map(read_restart).transpose();
        let restart = self.errors.keep(&key_of(name, "restart"), restart).flatten();
        let mut entrypoint = table.entrypoint.clone().map(|argv| argv.0);
        if let Some(argv) = entrypoint.as_mut().filter(|argv| **argv == [""]) {
            argv.clear();
        }
        let command = table.command.clone().map(|argv| argv.0);
        ServicePlan {
            entrypoint,
            workdir: table.working_dir.clone().map(Into::into),
            command: command.filter(|argv| name != MAIN || !only_waits(argv)),
            health: self
                .errors
                .keep(&key_of(name, "healthcheck.test"), health)
                .flatten()
                .unwrap_or_default(),
            restart: restart.filter(|_| name != MAIN).unwrap_or_default(),
            has_ports: !table.expose.is_empty() || !table.ports.is_empty(),
            keeps_stdin_open: table.stdin_open.0 || table.tty.0,
            ..ServicePlan::default()
        }
    }
}

/// Whether a command only keeps its container alive, which the guest does anyway.
fn only_waits(argv: &[String]) -> bool {
    text::regex!(r"^((/bin/)?(ba)?sh -c )?(sleep infinity|tail -f /dev/null)$")
        .is_match(&argv.join(" "))
}

fn read_restart(Text(written): &Text) -> Result<Restart, Invalid> {
    let limit = written.strip_prefix("on-failure:").and_then(|count| count.parse().ok());
    match (written.as_str(), limit) {
        ("no" | "false", _) => Ok(Restart::Never),
        ("always" | "unless-stopped", _) => Ok(Restart::Always),
        ("on-failure", _) | (_, Some(0)) => Ok(Restart::OnFailure { at_most: u32::MAX }),
        (_, Some(at_most)) => Ok(Restart::OnFailure { at_most }),
        _ => Err(Invalid::new("", "expected `no`, `always`, `unless-stopped` or `on-failure`")),
    }
}

fn read_health(table: &HealthTable) -> Result<HealthOverride, Invalid> {
    let test = match table.test.clone() {
        Some(Value::String(script)) => vec!["CMD-SHELL".into(), script],
        Some(list) => Argv::try_from(list)?.0,
        None => Vec::new(),
    };
    let kind = test.first().map(String::as_str);
    let argv = match (kind, test.get(1..).unwrap_or_default()) {
        (None | Some("NONE"), _) => None,
        (Some("CMD"), argv @ [_, ..]) => Some(argv.to_vec()),
        (Some("CMD-SHELL"), script @ [_, ..]) => {
            Some([&["/bin/sh".into(), "-c".into()], script].concat())
        }
        _ => {
            return Err(Invalid::new(
                "",
                "expected text, or `CMD`, `CMD-SHELL` or `NONE` and a command",
            ));
        }
    };
    // A value of 0 stands for the default.
    let time = |time: Option<Time>| time.map(|it| it.0).filter(|it| !it.is_zero());
    Ok(HealthOverride {
        is_disabled: table.disable.0 || kind == Some("NONE"),
        argv,
        timeout: time(table.timeout),
        start_period: time(table.start_period),
        interval: time(table.interval),
        retries: table.retries.map(|count| count.0).filter(|count| *count > 0),
    })
}
