//! Grades the submission, and finds out whose fault it is when the grader fails.

use super::verdict::Verdict;
use super::{Episode, Setting};
use crate::base::outcome::{AgentResult, ErrorKind, Failure, StopReason};
use crate::sandbox::Kind;
use crate::task::{Grade, GradingMode};
use std::path::Path;

impl Episode<'_> {
    pub(super) async fn grade(&mut self) -> Result<Verdict, Failure> {
        let agent = self.work.agent.clone().unwrap_or(AgentResult::new(StopReason::Failed));
        let artifacts = self.artifacts.clone();
        let mut grade = self.try_grading(&agent, &artifacts).await;
        let is_clean = self.setting.config.settings.grading() == GradingMode::Clean;
        if matches!(
            grade,
            Ok(Grade::Failed(_) | Grade::Doubtful(..)) | Err(Failure::SandboxLost(_))
        ) && (is_clean || self.lease.is_some())
        {
            grade = self.try_grading(&agent, &artifacts).await;
        }
        let why = match grade? {
            Grade::Scored(result) => return Ok(Verdict::Graded(result)),
            Grade::TimedOut => return Ok(Verdict::TimedOut),
            Grade::Tampered(evidence) => return Ok(Verdict::Tampered(evidence)),
            Grade::Doubtful(result, why) => {
                if self.setting.config.task.has_solution() && !self.passes_control(true).await? {
                    let cause = format!("the reference solution fails too, and {why}");
                    return Err(Failure::of(ErrorKind::Grader, cause));
                }
                return Ok(Verdict::Graded(result));
            }
            Grade::Failed(why) => why,
        };
        let doubt = match self.setting.config.task.has_solution() {
            true if self.passes_control(true).await? => return Ok(Verdict::BrokeGrader(why)),
            true => "it does not pass the reference solution either",
            // In place the agent could wreck all that the grader needs, and an untouched sandbox shows that.
            false if !is_clean && self.passes_control(false).await? => {
                return Ok(Verdict::BrokeGrader(why));
            }
            false => "the task has no reference solution to tell whether the submission broke it",
        };
        Err(Failure::of(ErrorKind::Grader, format_args!("the grader failed, and {doubt}: {why}")))
    }

    /// Whether the grader works on the reference solution, or else on no work at all.
    async fn passes_control(&mut self, is_solved: bool) -> Result<bool, Failure> {
        let Setting { config, kinds, .. } = self.setting;
        self.log.note("trying the grader without the agent's work")?;
        let artifacts = self.artifacts.join("reference");
        std::fs::create_dir_all(&artifacts)?;
        if let Some(kinds) = kinds {
            self.renew(&kinds.for_agent).await?;
        }
        if let Some(sandbox) = self.lease.as_deref() {
            config.task.prepare(sandbox).await?;
        }
        let solved = match is_solved {
            true => config.task.solve(self.lease.as_deref(), config.settings.timeout()).await?,
            false => AgentResult::new(StopReason::Finished),
        };
        if self.collect(&artifacts).await?.is_err() {
            return Ok(false);
        }
        let grade = self.try_grading(&solved, &artifacts).await?;
        Ok(match grade {
            Grade::Scored(result) => result.reward > 0.0 || !is_solved,
            _ => !is_solved && matches!(grade, Grade::Doubtful(..)),
        })
    }

    pub(super) async fn renew(&mut self, kind: &Kind) -> Result<(), Failure> {
        self.set_aside();
        self.lease = Some(self.setting.stage.pool.renew(self.lease.take(), kind).await?);
        Ok(())
    }

    async fn try_grading(
        &mut self,
        agent: &AgentResult,
        artifacts: &Path,
    ) -> Result<Grade, Failure> {
        let grade = match self.grade_parts(agent, artifacts).await {
            Err(Failure::SandboxLost(loss)) => Grade::Failed(self.inquire(loss).await?),
            Ok(Grade::Scored(result))
                if !(result.reward.is_finite() && result.accuracy.is_finite()) =>
            {
                Grade::Failed("its reward is not a finite number".into())
            }
            grade => grade?,
        };
        if let Grade::Failed(why) | Grade::Doubtful(_, why) = &grade {
            self.log.note(format_args!("the grader failed: {why}"))?;
        }
        Ok(grade)
    }
}
