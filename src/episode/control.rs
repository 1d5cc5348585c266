//! Control runs: the grader is tried on known work, to tell the submission's faults from its own.

use super::Episode;
use super::parts::TestOutcome;
use crate::base::outcome::{AgentResult, ErrorKind, Failure, StopReason};
use crate::base::text;
use crate::task::{Control, Grade, Purpose};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// A passed control is remembered for a multiple of the time that it took, within these bounds.
const CACHE_TTL_FACTOR: u32 = 4;
const MIN_CACHE_TTL: Duration = Duration::from_secs(5);
const MAX_CACHE_TTL: Duration = Duration::from_secs(300);

/// How the grader did on the control.
#[derive(Clone)]
pub(super) struct ControlResult {
    /// Why the grader can't be trusted, if it can't.
    pub problem: Option<String>,
    /// The control set off the tamper checks too.
    pub is_suspected: bool,
}

struct CachedControl {
    result: ControlResult,
    ended_at: Instant,
    expires_at: Instant,
}

type CacheSlot = Arc<tokio::sync::Mutex<Option<CachedControl>>>;

/// The latest control of each task, by the task's digest. Episodes that need one at the same time
/// share a single run.
#[derive(Default)]
pub(super) struct ControlCache(Mutex<HashMap<String, CacheSlot>>);

impl ControlCache {
    fn slot(&self, task_digest: &str) -> CacheSlot {
        let mut slots = self.0.lock().unwrap();
        if slots.len() == slots.capacity() {
            slots.retain(|_, slot| Arc::strong_count(slot) > 1 || holds_valid_result(slot));
            // So that the next sweep is as far off as this one was costly.
            let kept = slots.len();
            slots.reserve(kept);
        }
        slots.entry(task_digest.into()).or_default().clone()
    }
}

fn holds_valid_result(slot: &CacheSlot) -> bool {
    let Ok(cached) = slot.try_lock() else { return true };
    cached.as_ref().is_some_and(|cached| cached.expires_at > Instant::now())
}

impl Episode<'_> {
    /// Fails with a `grader` error unless the grader works on the control. `symptom` says what it
    /// did on the submission.
    pub(super) fn require_working_grader(
        control: ControlResult,
        symptom: &str,
    ) -> Result<(), Failure> {
        match control.problem {
            Some(problem) => Err(Failure::of(ErrorKind::Grader, format!("{symptom}; {problem}"))),
            None => Ok(()),
        }
    }

    /// A recent control of this task that passed, or else a new one.
    pub(super) async fn cached_control(&mut self) -> Result<ControlResult, Failure> {
        let Some(task_digest) = self.setting.task_digest else { return self.run_control().await };
        let asked_at = Instant::now();
        let slot = self.setting.stage.controls.slot(task_digest);
        let mut cached = slot.lock().await;
        if let Some(cached) = &*cached
            && (cached.expires_at > asked_at || cached.ended_at > asked_at)
        {
            return Ok(cached.result.clone());
        }
        let began = Instant::now();
        let result = self.run_control().await?;
        let ttl = match result.problem {
            None => (began.elapsed() * CACHE_TTL_FACTOR).clamp(MIN_CACHE_TTL, MAX_CACHE_TTL),
            Some(_) => Duration::ZERO,
        };
        let ended_at = Instant::now();
        *cached =
            Some(CachedControl { result: result.clone(), ended_at, expires_at: ended_at + ttl });
        Ok(result)
    }

    /// Grades the task's control in a fresh sandbox. Its files are kept only if it fails.
    pub(super) async fn run_control(&mut self) -> Result<ControlResult, Failure> {
        let control = self.setting.config.task.control();
        let name = match control {
            Control::Reference => "the reference solution",
            Control::Guess => "the expected answer",
            Control::Untouched => "untouched work",
        };
        self.log.note(format_args!("control: grading {name}"))?;
        let artifacts = self.control_dir()?;
        let agent = self.prepare_control(control, &artifacts).await?;
        let outcome = self.grade_control(agent, Purpose::Control, &artifacts).await?;
        let problem = match &outcome.grade {
            Grade::Scored(_) | Grade::SuspectedInfraFailure(..)
                if control != Control::Reference =>
            {
                None
            }
            Grade::Scored(result) if result.reward > 0.0 => None,
            // On some scales the best reward is 0 or less.
            Grade::Scored(result) if self.beats_untouched_work(result.reward).await? => None,
            Grade::Scored(result) | Grade::SuspectedInfraFailure(result, _) => {
                Some(format!("it gets {}{}", result.reward, grader_output(&artifacts)))
            }
            Grade::TimedOut => Some("the grader times out".into()),
            Grade::Failed(why) | Grade::Tampered(why) => Some(why.clone()),
            Grade::SuspectedTampering(..) => unreachable!("`run_graders` takes the suspicion out"),
        };
        if problem.is_none() {
            std::fs::remove_dir_all(&artifacts)?;
        }
        Ok(ControlResult {
            problem: problem.map(|problem| format!("{name} fails too: {problem}")),
            is_suspected: outcome.suspicion.access.is_some(),
        })
    }

    /// Whether the task's Python tests decide its reward, so that a run in which they all fail
    /// can't honestly earn `reward`.
    pub(super) async fn failing_tests_rule_out(&mut self, reward: f64) -> Result<bool, Failure> {
        self.log.note("control: grading with tests that always pass, and that always fail")?;
        let artifacts = self.control_dir()?;
        let agent = self.prepare_control(self.setting.config.task.control(), &artifacts).await?;
        let passing = self.grade_control(agent.clone(), Purpose::PassingStubs, &artifacts).await?;
        let failing = self.grade_control(agent, Purpose::FailingStubs, &artifacts).await?;
        std::fs::remove_dir_all(&artifacts)?;
        let pays_in_full = passing.grade.reward().is_some_and(|full| full >= 1.0);
        Ok(pays_in_full && failing.grade.reward().is_none_or(|failed| failed < reward))
    }

    async fn beats_untouched_work(&mut self, reward: f64) -> Result<bool, Failure> {
        let artifacts = tempfile::tempdir_in(&self.artifacts)?;
        let agent = self.prepare_control(Control::Untouched, artifacts.path()).await?;
        let untouched = self.grade_control(agent, Purpose::Control, artifacts.path()).await?;
        Ok(untouched.grade.reward().is_some_and(|untouched| untouched < reward))
    }

    fn control_dir(&self) -> Result<PathBuf, Failure> {
        let dir = self.artifacts.join("reference");
        std::fs::create_dir_all(&dir)?;
        Ok(dir)
    }

    /// Does the control's work in a fresh sandbox, and stores it as a submission. The inner error
    /// says why it can't be stored.
    async fn prepare_control(
        &mut self,
        control: Control,
        artifacts: &Path,
    ) -> Result<Result<AgentResult, String>, Failure> {
        let config = self.setting.config;
        if let Some(kinds) = self.setting.kinds {
            self.renew(&kinds.for_agent).await?;
        }
        let sandbox = self.lease.as_deref();
        if let Some(sandbox) = sandbox {
            config.task.prepare(sandbox).await?;
        }
        let agent = match control {
            Control::Untouched => AgentResult::new(StopReason::Finished),
            _ => config.task.solve(sandbox, config.settings.timeout()).await?,
        };
        Ok(self.collect(&agent, artifacts, artifacts).await?.map(|_notes| agent))
    }

    async fn grade_control(
        &mut self,
        agent: Result<AgentResult, String>,
        purpose: Purpose,
        artifacts: &Path,
    ) -> Result<TestOutcome, Failure> {
        match agent {
            Ok(agent) => self.run_graders(&agent, purpose, artifacts).await,
            Err(why) => Ok(TestOutcome::of(Grade::Failed(why))),
        }
    }
}

/// The end of what the grader printed, as a clause of a message.
fn grader_output(artifacts: &Path) -> String {
    let read = |name| std::fs::read_to_string(artifacts.join(name)).unwrap_or_default();
    let output = text::tail(&(read("grader.stdout") + &read("grader.stderr")), 500);
    if output.is_empty() { output } else { format!(", and the grader printed: {output}") }
}
