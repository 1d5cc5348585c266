//! One try at grading: the gate, the tests and the judge, each on its own copy of the submission.

use super::{Episode, Setting};
use crate::base::outcome::{AgentResult, ErrorKind, Failure, TaskResult};
use crate::judge::{Exhibits, Rubric};
use crate::sandbox::Sandbox;
use crate::task::{Components, Grade, Grader, Grading, GradingMode};
use std::path::Path;

impl Episode<'_> {
    pub(super) async fn grade_parts(
        &mut self,
        agent: &AgentResult,
        artifacts: &Path,
    ) -> Result<Grade, Failure> {
        let components = &self.setting.config.settings.components;
        if let Some(gate) = &components.gate {
            match self.run_grader(Some(gate), agent, artifacts).await? {
                Grade::Scored(result) if result.reward >= 1.0 => {}
                Grade::Scored(result) => {
                    return Ok(Grade::Scored(Components::stopped_at_gate(result)));
                }
                Grade::Doubtful(result, why) => {
                    return Ok(Grade::Doubtful(Components::stopped_at_gate(result), why));
                }
                other => return Ok(other),
            }
        }
        let (mut tests, mut judged, mut doubt) = (None, None, None);
        if components.has_tests() {
            match self.run_grader(None, agent, artifacts).await? {
                Grade::Scored(result) => tests = Some(result),
                Grade::Doubtful(result, why) => (tests, doubt) = (Some(result), Some(why)),
                other => return Ok(other),
            }
        }
        if let Some(rubric) = &components.judge {
            judged = Some(self.ask_judge(rubric, agent, artifacts).await?);
        }
        let result = components.combine(tests, judged);
        Ok(match doubt {
            Some(why) => Grade::Doubtful(result, why),
            None => Grade::Scored(result),
        })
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
        let mut exhibits = Exhibits::of_answer(&agent.output);
        self.lay_out_submission(artifacts).await?;
        if let Some(sandbox) = self.graded_sandbox() {
            sandbox.end_processes().await?;
            let written = config.task.written_files(artifacts);
            exhibits.add_files(sandbox, rubric, config.task.files(), written.as_ref()).await?;
        }
        judge.score(rubric, &config.settings.prompt.0, &exhibits, artifacts, &self.log).await
    }
}
