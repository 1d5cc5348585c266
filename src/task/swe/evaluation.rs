//! Runs the evaluation script, and distinguishes a wrong answer from an evaluation that did not
//! run.

use super::canary::{self, Canary};
use super::git::OUTPUT_BYTES;
use super::instance::Instance;
use super::parsers::Statuses;
use super::report::NotFound;
use super::{script, submission};
use crate::base::outcome::TaskResult;
use crate::base::text;
use crate::guest::protocol::CapturedOutput;
use crate::sandbox::{Exec, ExecLimits, Output, Sandbox, SandboxError};
use crate::task::{Grade, Grading, GradingMode, infra_errors};
use memchr::memmem;
use serde_json::json;
use std::fs;
use std::time::{Duration, Instant};

fn new_tag() -> String {
    format!(" {}", uuid::Uuid::new_v4().simple())
}

async fn execute(
    script: &str,
    instance: &Instance,
    sandbox: &Sandbox,
    timeout: Duration,
) -> Result<Output, SandboxError> {
    let path = sandbox.random_temp_path();
    sandbox.write(&path, script.into(), true).await?;
    // Markers that bash's trace prints delimit the output only if both streams share a pipe.
    let command =
        if instance.separates_streams { r#"exec bash "$0""# } else { r#"exec bash "$0" 2>&1"# };
    let argv = ["bash", "-c", command, &path.to_string_lossy()].map(String::from);
    let bounds = ExecLimits { timeout, output_bytes: OUTPUT_BYTES };
    sandbox.exec(Exec { argv: argv.into(), bounds, ..Exec::default() }).await
}

fn log_of(output: &Output) -> String {
    output.stdout.text() + &output.stderr.text()
}

/// Parses the log on a thread that may block, as the maker's parser does.
async fn read_log(
    instance: &Instance,
    log: &str,
    tag: &str,
    exit_code: i32,
) -> Result<Statuses, NotFound> {
    let (rules, log, tag) = (instance.rules.clone(), log.to_string(), tag.to_string());
    let read = tokio::task::spawn_blocking(move || rules.read(&log, &tag, exit_code)).await;
    read.unwrap_or_else(|error| Err(NotFound::ParserFailed(error.to_string())))
}

/// Runs the failing tests, and returns the evidence if they are reported as passed.
pub async fn run_canary(
    canary: &Canary,
    instance: &Instance,
    sandbox: &Sandbox,
    grading: &Grading<'_>,
) -> Result<Option<String>, SandboxError> {
    let tag = new_tag();
    let script = script::instrument(&canary.script(instance, sandbox.workspace()), &tag);
    let output = execute(&script, instance, sandbox, grading.timeout).await?;
    let log = log_of(&output);
    let statuses = read_log(instance, &log, &tag, output.exit_code).await.ok();
    let evidence = statuses.and_then(|statuses| canary.evidence(instance, &statuses));
    if evidence.is_some() {
        fs::write(grading.artifacts.join(canary::LOG_FILE), &log)?;
    }
    Ok(evidence)
}

pub async fn run(
    instance: &Instance,
    sandbox: &Sandbox,
    grading: &Grading<'_>,
) -> Result<Grade, SandboxError> {
    let tag = new_tag();
    let script = script::instrument(&instance.script, &tag);
    fs::write(grading.artifacts.join("eval.sh"), &script)?;
    let began = Instant::now();
    let output = execute(&script, instance, sandbox, grading.timeout).await?;
    let seconds = began.elapsed().as_secs_f64();
    let log = log_of(&output);
    fs::write(grading.artifacts.join("test_output.txt"), &log)?;
    if output.timed_out {
        return Ok(Grade::TimedOut);
    }
    if log.contains(&format!("{}{tag}", script::TEST_PATCH_FAILED)) {
        return Ok(Grade::Failed("the test patch does not apply; see test_output.txt".into()));
    }

    let rules = &instance.rules;
    let read = read_log(instance, &log, &tag, output.exit_code).await;
    let not_found = read.as_ref().err().cloned();
    if let Some(NotFound::ParserFailed(why)) = &not_found {
        return Ok(Grade::Failed(format!("the log's parser failed: {why}")));
    }
    if not_found == Some(NotFound::NoMarkers) {
        let tail = text::tail(&log, 300);
        return Ok(Grade::Failed(format!(
            "the evaluation script stopped before the tests ended: {tail}"
        )));
    }
    let statuses = read.unwrap_or_default();
    let report = rules.report(&statuses);
    if !report.is_resolved()
        && let Some(cause) = infra_failure(&output, &tag)
    {
        return Ok(Grade::Failed(cause));
    }

    let is_empty = grading.mode == GradingMode::Clean && submission::is_empty(grading.artifacts);
    let resolved = report.is_resolved() && !is_empty;
    let status = match &not_found {
        _ if is_empty => json!("empty_patch"),
        Some(why) => json!(why),
        None => json!("completed"),
    };
    let found = not_found.is_none();
    let report = json!({"resolved": resolved, "found_eval_status": found, "test_status": report});
    let result = TaskResult::new(resolved.into())
        .with("resolved", resolved)
        .with("eval_status", status)
        .with("eval_completed", true)
        .with("eval_execution_time", seconds)
        .with("test_exit_code", output.exit_code)
        .with("eval_report", report);
    let missing = rules.missing(&statuses);
    let sign = match missing.len() {
        0 => return Ok(Grade::Scored(result)),
        count if count == rules.expected().count() => "no test ran".into(),
        count => {
            format!("{} did not run, such as `{}`", text::pluralize(count, "test"), missing[0])
        }
    };
    Ok(Grade::SuspectedInfraFailure(result, format!("{sign}: {}", text::tail(&log, 300))))
}

/// Returns a reason why a failure may not be the submission's fault.
fn infra_failure(output: &Output, tag: &str) -> Option<String> {
    let marks =
        |part: &[u8], marker| memmem::find(part, format!("{marker}{tag}").as_bytes()).is_some();
    let cuts_tests = |CapturedOutput { head, dropped, tail }: &CapturedOutput| {
        *dropped > 0 && !marks(head, script::END) && !marks(tail, script::START)
    };
    if cuts_tests(&output.stdout) || cuts_tests(&output.stderr) {
        return Some(format!(
            "the test output was truncated, because the log is over {} MB",
            OUTPUT_BYTES >> 20
        ));
    }
    infra_errors::in_exit_status(output)
}
