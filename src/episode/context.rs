//! An episode's inputs, log and current sandbox, which all of its phases use.

use crate::base::log::EpisodeLog;
use crate::base::outcome::{AgentResult, Failure};
use crate::base::typed::Mapping;
use crate::config::TaskConfig;
use crate::model::Endpoint;
use crate::results::Trajectory;
use crate::runtime::{EpisodeSandboxes, Runtime};
use crate::sandbox::{
    BoundSpec, Cause, ForkError, Lease, NetworkLog, Pool, Sandbox, SandboxError, SavedSandbox,
    Snapshot,
};
use crate::task::{Control, GradingMode, Phase};
use std::borrow::Cow;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The inputs of one episode.
#[derive(Clone)]
pub struct EpisodeSpec {
    /// Built for this episode alone, since a task may hold state.
    pub config: Arc<TaskConfig>,
    /// `None` if the episode needs no sandbox.
    pub sandboxes: Option<Arc<EpisodeSandboxes>>,
    pub endpoint: Option<Arc<Endpoint>>,
    pub sample: usize,
    /// Identifies the task and its settings. Without it, a plain zero is not checked on a control.
    pub task_digest: Option<String>,
    /// Where the log, the trace and the artifacts go.
    pub dir: PathBuf,
    /// Whether the agent's sandbox lives, as the agent left it, until the episode is dropped.
    pub keeps_sandbox: bool,
}

pub(super) enum Submission {
    /// With notes for the result's `info`.
    Stored(Mapping),
    /// The agent made storing it impossible, for this reason.
    Unusable(String),
}

pub(super) struct EpisodeContext {
    pub runtime: Arc<Runtime>,
    pub spec: EpisodeSpec,
    pub log: EpisodeLog,
    pub artifacts: PathBuf,
    /// The steps of the task that came before the one in `spec`.
    pub earlier_steps: Vec<Arc<TaskConfig>>,
    /// The model replies in those steps.
    pub earlier_turns: u32,
    lease: Option<Lease>,
    /// Whether `lease` is the agent's sandbox, and must be kept.
    must_keep_lease: bool,
    kept_lease: Option<Lease>,
    /// What a sandbox had tried to reach when it was lost.
    lost_network_log: NetworkLog,
    /// What the sandboxes tried to reach while they graded the submission.
    pub grader_network_log: NetworkLog,
    /// The latest sandbox's snapshot, held so that it is not evicted before the next one starts.
    snapshot: Option<Snapshot>,
}

impl EpisodeContext {
    pub fn new(runtime: Arc<Runtime>, spec: EpisodeSpec) -> io::Result<Self> {
        let artifacts = spec.dir.join("artifacts");
        std::fs::create_dir_all(&artifacts)?;
        let log = EpisodeLog::open(&spec.dir.join("episode.log"))?;
        Ok(Self {
            runtime,
            spec,
            log,
            artifacts,
            earlier_steps: Vec::new(),
            earlier_turns: 0,
            lease: None,
            must_keep_lease: false,
            kept_lease: None,
            lost_network_log: NetworkLog::default(),
            grader_network_log: NetworkLog::default(),
            snapshot: None,
        })
    }

    pub fn pool(&self) -> &Pool {
        if self.kept_lease.is_some() {
            &self.runtime.second_pool
        } else if self.spec.config.agent.is_caller {
            &self.runtime.caller_pool
        } else {
            &self.runtime.pool
        }
    }

    pub fn sandbox(&self) -> Option<&Sandbox> {
        self.lease.as_deref()
    }

    pub fn lease(&self) -> Option<&Lease> {
        self.lease.as_ref()
    }

    /// What the agent's sandbox starts from, if the agent has one.
    pub fn agent_spec(&self) -> Option<&BoundSpec> {
        let sandboxes = self.spec.sandboxes.as_ref()?;
        self.spec.config.agent_has_sandbox().then_some(&sandboxes.for_agent)
    }

    /// The sandbox, unless the task has no workspace to grade in it.
    pub fn workspace_sandbox(&self) -> Option<&Sandbox> {
        self.sandbox().filter(|_| self.spec.config.task.workspace().is_some())
    }

    pub fn kept_sandbox(&self) -> Option<&Sandbox> {
        self.kept_lease.as_deref()
    }

    pub fn grades_in_place(&self) -> bool {
        self.spec.config.settings.grading() == GradingMode::InPlace
    }

    /// A step's solution may need those of all the steps before it.
    pub fn control(&self) -> Control {
        if self.can_solve_earlier_steps() {
            self.spec.config.task.control()
        } else {
            Control::Untouched
        }
    }

    pub fn can_solve_earlier_steps(&self) -> bool {
        self.earlier_steps.iter().all(|step| step.task.control() == Control::Reference)
    }

    pub fn has_reference(&self) -> bool {
        self.control() == Control::Reference
    }

    pub async fn start_agent_sandbox(&mut self, wanted: &BoundSpec) -> Result<(), Failure> {
        let wanted = self.with_snapshot(wanted).await?;
        let lease = self.pool().acquire(&wanted).await?;
        self.must_keep_lease = self.spec.keeps_sandbox;
        self.set_up(lease, Phase::Setup).await?;
        self.prepare_task().await
    }

    /// Gets the current sandbox ready for the work on the task, or on its current step.
    pub async fn prepare_task(&self) -> Result<(), Failure> {
        let lost = || Failure::SandboxLost("the sandbox was lost in an earlier step".into());
        self.use_network(Phase::Setup);
        let prepared = self.spec.config.task.prepare(self.sandbox().ok_or_else(lost)?).await;
        self.use_network(Phase::Agent);
        prepared
    }

    /// From now on, a new sandbox does not replace the agent's, which is set aside.
    pub fn keep_agent_sandbox(&mut self) {
        self.must_keep_lease = true;
    }

    /// Ends `keep_agent_sandbox`. There is no sandbox afterwards if the agent's was lost.
    pub async fn return_to_agent_sandbox(&mut self) {
        if !self.must_keep_lease {
            self.release_sandbox().await;
            self.lease = self.kept_lease.take();
        }
        self.must_keep_lease = self.spec.keeps_sandbox;
    }

    /// Gives the current sandbox the network of a phase that is about to begin.
    pub fn use_network(&self, phase: Phase) {
        let settings = &self.spec.config.settings;
        if let Some(sandbox) = self.sandbox().filter(|_| settings.phase_networks.is_some()) {
            sandbox.set_network(settings.network_in(phase));
        }
    }

    pub async fn fork_sandbox(&mut self) -> Result<SavedSandbox, ForkError> {
        let no_sandbox = || ForkError::Refused("the episode has no sandbox".into());
        let mut lease = self.lease.take().ok_or_else(no_sandbox)?;
        let saved = self.pool().fork(&mut lease).await;
        self.lease = Some(lease);
        self.use_network(Phase::Agent);
        saved
    }

    /// Nothing is set up or prepared, since the saved sandbox has been.
    pub async fn start_forked_sandbox(&mut self, saved: &SavedSandbox) -> Result<(), Failure> {
        self.lease = Some(self.pool().acquire_fork(saved).await?);
        self.use_network(Phase::Agent);
        Ok(())
    }

    /// Resets the sandbox, or replaces it with a new one.
    pub async fn renew_sandbox(
        &mut self,
        wanted: &BoundSpec,
        phase: Phase,
    ) -> Result<&Sandbox, Failure> {
        let wanted = self.with_snapshot(wanted).await?;
        let used = self.take_lease();
        let lease = self.pool().renew(used, &wanted).await?;
        self.set_up(lease, phase).await
    }

    /// Adds the snapshot of the task's preparation to `wanted`, if there can be one.
    async fn with_snapshot<'a>(
        &mut self,
        wanted: &'a BoundSpec,
    ) -> Result<Cow<'a, BoundSpec>, Failure> {
        let config = &self.spec.config;
        // The preparation follows `setup`, whose result may differ in every sandbox.
        let is_cacheable =
            config.settings.setup.is_none() && wanted.provider.supports_snapshots(&wanted.spec);
        let Some(preparation) = config.task.preparation().filter(|_| is_cacheable) else {
            self.snapshot = None;
            return Ok(Cow::Borrowed(wanted));
        };
        // The preparation may need this sandbox's place in the pool.
        drop(self.take_lease());
        let snapshot = self.runtime.snapshots.get_or_prepare(self.pool(), wanted, &preparation);
        self.snapshot = Box::pin(snapshot).await?;
        let mut wanted = wanted.clone();
        wanted.spec.snapshot = self.snapshot.clone();
        Ok(Cow::Owned(wanted))
    }

    /// Runs what comes first in every new or reset sandbox, and makes it the current one.
    async fn set_up(&mut self, lease: Lease, phase: Phase) -> Result<&Sandbox, Failure> {
        self.lease = Some(lease);
        self.use_network(phase);
        let sandbox = self.sandbox().expect("the lease has just been stored");
        let config = &self.spec.config;
        if let Some(setup) = &config.settings.setup {
            setup.run(sandbox).await?;
        }
        if self.snapshot.is_none()
            && let Some(preparation) = config.task.preparation()
        {
            preparation.run(sandbox).await?;
        }
        Ok(sandbox)
    }

    pub async fn release_sandbox(&mut self) {
        if let Some(lease) = self.take_lease() {
            self.pool().release(lease).await;
        }
    }

    /// Takes the current lease for reuse. One that must be kept is set aside instead.
    fn take_lease(&mut self) -> Option<Lease> {
        if self.must_keep_lease {
            self.must_keep_lease = false;
            self.kept_lease = self.lease.take();
        }
        self.lease.take()
    }

    /// The hosts that the sandbox has tried to reach since the last call.
    pub fn take_network_log(&mut self) -> NetworkLog {
        match self.sandbox() {
            Some(sandbox) => sandbox.take_network_log(),
            None => std::mem::take(&mut self.lost_network_log),
        }
    }

    /// Fails if the infrastructure has lost one of the sandbox's sidecars.
    pub async fn check_sidecars(&self) -> Result<(), Failure> {
        let Some(sandbox) = self.sandbox() else { return Ok(()) };
        sandbox.check_sidecars().await.map(drop)
    }

    /// Drops a lost sandbox. `Ok` is evidence that what ran in the sandbox brought it down.
    pub async fn diagnose_loss(&mut self, mut loss: String) -> Result<String, Failure> {
        let Some(lease) = self.lease.take() else { return Err(Failure::SandboxLost(loss)) };
        self.lost_network_log = lease.take_network_log();
        let exit = lease.exit_info().await;
        if !exit.stderr.is_empty() {
            loss = format!("{loss} ({})", exit.stderr);
        }
        self.log.note(&loss)?;
        match exit.exhausted_resource() {
            Some(resource) => Ok(format!("the sandbox ran out of {resource}")),
            None => Err(Failure::SandboxLost(loss)),
        }
    }

    /// Stores the work in the sandbox under `artifacts`. `trace_dir` has the trace of that work.
    pub async fn store_submission(
        &self,
        agent: &AgentResult,
        trace_dir: &Path,
        artifacts: &Path,
    ) -> Result<Submission, Failure> {
        let config = &self.spec.config;
        let Some(sandbox) = self.workspace_sandbox() else {
            return Ok(Submission::Stored(Mapping::new()));
        };
        if config.task.needs_trajectory() {
            let prompt = &config.settings.prompt.0;
            let resumes = config.settings.step.as_ref().is_some_and(|step| step.resumes);
            let skipped_turns = if resumes { 0 } else { self.earlier_turns as usize };
            let trajectory = Trajectory::from_trace(
                trace_dir,
                skipped_turns,
                &config.agent.name,
                prompt,
                &agent.output,
            )?;
            config.task.set_trajectory(serde_json::to_vec(&trajectory).map_err(io::Error::from)?);
        }
        self.use_network(Phase::Collect);
        let mut notes = config.task.after_agent(sandbox).await?;
        let is_last_step = config.settings.step.as_ref().is_none_or(|step| step.is_last);
        if !self.grades_in_place() && is_last_step {
            sandbox.kill_processes().await?;
        }
        let limit = config.settings.max_submission_bytes();
        match config.task.collect(sandbox, limit, artifacts).await {
            Ok(more_notes) => notes.extend(more_notes),
            // Grading in place does not need the copy.
            Err(SandboxError::Refused { message, .. }) if self.grades_in_place() => {
                self.log.note(format_args!("the submission is not stored: {message}"))?;
            }
            Err(SandboxError::Refused { cause: Cause::Missing | Cause::TooLarge, message }) => {
                let why = format!("the workspace can't be submitted: {message}");
                return Ok(Submission::Unusable(why));
            }
            Err(error) => return Err(error.into()),
        }
        let stopped = sandbox.check_sidecars().await?;
        if !stopped.is_empty() {
            notes.insert("stopped_services".into(), stopped.into());
        }
        Ok(Submission::Stored(notes))
    }
}
