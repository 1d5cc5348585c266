//! A request's row: a whole row, the id of a task in the operator's dataset, or overrides for one.

use super::service::Service;
use crate::agent::Submission;
use crate::base::schema::describe;
use crate::base::{digest, digest_of_json, text};
use crate::config::{self, AgentSetup, Resolved, TaskConfig};
use crate::runner::PlannedTask;
use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;
use std::sync::Arc;

#[derive(Deserialize)]
pub struct RequestRow(Value);

describe!(RequestRow, |_| {
    "description": "A dataset row, the id of a task, or a task's `id` with the keys to override.",
    "type": ["object", "string"]
});

/// Who does the task's work.
#[derive(Clone)]
pub enum Worker {
    /// The configured agent.
    Agent,
    Session,
    Submission(Arc<Submission>),
}

enum Source {
    /// The id of a task in the operator's dataset.
    Dataset(String),
    Request(Value),
}

/// A valid row, from which each episode builds its own task.
pub struct CheckedRow {
    source: Source,
    worker: Worker,
    pub task_id: String,
    pub family: String,
    pub digest: String,
    pub warnings: Vec<String>,
}

impl CheckedRow {
    /// Also returns the task, which checking has built.
    pub fn check(service: &Service, row: RequestRow, worker: Worker) -> Result<(Self, TaskConfig)> {
        let mut row = row.0;
        if let Value::String(id) = row {
            return Self::of_dataset(service, service.planned(&id)?, worker);
        }
        let mut unknown_id = None;
        if let Value::Object(keys) = &mut row
            && !config::is_nested(keys)
            && let Some(id) = keys.get("id").and_then(|id| config::read_id(id).ok())
            && service.has_dataset()
        {
            match service.planned(&id) {
                Ok(planned) if keys.len() == 1 => {
                    return Self::of_dataset(service, planned, worker);
                }
                Ok(planned) => {
                    let (known, overrides) = (service.row_of(planned)?, std::mem::take(keys));
                    row = config::override_keys(known, overrides, &service.config.registries)?;
                }
                Err(_) => unknown_id = Some(text::excerpt(&id, 100)),
            }
        }
        let content = digest_of_json(&row);
        // A row's number in one request would not tell it from the rows of the next.
        let resolved = resolve(service, row.clone(), &content[..12], &worker);
        let Resolved { task, warnings, .. } = match unknown_id {
            None => resolved?,
            Some(id) => resolved.with_context(|| {
                format!("the dataset has no task `{id}`, and the row is not a whole task")
            })?,
        };
        let digest = digest(format!("{}{content}", service.settings_digest));
        let (task_id, family) = (task.id.clone(), task.family.clone());
        Ok((Self { source: Source::Request(row), worker, task_id, family, digest, warnings }, task))
    }

    fn of_dataset(
        service: &Service,
        planned: &PlannedTask,
        worker: Worker,
    ) -> Result<(Self, TaskConfig)> {
        let task = resolve(service, service.row_of(planned)?, &planned.id, &worker)?.task;
        let row = Self {
            source: Source::Dataset(planned.id.clone()),
            worker,
            task_id: task.id.clone(),
            family: task.family.clone(),
            digest: planned.digest.clone(),
            warnings: Vec::new(),
        };
        Ok((row, task))
    }

    /// Builds the task again, since a task may hold the state of its episode.
    pub fn build(&self, service: &Service) -> Result<TaskConfig> {
        let row = match &self.source {
            Source::Dataset(id) => service.row_of(service.planned(id)?)?,
            Source::Request(row) => row.clone(),
        };
        let mut task = resolve(service, row, &self.task_id, &self.worker)?.task;
        // A trainer pauses its engine, and its rollouts enter no leaderboard.
        task.settings.leaderboard_uses_wall_time = false;
        Ok(task)
    }
}

fn resolve(service: &Service, row: Value, fallback_id: &str, worker: &Worker) -> Result<Resolved> {
    let replace = |agent: Arc<AgentSetup>| match worker {
        Worker::Agent => agent,
        Worker::Session => Arc::new(agent.for_session()),
        Worker::Submission(submission) => Arc::new(AgentSetup::for_submission(submission.clone())),
    };
    let resolved = config::resolve_with_agent(&service.config, row, fallback_id, replace)?;
    if resolved.task.settings.components.judge.is_some() {
        service.config.judge()?;
    }
    if resolved.task.uses_user {
        service.config.user()?;
    }
    Ok(resolved)
}
