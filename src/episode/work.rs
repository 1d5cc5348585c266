//! The agent's part of an episode, up to the stored submission.

use super::{Episode, Setting, seconds_since};
use crate::agent::{AgentContext, Solution, metering};
use crate::base::outcome::{AgentResult, Failure, StopReason};
use crate::base::typed::Mapping;
use crate::model::{Budget, ModelSession, trace};
use crate::results::Trajectory;
use crate::sandbox::{Cause, Sandbox, SandboxError};
use crate::task::{GradingMode, Task};
use async_trait::async_trait;
use std::io;
use std::path::Path;
use std::time::Instant;

struct Reference<'a>(&'a dyn Task);

#[async_trait]
impl Solution for Reference<'_> {
    async fn apply(
        &self,
        sandbox: Option<&Sandbox>,
        budget: &Budget,
    ) -> Result<AgentResult, Failure> {
        self.0.solve(sandbox, budget.time_left()).await
    }
}

impl Episode<'_> {
    /// Returns why the agent forfeits, if it left nothing that can be graded.
    pub(super) async fn let_agent_work(&mut self) -> Result<Option<String>, Failure> {
        self.get_ready().await?;
        let worked = async {
            self.run_agent().await?;
            let agent = self.work.agent.as_ref().expect("`run_agent` has set it");
            self.collect(agent, self.setting.dir, &self.artifacts).await
        };
        match worked.await {
            Ok(Ok(notes)) => {
                self.work.submission = Some(notes);
                Ok(None)
            }
            Ok(Err(forfeit)) => Ok(Some(forfeit)),
            Err(Failure::SandboxLost(loss)) => {
                let evidence = self.inquire(loss).await?;
                self.work.agent.get_or_insert(AgentResult::new(StopReason::Failed));
                Ok(Some(evidence))
            }
            Err(failure) => Err(failure),
        }
    }

    async fn get_ready(&mut self) -> Result<(), Failure> {
        let Setting { stage, config, kinds, .. } = self.setting;
        if let Some(kinds) = kinds {
            // A sandbox that will be reused is worth waiting for. Any other starts ahead of need,
            // unless it could take the room that an episode under way needs for its grading.
            if kinds.for_agent.spec.may_be_reused() || kinds.for_agent.provider.start_may_queue() {
                self.take_slot().await;
            }
            let began = Instant::now();
            let lease = self.lease.insert(stage.pool.acquire(&kinds.for_agent).await?);
            config.task.prepare(lease).await?;
            self.seconds.sandbox = seconds_since(began);
            self.log.note(format_args!("sandbox ready ({})", kinds.for_agent.provider_name))?;
        }
        self.take_slot().await;
        Ok(())
    }

    /// The model session ends with this call, so the agent has no model once grading begins.
    async fn run_agent(&mut self) -> Result<(), Failure> {
        let Setting { config, agent, kinds, endpoint, dir, sample, .. } = self.setting;
        let own_endpoint = agent.own_endpoint(&config.id, sample)?;
        let began = Instant::now();
        let budget = Budget::start(config.settings.max_turns(), config.settings.timeout())
            .including_model(config.settings.timeout_includes_model());
        let model = own_endpoint.as_ref().or(endpoint).map(|endpoint| {
            ModelSession::new(
                endpoint,
                &config.agent.model,
                &budget,
                &self.log,
                dir.join(trace::FILE_NAME),
            )
        });
        let context = AgentContext {
            task_id: &config.id,
            prompt: &config.settings.prompt.0,
            sandbox: self.lease.as_deref(),
            workspace: kinds.map_or(Path::new("/"), |kinds| &kinds.for_agent.spec.workspace),
            has_network: kinds.is_some_and(|kinds| kinds.for_agent.spec.network),
            supports_mounts: kinds.is_some_and(|kinds| kinds.for_agent.provider.supports_mounts()),
            model: model.as_ref(),
            budget: &budget,
            log: &self.log,
            artifacts: &self.artifacts,
            solution: &Reference(&*config.task),
        };
        let result = tokio::select! {
            biased;
            result = agent.run(context) => result,
            never = metering::charge_computing(self.lease.as_deref(), &budget) => match never {},
        };
        self.seconds.model = Some(budget.model_time().as_micros() as f64 / 1e6);
        self.seconds.agent = seconds_since(began);
        self.work.turns = budget.turns();
        self.work.usage = model.as_ref().map(ModelSession::usage).unwrap_or_default();
        let result = self.work.agent.insert(result?);
        if model.is_some_and(|model| model.was_truncated()) {
            result.info.insert("history_truncated".into(), true.into());
        }
        Ok(self.log.note(format_args!("the agent stopped: {}", result.stop_reason))?)
    }

    /// Stores the submission. The inner error says how the agent made that impossible.
    pub(super) async fn collect(
        &self,
        agent: &AgentResult,
        trace_dir: &Path,
        artifacts: &Path,
    ) -> Result<Result<Mapping, String>, Failure> {
        let config = self.setting.config;
        let Some(sandbox) = self.lease.as_deref().filter(|_| config.task.workspace().is_some())
        else {
            return Ok(Ok(Mapping::new()));
        };
        let is_clean = config.settings.grading() == GradingMode::Clean;
        if config.task.needs_trajectory() {
            let prompt = &config.settings.prompt.0;
            let trajectory =
                Trajectory::from_trace(trace_dir, &config.agent.name, prompt, &agent.output)?;
            config.task.set_trajectory(serde_json::to_vec(&trajectory).map_err(io::Error::from)?);
        }
        let notes = config.task.after_agent(sandbox).await?;
        if is_clean {
            sandbox.end_processes().await?;
        }
        match config.task.collect(sandbox, config.settings.max_submission_bytes(), artifacts).await
        {
            // Grading in place does not need the copy.
            Err(SandboxError::Refused { message, .. }) if !is_clean => {
                self.log.note(format_args!("the submission is not stored: {message}"))?;
                Ok(Ok(notes))
            }
            Err(SandboxError::Refused { cause: Cause::Missing | Cause::TooLarge, message }) => {
                Ok(Err(format!("the workspace can't be submitted: {message}")))
            }
            collected => Ok(Ok(notes.into_iter().chain(collected?).collect())),
        }
    }
}
