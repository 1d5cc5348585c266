//! `GET /v1/tasks`: what a trainer needs to make its dataset, and nothing that grades.

use super::error::{ApiError, Code};
use super::service::Service;
use crate::config;
use crate::results::{EpisodeMetadata, Labels};
use crate::runner::PlannedTask;
use anyhow::Result;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Page {
    /// How many tasks to skip.
    offset: Option<usize>,
    /// How many tasks to list; all by default.
    limit: Option<usize>,
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct TaskList {
    /// The number of tasks in the whole dataset.
    total: usize,
    tasks: Vec<ListedTask>,
}

#[derive(Serialize, schemars::JsonSchema)]
struct ListedTask {
    id: String,
    family: String,
    /// Chat Completions messages.
    prompt: Vec<Value>,
    labels: Labels,
}

/// This function blocks.
pub fn list(service: &Service, page: Page) -> Result<TaskList, ApiError> {
    let all = service.tasks();
    let rest = all.get(page.offset.unwrap_or(0)..).unwrap_or_default();
    let wanted = &rest[..page.limit.map_or(rest.len(), |limit| limit.min(rest.len()))];
    let tasks = wanted.par_iter().map(|task| describe(service, task)).collect::<Result<_>>();
    Ok(TaskList { total: all.len(), tasks: tasks.map_err(|error| Code::Conflict.with(error))? })
}

fn describe(service: &Service, planned: &PlannedTask) -> Result<ListedTask> {
    let task = config::resolve(&service.config, service.row_of(planned)?, &planned.id)?.task;
    let labels = EpisodeMetadata::begin(&task.family, &task.id, &task.settings).labels;
    Ok(ListedTask { id: task.id, family: task.family, prompt: task.settings.prompt.0, labels })
}
