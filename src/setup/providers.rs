//! Checks which sandbox providers work on this machine.

use super::finding::{Finding, Status};
use crate::config::{Config, FamilyDefaults};
use crate::sandbox::{
    Exec, ExecLimits, Host, Pool, ProviderEntry, Providers, SandboxConfig, unless_refused,
};
use crate::task::Workspace;
use anyhow::Result;
use std::time::Duration;
use tokio_util::sync::CancellationToken;

const DEFAULT_HINT: &str =
    "Fix the problem, or choose another provider with `--set sandbox.provider=NAME`.";

/// Checks every provider. A broken one is a failure only if it leaves an entry with no provider.
pub async fn check(
    config: &Config,
    entries: &[FamilyDefaults<'_>],
    cancel: &CancellationToken,
) -> Vec<Finding> {
    let registry = &config.registries.providers;
    let host = Host { attempt_dir: config.pool.attempt_dir.clone(), ..Host::default() };
    let mut providers = Providers::new(registry.clone(), host);
    let pool = Pool::new(2, 1);
    let mut check_one = async |name: &str, sandbox: &SandboxConfig| {
        start_sandbox(&mut providers, &pool, name, sandbox).await.unwrap_or_else(|error| {
            let advice = registry.get(name).ok().and_then(ProviderEntry::advice);
            Finding::failed(name, format!("{error:#}"), advice.unwrap_or(DEFAULT_HINT.into()))
        })
    };
    let mut findings = Vec::new();
    let check_all = async {
        for entry in entries {
            let mut tried = Vec::new();
            for name in entry.sandbox.providers() {
                tried.push(check_one(&name, entry.sandbox).await);
            }
            let any_works = tried.iter().any(|finding| finding.status != Status::Failed);
            for finding in tried {
                let finding = if any_works { downgrade_to_warning(finding) } else { finding };
                if !findings.contains(&finding) {
                    findings.push(finding);
                }
            }
        }
        for (name, provider) in registry.iter() {
            if findings.iter().any(|finding| finding.check == name) {
                continue;
            }
            findings.push(if provider.is_remote {
                Finding::new(name, Status::Skipped, "the config does not use this provider")
            } else {
                downgrade_to_warning(check_one(name, &SandboxConfig::default()).await)
            });
        }
    };
    cancel.run_until_cancelled(check_all).await;
    pool.shut_down().await;
    providers.close().await;
    findings
}

fn downgrade_to_warning(finding: Finding) -> Finding {
    match finding.status {
        Status::Failed => Finding { status: Status::Warning, ..finding },
        _ => finding,
    }
}

async fn start_sandbox(
    providers: &mut Providers,
    pool: &Pool,
    name: &str,
    sandbox: &SandboxConfig,
) -> Result<Finding> {
    let Workspace { path, read_only } = Workspace::default();
    let spec = sandbox.spec(&path, read_only, sandbox.network.clone().unwrap_or_default());
    let bound = providers.try_one(name, &sandbox.sandbox_kwargs, &spec, pool, false).await?;
    let mut started = String::from("a sandbox starts");
    if bound.provider.uses_image(&spec) {
        // Don't download the default image: the tasks may never need it.
        if !sandbox.has_image() {
            let found = "the provider responds; set `sandbox.image` to also start a sandbox";
            return Ok(Finding::ok(name, found));
        }
        started = format!("a sandbox of {} starts", spec.image);
    }
    if !bound.provider.is_isolated() {
        started += ", with no isolation";
    }
    let python_version = Exec {
        argv: vec!["python3".into(), "--version".into()],
        bounds: ExecLimits { timeout: Duration::from_secs(60), output_bytes: 100 },
        ..Exec::default()
    };
    let output = unless_refused(pool.acquire(&bound).await?.exec(python_version).await)?;
    Ok(match output.filter(|output| output.exit_code == 0) {
        Some(output) => {
            Finding::ok(name, format!("{started}, and has {}", output.stdout.text().trim()))
        }
        None => Finding::warning(
            name,
            format!("{started}, but has no python3"),
            "For Python graders, install it under /usr, or set a `sandbox.image` that has it.",
        ),
    })
}
