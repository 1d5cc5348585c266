//! Starts the guests of a group: all of them, or none.

use super::peers::Peers;
use super::sidecar::Sidecar;
use crate::sandbox::config::Spec;
use crate::sandbox::handle::Sandbox;
use crate::sandbox::provider::Provider;
use anyhow::{Context, Result, bail};
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use std::time::Duration;
use tokio::sync::Mutex;

/// How long any group may hold some of its sandboxes while the others are queued.
const PARTIAL_GROUP_TIMEOUT: Duration = Duration::from_secs(20);
/// Held by the one group that may do so for longer. Otherwise groups could fill a cluster with
/// parts of themselves, and wait for each other forever.
static PARTIAL_GROUP: Mutex<()> = Mutex::const_new(());

/// Starts the sandbox for `spec`, with any sidecars.
pub async fn launch(provider: &dyn Provider, spec: &Spec) -> Result<Sandbox> {
    if spec.sidecars.is_empty() {
        return launch_one(provider, spec).await;
    }
    let mut sandboxes = Box::pin(launch_all(provider, spec)).await?;
    Peers::link(spec, &sandboxes);
    let mut main = sandboxes.remove(0);
    let named = spec.sidecars.iter().map(name_of).zip(sandboxes);
    main.sidecars = named.map(|(name, sandbox)| Sidecar::new(name, sandbox)).collect();
    Ok(main)
}

fn name_of(spec: &Spec) -> &str {
    spec.member.as_ref().map_or("", |member| &member.name)
}

async fn launch_one(provider: &dyn Provider, spec: &Spec) -> Result<Sandbox> {
    let mut started = provider.start(spec).await?;
    if started.network.is_none() && (spec.network.is_allow_list() || spec.has_peers()) {
        drop((started.from_guest, started.to_guest));
        started.instance.stop().await;
        if spec.has_peers() {
            bail!("the provider can't connect a task's services");
        }
        bail!("the provider can't enforce an allow-list (`sandbox.network`)");
    }
    let mut sandbox = Sandbox::connect(started).await?;
    sandbox.is_offline = spec.member.as_ref().is_some_and(|member| member.is_offline);
    if let Some(user) = &spec.image_user {
        sandbox.startup.user.clone_from(user);
    }
    if spec.has_peers() && sandbox.info.redirect_failure.is_some() {
        sandbox.stop().await;
        bail!("a task's services need nftables to reach each other");
    }
    Ok(sandbox)
}

/// Returns the sandboxes in the order of the members.
async fn launch_all(provider: &dyn Provider, spec: &Spec) -> Result<Vec<Sandbox>> {
    let mut turn = None;
    loop {
        let launch_member = |(index, member)| async move {
            let launched = launch_one(provider, member).await;
            launched.map(|it| (index, it)).with_context(|| format!("service `{}`", name_of(member)))
        };
        let mut starting: FuturesUnordered<_> =
            spec.members().enumerate().map(launch_member).collect();
        let mut started = Vec::new();
        let mut failure = None;
        loop {
            let may_time_out = provider.start_may_queue() && !started.is_empty() && turn.is_none();
            tokio::select! {
                next = starting.next() => match next {
                    Some(Ok(member)) => started.push(member),
                    Some(Err(error)) => {
                        failure.get_or_insert(error);
                        // Only a start that may queue can be cancelled.
                        if provider.start_may_queue() {
                            break;
                        }
                    }
                    None => break,
                },
                () = tokio::time::sleep(PARTIAL_GROUP_TIMEOUT), if may_time_out => {
                    turn = PARTIAL_GROUP.try_lock().ok();
                    if turn.is_none() {
                        break;
                    }
                }
            }
        }
        drop(starting);
        if started.len() == spec.members().count() {
            started.sort_by_key(|(index, _)| *index);
            return Ok(started.into_iter().map(|(_, sandbox)| sandbox).collect());
        }
        join_all(started.into_iter().map(async |(_, mut sandbox)| sandbox.stop().await)).await;
        match failure {
            Some(error) => return Err(error),
            None => turn = Some(PARTIAL_GROUP.lock().await),
        }
    }
}
