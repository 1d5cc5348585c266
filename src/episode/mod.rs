//! One episode: start the log, start a sandbox, run the agent, grade, and give the sandbox back.

mod control;
mod grading;
mod parts;
mod stage;
mod verdict;
mod work;

pub use stage::{EpisodeSandboxes, Stage};

use crate::agent::Agent;
use crate::base::log::EpisodeLog;
use crate::base::outcome::{
    AgentPhase, EpisodeError, EpisodeOutcome, ErrorKind, Failure, PhaseTimes, TaskResult,
};
use crate::config::TaskConfig;
use crate::model::Endpoint;
use crate::sandbox::Lease;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Instant;
use tokio::sync::SemaphorePermit;
use verdict::Verdict;

/// What an episode is of, and where it happens.
pub struct Setting<'a> {
    pub stage: &'a Stage,
    pub config: &'a TaskConfig,
    /// Usually the config's own.
    pub agent: &'a dyn Agent,
    /// Absent if the episode needs no sandbox.
    pub kinds: Option<&'a EpisodeSandboxes>,
    pub endpoint: Option<&'a Endpoint>,
    pub sample: usize,
    /// Identifies the task and its settings. Without it a plain zero is not checked on a control.
    pub task_digest: Option<&'a str>,
    /// It exists, and takes the log, the trace and the artifacts.
    pub dir: &'a Path,
}

struct Episode<'a> {
    setting: Setting<'a>,
    log: EpisodeLog,
    artifacts: PathBuf,
    slot: Option<SemaphorePermit<'a>>,
    lease: Option<Lease>,
    /// Where the agent's sandbox is yet to be put, if the stage holds it.
    hold: Option<&'a Mutex<Option<Lease>>>,
    work: AgentPhase,
    seconds: PhaseTimes,
}

/// Runs an episode. Given `stored` work, whose submission is in the folder, it only grades that.
/// A `Failure` is the whole run's; an episode's own error is part of its `EpisodeOutcome`.
pub async fn run(
    setting: Setting<'_>,
    stored: Option<AgentPhase>,
) -> Result<EpisodeOutcome, Failure> {
    let artifacts = setting.dir.join("artifacts");
    std::fs::create_dir_all(&artifacts)?;
    let log = EpisodeLog::open(&setting.dir.join("episode.log"))?;
    let hold = setting.stage.held.as_ref().filter(|_| stored.is_none());
    if hold.is_some() {
        // That of an earlier attempt.
        setting.stage.take_held();
    }
    let work = stored.unwrap_or_default();
    let mut episode = Episode {
        setting,
        log,
        artifacts,
        slot: None,
        lease: None,
        hold,
        work,
        seconds: PhaseTimes::default(),
    };

    let outcome = match episode.play().await {
        Ok(result) => Ok(result),
        Err(Failure::Episode(error)) => Err(error),
        Err(Failure::SandboxLost(message)) => {
            Err(EpisodeError { kind: ErrorKind::Sandbox, message })
        }
        Err(of_the_run) => return Err(of_the_run),
    };
    match &outcome {
        Ok(result) => episode.log.note(format_args!("reward {}", result.reward))?,
        Err(error) => episode.log.note(error)?,
    }
    episode.set_aside();
    if let Some(lease) = episode.lease.take() {
        episode.setting.stage.pool.release(lease).await;
    }
    Ok(EpisodeOutcome { outcome, work: episode.work, seconds: episode.seconds })
}

impl Episode<'_> {
    async fn play(&mut self) -> Result<TaskResult, Failure> {
        let config = self.setting.config;
        self.log.note(format_args!(
            "task {} ({}), agent {}",
            config.id, config.family, config.agent.name
        ))?;
        let forfeit = match self.work.submission {
            Some(_) => {
                self.log.note("grading the stored submission")?;
                self.take_slot().await;
                None
            }
            None => self.let_agent_work().await?,
        };
        let began = Instant::now();
        let verdict = match forfeit {
            Some(why) => Ok(Verdict::Forfeited(why)),
            None => self.grade().await,
        };
        self.seconds.grading = seconds_since(began);
        Ok(verdict::decide(verdict?, &self.work, config.settings.require_agent_success()))
    }

    /// Saves the agent's sandbox from being reset or stopped, if the stage holds it.
    fn set_aside(&mut self) {
        if let Some(hold) = self.hold.take() {
            *hold.lock().unwrap() = self.lease.take();
        }
    }

    async fn take_slot(&mut self) {
        if self.slot.is_none() {
            self.slot = self.setting.stage.episodes.acquire().await.ok();
        }
    }

    /// Gives up a lost sandbox. `Ok` is evidence that what ran in it brought it down.
    async fn inquire(&mut self, loss: String) -> Result<String, Failure> {
        let Some(lease) = self.lease.take() else { return Err(Failure::SandboxLost(loss)) };
        let exit_info = lease.exit_info().await;
        let words = &exit_info.stderr;
        let loss = if words.is_empty() { loss } else { format!("{loss} ({words})") };
        self.log.note(&loss)?;
        match exit_info.out_of_memory {
            true => Ok("the sandbox ran out of memory".into()),
            false if exit_info.out_of_storage => Ok("the sandbox ran out of storage".into()),
            false => Err(Failure::SandboxLost(loss)),
        }
    }
}

fn seconds_since(began: Instant) -> f64 {
    began.elapsed().as_micros() as f64 / 1e6
}
