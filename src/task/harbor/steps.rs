//! Turns each `[[steps]]` entry into the parts of a task with one step, and builds those tasks.

use super::assemble::{TaskParts, assemble, is_separate};
use super::config::HarborOptions;
use super::environment::{self, defines_image};
use super::manifest::{AgentTable, EnvironmentMode, StepTable, TaskToml, VerifierTable};
use super::step_setup::StepSetup;
use crate::base::outcome::Metrics;
use crate::base::typed::{self, Invalid};
use crate::sandbox::Files;
use crate::task::steps::{LaterSteps, REWARD_KEY, Step};
use crate::task::{Prompt, Task, TaskSettings};
use serde_json::Value;

const MAX_STEPS: usize = 256;

/// The contents of `steps/NAME`.
pub struct StepParts {
    pub instruction: String,
    pub tests: Files,
    pub solution: Files,
    pub workdir: Files,
}

/// Returns the first step, which holds the later ones, and makes `settings` those of that step.
pub fn assemble_steps(
    mut whole: TaskParts,
    dirs: Vec<StepParts>,
    options: HarborOptions,
    settings: &mut TaskSettings,
    locate_error: impl Fn(Invalid) -> Invalid,
) -> Result<Box<dyn Task>, Invalid> {
    let tables = std::mem::take(&mut whole.manifest.steps);
    if tables.len() > MAX_STEPS {
        return Err(locate_error(Invalid::new("steps", format!("the limit is {MAX_STEPS} steps"))));
    }
    if tables.len() != dirs.len() {
        return Err(Invalid::new("step_dirs", "expected one entry for each step in `task_toml`"));
    }
    let user = |table: &StepTable| table.agent.user.clone().or(whole.manifest.agent.user.clone());
    let mut later = LaterSteps::new();
    let mut errors = Vec::new();
    for (index, (table, dir)) in tables.iter().zip(dirs).enumerate().rev() {
        let in_table = |invalid: Invalid| locate_error(invalid.under(&format!("steps[{index}]")));
        let mut build = || -> Result<_, Invalid> {
            let step = Step {
                name: table.name.clone(),
                is_last: index + 1 == tables.len(),
                min_reward: read_min_reward(table.min_reward.clone()).map_err(in_table)?,
                strategy: whole.manifest.multi_step_reward_strategy,
                resumes: options.resume_trajectory,
            };
            let health = table.healthcheck.as_ref().map(environment::read_health).transpose();
            let setup = StepSetup {
                is_first: index == 0,
                is_last: step.is_last,
                keeps_agent_logs: step.resumes,
                changes_user: index > 0 && user(table) != user(&tables[index - 1]),
                user: user(table).map(|user| user.0),
                workdir: dir.workdir.clone(),
                health: health.map_err(in_table)?,
                later_steps: if index == 0 { std::mem::take(&mut later) } else { Vec::new() },
            };
            let mut own = TaskSettings { step: Some(step), ..settings.clone() };
            if index > 0 {
                own.prompt = Prompt::from_text(dir.instruction.clone());
                own.metadata.insert("instruction".into(), dir.instruction.clone().into());
            }
            let parts = TaskParts { step: Some(setup), ..merge(&whole, table, &dir) };
            let task = assemble(parts, options.clone(), &mut own, |invalid| {
                locate_error(point_at_step(invalid, table))
            })?;
            Ok((own, task))
        };
        match build() {
            Ok(built) => later.insert(0, built),
            Err(invalid) => errors.insert(0, invalid),
        }
    }
    Invalid::all(errors)?;
    let (first_settings, first) = later.remove(0);
    *settings = first_settings;
    Ok(first)
}

/// A key of the merged manifest may come from the step or from the task.
fn point_at_step(invalid: Invalid, step: &StepTable) -> Invalid {
    if invalid.key.starts_with("environment") {
        return invalid;
    }
    Invalid::new(invalid.key, format!("{} (for the step `{}`)", invalid.problem, step.name))
}

fn read_min_reward(written: Option<Value>) -> Result<Metrics, Invalid> {
    let thresholds = match written {
        None => Ok(Metrics::new()),
        Some(table @ Value::Object(_)) => typed::parse(table),
        Some(number) => {
            typed::parse(number).map(|least| Metrics::from([(REWARD_KEY.into(), least)]))
        }
    };
    thresholds.map_err(|invalid| invalid.under("min_reward"))
}

fn merge(whole: &TaskParts, step: &StepTable, dir: &StepParts) -> TaskParts {
    let mut manifest = TaskToml {
        agent: merge_agent(&whole.manifest.agent, &step.agent),
        verifier: merge_verifier(&whole.manifest.verifier, &step.verifier),
        artifacts: [&whole.manifest.artifacts[..], &step.artifacts].concat(),
        ..whole.manifest.clone()
    };
    let mut tests = whole.tests.clone();
    tests.extend(dir.tests.clone());
    // A separate verifier's image is the step's if that defines one, and else the task's.
    if is_separate(&manifest).is_ok_and(|is_separate| is_separate) {
        let levels = [(&step.verifier, &dir.tests), (&whole.manifest.verifier, &whole.tests)];
        for (verifier, files) in levels {
            let image = verifier.environment.as_ref().and_then(|it| it.docker_image.clone());
            if image.is_some() || defines_image(files) {
                if let Some(table) = &mut manifest.verifier.environment {
                    table.docker_image = image;
                }
                tests = files.clone();
                break;
            }
        }
    }
    let solution = if dir.solution.is_empty() { &whole.solution } else { &dir.solution };
    TaskParts {
        manifest,
        environment: whole.environment.clone(),
        tests,
        solution: solution.clone(),
        has_trajectory: whole.has_trajectory,
        step: None,
    }
}

fn merge_agent(task: &AgentTable, step: &AgentTable) -> AgentTable {
    let has_network = step.network_mode.is_some() || !step.allowed_hosts.is_empty();
    AgentTable {
        timeout_sec: step.timeout_sec.or(task.timeout_sec),
        user: step.user.clone().or(task.user.clone()),
        ..if has_network { step.clone() } else { task.clone() }
    }
}

fn merge_verifier(task: &VerifierTable, step: &VerifierTable) -> VerifierTable {
    let has_network = step.network_mode.is_some() || !step.allowed_hosts.is_empty();
    let has_mode = step.environment_mode.is_some() || step.environment.is_some();
    let is_shared = step.environment_mode == Some(EnvironmentMode::Shared);
    let mut env = task.env.clone();
    env.0.retain(|(name, _)| step.env.0.iter().all(|(own, _)| own != name));
    env.0.extend(step.env.0.clone());
    VerifierTable {
        // Harbor does not pass the task's timeout on to a step.
        timeout_sec: step.timeout_sec,
        user: step.user.clone().or(task.user.clone()),
        env,
        environment_mode: if has_mode { step.environment_mode } else { task.environment_mode },
        environment: step.environment.clone().or(task.environment.clone().filter(|_| !is_shared)),
        collect: [&task.collect[..], &step.collect].concat(),
        ..if has_network { step.clone() } else { task.clone() }
    }
}
