//! `unirun doctor`.

use super::{EndpointArgs, Exit, signals, terminal};
use crate::base::text;
use crate::base::typed::Count;
use crate::config::{Config, Flags, Registries};
use crate::setup::{self, Finding, Status};
use anyhow::Result;
use clap::Args;
use serde_json::json;
use std::path::PathBuf;

/// Check this machine's sandbox providers and limits, and the model endpoint
#[derive(Args)]
#[command(
    after_help = "Examples:\n  unirun doctor\n  unirun doctor --config configs/model.yaml --base-url http://localhost:8000/v1 --model NAME"
)]
pub struct DoctorArgs {
    /// Check the requirements of this config [default: those of an empty config]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Override a setting, as for `run`
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Check the limits for this many concurrent episodes [default: 8]
    #[arg(long, value_name = "N")]
    concurrency: Option<Count>,
    #[command(flatten)]
    endpoint: EndpointArgs,
    /// Print the checks as JSON
    #[arg(long)]
    json: bool,
}

pub async fn doctor(args: DoctorArgs, registries: Registries) -> Result<Exit> {
    let cancel = signals::cancel_on_signal()?;
    let mut flags =
        Flags { config: args.config.unwrap_or_default(), sets: args.set, ..Flags::default() };
    flags.pool.concurrency = args.concurrency;
    flags.run = args.endpoint.into();
    let config = Config::load(&flags, registries)?;

    let findings = setup::run_checks(&config, &cancel).await?;
    if cancel.is_cancelled() {
        return Ok(Exit::Interrupted);
    }
    let ok = findings.iter().all(|finding| finding.status != Status::Failed);
    if args.json {
        terminal::print_json(&json!({"ok": ok, "checks": findings}));
    } else {
        terminal::print(&format_findings(&findings));
    }
    Ok(if ok { Exit::Success } else { Exit::CheckFailed })
}

fn format_findings(findings: &[Finding]) -> String {
    let mut rows = Vec::new();
    for Finding { check, status, found, advice } in findings {
        let mark = match status {
            Status::Ok => "ok",
            Status::Skipped => "skipped",
            Status::Warning => "warning",
            Status::Failed => "FAILED",
        };
        rows.push([mark.into(), check.clone(), text::excerpt(found, 1000)]);
        let lines = advice.iter().flat_map(|advice| advice.lines());
        rows.extend(lines.map(|line| [String::new(), String::new(), line.into()]));
    }
    terminal::table(&rows)
}
