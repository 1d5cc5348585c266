//! An episode of several steps. Each has the phases of a whole episode, in one sandbox.

use super::{Episode, EpisodeSpec, control, network, seconds};
use crate::agent::{Agent, Memory};
use crate::base::episode_outcome::{AgentPhase, PhaseTimes, StepResult};
use crate::base::outcome::{AgentResult, ErrorKind, Failure, StopReason, TaskResult};
use crate::config::TaskConfig;
use crate::results::{self, ARTIFACTS, is_pass};
use crate::runtime::EpisodeSandboxes;
use crate::sandbox::{BoundSpec, NetworkLog};
use crate::task::steps::Step;
use std::mem::take;
use std::sync::Arc;
use std::time::Instant;

const TAMPERED: &str = "tampered";
/// The flags of a step's `info` that the episode's repeats.
const FLAGS: [&str; 4] = [TAMPERED, "forfeited", "grader_crashed", "verify_timed_out"];

/// What the steps so far add up to.
#[derive(Default)]
struct Progress {
    work: AgentPhase,
    seconds: PhaseTimes,
    results: Vec<TaskResult>,
    agent_network_log: NetworkLog,
    grader_network_log: NetworkLog,
    /// How the agent has made the remaining steps impossible, if it has.
    obstacle: Option<String>,
    /// Why a step's `min_reward` ended the episode, if it did.
    early_stop: Option<String>,
}

impl Episode {
    /// An error in any step is the episode's error, whatever the earlier steps scored.
    pub(super) async fn run_steps(
        &mut self,
        agent: &dyn Agent,
        first: &Step,
    ) -> Result<TaskResult, Failure> {
        let whole = self.context.spec.clone();
        self.memory = first.resumes.then(Memory::default);
        let mut progress = Progress::default();
        let ended = self.take_steps(agent, &whole, &mut progress).await;
        self.context.spec = whole;
        let result = ended.map(|()| progress.result(first));
        self.agent_phase = progress.work;
        self.seconds = progress.seconds;
        result
    }

    async fn take_steps(
        &mut self,
        agent: &dyn Agent,
        whole: &EpisodeSpec,
        progress: &mut Progress,
    ) -> Result<(), Failure> {
        let configs = std::iter::once(&whole.config).chain(&whole.config.later_steps);
        for (index, config) in configs.enumerate() {
            let step = config.settings.step.as_ref().expect("every step of a task is a step");
            self.enter_step(whole, config, index, progress.work.turns)?;
            self.context.log.note(format_args!("step {}: {}", index + 1, step.name))?;
            let result = self.take_step(agent, step, progress).await;
            progress.add(self, step, result.as_ref().ok());
            let result = result.map_err(|failure| in_step(failure, step))?;
            self.context.log.note(format_args!("the step's reward is {}", result.reward))?;
            self.context.earlier_steps.push(config.clone());
            if !step.is_last
                && let Some(why) = step.missed_threshold(&result)
            {
                progress.early_stop =
                    Some(format!("the episode ended after the step `{}`: {why}", step.name));
            }
            if progress.early_stop.is_some() || is_flagged(&result, TAMPERED) {
                break;
            }
        }
        Ok(())
    }

    /// Makes the step the task that all phases work on.
    fn enter_step(
        &mut self,
        whole: &EpisodeSpec,
        config: &Arc<TaskConfig>,
        index: usize,
        earlier_turns: u32,
    ) -> Result<(), Failure> {
        let sandboxes = whole.sandboxes.as_ref().zip(config.specs()).map(|(first, [_, spec])| {
            let for_grading = BoundSpec { spec, ..first.for_grading.clone() };
            Arc::new(EpisodeSandboxes { for_agent: first.for_agent.clone(), for_grading })
        });
        let task_digest = whole.task_digest.as_ref().map(|digest| format!("{digest}/{index}"));
        self.context.spec =
            EpisodeSpec { config: config.clone(), sandboxes, task_digest, ..whole.clone() };
        self.context.artifacts = whole.dir.join(ARTIFACTS).join(results::step_dir(index));
        self.context.earlier_turns = earlier_turns;
        Ok(std::fs::create_dir_all(&self.context.artifacts)?)
    }

    async fn take_step(
        &mut self,
        agent: &dyn Agent,
        step: &Step,
        progress: &mut Progress,
    ) -> Result<TaskResult, Failure> {
        let is_first = self.context.earlier_steps.is_empty();
        if is_first {
            self.start().await?;
        } else if progress.obstacle.is_none() {
            let started = Instant::now();
            progress.obstacle = self.prepare_step(&progress.results).await?;
            self.context.check_sidecars().await?;
            self.seconds.sandbox = seconds(started.elapsed());
        }
        self.forfeit = progress.obstacle.clone();
        if self.forfeit.is_none() {
            match self.run_agent(agent).await {
                // The agent could start in this sandbox before it worked there.
                Err(Failure::Episode(error)) if !is_first && error.kind == ErrorKind::Sandbox => {
                    let mut result = AgentResult::new(StopReason::Failed);
                    result.info.insert("start_failure".into(), error.message.into());
                    self.agent_phase.agent = Some(result);
                }
                ended => ended?,
            }
        }
        self.collect().await?;
        if step.is_last {
            return self.grade().await;
        }
        self.context.keep_agent_sandbox();
        let result = self.grade().await;
        self.context.return_to_agent_sandbox().await;
        result
    }

    /// Runs the step's setup. Returns why it fails, if the agent's earlier work is the cause.
    async fn prepare_step(&mut self, earlier: &[TaskResult]) -> Result<Option<String>, Failure> {
        let Some(problem) = self.try_step_setup().await? else { return Ok(None) };
        if self.context.sandbox().is_none() {
            return Ok(Some(problem));
        }
        self.context
            .log
            .note(format_args!("{problem}\ncontrol: setting the step up in a new sandbox"))?;
        self.context.keep_agent_sandbox();
        let in_control = control::start_sandbox(&mut self.context).await;
        self.context.return_to_agent_sandbox().await;

        // Without the work of the earlier steps, a setup that needs it fails in the control too.
        let should_work = self.context.can_solve_earlier_steps()
            || earlier.iter().all(|result| is_pass(result.reward));
        if let Some(also) = in_control?.filter(|_| should_work) {
            let message = format!("{problem}; without the agent's work it fails too: {also}");
            return Err(Failure::of(ErrorKind::Sandbox, message));
        }
        // With the control between the two tries, an outage that ends meanwhile can't give a zero.
        self.try_step_setup().await
    }

    async fn try_step_setup(&mut self) -> Result<Option<String>, Failure> {
        if self.context.sandbox().is_none() {
            return Ok(Some("the agent brought its sandbox down in an earlier step".into()));
        }
        match self.context.prepare_task().await {
            Ok(()) => Ok(None),
            Err(Failure::Episode(error)) => Ok(Some(error.message)),
            Err(Failure::SandboxLost(loss)) => self.context.diagnose_loss(loss).await.map(Some),
            Err(failure) => Err(failure),
        }
    }
}

impl Progress {
    /// Moves what the episode has recorded for a step into the totals.
    fn add(&mut self, episode: &mut Episode, step: &Step, result: Option<&TaskResult>) {
        let AgentPhase { agent, turns, usage, .. } = take(&mut episode.agent_phase);
        let seconds = take(&mut episode.seconds);
        self.work.steps.push(StepResult {
            name: step.name.clone(),
            reward: result.map(|result| result.reward),
            metrics: result.map(|result| result.metrics.clone()).unwrap_or_default(),
            info: result.map(|result| result.info.clone()).unwrap_or_default(),
            stop_reason: agent.as_ref().map(|agent| agent.stop_reason),
            turns,
            usage,
            seconds,
            agent_info: agent.as_ref().map(|agent| agent.info.clone()).unwrap_or_default(),
        });
        self.work.turns += turns;
        self.work.usage += usage;
        self.seconds += seconds;
        if let Some(mut agent) = agent {
            // The episode has finished only if every step has.
            let earlier = self.work.agent.as_ref().map(|earlier| earlier.stop_reason);
            agent.stop_reason =
                earlier.filter(|it| *it != StopReason::Finished).unwrap_or(agent.stop_reason);
            self.work.agent = Some(agent);
        }
        self.results.extend(result.cloned());
        self.agent_network_log.merge(take(&mut episode.agent_network_log));
        self.grader_network_log.merge(take(&mut episode.context.grader_network_log));
    }

    fn result(&self, first: &Step) -> TaskResult {
        let has_tampered = self.results.iter().any(|result| is_flagged(result, TAMPERED));
        let mut combined =
            if has_tampered { TaskResult::new(0.0) } else { first.strategy.combine(&self.results) };
        let mut reasons = Vec::new();
        for (step, result) in self.work.steps.iter().zip(&self.results) {
            if !has_tampered {
                combined.metrics.insert(format!("step.{}", step.name), result.reward);
            }
            for flag in FLAGS.into_iter().filter(|flag| is_flagged(result, flag)) {
                let is_new = combined.info.insert(flag.into(), true.into()).is_none();
                if is_new && let Some(reason) = result.info.get("reason").and_then(|it| it.as_str())
                {
                    reasons.push(format!("in the step `{}`: {reason}", step.name));
                }
            }
        }
        reasons.extend(self.early_stop.clone());
        if !reasons.is_empty() {
            combined.info.insert("reason".into(), reasons.join("; ").into());
        }
        network::add_to_info(&mut combined.info, &self.agent_network_log, &self.grader_network_log);
        combined
    }
}

fn is_flagged(result: &TaskResult, flag: &str) -> bool {
    result.info.get(flag).is_some_and(|value| value == true)
}

fn in_step(failure: Failure, step: &Step) -> Failure {
    let located = |message| format!("in the step `{}`: {message}", step.name);
    match failure {
        Failure::Episode(error) => Failure::of(error.kind, located(error.message)),
        Failure::SandboxLost(loss) => Failure::SandboxLost(located(loss)),
        other => other,
    }
}
