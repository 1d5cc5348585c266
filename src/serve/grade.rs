//! `POST /v1/grade`: rewards for work that the trainer already has.

use super::batch::{self, Batch, Dependencies, QueuedJob};
use super::error::ApiError;
use super::job::Job;
use super::request::{self, Tag};
use super::row::{CheckedRow, RequestRow, Worker};
use super::service::Service;
use super::store;
use crate::agent::Submission;
use anyhow::{Result, ensure};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GradeRequest {
    #[schemars(length(min = 1))]
    items: Vec<Item>,
    tag: Option<Tag>,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Item {
    row: RequestRow,
    /// The model's final reply.
    answer: Option<String>,
    /// Text files to write over the workspace, by their relative path.
    files: Option<BTreeMap<String, String>>,
    /// A unified diff to apply to the workspace, after `files`.
    patch: Option<String>,
}

/// Accepts all of a request's items, or none. This function blocks.
pub fn accept(service: &Arc<Service>, body: &[u8]) -> Result<Vec<QueuedJob>, ApiError> {
    let GradeRequest { items, tag } = request::parse(body)?;
    let mut queue_slots = service.reserve(items.len())?;
    let items = batch::check_all("items", items, |_, item| check(service, item))?;

    let name = store::short_id();
    let batch = Batch::new(service, &service.grade_slots, items.len());
    let mut jobs = Vec::with_capacity(items.len());
    for (index, (row, dependencies)) in items.into_iter().enumerate() {
        let dir = service.claim_dir(tag.as_ref(), &row, &format!("{name}-{index}"))?;
        let session_id = uuid::Uuid::new_v4().to_string();
        jobs.push(QueuedJob {
            job: Job::new(service, Arc::new(row), dir, session_id, [index, 0]),
            batch: batch.clone(),
            dependencies: Arc::new(dependencies),
            queue_slot: queue_slots.split(1).expect("there is one for each"),
        });
    }
    Ok(jobs)
}

fn check(service: &Service, item: Item) -> Result<(CheckedRow, Dependencies)> {
    let Item { row, answer, files, patch } = item;
    let submission = Arc::new(Submission { answer, files: files.unwrap_or_default(), patch });
    let (row, task) = CheckedRow::check(service, row, Worker::Submission(submission.clone()))?;
    ensure!(
        task.task.workspace().is_some() || !submission.changes_workspace(),
        "the task has no workspace for `files` or a `patch`; send an `answer`"
    );
    Ok((row, Dependencies::of(service, &task, None)))
}
