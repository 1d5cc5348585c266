//! Accepts requests while there is capacity, and validates all their rows before anything starts.

use super::request::{ApiError, Request, RequestEndpoint};
use super::rollout::{Batch, CheckedRow, Rollout};
use super::service::Service;
use super::{slots, store};
use crate::base::outcome::ErrorKind;
use crate::base::{digest, digest_of_json, text};
use crate::config::{self, Resolved};
use crate::model::Endpoint;
use crate::runtime::Requirements;
use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::sync::Arc;

const MAX_ROWS_NAMED: usize = 20;

/// Accepts all of a request's episodes, or none. This function blocks.
pub(super) fn accept(service: &Arc<Service>, body: &[u8]) -> Result<Vec<Rollout>, ApiError> {
    let request = Request::parse(body)?;
    let episodes = request.episodes();
    if episodes > service.capacity {
        return Err(ApiError::TooLarge(format!(
            "{episodes} episodes are more than the service's capacity ({}); ask for fewer at a time, or raise --capacity",
            service.capacity
        )));
    }
    let queue_slots = service.queue_slots.clone().try_acquire_many_owned(episodes as u32);
    // Checked after taking the slots, so that draining waits for every accepted request.
    if service.drain.is_cancelled() {
        return Err(ApiError::Draining);
    }
    let mut queue_slots = queue_slots.map_err(|_| ApiError::Full)?;
    let rows = check_rows(service, &request)?;

    let storage_error = |error: anyhow::Error| ApiError::Storage(format!("{error:#}"));
    let tag_dir = service.store.tag_dir(request.tag.as_deref()).map_err(storage_error)?;
    let name = request.session_id.clone().unwrap_or_else(store::short_id);
    let batch = Arc::new(Batch { service: service.clone(), request, rows });
    let mut rollouts = Vec::with_capacity(episodes);
    for (row, checked) in batch.rows.iter().enumerate() {
        let group = tag_dir.claim(&format!("{}.{name}", checked.task_id));
        let group = Arc::new(group.context("can't store the episodes").map_err(storage_error)?);
        rollouts.extend((0..batch.request.samples()).map(|sample| Rollout {
            batch: batch.clone(),
            row,
            sample,
            group: group.clone(),
            queue_slot: queue_slots.split(1).expect("there is one for each"),
        }));
    }
    Ok(rollouts)
}

fn check_rows(service: &Service, request: &Request) -> Result<Vec<CheckedRow>, ApiError> {
    let (mut rows, mut problems, mut named) = (Vec::new(), Vec::new(), HashMap::new());
    for (index, row) in request.rows.iter().enumerate() {
        match check_row(service, row, request.endpoint.as_ref(), &mut named) {
            Ok(row) => rows.push(row),
            Err(error) => problems.push(format!("rows[{index}]: {error:#}")),
        }
    }
    let count = text::pluralize(problems.len(), "bad row");
    problems.truncate(MAX_ROWS_NAMED);
    if !problems.is_empty() {
        let problems = problems.join("; ");
        return Err(ApiError::BadRequest(format!("{count}, so nothing was run: {problems}")));
    }
    Ok(rows)
}

/// `opened` holds the request's own endpoint for each family that has needed it.
fn check_row(
    service: &Service,
    row: &Value,
    named: Option<&RequestEndpoint>,
    opened: &mut HashMap<String, Arc<Endpoint>>,
) -> Result<CheckedRow> {
    let (task, warnings, digest) = match row {
        Value::String(id) => {
            let (plan, planned) = service.planned(id)?;
            (plan.build(&service.config, planned)?, Vec::new(), planned.digest.clone())
        }
        _ => {
            let content = digest_of_json(row);
            // A row's number in one request would not tell it from the rows of the next.
            let Resolved { task, warnings, .. } =
                config::resolve(&service.config, row.clone(), &content[..12])?;
            (task, warnings, digest(format!("{}{content}", service.settings_digest)))
        }
    };
    let Requirements { family, uses_model, uses_judge, specs, providers } = Requirements::of(&task);
    if uses_judge {
        service.config.judge()?;
    }
    let endpoint = match (named, opened.get(&family)) {
        _ if !task.agent.agent.uses_model() => None,
        (_, Some(endpoint)) => Some(endpoint.clone()),
        (Some(named), None) => {
            let endpoint =
                Arc::new(open_request_endpoint(service, named, &family).context("endpoint")?);
            Some(opened.entry(family.clone()).or_insert(endpoint).clone())
        }
        (None, None) if !uses_model => None,
        (None, None) => Some(
            service.endpoints[&family]
                .clone()
                .map_err(|why| anyhow!("the request has no `endpoint`, and {why}"))?,
        ),
    };
    let model = endpoint.as_ref().map(|_| match named {
        Some(it) => crate::base::digest(json!([it.base_url, it.model, it.api_key]).to_string()),
        None => family.clone(),
    });
    let dependencies = [
        (ErrorKind::Model, model),
        (ErrorKind::Sandbox, specs.map(|[spec, _]| format!("{providers:?} {}", spec.image))),
        (ErrorKind::Judge, uses_judge.then(String::new)),
    ];
    let breakers = dependencies
        .into_iter()
        .filter_map(|(kind, name)| Some(service.breakers.get(kind, name?)))
        .collect();
    let server = endpoint.as_ref().map(|it| slots::server_of(&it.public_url()));
    let server = server.unwrap_or_default();
    Ok(CheckedRow { task_id: task.id, family, digest, warnings, endpoint, server, breakers })
}

/// Nothing of the operator's endpoint is used, except the model's name as a default.
fn open_request_endpoint(
    service: &Service,
    named: &RequestEndpoint,
    family: &str,
) -> Result<Endpoint> {
    let model = named.model.as_deref().or(service.settings["tasks"][family]["model"].as_str());
    let model = model.context("`model` is required, since the service has no --model")?;
    let key = named.api_key.as_deref().filter(|key| !key.trim().is_empty());
    let mut endpoint =
        Endpoint::with_clients(&service.clients, &named.base_url, model, key.map(Into::into))?;
    endpoint.needs_max_tokens = true;
    let server = slots::server_of(&named.base_url);
    endpoint.outage_policy =
        Some(service.run_slots.outage_policy(server, service.runtime.retry_policy.max_pause));
    Ok(endpoint)
}
