//! What all of the service's requests share.

use super::breakers::Breakers;
use super::error::{ApiError, Code};
use super::request::Tag;
use super::row::CheckedRow;
use super::session::Sessions;
use super::slots::Slots;
use super::store::{GroupDir, Store};
use crate::base::{digest, text};
use crate::config::Config;
use crate::model::{Clients, Endpoint};
use crate::runner::{Plan, PlannedTask, ToolCallMonitor};
use crate::runtime::Runtime;
use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::Value;
use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

pub struct Shutdown {
    /// Once this is cancelled, the service accepts no more episodes.
    pub drain: CancellationToken,
    /// Cancels the accepted episodes too.
    pub cancel: CancellationToken,
}

#[derive(Serialize, schemars::JsonSchema)]
pub(super) struct Health {
    /// `ok`, or `draining`.
    status: &'static str,
    version: &'static str,
    running: usize,
    waiting: usize,
    sessions: usize,
    capacity: usize,
    scored: usize,
    errors: usize,
}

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
    capacity: usize,
    /// One for each episode, from its request until its result is sent.
    queue_slots: Arc<Semaphore>,
    /// One for each rollout that is running. The others wait.
    pub(super) rollout_slots: Arc<Slots>,
    /// The same for the items of `/v1/grade`, which never wait for an agent.
    pub(super) grade_slots: Arc<Slots>,
    pub(super) sessions: Sessions,
    pub(super) breakers: Breakers,
    pub(super) tool_calls: ToolCallMonitor,
    pub(super) scored: AtomicUsize,
    pub(super) errors: AtomicUsize,
    pub(super) shutdown: Shutdown,
}

impl Service {
    /// The service accepts up to `capacity` episodes. `secret` is a file to hide from sandboxes.
    pub fn new(
        config: Arc<Config>,
        dataset: Option<Plan>,
        store: Store,
        capacity: usize,
        secret: Option<&Path>,
        shutdown: Shutdown,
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
        let runtime = Runtime::for_service(&config, &hidden, capacity);
        Ok(Self {
            dataset: dataset.map(indexed),
            endpoints,
            clients: Clients::default(),
            settings_digest: digest(settings.to_string()),
            settings,
            store,
            capacity,
            queue_slots: Arc::new(Semaphore::new(capacity)),
            rollout_slots: Slots::new(config.pool.size()),
            grade_slots: Slots::new(config.pool.size()),
            sessions: Sessions::default(),
            breakers: Breakers::new(runtime.retry_policy),
            runtime,
            tool_calls: ToolCallMonitor::default(),
            scored: AtomicUsize::new(0),
            errors: AtomicUsize::new(0),
            shutdown,
            config,
        })
    }

    pub(super) fn health(&self) -> Health {
        let held = self.capacity - self.queue_slots.available_permits();
        let running = self.rollout_slots.in_use() + self.grade_slots.in_use();
        let sessions = self.sessions.count();
        Health {
            status: if self.shutdown.drain.is_cancelled() { "draining" } else { "ok" },
            version: env!("CARGO_PKG_VERSION"),
            running,
            waiting: held.saturating_sub(running + sessions),
            sessions,
            capacity: self.capacity,
            scored: self.scored.load(Ordering::Relaxed),
            errors: self.errors.load(Ordering::Relaxed),
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.queue_slots.available_permits() == self.capacity
    }

    /// Takes one of the queue's slots for each of a request's episodes.
    pub(super) fn reserve(&self, episodes: usize) -> Result<OwnedSemaphorePermit, ApiError> {
        if episodes > self.capacity {
            return Err(Code::TooLarge.with(format_args!(
                "{episodes} episodes are more than the service's capacity ({}); ask for fewer at a time, or raise --capacity",
                self.capacity
            )));
        }
        let slots = self.queue_slots.clone().try_acquire_many_owned(episodes as u32);
        // Checked after taking the slots, so that draining waits for every accepted request.
        if self.shutdown.drain.is_cancelled() {
            return Err(Code::Draining.with("the service is shutting down"));
        }
        slots.map_err(|_| Code::Full.with("the service is full; try again"))
    }

    /// Creates the directory for a row's samples, named after the task and `name`.
    pub(super) fn claim_dir(
        &self,
        tag: Option<&Tag>,
        row: &CheckedRow,
        name: &str,
    ) -> Result<Arc<GroupDir>, ApiError> {
        let claim = || {
            let tag_dir = self.store.tag_dir(tag.map(Tag::as_str))?;
            tag_dir.claim(&format!("{}.{name}", row.task_id)).context("can't store the episodes")
        };
        claim().map(Arc::new).map_err(|error| Code::Conflict.with(error))
    }

    pub(super) fn has_dataset(&self) -> bool {
        self.dataset.is_some()
    }

    /// The tasks of the operator's dataset.
    pub(super) fn tasks(&self) -> &[PlannedTask] {
        self.dataset.as_ref().map_or(&[], |(plan, _)| &plan.tasks)
    }

    pub(super) fn planned(&self, id: &str) -> Result<&PlannedTask> {
        let (plan, ids) = self.dataset.as_ref().context(
            "a string is read as a task id, but the service has no --dataset; send the whole row",
        )?;
        let index = ids.get(id);
        let index = index
            .with_context(|| format!("the dataset has no task `{}`", text::excerpt(id, 100)))?;
        Ok(&plan.tasks[*index])
    }

    pub(super) fn row_of(&self, task: &PlannedTask) -> Result<Value> {
        let (plan, _) = self.dataset.as_ref().context("the service has no dataset")?;
        plan.row(task).context("can't read the dataset's temporary copy")
    }
}
