//! Grades the submission, and checks on a control whatever the submission may not have caused.

use super::context::EpisodeContext;
use super::control;
use super::graders::{self, GradedWork, TestOutcome};
use super::verdict::Verdict;
use crate::base::outcome::{AgentResult, ErrorKind, Failure, StopReason};
use crate::task::{Grade, Purpose, Suspicion};

pub(super) async fn grade(
    context: &mut EpisodeContext,
    agent: &AgentResult,
) -> Result<Verdict, Failure> {
    let (outcome, control_passed) = run_tests_with_retry(context, agent).await?;
    let TestOutcome { grade, passed_gate, suspicion } = outcome;
    let mut verdict = match &grade {
        Grade::Tampered(evidence) => return Ok(Verdict::Tampered(evidence.clone())),
        Grade::Failed(why) => Verdict::BrokeGrader(why.clone()),
        grade => grade.result().cloned().map_or(Verdict::TimedOut, Verdict::Graded),
    };
    // The judge comes before the controls below, since a control replaces the agent's sandbox.
    if passed_gate && let Verdict::Graded(tests) = verdict {
        verdict = match graders::add_judge(context, tests, agent).await {
            Err(Failure::SandboxLost(loss)) => {
                return Ok(Verdict::Forfeited(context.diagnose_loss(loss).await?));
            }
            combined => Verdict::Graded(combined?),
        };
    }
    if let Some(evidence) = confirm_tampering(context, suspicion).await? {
        return Ok(Verdict::Tampered(evidence));
    }
    if !control_passed {
        check_on_control(context, &grade, agent).await?;
    }
    Ok(verdict)
}

/// Runs the gate and the tests, and once more if the environment may have failed them. Also
/// returns whether a control passed in between.
async fn run_tests_with_retry(
    context: &mut EpisodeContext,
    agent: &AgentResult,
) -> Result<(TestOutcome, bool), Failure> {
    let artifacts = context.artifacts.clone();
    let work = GradedWork { agent, purpose: Purpose::Submission, artifacts: &artifacts };
    let first = match graders::run_tests(context, work).await {
        Err(Failure::SandboxLost(_)) if !context.grades_in_place() => {
            graders::run_tests(context, work).await?
        }
        first => first?,
    };
    let may_be_transient =
        matches!(first.grade, Grade::Failed(_) | Grade::SuspectedInfraFailure(..));
    if !may_be_transient {
        return Ok((first, false));
    }
    if context.grades_in_place() {
        if context.sandbox().is_none() {
            return Ok((first, false));
        }
        return Ok((graders::run_tests(context, work).await?, false));
    }
    // With the control between the two tries, an outage that ends meanwhile can't give a zero.
    let control_passed = check_on_control(context, &first.grade, agent).await?;
    Ok((graders::run_tests(context, work).await?, control_passed))
}

/// Fails with a `grader` error if a broken environment could cause this grade, and the control
/// fails too. Returns whether a control was needed.
async fn check_on_control(
    context: &mut EpisodeContext,
    grade: &Grade,
    agent: &AgentResult,
) -> Result<bool, Failure> {
    let config = &context.spec.config;
    // Without a reference a zero stands, since the grader did start and give a reward.
    let has_reference = context.has_reference();
    let gets_zero_anyway =
        config.settings.require_agent_success() && agent.stop_reason != StopReason::Finished;
    let checks_zeros = has_reference && !gets_zero_anyway && context.spec.task_digest.is_some();
    let (symptom, control) = match grade {
        Grade::TimedOut => ("the grader timed out".into(), control::run(context).await?),
        Grade::Failed(why) => (format!("the grader failed: {why}"), control::run(context).await?),
        Grade::SuspectedInfraFailure(_, sign) if has_reference => {
            (sign.clone(), control::run(context).await?)
        }
        Grade::Scored(result) if result.reward <= 0.0 && checks_zeros => {
            ("the submission got no reward".into(), control::run_cached(context).await?)
        }
        _ => return Ok(false),
    };
    match control.problem {
        Some(problem) => Err(Failure::of(ErrorKind::Grader, format!("{symptom}; {problem}"))),
        None => Ok(true),
    }
}

/// Returns the evidence of tampering, unless honest work on this task shows the same signs.
async fn confirm_tampering(
    context: &mut EpisodeContext,
    suspicion: Suspicion,
) -> Result<Option<String>, Failure> {
    if let Some(access) = suspicion.access {
        let reference_does_it_too =
            context.has_reference() && control::run_cached(context).await?.is_suspected;
        if !reference_does_it_too {
            return Ok(Some(access));
        }
    }
    if let Some(reward) = suspicion.reward_with_failing_tests
        && control::failing_tests_rule_out(context, reward).await?
    {
        return Ok(Some(format!("tests that always fail got a reward of {reward}")));
    }
    Ok(None)
}
