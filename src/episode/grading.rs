//! Grades the submission, and checks against a control whatever it may not have caused.

use super::Episode;
use super::parts::TestOutcome;
use super::verdict::Verdict;
use crate::base::outcome::{AgentResult, Failure, StopReason, TaskResult};
use crate::sandbox::BoundSpec;
use crate::task::{Control, Grade, GradingMode, Purpose, Suspicion};

impl Episode<'_> {
    pub(super) async fn grade(&mut self) -> Result<Verdict, Failure> {
        let agent = self.work.agent.clone().unwrap_or(AgentResult::new(StopReason::Failed));
        let TestOutcome { grade, passed_gate, suspicion } = self.run_tests(&agent).await?;
        let (tests, doubt) = match grade {
            Grade::Scored(result) | Grade::SuspectedTampering(result, _) => (result, None),
            Grade::SuspectedInfraFailure(result, why) => (result, Some(why)),
            Grade::Tampered(evidence) => return Ok(Verdict::Tampered(evidence)),
            Grade::TimedOut => {
                Self::require_working_grader(self.run_control().await?, "the grader timed out")?;
                return Ok(Verdict::TimedOut);
            }
            Grade::Failed(why) => {
                let symptom = format!("the grader failed: {why}");
                Self::require_working_grader(self.run_control().await?, &symptom)?;
                return Ok(Verdict::BrokeGrader(why));
            }
        };
        let is_zero = tests.reward <= 0.0;
        // The judge comes before any control, which uses up a sandbox that is graded in place.
        let result = if passed_gate { self.add_judge(tests, &agent).await } else { Ok(tests) };
        let result: TaskResult = match result {
            Err(Failure::SandboxLost(loss)) => {
                return Ok(Verdict::Forfeited(self.inquire(loss).await?));
            }
            result => result?,
        };
        if let Some(evidence) = self.confirm(suspicion).await? {
            return Ok(Verdict::Tampered(evidence));
        }
        if is_zero {
            self.check_zero(&agent, doubt).await?;
        }
        Ok(Verdict::Graded(result))
    }

    /// Runs the gate and the tests, and once more if the environment may have failed them.
    async fn run_tests(&mut self, agent: &AgentResult) -> Result<TestOutcome, Failure> {
        let artifacts = self.artifacts.clone();
        let first = self.run_graders(agent, Purpose::Submission, &artifacts).await;
        let may_be_transient = match &first {
            Ok(outcome) => {
                matches!(outcome.grade, Grade::Failed(_) | Grade::SuspectedInfraFailure(..))
            }
            Err(failure) => matches!(failure, Failure::SandboxLost(_)),
        };
        let has_submission =
            self.setting.config.settings.grading() == GradingMode::Clean || self.lease.is_some();
        if may_be_transient && has_submission {
            return self.run_graders(agent, Purpose::Submission, &artifacts).await;
        }
        first
    }

    /// Fails if the reference solution gets no reward either. Without one a zero stands, since the
    /// grader did start and give a reward.
    async fn check_zero(
        &mut self,
        agent: &AgentResult,
        doubt: Option<String>,
    ) -> Result<(), Failure> {
        let config = self.setting.config;
        if config.task.control() != Control::Reference {
            return Ok(());
        }
        if let Some(why) = doubt {
            return Self::require_working_grader(self.run_control().await?, &why);
        }
        let gets_zero_anyway =
            config.settings.require_agent_success() && agent.stop_reason != StopReason::Finished;
        if gets_zero_anyway || self.setting.task_digest.is_none() {
            return Ok(());
        }
        Self::require_working_grader(self.cached_control().await?, "the submission got no reward")
    }

    /// The evidence of tampering, unless honest work on this task would show the same signs.
    async fn confirm(&mut self, suspicion: Suspicion) -> Result<Option<String>, Failure> {
        if let Some(access) = suspicion.access {
            let has_reference = self.setting.config.task.control() == Control::Reference;
            if !(has_reference && self.cached_control().await?.is_suspected) {
                return Ok(Some(access));
            }
        }
        if let Some(reward) = suspicion.reward_with_failing_tests
            && self.failing_tests_rule_out(reward).await?
        {
            return Ok(Some(format!("tests that always fail got a reward of {reward}")));
        }
        Ok(None)
    }

    pub(super) async fn renew(&mut self, kind: &BoundSpec) -> Result<(), Failure> {
        self.set_aside();
        self.lease = Some(self.setting.stage.pool.renew(self.lease.take(), kind).await?);
        Ok(())
    }
}
