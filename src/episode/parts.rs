//! The parts of grading: the gate, the tests and the judge, each on its own copy of the submission.

use super::{Episode, Setting};
use crate::base::outcome::{AgentResult, ErrorKind, Failure, TaskResult};
use crate::judge::{JudgeInput, Rubric};
use crate::sandbox::Sandbox;
use crate::task::{Components, Grade, Grader, Grading, GradingMode, Purpose, Suspicion};
use std::path::Path;

/// What the gate and the tests came to.
pub(super) struct TestOutcome {
    /// The gate's if it was not passed, and else that of the tests. Never `Suspected`.
    pub grade: Grade,
    pub passed_gate: bool,
    pub suspicion: Suspicion,
}

impl TestOutcome {
    pub fn of(grade: Grade) -> Self {
        let (grade, suspicion) = match grade {
            Grade::SuspectedTampering(result, suspicion) => (Grade::Scored(result), suspicion),
            grade => (grade, Suspicion::default()),
        };
        Self { grade, passed_gate: true, suspicion }
    }
}

impl Episode<'_> {
    /// Runs the gate and the tests once.
    pub(super) async fn run_graders(
        &mut self,
        agent: &AgentResult,
        purpose: Purpose,
        artifacts: &Path,
    ) -> Result<TestOutcome, Failure> {
        let mut outcome = match self.run_gate_and_tests(agent, purpose, artifacts).await {
            Err(Failure::SandboxLost(loss)) => {
                TestOutcome::of(Grade::Failed(self.inquire(loss).await?))
            }
            outcome => outcome?,
        };
        if let Grade::Scored(result) = &outcome.grade
            && !(result.reward.is_finite() && result.accuracy.is_finite())
        {
            outcome.grade = Grade::Failed("its reward is not a finite number".into());
        }
        if let Grade::Failed(why) | Grade::SuspectedInfraFailure(_, why) = &outcome.grade {
            self.log.note(format_args!("the grader failed: {why}"))?;
        }
        Ok(outcome)
    }

    async fn run_gate_and_tests(
        &mut self,
        agent: &AgentResult,
        purpose: Purpose,
        artifacts: &Path,
    ) -> Result<TestOutcome, Failure> {
        let components = &self.setting.config.settings.components;
        // A task that only a judge grades has nothing here to fail.
        let mut outcome = TestOutcome::of(Grade::Scored(TaskResult::new(1.0)));
        if let Some(gate) = &components.gate {
            outcome =
                TestOutcome::of(self.run_grader(Some(gate), agent, purpose, artifacts).await?);
            if outcome.grade.reward().is_none_or(|reward| reward < 1.0) {
                if let Grade::Scored(result) | Grade::SuspectedInfraFailure(result, _) =
                    &mut outcome.grade
                {
                    *result = Components::stopped_at_gate(result.clone());
                }
                return Ok(TestOutcome { passed_gate: false, ..outcome });
            }
        }
        if components.has_tests() {
            let of_gate = outcome.suspicion;
            outcome = TestOutcome::of(self.run_grader(None, agent, purpose, artifacts).await?);
            if outcome.suspicion == Suspicion::default() {
                outcome.suspicion = of_gate;
            }
        }
        Ok(outcome)
    }

    /// Asks the judge, if there is one, and combines its score with the result of `run_graders`.
    pub(super) async fn add_judge(
        &mut self,
        tests: TaskResult,
        agent: &AgentResult,
    ) -> Result<TaskResult, Failure> {
        let components = &self.setting.config.settings.components;
        let mut judged = None;
        if let Some(rubric) = &components.judge {
            judged = Some(self.ask_judge(rubric, agent, &self.artifacts.clone()).await?);
        }
        Ok(components.combine(components.has_tests().then_some(tests), judged))
    }

    /// Makes the lease hold the submission, and nothing that an earlier part of grading left.
    async fn lay_out_submission(&mut self, artifacts: &Path) -> Result<(), Failure> {
        let Setting { config, kinds, .. } = self.setting;
        let is_in_place = config.settings.grading() == GradingMode::InPlace && self.lease.is_some();
        if let Some(kinds) = kinds.filter(|_| config.task.workspace().is_some() && !is_in_place) {
            self.renew(&kinds.for_grading).await?;
            if let Some(sandbox) = self.lease.as_deref() {
                config.task.restore(sandbox, artifacts).await?;
            }
        }
        Ok(())
    }

    fn graded_sandbox(&self) -> Option<&Sandbox> {
        self.lease.as_deref().filter(|_| self.setting.config.task.workspace().is_some())
    }

    /// Runs the gate, or else the task's own grading.
    async fn run_grader(
        &mut self,
        gate: Option<&Grader>,
        agent: &AgentResult,
        purpose: Purpose,
        artifacts: &Path,
    ) -> Result<Grade, Failure> {
        let Setting { stage, config, .. } = self.setting;
        self.lay_out_submission(artifacts).await?;
        // The grader's clock starts only once it has a core to itself.
        let _slot = stage.graders.acquire().await;
        let grading = Grading {
            sandbox: self.graded_sandbox(),
            agent,
            metadata: &config.settings.metadata,
            mode: config.settings.grading(),
            purpose,
            timeout: config.settings.verify_timeout(),
            artifacts,
            log: &self.log,
        };
        let Some(gate) = gate else { return config.task.grade(&grading).await };
        let artifacts = &artifacts.join("gate");
        std::fs::create_dir_all(artifacts)?;
        gate.run(&Grading { artifacts, ..grading }).await
    }

    async fn ask_judge(
        &mut self,
        rubric: &Rubric,
        agent: &AgentResult,
        artifacts: &Path,
    ) -> Result<TaskResult, Failure> {
        let config = self.setting.config;
        let judge = config
            .judge
            .as_ref()
            .ok_or_else(|| Failure::of(ErrorKind::Judge, "no judge is named"))?;
        let mut exhibits = JudgeInput::of_answer(&agent.output);
        self.lay_out_submission(artifacts).await?;
        if let Some(sandbox) = self.graded_sandbox() {
            sandbox.end_processes().await?;
            let written = config.task.written_files(artifacts);
            exhibits.add_files(sandbox, rubric, config.task.files(), written.as_ref()).await?;
        }
        judge.score(rubric, &config.settings.prompt.0, &exhibits, artifacts, &self.log).await
    }
}
