//! Control runs: grading known work, to tell the submission's faults from the grader's.

use super::context::{EpisodeContext, Submission};
use super::graders::{self, GradedWork, TestOutcome};
use crate::base::outcome::{AgentResult, ErrorKind, Failure, StopReason};
use crate::base::text;
use crate::runtime::ControlResult;
use crate::task::{Control, Grade, Phase, Purpose};
use std::path::{Path, PathBuf};

/// The control's work, done in a fresh sandbox and stored like a submission.
struct ControlWork {
    agent: AgentResult,
    submission: Submission,
    artifacts: PathBuf,
}

/// A recent control of this task that passed, or else a new one.
pub(super) async fn run_cached(context: &mut EpisodeContext) -> Result<ControlResult, Failure> {
    let Some(task_digest) = context.spec.task_digest.clone() else { return run(context).await };
    let runtime = context.runtime.clone();
    runtime.controls.get_or_run(&task_digest, Box::pin(run(context))).await
}

/// Grades the task's control. Its files are kept only if it fails.
pub(super) async fn run(context: &mut EpisodeContext) -> Result<ControlResult, Failure> {
    let control = context.control();
    let name = match control {
        Control::Reference => "the reference solution",
        Control::Guess => "the expected answer",
        Control::Untouched => "untouched work",
    };
    context.log.note(format_args!("control: grading {name}"))?;
    let work = prepare(context, control, "reference").await?;
    let outcome = grade(context, &work, Purpose::Control).await?;
    let problem = match outcome.grade {
        Grade::TimedOut => Some("the grader times out".into()),
        Grade::Failed(why) | Grade::Tampered(why) => Some(why),
        _ if control != Control::Reference => None,
        Grade::Scored(result) if result.reward > 0.0 => None,
        // On some scales the best reward is 0 or less.
        Grade::Scored(result) if beats_untouched_work(context, result.reward).await? => None,
        grade => grade
            .reward()
            .map(|reward| format!("its reward is {reward}{}", grader_output(&work.artifacts))),
    };
    if problem.is_none() {
        std::fs::remove_dir_all(&work.artifacts)?;
    }
    Ok(ControlResult {
        problem: problem.map(|problem| format!("{name} fails too: {problem}")),
        is_suspected: outcome.suspicion.access.is_some(),
    })
}

/// Whether the task's Python tests decide its reward, so that a run in which they all fail can't
/// honestly earn `reward`.
pub(super) async fn failing_tests_rule_out(
    context: &mut EpisodeContext,
    reward: f64,
) -> Result<bool, Failure> {
    context.log.note("control: grading with tests that always pass, and that always fail")?;
    let work = prepare(context, context.control(), "reference").await?;
    let passing = grade(context, &work, Purpose::PassingStubs).await?;
    let failing = grade(context, &work, Purpose::FailingStubs).await?;
    std::fs::remove_dir_all(&work.artifacts)?;
    let pays_in_full = passing.grade.reward().is_some_and(|full| full >= 1.0);
    Ok(pays_in_full && failing.grade.reward().is_none_or(|failed| failed < reward))
}

async fn beats_untouched_work(context: &mut EpisodeContext, reward: f64) -> Result<bool, Failure> {
    let work = prepare(context, Control::Untouched, "reference/untouched").await?;
    let untouched = grade(context, &work, Purpose::Control).await?;
    Ok(untouched.grade.reward().is_some_and(|untouched| untouched < reward))
}

/// `dir` is relative to the episode's artifacts.
async fn prepare(
    context: &mut EpisodeContext,
    control: Control,
    dir: &str,
) -> Result<ControlWork, Failure> {
    let artifacts = context.artifacts.join(dir);
    std::fs::create_dir_all(&artifacts)?;
    // A step can be graded untouched even if its setup needs the work of an earlier one.
    if let Some(problem) = start_sandbox(context).await?.filter(|_| control == Control::Reference) {
        return Err(Failure::of(
            ErrorKind::Sandbox,
            format!("the control's setup failed: {problem}"),
        ));
    }
    work(context, control, artifacts).await
}

/// Starts a sandbox in which the task's earlier steps are done, as far as they have solutions.
/// Returns why the setup of the current step fails there, if that is not the first.
pub(super) async fn start_sandbox(context: &mut EpisodeContext) -> Result<Option<String>, Failure> {
    let Some(wanted) = context.agent_spec().cloned() else { return Ok(None) };
    context.renew_sandbox(&wanted, Phase::Setup).await?;
    for (index, step) in context.earlier_steps.clone().into_iter().enumerate() {
        let current = std::mem::replace(&mut context.spec.config, step);
        let done = Box::pin(do_earlier_step(context, index)).await;
        context.spec.config = current;
        done?;
    }
    set_up_step(context, context.earlier_steps.len()).await
}

async fn set_up_step(context: &EpisodeContext, index: usize) -> Result<Option<String>, Failure> {
    match context.prepare_task().await {
        Err(Failure::Episode(error)) if index > 0 => Ok(Some(error.message)),
        prepared => prepared.map(|()| None),
    }
}

/// A verifier that shares the sandbox runs too, since later steps see what it leaves there.
async fn do_earlier_step(context: &mut EpisodeContext, index: usize) -> Result<(), Failure> {
    set_up_step(context, index).await?;
    let scratch = tempfile::tempdir_in(&context.artifacts)?;
    let work = work(context, context.spec.config.task.control(), scratch.path().into()).await?;
    if context.grades_in_place() {
        grade(context, &work, Purpose::Control).await?;
    }
    Ok(())
}

async fn work(
    context: &EpisodeContext,
    control: Control,
    artifacts: PathBuf,
) -> Result<ControlWork, Failure> {
    let config = &context.spec.config;
    let agent = match control {
        Control::Untouched => AgentResult::new(StopReason::Finished),
        Control::Reference | Control::Guess => {
            config.task.solve(context.sandbox(), config.settings.timeout()).await?
        }
    };
    let submission = context.store_submission(&agent, &artifacts, &artifacts).await?;
    Ok(ControlWork { agent, submission, artifacts })
}

async fn grade(
    context: &mut EpisodeContext,
    work: &ControlWork,
    purpose: Purpose,
) -> Result<TestOutcome, Failure> {
    if let Submission::Unusable(why) = &work.submission {
        return Ok(Grade::Failed(why.clone()).into());
    }
    let work = GradedWork { agent: &work.agent, purpose, artifacts: &work.artifacts };
    graders::run_tests(context, work).await
}

/// The end of what the grader printed, as a clause of a message.
fn grader_output(artifacts: &Path) -> String {
    let read = |name| std::fs::read_to_string(artifacts.join(name)).unwrap_or_default();
    let output = text::tail(&(read("grader.stdout") + &read("grader.stderr")), 500);
    if output.is_empty() { output } else { format!(", and the grader printed: {output}") }
}
