//! Runs the evaluation script, and tells a wrong answer from an evaluation that did not take place.

use super::git::OUTPUT_BYTES;
use super::instance::Instance;
use super::report::NotFound;
use super::{script, submission};
use crate::base::outcome::TaskResult;
use crate::base::text;
use crate::guest::protocol::Captured;
use crate::sandbox::{Bounds, Exec, Output, Sandbox, SandboxError};
use crate::task::{Grade, Grading, GradingMode, infra_errors};
use memchr::memmem;
use serde_json::json;
use std::fs;
use std::time::Instant;

pub async fn run(
    instance: &Instance,
    sandbox: &Sandbox,
    grading: &Grading<'_>,
) -> Result<Grade, SandboxError> {
    let tag = format!(" {}", uuid::Uuid::new_v4().simple());
    let script = script::instrument(&instance.script, &tag);
    fs::write(grading.artifacts.join("eval.sh"), &script)?;
    let path = sandbox.secret_path();
    sandbox.write(&path, script.into(), true).await?;

    // The markers are in bash's trace, so both streams must share a pipe.
    let argv = ["bash", "-c", r#"exec bash "$0" 2>&1"#, &path.to_string_lossy()].map(String::from);
    let bounds = Bounds { timeout: grading.timeout, output_bytes: OUTPUT_BYTES };
    let began = Instant::now();
    let output = sandbox.exec(Exec { argv: argv.into(), bounds, ..Exec::default() }).await?;
    let seconds = began.elapsed().as_secs_f64();
    let log = output.stdout.text();
    fs::write(grading.artifacts.join("test_output.txt"), &log)?;
    if output.timed_out {
        return Ok(Grade::TimedOut);
    }
    if log.contains(&format!("{}{tag}", script::TEST_PATCH_FAILED)) {
        return Ok(Grade::Failed("the test patch does not apply; see test_output.txt".into()));
    }

    let rules = &instance.rules;
    let read = rules.read(&log, &tag, output.exit_code);
    let not_found = read.as_ref().err().copied();
    if not_found == Some(NotFound::NoMarkers) {
        let ending = text::ending(&log, 300);
        return Ok(Grade::Failed(format!("its script stopped before the tests ended: {ending}")));
    }
    let statuses = read.unwrap_or_default();
    let report = rules.report(&statuses);
    let tests_ran = rules.sees_a_test(&statuses);
    if !report.is_resolved()
        && let Some(fault) = fault(&output, &log, &tag, tests_ran)
    {
        return Ok(Grade::Failed(fault));
    }

    let is_empty = grading.mode == GradingMode::Clean && submission::is_empty(grading.artifacts);
    let resolved = report.is_resolved() && !is_empty;
    let status = match not_found {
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
    Ok(match tests_ran || resolved {
        true => Grade::Scored(result),
        false => Grade::Doubtful(result, format!("no test ran: {}", text::ending(&log, 300))),
    })
}

/// Why a failure may not be the submission's.
fn fault(output: &Output, log: &str, tag: &str, tests_ran: bool) -> Option<String> {
    let Captured { head, dropped, tail } = &output.stdout;
    let marks = |part, marker| memmem::find(part, format!("{marker}{tag}").as_bytes()).is_some();
    if *dropped > 0 && !marks(head, script::END) && !marks(tail, script::START) {
        return Some(format!(
            "the tests' output was cut, as the log is over {} MB",
            OUTPUT_BYTES >> 20
        ));
    }
    let of_log = || infra_errors::in_log(log).filter(|_| !tests_ran);
    infra_errors::in_ending(output)
        .or_else(|| of_log().map(|sign| format!("no test ran, and {sign}")))
}
