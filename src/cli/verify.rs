//! `unirun verify-grader`.

use super::clean::Janitor;
use super::{ConfigArgs, Exit, signals, terminal};
use crate::audit::{self, Finding, Journal, Report, Status};
use crate::base::text;
use crate::base::typed::{self, Count};
use crate::config::{Config, Flags, JudgeOptions, PoolOptions, Registries};
use crate::curation;
use crate::task::{Script, ScriptConfig};
use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::json;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Test a task's grader against its solution, wrong answers and cheats, without a model
#[derive(Args)]
#[command(
    after_help = "Example:\n  unirun verify-grader --config configs/demo.yaml --task parse-duration"
)]
pub struct VerifyArgs {
    /// Verify every task, instead of those selected with --task
    #[arg(long, conflicts_with = "task")]
    all: bool,
    /// A directory of files that solves the task, to use instead of its reference solution
    #[arg(long, value_name = "DIR")]
    solution: Option<PathBuf>,
    /// How many times to grade the solution, the untouched workspace and each check
    #[arg(long, value_name = "N", default_value = "3")]
    repeat: Count,
    /// The minimum reward that the solution must get
    #[arg(long, value_name = "REWARD", default_value = "1", allow_negative_numbers = true)]
    full_reward: f64,
    /// Write the sound rows to this JSONL file; the same command then resumes
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    config: ConfigArgs,
    #[command(flatten)]
    pool: PoolOptions,
    #[command(flatten)]
    judge: JudgeOptions,
}

fn read_solution(dir: &Path) -> Result<Script> {
    Ok(typed::parse::<ScriptConfig>(crate::dataset::read_files(dir)?)?.build()?)
}

pub async fn verify(args: VerifyArgs, registries: Registries) -> Result<Exit> {
    let cancel = signals::cancel_on_signal()?;
    let mut flags = Flags { pool: args.pool, judge: args.judge, ..args.config.into() };
    ensure!(args.all || !flags.data.task.is_empty(), "select a task with --task ID, or pass --all");
    // The probes replace the agent, so the configured one must not require a model or a solution.
    flags.data.agent = Some("noop".into());
    let config = Arc::new(Config::load(&flags, registries)?);
    let Some(plan) = super::plan(&config, &cancel).await? else { return Ok(Exit::Interrupted) };
    let total = plan.tasks.len();
    ensure!(
        args.solution.is_none() || total == 1,
        "--solution solves one task, but {total} are selected"
    );
    let solution = args.solution.as_deref().map(read_solution).transpose().context("--solution")?;
    let options =
        audit::Options { repeat: args.repeat.get(), full_reward: args.full_reward, solution };

    let mut journal = None;
    if let Some(out) = &args.out {
        curation::check_destination(out, &plan)?;
        journal = Some(Journal::open(&out.with_added_extension("reports"), &options)?);
    }
    let verdict = |task| journal.as_ref().and_then(|journal| journal.verdict(task));
    let remaining: Vec<_> = (0..total).filter(|&it| verdict(&plan.tasks[it]).is_none()).collect();
    let mut sound = plan.tasks.iter().filter(|task| verdict(task) == Some(true)).count();
    if remaining.len() < total {
        tracing::info!("resuming: {} of {total} tasks are verified", total - remaining.len());
    }

    let _janitor = Janitor::start();
    let plan = Arc::new(plan);
    let mut reports = Vec::new();
    let mut undecided = 0;
    audit::audit(config, plan.clone(), remaining, options, &cancel, |task, report| {
        if let Some(journal) = &mut journal {
            journal.add(task, &report)?;
        }
        sound += usize::from(report.sound);
        undecided += usize::from(report.has_errors);
        if args.json {
            reports.push(report);
        } else if args.out.is_none() || !report.sound {
            terminal::print(&format_report(&report, total == 1));
        }
        Ok(())
    })
    .await?;
    if cancel.is_cancelled() {
        return Ok(Exit::Interrupted);
    }
    if args.json {
        reports.sort_by_key(|report| report.prompt_index);
        terminal::print_json(&json!({"sound": sound == total, "tasks": reports}));
    } else if total > 1 {
        terminal::print(&format!("\n{sound} of {total} graders are sound"));
    }
    let Some((out, journal)) = args.out.zip(journal) else {
        return Ok(if sound == total { Exit::Success } else { Exit::CheckFailed });
    };
    let count = curation::write_rows(&out, &plan, |task| journal.verdict(task) == Some(true))?;
    tracing::info!("wrote {} to {}", text::pluralize(count, "row"), out.display());
    if undecided > 0 {
        let count = text::pluralize(undecided, "task");
        tracing::warn!("errors left {count} undecided; repeat the command to verify them again");
        return Ok(Exit::Errors);
    }
    Ok(if count > 0 { Exit::Success } else { Exit::CheckFailed })
}

/// Formats one task's report. Unless `in_full`, only the probes that did not pass are shown.
fn format_report(report: &Report, in_full: bool) -> String {
    let count = |status| report.probes.iter().filter(|finding| finding.status == status).count();
    let verdict = match (report.sound, count(Status::Failed)) {
        (true, _) => "sound",
        (false, 0) => "not proven",
        (false, _) => "not sound",
    };
    let mut tally = format!("{} passed", count(Status::Passed));
    for (status, word) in [
        (Status::Failed, "failed"),
        (Status::Warning, "with a warning"),
        (Status::NotProbed, "not probed"),
    ] {
        if count(status) > 0 {
            tally += &format!(", {} {word}", count(status));
        }
    }
    let mut lines = vec![format!("{}: {verdict} ({tally})", text::one_line(&report.task_id))];
    if in_full || !report.sound {
        let mut rows = vec![["Probe", "Expected", "Got", ""].map(String::from)];
        for Finding { probe, expected, got, status, .. } in &report.probes {
            if in_full || *status == Status::Failed {
                rows.push([probe.clone(), expected.clone(), got.clone(), label(*status).into()]);
            }
        }
        if in_full {
            lines.insert(0, terminal::table(&rows) + "\n");
        } else if rows.len() > 1 {
            lines.push(format!("  {}", terminal::table(&rows).replace('\n', "\n  ")));
        }
    }
    for Finding { probe, advice, status, .. } in &report.probes {
        if *status != Status::Passed {
            lines.push(text::one_line(&format!("  {}: {probe}: {advice}", label(*status))));
        }
    }
    lines.join("\n")
}

fn label(status: Status) -> &'static str {
    match status {
        Status::Passed => "ok",
        Status::Failed => "FAILED",
        Status::Warning => "warning",
        Status::NotProbed => "not probed",
    }
}
