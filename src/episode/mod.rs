//! One episode: start → agent → collect → grade → close.
//!
//! `Episode::run` takes those phases in order. A `Driver` can take the place of the first two. For
//! a task with steps, `steps` repeats all but the last.

mod changes;
mod context;
mod control;
mod fork;
mod graders;
mod grading;
mod network;
mod steps;
mod verdict;

pub(crate) use crate::sandbox::ForkError;
pub use context::EpisodeSpec;
pub use fork::ForkPoint;

use crate::agent::{Agent, AgentContext, Memory, Solution, metering};
use crate::base::episode_outcome::{AgentPhase, EpisodeOutcome, PhaseTimes};
use crate::base::outcome::{AgentResult, EpisodeError, ErrorKind, Failure, StopReason, TaskResult};
use crate::config::TaskConfig;
use crate::model::{Budget, Endpoint, ModelSession, trace};
use crate::runtime::Runtime;
use crate::sandbox::change_tracker::ChangeTracker;
use crate::sandbox::{Network, NetworkLog, Sandbox};
use crate::task::{Phase, Task};
use async_trait::async_trait;
use context::{EpisodeContext, Submission};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::OwnedSemaphorePermit;
use verdict::Verdict;

/// An episode in progress. It owns all that it needs, and dropping it stops its sandbox.
pub struct Episode {
    context: EpisodeContext,
    /// One of the runtime's concurrency slots.
    slot: Option<OwnedSemaphorePermit>,
    agent_phase: AgentPhase,
    /// Why the episode scores 0 without grading, if the agent left nothing that can be graded.
    forfeit: Option<String>,
    agent_network_log: NetworkLog,
    seconds: PhaseTimes,
    /// The agent's own endpoint, which lasts through all steps.
    own_endpoint: Option<Endpoint>,
    memory: Option<Memory>,
    /// Present from the agent's start until its changes are stored.
    change_tracker: Option<ChangeTracker>,
}

/// Starts an episode and does the agent's part of it.
#[async_trait]
pub trait Driver: Send {
    async fn drive(&mut self, episode: &mut Episode) -> Result<(), Failure>;
}

#[async_trait]
impl Driver for &dyn Agent {
    async fn drive(&mut self, episode: &mut Episode) -> Result<(), Failure> {
        episode.start().await?;
        episode.run_agent(*self).await
    }
}

impl Episode {
    /// Creates the episode's directory and log. It starts nothing.
    pub fn new(runtime: Arc<Runtime>, spec: EpisodeSpec) -> Result<Self, Failure> {
        let context = EpisodeContext::new(runtime, spec)?;
        let config = &context.spec.config;
        context.log.note(format_args!(
            "task {} ({}), agent {}",
            config.id, config.family, config.agent.name
        ))?;
        Ok(Self {
            context,
            slot: None,
            agent_phase: AgentPhase::default(),
            forfeit: None,
            agent_network_log: NetworkLog::default(),
            seconds: PhaseTimes::default(),
            own_endpoint: None,
            memory: None,
            change_tracker: None,
        })
    }

    pub fn config(&self) -> &TaskConfig {
        &self.context.spec.config
    }

    /// Runs the whole episode. The episode's own error is part of the outcome; an `Err` is a
    /// failure that should stop the whole run.
    pub async fn run(&mut self, mut agent: &dyn Agent) -> Result<EpisodeOutcome, Failure> {
        let Some(first) = self.config().settings.step.clone() else {
            return self.run_with(&mut agent).await;
        };
        let result = Box::pin(self.run_steps(agent, &first)).await;
        self.close(result).await
    }

    /// Like `run`, for any driver.
    pub async fn run_with(&mut self, driver: &mut dyn Driver) -> Result<EpisodeOutcome, Failure> {
        let result = async {
            driver.drive(self).await?;
            self.collect().await?;
            self.grade().await
        };
        let result = result.await;
        self.close(result).await
    }

    /// Grades the submission that an earlier attempt stored in the episode's directory.
    pub async fn regrade(&mut self, stored: AgentPhase) -> Result<EpisodeOutcome, Failure> {
        self.agent_phase = stored;
        self.context.log.note("grading the stored submission")?;
        self.take_slot().await;
        let result = self.grade().await;
        self.close(result).await
    }

    /// Gets a sandbox, if the task needs one, and prepares it for the agent.
    pub async fn start(&mut self) -> Result<(), Failure> {
        if let Some(wanted) = &self.context.agent_spec().cloned() {
            // Waiting for a reused sandbox is cheaper than starting another. A start that may queue
            // could take the capacity that a running episode needs for its grading. Any other
            // sandbox starts before the episode has a slot.
            if wanted.spec.may_be_reused() || wanted.provider.start_may_queue() {
                self.take_slot().await;
            }
            let started = Instant::now();
            self.context.start_agent_sandbox(wanted).await?;
            self.seconds.sandbox = seconds(started.elapsed());
            self.context.log.note(format_args!("sandbox ready ({})", wanted.provider_name))?;
        }
        self.take_slot().await;
        Ok(())
    }

    async fn take_slot(&mut self) {
        if self.slot.is_none() && !self.config().agent.is_caller {
            self.slot = Some(self.context.runtime.episode_slot().await);
        }
    }

    /// Lets the agent work. Its model session ends here, so it has no model during grading.
    async fn run_agent(&mut self, agent: &dyn Agent) -> Result<(), Failure> {
        self.change_tracker = changes::start_tracking(&self.context).await;
        let EpisodeContext { spec, log, .. } = &self.context;
        let config = &spec.config;
        if self.own_endpoint.is_none() {
            self.own_endpoint = agent.own_endpoint(&config.id, spec.sample)?;
        }
        let shared_endpoint = spec.endpoint.as_deref().filter(|_| agent.uses_model());
        let budget = self.start_budget();
        let model = self.own_endpoint.as_ref().or(shared_endpoint).map(|endpoint| {
            ModelSession::new(endpoint, &config.agent.model, &budget, log, self.trace_path())
        });
        let work = agent.run(self.agent_context(&budget, model.as_ref()));
        let mut result = metering::metered(self.context.sandbox(), &budget, work).await;

        self.agent_phase.usage = model.as_ref().map(ModelSession::usage).unwrap_or_default();
        if model.is_some_and(|model| model.was_truncated())
            && let Ok(result) = &mut result
        {
            result.info.insert("history_truncated".into(), true.into());
        }
        self.end_agent(result, &budget).await
    }

    /// The agent's limits. Their clock starts now.
    pub fn start_budget(&self) -> Budget {
        let TaskConfig { settings, agent, .. } = self.config();
        Budget::start(settings.max_turns(), settings.timeout())
            .including_model(settings.timeout_includes_model() && !agent.is_caller)
            .after_steps(self.context.earlier_turns)
    }

    pub fn trace_path(&self) -> PathBuf {
        self.context.spec.dir.join(trace::FILE_NAME)
    }

    /// All that the agent may use.
    pub fn agent_context<'a>(
        &'a self,
        budget: &'a Budget,
        model: Option<&'a ModelSession<'a>>,
    ) -> AgentContext<'a> {
        let EpisodeContext { spec, log, artifacts, .. } = &self.context;
        let bound = self.context.agent_spec();
        AgentContext {
            task_id: &spec.config.id,
            prompt: &spec.config.settings.prompt.0,
            extensions: &spec.config.settings.extensions,
            sandbox: self.context.sandbox(),
            workspace: bound.map_or(Path::new("/"), |bound| &bound.spec.workspace),
            has_network: bound.is_some()
                && spec.config.settings.network_in(Phase::Agent) == Network::Public,
            supports_mounts: bound.is_some_and(|bound| bound.provider.supports_mounts()),
            model,
            budget,
            log,
            artifacts,
            trace: self.trace_path(),
            user: spec.config.settings.user.as_ref().zip(spec.config.user_model.as_deref()),
            solution: &spec.config.task,
            memory: self.memory.as_ref(),
        }
    }

    /// Records how the agent's work ended. Fails if that makes the episode an error.
    pub async fn end_agent(
        &mut self,
        result: Result<AgentResult, Failure>,
        budget: &Budget,
    ) -> Result<(), Failure> {
        self.seconds.agent = seconds(budget.elapsed());
        self.seconds.model = Some(seconds(budget.model_time()));
        self.agent_phase.turns = budget.step_turns();
        let result = match result {
            Err(Failure::SandboxLost(loss)) => return self.forfeit_if_agent_caused(loss).await,
            result => result?,
        };
        self.context.log.note(format_args!("the agent stopped: {}", result.stop_reason))?;
        self.agent_phase.agent = Some(result);
        Ok(())
    }

    /// Stores the agent's work in the episode's directory.
    pub async fn collect(&mut self) -> Result<(), Failure> {
        if self.forfeit.is_none() {
            self.store_submission().await?;
        }
        if let Some(tracker) = self.change_tracker.take() {
            Box::pin(changes::store(&self.context, tracker)).await;
        }
        self.agent_network_log = self.context.take_network_log();
        if let Some(notes) = &mut self.agent_phase.submission {
            network::add_to_info(notes, &self.agent_network_log, &NetworkLog::default());
        }
        Ok(())
    }

    async fn store_submission(&mut self) -> Result<(), Failure> {
        let context = &self.context;
        let agent = self.agent_result();
        match context.store_submission(&agent, &context.spec.dir, &context.artifacts).await {
            Ok(Submission::Stored(notes)) => self.agent_phase.submission = Some(notes),
            Ok(Submission::Unusable(why)) => self.forfeit = Some(why),
            Err(Failure::SandboxLost(loss)) => self.forfeit_if_agent_caused(loss).await?,
            Err(failure) => return Err(failure),
        }
        Ok(())
    }

    /// A lost sandbox is an error, unless there is evidence that the agent brought it down.
    async fn forfeit_if_agent_caused(&mut self, loss: String) -> Result<(), Failure> {
        self.forfeit = Some(self.context.diagnose_loss(loss).await?);
        self.agent_phase.agent = Some(self.agent_result());
        Ok(())
    }

    fn agent_result(&self) -> AgentResult {
        self.agent_phase.agent.clone().unwrap_or(AgentResult::new(StopReason::Failed))
    }

    /// Grades the stored submission, or the sandbox itself if the task is graded in place.
    pub async fn grade(&mut self) -> Result<TaskResult, Failure> {
        let started = Instant::now();
        let agent = self.agent_result();
        let verdict = match self.forfeit.clone() {
            Some(why) => Ok(Verdict::Forfeited(why)),
            None => grading::grade(&mut self.context, &agent).await,
        };
        self.seconds.grading = seconds(started.elapsed());
        let require_agent_success = self.context.spec.config.settings.require_agent_success();
        let mut result = verdict::decide(verdict?, &self.agent_phase, require_agent_success);
        let grader_log = &self.context.grader_network_log;
        network::add_to_info(&mut result.info, &self.agent_network_log, grader_log);
        Ok(result)
    }

    /// Decides between a reward and an error, and returns the sandbox and the slot. `result` is
    /// that of `grade`, or the failure of an earlier step.
    pub async fn close(
        &mut self,
        result: Result<TaskResult, Failure>,
    ) -> Result<EpisodeOutcome, Failure> {
        let outcome = match result {
            Ok(result) => Ok(result),
            Err(Failure::Episode(error)) => Err(error),
            Err(Failure::SandboxLost(message)) => {
                Err(EpisodeError { kind: ErrorKind::Sandbox, message })
            }
            Err(failure @ (Failure::Config(_) | Failure::Storage(_))) => return Err(failure),
        };
        match &outcome {
            Ok(result) => self.context.log.note(format_args!("reward {}", result.reward))?,
            Err(error) => self.context.log.note(error)?,
        }
        self.context.release_sandbox().await;
        self.slot = None;
        let work = std::mem::take(&mut self.agent_phase);
        Ok(EpisodeOutcome { outcome, work, seconds: self.seconds })
    }

    /// After `close`, the agent's sandbox, if the spec says to keep it and it was not lost.
    pub fn kept_sandbox(&self) -> Option<&Sandbox> {
        self.context.kept_sandbox()
    }
}

/// Gives the `oracle` agent the task's solution, and nothing else of the task.
#[async_trait]
impl Solution for Box<dyn Task> {
    async fn apply(
        &self,
        sandbox: Option<&Sandbox>,
        budget: &Budget,
    ) -> Result<AgentResult, Failure> {
        self.solve(sandbox, budget.time_left()).await
    }
}

fn seconds(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1e6
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Config, Flags, Registries};
    use crate::runtime::Requirements;
    use serde_json::json;

    #[tokio::test]
    async fn a_caller_can_take_the_steps_one_by_one_on_another_task() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("config.yaml");
        std::fs::write(&path, "{sandbox: {provider: local}, require_agent_success: false}")
            .unwrap();
        let flags = Flags { config: path, ..Flags::default() };
        let config = Config::load(&flags, Registries::default()).unwrap();
        let grader = json!({"command": ["test", "-e", "done"], "score": "exit_code"});
        let task = crate::config::resolve(&config, json!({"prompt": "p", "grader": grader}), "t")
            .unwrap()
            .task;
        let runtime = Runtime::new(&config, &[]);
        let spec = EpisodeSpec {
            sandboxes: runtime
                .bind(&Requirements::of(&task), &task.settings.sandbox)
                .await
                .unwrap(),
            config: Arc::new(task),
            endpoint: None,
            sample: 0,
            task_digest: None,
            dir: dir.path().join("episode"),
            keeps_sandbox: false,
        };
        let mut episode = Episode::new(runtime.clone(), spec).unwrap();
        episode.start().await.unwrap();

        let outcome = tokio::spawn(async move {
            let sandbox = episode.context.sandbox().unwrap();
            sandbox.write(&sandbox.workspace().join("done"), Vec::new(), true).await.unwrap();
            episode.collect().await.unwrap();
            let result = episode.grade().await;
            episode.close(result).await.unwrap().outcome
        });
        assert_eq!(outcome.await.unwrap().unwrap().reward, 1.0);
        runtime.close().await;
    }
}
