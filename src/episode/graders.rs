//! Runs the gate, the tests and the judge, each on its own copy of the submission.

use super::context::EpisodeContext;
use crate::base::outcome::{AgentResult, ErrorKind, Failure, TaskResult};
use crate::judge::{JudgeInput, Rubric};
use crate::task::{Components, Grade, Grader, Grading, Phase, Purpose, Suspicion};
use std::path::Path;

/// The work to grade, and why.
#[derive(Clone, Copy)]
pub(super) struct GradedWork<'a> {
    pub agent: &'a AgentResult,
    pub purpose: Purpose,
    /// Holds the stored submission, and gets the graders' output.
    pub artifacts: &'a Path,
}

/// The outcome of the gate and the tests.
pub(super) struct TestOutcome {
    /// The gate's grade if the gate was not passed, else that of the tests. A suspicion of
    /// tampering has been moved to `suspicion`.
    pub grade: Grade,
    pub passed_gate: bool,
    pub suspicion: Suspicion,
}

impl From<Grade> for TestOutcome {
    fn from(grade: Grade) -> Self {
        let (grade, suspicion) = match grade {
            Grade::SuspectedTampering(result, suspicion) => (Grade::Scored(result), suspicion),
            grade => (grade, Suspicion::default()),
        };
        Self { grade, passed_gate: true, suspicion }
    }
}

/// Runs the gate and the tests once. A sandbox that the work brings down is a failed grade.
pub(super) async fn run_tests(
    context: &mut EpisodeContext,
    work: GradedWork<'_>,
) -> Result<TestOutcome, Failure> {
    let mut outcome = match run_gate_and_tests(context, work).await {
        Err(Failure::SandboxLost(loss)) => Grade::Failed(context.diagnose_loss(loss).await?).into(),
        outcome => outcome?,
    };
    context.check_sidecars().await?;
    let network_log = context.take_network_log();
    if !network_log.is_empty() {
        context
            .log
            .note(format_args!("the grader's network: {}", serde_json::json!(network_log)))?;
    }
    if work.purpose == Purpose::Submission {
        context.grader_network_log.merge(network_log);
    }
    if let Grade::Scored(result) = &outcome.grade
        && !(result.reward.is_finite() && result.accuracy.is_finite())
    {
        outcome.grade = Grade::Failed("the reward is not a finite number".into());
    }
    if let Grade::Failed(why) | Grade::SuspectedInfraFailure(_, why) = &outcome.grade {
        context.log.note(format_args!("the grader failed: {why}"))?;
    }
    Ok(outcome)
}

async fn run_gate_and_tests(
    context: &mut EpisodeContext,
    work: GradedWork<'_>,
) -> Result<TestOutcome, Failure> {
    let config = context.spec.config.clone();
    let components = &config.settings.components;
    // A task that only a judge grades has nothing here to fail.
    let mut outcome = TestOutcome::from(Grade::Scored(TaskResult::new(1.0)));
    if let Some(gate) = &components.gate {
        outcome = run_grader(context, Some(gate), work).await?.into();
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
        let gate_suspicion = outcome.suspicion;
        outcome = run_grader(context, None, work).await?.into();
        if outcome.suspicion == Suspicion::default() {
            outcome.suspicion = gate_suspicion;
        }
    }
    Ok(outcome)
}

/// Runs `gate` or, if that is `None`, the task's own grading.
async fn run_grader(
    context: &mut EpisodeContext,
    gate: Option<&Grader>,
    work: GradedWork<'_>,
) -> Result<Grade, Failure> {
    restore_submission(context, work.artifacts).await?;
    // The grader's timeout starts only once it has a core to itself.
    let _slot = context.runtime.grading_slot().await;
    context.use_network(Phase::Tests);
    let config = &context.spec.config;
    let grading = Grading {
        sandbox: context.sandbox().filter(|_| config.grader_has_sandbox()),
        agent: work.agent,
        metadata: &config.settings.metadata,
        mode: config.settings.grading(),
        purpose: work.purpose,
        timeout: config.settings.verify_timeout(),
        artifacts: work.artifacts,
        log: &context.log,
    };
    let Some(gate) = gate else { return config.task.grade(&grading).await };
    let gate_artifacts = work.artifacts.join("gate");
    std::fs::create_dir_all(&gate_artifacts)?;
    gate.run(&Grading { artifacts: &gate_artifacts, ..grading }).await
}

/// Puts the stored submission in a fresh sandbox, unless it is graded in place.
async fn restore_submission(context: &mut EpisodeContext, artifacts: &Path) -> Result<(), Failure> {
    let config = context.spec.config.clone();
    let is_in_place = context.grades_in_place() && context.sandbox().is_some();
    if let Some(sandboxes) = context.spec.sandboxes.clone()
        && config.grader_has_sandbox()
        && !is_in_place
    {
        let sandbox = context.renew_sandbox(&sandboxes.for_grading, Phase::GradingSetup).await?;
        if config.task.workspace().is_some() {
            config.task.restore(sandbox, artifacts).await?;
        }
    }
    Ok(())
}

/// Asks the judge, if there is one, and combines its score with the result of `run_tests`.
pub(super) async fn add_judge(
    context: &mut EpisodeContext,
    tests: TaskResult,
    agent: &AgentResult,
) -> Result<TaskResult, Failure> {
    let config = context.spec.config.clone();
    let components = &config.settings.components;
    let judged = match &components.judge {
        Some(rubric) => Some(ask_judge(context, rubric, agent).await?),
        None => None,
    };
    Ok(components.combine(components.has_tests().then_some(tests), judged))
}

async fn ask_judge(
    context: &mut EpisodeContext,
    rubric: &Rubric,
    agent: &AgentResult,
) -> Result<TaskResult, Failure> {
    let config = context.spec.config.clone();
    let Some(judge) = &config.judge else {
        return Err(Failure::of(ErrorKind::Judge, "the task has a rubric, but no judge is set"));
    };
    let artifacts = context.artifacts.clone();
    let mut input = JudgeInput::from_answer(&agent.output);
    if config.task.workspace().is_some() {
        restore_submission(context, &artifacts).await?;
    }
    if let Some(sandbox) = context.workspace_sandbox() {
        sandbox.kill_processes().await?;
        let written = config.task.written_files(&artifacts);
        input.add_files(sandbox, rubric, config.task.files(), written.as_ref()).await?;
    }
    judge.score(rubric, &config.settings.prompt.0, &input, &artifacts, &context.log).await
}
