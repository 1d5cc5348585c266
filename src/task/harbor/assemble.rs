//! Builds the settings and the task from the parts of a task directory. The task's own settings
//! take precedence over the config's defaults.

use super::agent_logs::TRAJECTORY_FILE;
use super::artifacts::Artifacts;
use super::config::HarborOptions;
use super::environment::{self, Environment, ImageSource};
use super::extensions;
use super::manifest::{EnvironmentMode, TaskToml, unsupported};
use super::outcome::TEST_SCRIPT;
use super::refusals;
use super::step_setup::StepSetup;
use super::task::{HarborTask, SOLUTION_SCRIPT};
use super::variables;
use super::verifier::{Verifier, mentions};
use crate::base::typed::{AtLeast, Invalid, Seconds};
use crate::model::NO_TURN_CAP;
use crate::sandbox::{Files, SandboxConfig};
use crate::task::file_set::make_runnable;
use crate::task::{GradingMode, PhaseNetworks, Task, TaskSettings};
use std::sync::Arc;

/// Harbor has no turn limit, and no time limit unless the task sets one.
const AGENT_TIMEOUT: Seconds = Seconds::new(24 * 3600);
const VERIFIER_TIMEOUT: Seconds = Seconds::new(600);

pub struct TaskParts {
    pub manifest: TaskToml,
    pub environment: Files,
    pub tests: Files,
    pub solution: Files,
    pub has_trajectory: bool,
    /// Present if the parts are those of one step.
    pub step: Option<StepSetup>,
}

/// `locate_error` rewrites an error in the manifest to point at its place in the row.
pub fn assemble(
    parts: TaskParts,
    options: HarborOptions,
    settings: &mut TaskSettings,
    locate_error: impl Fn(Invalid) -> Invalid,
) -> Result<Box<dyn Task>, Invalid> {
    let is_separate = is_separate(&parts.manifest).map_err(&locate_error)?;
    check_operator_keys(&options, settings, is_separate)?;
    let mut reasons: Vec<_> =
        refusals::in_manifest(&parts.manifest, &options).into_iter().map(&locate_error).collect();
    if parts.has_trajectory {
        reasons.push(unsupported("trajectory.json", "preloaded histories"));
    }
    // Even a refused task is built, since that finds the faults in its other files.
    let task = build(parts, options, settings, is_separate, |invalid| {
        // `reasons` has the rest of a combined error.
        locate_error(Invalid::new(invalid.key, invalid.problem))
    });
    Invalid::all(reasons.into_iter().chain(task.as_ref().err().cloned()))?;
    task
}

fn build(
    parts: TaskParts,
    options: HarborOptions,
    settings: &mut TaskSettings,
    is_separate: bool,
    locate_error: impl Fn(Invalid) -> Invalid,
) -> Result<Box<dyn Task>, Invalid> {
    let TaskParts { mut manifest, environment, mut tests, mut solution, step, .. } = parts;
    set_limits(&manifest, &options, settings);
    for (key, value) in std::mem::take(&mut manifest.metadata) {
        settings.metadata.entry(key).or_insert(value);
    }

    let table = &manifest.environment;
    settings.extensions = extensions::read(table, &options.host_env)
        .map_err(|invalid| locate_error(invalid.under("environment")))?;
    let agent_source = ImageSource::of("environment", &environment, table, &options);
    let verifier_source = if is_separate {
        let table = manifest.verifier.environment.clone().unwrap_or_default();
        ImageSource::of("tests", &tests, &table, &options)
    } else {
        Ok(ImageSource::Unnamed(Files::new()))
    };
    Invalid::all(
        [&agent_source, &verifier_source].into_iter().filter_map(|it| it.as_ref().err().cloned()),
    )?;
    let (agent_source, verifier_source) = (agent_source?, verifier_source?);
    let image_has_tests = !matches!(verifier_source, ImageSource::Unnamed(_));
    let grades_trajectory = mentions(&tests, TRAJECTORY_FILE)
        || manifest.artifacts.iter().any(|artifact| artifact.to_string().contains(TRAJECTORY_FILE));
    if image_has_tests {
        tests.clear();
    } else if !make_runnable(&mut tests, TEST_SCRIPT) {
        let step = settings.step.as_ref().map(|step| format!(" for the step `{}`", step.name));
        let problem = format!("the task has no tests/{TEST_SCRIPT}{}", step.unwrap_or_default());
        return Err(Invalid::new("", problem));
    }
    if !make_runnable(&mut solution, SOLUTION_SCRIPT) {
        solution.clear();
    }
    for (dir, lacks_image) in [
        ("environment", agent_source.is_unnamed()),
        ("tests", image_has_tests && verifier_source.is_unnamed()),
    ] {
        if lacks_image && !settings.sandbox.has_image() {
            let problem = format!("the task has no {dir}/Dockerfile, and names no image");
            return Err(Invalid::new("", problem));
        }
    }

    let verifier_source =
        is_separate.then_some(if image_has_tests { &verifier_source } else { &agent_source });
    let (environment, verifier_environment) =
        set_sandboxes(&manifest, &agent_source, verifier_source, &options, settings)
            .map_err(&locate_error)?;
    let resolve = |table, written| {
        variables::resolve(written, &options.host_env).map_err(|it| locate_error(it.under(table)))
    };
    // A missing variable that only the solution needs must not stop other agents.
    let solution_env = resolve("solution", &manifest.solution.env);
    let env = resolve("verifier", &manifest.verifier.env)?;
    let user = manifest.verifier.user.map(|user| user.0);
    let artifacts = Artifacts::new(manifest.artifacts, manifest.verifier.collect, &environment);
    Ok(Box::new(HarborTask {
        environment,
        verifier_environment,
        solution,
        solution_env,
        grades_trajectory,
        step,
        artifacts: artifacts.map_err(&locate_error)?,
        verifier: Verifier::new(tests, env, user, options.reward_key.0),
    }))
}

pub fn is_separate(manifest: &TaskToml) -> Result<bool, Invalid> {
    match (manifest.verifier.environment_mode, &manifest.verifier.environment) {
        (Some(EnvironmentMode::Shared), Some(_)) => Err(Invalid::new(
            "verifier.environment_mode",
            "a `shared` verifier can't have a `[verifier.environment]`; remove one",
        )),
        (mode, table) => Ok(mode == Some(EnvironmentMode::Separate) || table.is_some()),
    }
}

fn check_operator_keys(
    options: &HarborOptions,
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
    if settings.grading.is_some_and(|configured| configured != mode) {
        let problem = "the task's `verifier.environment_mode` decides this; remove the key";
        return Err(Invalid::new("grading", problem));
    }
    settings.grading = Some(mode);
    settings.require_agent_success.get_or_insert(false);
    Ok(())
}

fn set_limits(manifest: &TaskToml, options: &HarborOptions, settings: &mut TaskSettings) {
    let agent = manifest.agent.timeout_sec.or(settings.timeout).unwrap_or(AGENT_TIMEOUT);
    let verifier =
        manifest.verifier.timeout_sec.or(settings.verify_timeout).unwrap_or(VERIFIER_TIMEOUT);
    settings.timeout = Some(options.scale(agent));
    settings.verify_timeout = Some(options.scale(verifier));
    settings.leaderboard_uses_wall_time = true;
    settings.max_turns.get_or_insert(AtLeast(NO_TURN_CAP));
}

/// Sets the sandboxes in `settings`. Returns the agent's environment, and the verifier's if it is
/// separate.
fn set_sandboxes(
    manifest: &TaskToml,
    agent_source: &ImageSource,
    verifier_source: Option<&ImageSource>,
    options: &HarborOptions,
    settings: &mut TaskSettings,
) -> Result<(Environment, Option<Environment>), Invalid> {
    let TaskToml { agent, verifier, .. } = manifest;
    let defaults: Arc<SandboxConfig> = settings.sandbox.clone();
    let configure = |key, table, source| {
        environment::configure(table, source, options, &defaults).map_err(|it| it.under(key))
    };
    settings.phase_networks = Some(phase_networks(manifest)?);

    let (mut sandbox, environment) = configure("environment", &manifest.environment, agent_source)?;
    sandbox.user = agent.user.clone().map(|user| user.0);
    settings.sandbox = Arc::new(sandbox);

    let Some(source) = verifier_source else {
        return Ok((environment, None));
    };
    let (mut sandbox, separate) = match &verifier.environment {
        Some(table) => configure("verifier.environment", table, source)?,
        None => configure("environment", &manifest.environment, source)?,
    };
    // This makes the verifier's user the owner of the restored artifacts.
    sandbox.user = verifier.user.clone().map(|user| user.0);
    let table = verifier.environment.as_ref().unwrap_or(&manifest.environment);
    settings.grading_network =
        table.network()?.or(settings.grading_network.take()).or(sandbox.network.clone());
    settings.grading_sandbox = Some(Arc::new(sandbox));
    Ok((environment, Some(separate)))
}

fn phase_networks(manifest: &TaskToml) -> Result<PhaseNetworks, Invalid> {
    let agent = manifest.agent.network().map_err(|invalid| invalid.under("agent"))?;
    let tests = manifest.verifier.network().map_err(|invalid| invalid.under("verifier"))?;
    // Collect hooks get the environment's network. Without any, the agent's processes would be the
    // only ones to use it.
    let collect = agent.clone().filter(|_| manifest.verifier.collect.is_empty());
    Ok(PhaseNetworks { agent, collect, tests })
}
