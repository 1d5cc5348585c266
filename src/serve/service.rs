//! What all of the service's requests share.

use super::breakers::Breakers;
use super::slots::Slots;
use super::store::Store;
use crate::base::typed::Invalid;
use crate::base::{digest, text};
use crate::config::{self, Config, TaskConfig};
use crate::model::{Clients, Endpoint};
use crate::runner::{Plan, PlannedTask, ToolCallMonitor};
use crate::runtime::Runtime;
use anyhow::Result;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

pub struct Service {
    pub(super) config: Arc<Config>,
    /// The operator's dataset, with the index of each id among its tasks.
    dataset: Option<(Plan, HashMap<String, usize>)>,
    /// The operator's endpoint for each family, or why it has none.
    pub(super) endpoints: HashMap<String, Result<Arc<Endpoint>, String>>,
    /// For the endpoints that requests name.
    pub(super) clients: Clients,
    pub(super) settings: Value,
    pub(super) settings_digest: String,
    pub runtime: Arc<Runtime>,
    pub store: Store,
    pub(super) capacity: usize,
    /// One for each episode, from its request until its result is sent.
    pub(super) queue_slots: Arc<Semaphore>,
    /// One for each episode that is running. The others wait.
    pub(super) run_slots: Arc<Slots>,
    pub(super) breakers: Breakers,
    pub(super) tool_calls: ToolCallMonitor,
    pub(super) scored: AtomicUsize,
    pub(super) errors: AtomicUsize,
    pub(super) drain: CancellationToken,
}

impl Service {
    /// The service accepts up to `capacity` episodes, and no more once `drain` is cancelled. `secret`
    /// is a file to hide from sandboxes.
    pub fn new(
        config: Arc<Config>,
        dataset: Option<Plan>,
        store: Store,
        capacity: usize,
        secret: Option<&Path>,
        drain: CancellationToken,
    ) -> Result<Self> {
        let settings = config.settings();
        let mut endpoints = HashMap::new();
        for family in settings["tasks"].as_object().into_iter().flat_map(|tasks| tasks.keys()) {
            let endpoint = match config.endpoint(family) {
                Err(error) if config.run.base_url.is_some() => return Err(error),
                endpoint => endpoint.map(Arc::new).map_err(|error| format!("{error:#}")),
            };
            endpoints.insert(family.clone(), endpoint);
        }
        let indexed = |plan: Plan| {
            let ids = plan.tasks.iter().map(|task| task.id.clone()).zip(0..).collect();
            (plan, ids)
        };
        let hidden: Vec<_> = secret.into_iter().chain([store.root()]).collect();
        let runtime = Runtime::new(&config, &hidden);
        Ok(Self {
            dataset: dataset.map(indexed),
            endpoints,
            clients: Clients::default(),
            settings_digest: digest(settings.to_string()),
            settings,
            store,
            capacity,
            queue_slots: Arc::new(Semaphore::new(capacity)),
            run_slots: Slots::new(config.pool.size()),
            breakers: Breakers::new(runtime.retry_policy),
            runtime,
            tool_calls: ToolCallMonitor::default(),
            scored: AtomicUsize::new(0),
            errors: AtomicUsize::new(0),
            drain,
            config,
        })
    }

    pub(super) fn health(&self) -> Value {
        let held = self.capacity - self.queue_slots.available_permits();
        let running = self.config.pool.size() - self.run_slots.free.available_permits();
        json!({
            "status": if self.drain.is_cancelled() { "draining" } else { "ok" },
            "version": env!("CARGO_PKG_VERSION"),
            "running": running,
            "waiting": held.saturating_sub(running),
            "capacity": self.capacity,
            "scored": self.scored.load(Ordering::Relaxed),
            "errors": self.errors.load(Ordering::Relaxed),
        })
    }

    pub(super) fn is_idle(&self) -> bool {
        self.queue_slots.available_permits() == self.capacity
    }

    pub(super) fn planned(&self, id: &str) -> Result<(&Plan, &PlannedTask), Invalid> {
        let (plan, ids) = self.dataset.as_ref().ok_or_else(|| {
            Invalid::new("", "a string is read as a task id, but the service has no --dataset; send the whole row")
        })?;
        let index = ids.get(id).ok_or_else(|| {
            Invalid::new("", format!("the dataset has no task `{}`", text::excerpt(id, 100)))
        })?;
        Ok((plan, &plan.tasks[*index]))
    }

    /// Builds a validated row's task again, since each sample gets its own.
    pub(super) fn build(&self, row: &Value, task_id: &str) -> Result<TaskConfig> {
        let mut task = match row {
            Value::String(id) => {
                let (plan, planned) = self.planned(id)?;
                plan.build(&self.config, planned)?
            }
            _ => config::resolve(&self.config, row.clone(), task_id)?.task,
        };
        // A trainer pauses its engine, and its rollouts enter no leaderboard.
        task.settings.leaderboard_uses_wall_time = false;
        Ok(task)
    }
}
