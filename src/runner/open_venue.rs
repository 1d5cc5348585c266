//! A venue for episodes that are not known beforehand, as a service needs.

use super::plan::Needs;
use super::venue::{announce, choose, open_providers};
use crate::config::{Config, TaskConfig};
use crate::episode::{EpisodeSandboxes, Stage};
use crate::sandbox::Providers;
use anyhow::Result;
use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};
use tokio::sync::{Mutex, SetOnce};

/// How long a service takes a provider that did not work for one that still does not.
const FAILURE_CACHE_TTL: Duration = Duration::from_secs(3);

/// It remembers nothing of any one of them.
pub struct OpenVenue {
    pub stage: Stage,
    chooser: Mutex<Chooser>,
    can_leave_orphans: SetOnce<()>,
}

struct Chooser {
    providers: Providers,
    /// The provider for each sort of sandbox.
    choices: BTreeMap<String, String>,
    /// When a choice first failed, since the providers last had a fresh chance.
    failed_at: Option<Instant>,
}

impl OpenVenue {
    pub fn new(config: &Config, hidden: &[&Path]) -> Self {
        let dataset = config.data.dataset.clone().unwrap_or_default();
        let providers = open_providers(config, &dataset, hidden);
        Self {
            stage: Stage::new(&config.pool),
            chooser: Mutex::new(Chooser { providers, choices: BTreeMap::new(), failed_at: None }),
            can_leave_orphans: SetOnce::new(),
        }
    }

    /// The task's sandboxes, and every choice of provider so far.
    pub async fn choose(
        &self,
        task: &TaskConfig,
    ) -> Result<(Option<EpisodeSandboxes>, BTreeMap<String, String>)> {
        let (needs, sandbox) = (Needs::of(task), &task.settings.sandbox);
        let Chooser { providers, choices, failed_at } = &mut *self.chooser.lock().await;
        if failed_at.take_if(|at| at.elapsed() > FAILURE_CACHE_TTL).is_some() {
            providers.forget_failures();
        }
        let known: Vec<_> = choices.values().cloned().collect();
        let kinds = choose(providers, choices, &self.stage.pool, &needs, sandbox).await;
        let kinds = kinds.inspect_err(|_| _ = failed_at.get_or_insert_with(Instant::now))?;
        let chosen = kinds.as_ref().map(|kinds| &kinds.for_agent);
        if let Some(new) = chosen.filter(|chosen| !known.contains(&chosen.provider_name)) {
            announce(new, sandbox);
            if new.provider.can_leave_orphans() {
                let _ = self.can_leave_orphans.set(());
                let provider = new.provider.clone();
                tokio::spawn(async move { provider.remove_orphans().await });
            }
        }
        Ok((kinds, choices.clone()))
    }

    /// Returns once a provider is in use that could leave something behind a killed runner.
    pub async fn can_leave_orphans(&self) {
        self.can_leave_orphans.wait().await;
    }

    /// Returns when no sandbox is left.
    pub async fn close(&self) {
        self.stage.pool.shut_down().await;
        self.chooser.lock().await.providers.close().await;
    }
}
