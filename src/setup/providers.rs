//! Which sandbox providers work here.

use super::finding::{Finding, Status};
use crate::config::{Config, Entry};
use crate::sandbox::{Exec, ExecLimits, Host, Pool, Providers, SandboxConfig, unless_refused};
use crate::task::Workspace;
use anyhow::Result;
use std::time::Duration;
use tokio_util::sync::CancellationToken;

/// These reach out to other machines, so they are tried only if the config names them.
const REMOTE: [&str; 1] = ["kubernetes"];

fn advice(provider: &str) -> &'static str {
    match provider {
        "docker" => {
            "Start Docker or set DOCKER_HOST. If `docker ps` needs sudo, join the group `docker`. \
             An image must be here, or one that `docker pull` can get."
        }
        "native" => {
            "It needs Linux 5.14 and user namespaces. On Ubuntu: `sudo sysctl \
             kernel.apparmor_restrict_unprivileged_userns=0`. Or use `--set sandbox.provider=docker`."
        }
        "kubernetes" => "Check that `kubectl auth can-i create pods` says yes for this context.",
        _ => "Mend that, or name another provider with `--set sandbox.provider=NAME`.",
    }
}

/// A provider that does not work is a failure only if an entry is left with none.
pub async fn check(
    config: &Config,
    entries: &[Entry<'_>],
    cancel: &CancellationToken,
) -> Vec<Finding> {
    let registry = &config.registries.providers;
    let host = Host { attempt_dir: config.pool.attempt_dir.clone(), ..Host::default() };
    let (mut providers, pool) = (Providers::new(registry.clone(), host), Pool::new(2, 1));
    let mut findings = Vec::new();
    let examine = async {
        for entry in entries {
            let mut tried = Vec::new();
            for name in entry.sandbox.providers() {
                tried.push(try_one(&mut providers, &pool, &name, entry.sandbox).await);
            }
            let works = tried.iter().any(|finding| finding.status != Status::Failed);
            for finding in tried.into_iter().map(|it| if works { harmless(it) } else { it }) {
                if !findings.contains(&finding) {
                    findings.push(finding);
                }
            }
        }
        for name in registry.names() {
            if findings.iter().any(|finding| finding.check == name) {
                continue;
            }
            findings.push(match REMOTE.contains(&name) {
                true => Finding::new(name, Status::Skipped, "the config does not name it"),
                false => harmless(try_one(&mut providers, &pool, name, &Default::default()).await),
            });
        }
    };
    cancel.run_until_cancelled(examine).await;
    pool.shut_down().await;
    providers.close().await;
    findings
}

fn harmless(finding: Finding) -> Finding {
    match finding.status {
        Status::Failed => Finding { status: Status::Warning, ..finding },
        _ => finding,
    }
}

async fn try_one(
    providers: &mut Providers,
    pool: &Pool,
    name: &str,
    sandbox: &SandboxConfig,
) -> Finding {
    let started = start(providers, pool, name, sandbox).await;
    started.unwrap_or_else(|error| Finding::failed(name, format!("{error:#}"), advice(name)))
}

async fn start(
    providers: &mut Providers,
    pool: &Pool,
    name: &str,
    sandbox: &SandboxConfig,
) -> Result<Finding> {
    let Workspace { path, read_only } = Workspace::default();
    let spec = sandbox.spec(&path, read_only, sandbox.network.unwrap_or(false));
    let kind = providers.try_one(name, &sandbox.sandbox_kwargs, &spec, pool, false).await?;
    let what = match (kind.provider.runs_images(), sandbox.names_an_image()) {
        // The default image would be a download that the tasks may never need.
        (true, false) => {
            return Ok(Finding::ok(
                name,
                "it answers; name a `sandbox.image` to start one as well",
            ));
        }
        (true, true) => format!("a sandbox of {} starts", spec.image),
        (false, _) if name == "local" => "a sandbox starts, with no isolation".into(),
        (false, _) => "a sandbox starts".into(),
    };
    let version = Exec {
        argv: vec!["python3".into(), "--version".into()],
        bounds: ExecLimits { timeout: Duration::from_secs(60), output_bytes: 100 },
        ..Exec::default()
    };
    let ran = unless_refused(pool.acquire(&kind).await?.exec(version).await)?;
    Ok(match ran.filter(|ran| ran.exit_code == 0) {
        Some(ran) => Finding::ok(name, format!("{what}, and has {}", ran.stdout.text().trim())),
        None => Finding::warning(
            name,
            format!("{what}, but has no python3"),
            "For graders in Python, install it under /usr, or name a `sandbox.image` that has it.",
        ),
    })
}
