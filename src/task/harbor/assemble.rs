//! Turns the parts of a task directory into settings and a task. What the task says of itself
//! wins over the config's defaults.

use super::agent_logs::TRAJECTORY_FILE;
use super::artifacts::Artifacts;
use super::config::Options;
use super::environment::{self, Environment, Source};
use super::manifest::{self, EnvironmentMode, Manifest, unsupported};
use super::task::{HarborTask, SOLUTION_SCRIPT};
use super::variables;
use super::verifier::{TEST_SCRIPT, Verifier, mentions};
use crate::base::typed::{AtLeast, Invalid, Seconds};
use crate::model::NO_TURN_CAP;
use crate::sandbox::{Files, SandboxConfig};
use crate::task::file_set::make_runnable;
use crate::task::{GradingMode, Task, TaskSettings};
use std::sync::Arc;

/// Harbor caps neither turns nor, unless the task does, time.
const AGENT_TIMEOUT: Seconds = Seconds::new(24 * 3600);
const VERIFIER_TIMEOUT: Seconds = Seconds::new(600);

pub struct Parts {
    pub manifest: Manifest,
    pub environment: Files,
    pub tests: Files,
    pub solution: Files,
}

/// `blame` says where in the row a fault of the manifest lies.
pub fn assemble(
    parts: Parts,
    options: Options,
    settings: &mut TaskSettings,
    blame: impl Fn(Invalid) -> Invalid,
) -> Result<Box<dyn Task>, Invalid> {
    let Parts { mut manifest, environment, mut tests, mut solution } = parts;
    let is_separate = is_separate(&manifest).map_err(&blame)?;
    check_operators_keys(&options, settings, is_separate)?;
    set_budgets(&manifest, &options, settings);
    for (key, value) in std::mem::take(&mut manifest.metadata) {
        settings.metadata.entry(key).or_insert(value);
    }

    let table = &manifest.environment;
    table.refuse_unsupported().map_err(|invalid| blame(invalid.under("environment")))?;
    let own = Source::of("environment", &environment, table, &options)?;
    let of_verifier = match &manifest.verifier.environment {
        _ if !is_separate => Source::Unnamed(Files::new()),
        table => Source::of("tests", &tests, &table.clone().unwrap_or_default(), &options)?,
    };
    let image_has_tests = !matches!(of_verifier, Source::Unnamed(_));
    let grades_trajectory = mentions(&tests, TRAJECTORY_FILE)
        || manifest.artifacts.iter().any(|artifact| artifact.to_string().contains(TRAJECTORY_FILE));
    if image_has_tests {
        tests.clear();
    } else if !make_runnable(&mut tests, TEST_SCRIPT) {
        return Err(Invalid::new("", format!("the task has no tests/{TEST_SCRIPT}")));
    }
    if !make_runnable(&mut solution, SOLUTION_SCRIPT) {
        solution.clear();
    }
    if matches!(own, Source::Unnamed(_)) && !settings.sandbox.names_an_image() {
        let problem = "the task has no environment/Dockerfile, and names no image";
        return Err(Invalid::new("", problem));
    }

    let of_verifier = is_separate.then_some(if image_has_tests { &of_verifier } else { &own });
    let (environment, verifier_environment) =
        set_sandboxes(&manifest, &own, of_verifier, &options, settings).map_err(&blame)?;
    let resolve = |table, written| {
        variables::resolve(written, &options.host_env).map_err(|it| blame(it.under(table)))
    };
    // A variable that only the solution needs stops no other agent.
    let solution_env = resolve("solution", &manifest.solution.env);
    let env = resolve("verifier", &manifest.verifier.env)?;
    let user = manifest.verifier.user.map(|user| user.0);
    Ok(Box::new(HarborTask {
        environment,
        verifier_environment,
        solution,
        solution_env,
        grades_trajectory,
        artifacts: Artifacts::new(manifest.artifacts, manifest.verifier.collect).map_err(&blame)?,
        verifier: Verifier::new(tests, env, user, options.reward_key.0),
    }))
}

fn is_separate(manifest: &Manifest) -> Result<bool, Invalid> {
    match (manifest.verifier.environment_mode, &manifest.verifier.environment) {
        (Some(EnvironmentMode::Shared), Some(_)) => Err(Invalid::new(
            "verifier.environment_mode",
            "a `shared` verifier can't have a `[verifier.environment]`; remove one",
        )),
        (mode, table) => Ok(mode == Some(EnvironmentMode::Separate) || table.is_some()),
    }
}

fn check_operators_keys(
    options: &Options,
    settings: &mut TaskSettings,
    is_separate: bool,
) -> Result<(), Invalid> {
    for (key, value) in [
        ("timeout_multiplier", options.timeout_multiplier),
        ("override_cpus", options.override_cpus),
    ] {
        if value.is_some_and(|value| !(0.01..=1000.0).contains(&value)) {
            return Err(Invalid::new(key, "expected a number from 0.01 to 1000"));
        }
    }
    if settings.sandbox.read_only == Some(true) {
        return Err(Invalid::new("sandbox.read_only", "these tasks need a writable image"));
    }
    let mode = if is_separate { GradingMode::Clean } else { GradingMode::InPlace };
    if *settings.grading.get_or_insert(mode) != mode {
        let problem = "the task's `verifier.environment_mode` decides this; remove the key";
        return Err(Invalid::new("grading", problem));
    }
    settings.require_agent_success.get_or_insert(false);
    Ok(())
}

fn set_budgets(manifest: &Manifest, options: &Options, settings: &mut TaskSettings) {
    let agent = manifest.agent.timeout_sec.or(settings.timeout).unwrap_or(AGENT_TIMEOUT);
    let verifier =
        manifest.verifier.timeout_sec.or(settings.verify_timeout).unwrap_or(VERIFIER_TIMEOUT);
    settings.timeout = Some(options.scale(agent));
    settings.verify_timeout = Some(options.scale(verifier));
    settings.leaderboard_uses_wall_time = true;
    settings.max_turns.get_or_insert(AtLeast(NO_TURN_CAP));
}

impl Options {
    pub fn scale(&self, time: Seconds) -> Seconds {
        Seconds(time.0.mul_f64(self.timeout_multiplier.unwrap_or(1.0)))
    }
}

/// Returns the agent's environment, and that of a separate verifier.
fn set_sandboxes(
    manifest: &Manifest,
    own: &Source,
    of_verifier: Option<&Source>,
    options: &Options,
    settings: &mut TaskSettings,
) -> Result<(Environment, Option<Environment>), Invalid> {
    let Manifest { agent, verifier, .. } = manifest;
    let defaults: Arc<SandboxConfig> = settings.sandbox.clone();
    let configure = |key, table, source| {
        environment::configure(table, source, options, &defaults).map_err(|it| it.under(key))
    };
    let agent_network = manifest::network(agent.network_mode, &agent.allowed_hosts)
        .map_err(|invalid| invalid.under("agent"))?;
    let verifier_network = manifest::network(verifier.network_mode, &verifier.allowed_hosts)
        .map_err(|invalid| invalid.under("verifier"))?;

    let (mut sandbox, environment) = configure("environment", &manifest.environment, own)?;
    let baseline = sandbox.network;
    sandbox.network = agent_network.or(baseline);
    sandbox.user = agent.user.clone().map(|user| user.0);
    settings.sandbox = Arc::new(sandbox);

    let Some(source) = of_verifier else {
        if verifier_network.or(baseline) != settings.sandbox.network {
            let table = if verifier_network.is_some() { "verifier" } else { "agent" };
            let feature = "changes of network between the agent and a shared verifier";
            return Err(unsupported("network_mode", feature).under(table));
        }
        return Ok((environment, None));
    };
    let (mut sandbox, separate) = match &verifier.environment {
        Some(table) => configure("verifier.environment", table, source)?,
        None => configure("environment", &manifest.environment, source)?,
    };
    // It then owns the artifacts.
    sandbox.user = verifier.user.clone().map(|user| user.0);
    let table = verifier.environment.as_ref().unwrap_or(&manifest.environment);
    let own_network = verifier_network.or(table.network()?);
    settings.grading_network = own_network.or(settings.grading_network).or(sandbox.network);
    settings.grading_sandbox = Some(Arc::new(sandbox));
    Ok((environment, Some(separate)))
}
