//! Takes requests in while there is room, and checks all their rows before anything starts.

use super::request::{NamedEndpoint, Refusal, Request};
use super::rollout::{Batch, CheckedRow, Rollout};
use super::service::Service;
use super::{slots, store};
use crate::base::outcome::ErrorKind;
use crate::base::{digest, digest_of_json, text};
use crate::config::Resolved;
use crate::model::Endpoint;
use crate::runner::Needs;
use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::sync::Arc;

const MAX_ROWS_NAMED: usize = 20;

impl Service {
    /// All of a request's episodes, or none. It blocks.
    pub(super) fn admit(self: &Arc<Self>, body: &[u8]) -> Result<Vec<Rollout>, Refusal> {
        let request = Request::parse(body)?;
        let episodes = request.episodes();
        if episodes > self.capacity {
            return Err(Refusal::TooLarge(format!(
                "{episodes} episodes are more than the service holds ({}); ask for fewer at a time, or raise --capacity",
                self.capacity
            )));
        }
        let places = self.places.clone().try_acquire_many_owned(episodes as u32);
        // Only now, so that draining waits for every request that it does not refuse.
        if self.drain.is_cancelled() {
            return Err(Refusal::Draining);
        }
        let mut places = places.map_err(|_| Refusal::Full)?;
        let rows = self.check_rows(&request)?;

        let unstorable = |error: anyhow::Error| Refusal::Storage(format!("{error:#}"));
        let shelf = self.store.shelf(request.tag.as_deref()).map_err(unstorable)?;
        let name = request.session_id.clone().unwrap_or_else(store::short_id);
        let batch = Arc::new(Batch { service: self.clone(), request, rows });
        let mut rollouts = Vec::with_capacity(episodes);
        for (row, checked) in batch.rows.iter().enumerate() {
            let group = shelf.claim(&format!("{}.{name}", checked.task_id));
            let group = Arc::new(group.context("can't keep the episodes").map_err(unstorable)?);
            rollouts.extend((0..batch.request.samples()).map(|sample| Rollout {
                batch: batch.clone(),
                row,
                sample,
                group: group.clone(),
                place: places.split(1).expect("there is one for each"),
            }));
        }
        Ok(rollouts)
    }

    fn check_rows(&self, request: &Request) -> Result<Vec<CheckedRow>, Refusal> {
        let (mut rows, mut faults, mut named) = (Vec::new(), Vec::new(), HashMap::new());
        for (index, row) in request.rows.iter().enumerate() {
            match self.check_row(row, request.endpoint.as_ref(), &mut named) {
                Ok(row) => rows.push(row),
                Err(error) => faults.push(format!("rows[{index}]: {error:#}")),
            }
        }
        let count = text::pluralize(faults.len(), "bad row");
        faults.truncate(MAX_ROWS_NAMED);
        match faults.is_empty() {
            true => Ok(rows),
            false => {
                Err(Refusal::Bad(format!("{count}, so nothing was run: {}", faults.join("; "))))
            }
        }
    }

    /// `opened` holds the request's own endpoint for each family that has needed it.
    fn check_row(
        &self,
        row: &Value,
        named: Option<&NamedEndpoint>,
        opened: &mut HashMap<String, Arc<Endpoint>>,
    ) -> Result<CheckedRow> {
        let (task, warnings, digest) = match row {
            Value::String(id) => {
                let (plan, planned) = self.planned(id)?;
                (plan.build(&self.config, planned)?, Vec::new(), planned.digest.clone())
            }
            _ => {
                let content = digest_of_json(row);
                // A row's number in one request would not tell it from the rows of the next.
                let Resolved { task, warnings, .. } =
                    self.config.resolve(row.clone(), &content[..12])?;
                (task, warnings, digest(format!("{}{content}", self.settings_digest)))
            }
        };
        let Needs { family, uses_model, uses_judge, specs, providers } = Needs::of(&task);
        if uses_judge {
            self.config.judge()?;
        }
        let endpoint = match (named, opened.get(&family)) {
            _ if !task.agent.agent.uses_model() => None,
            (_, Some(endpoint)) => Some(endpoint.clone()),
            (Some(named), None) => {
                let endpoint = Arc::new(self.open_named(named, &family).context("endpoint")?);
                Some(opened.entry(family.clone()).or_insert(endpoint).clone())
            }
            (None, None) if !uses_model => None,
            (None, None) => Some(
                self.endpoints[&family]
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
            .filter_map(|(kind, name)| Some(self.breakers.get(kind, name?)))
            .collect();
        let server = endpoint.as_ref().map(|it| slots::server_of(&it.public_url()));
        let server = server.unwrap_or_default();
        Ok(CheckedRow { task_id: task.id, family, digest, warnings, endpoint, server, breakers })
    }

    /// Of the operator's, it gets the model's name at most.
    fn open_named(&self, named: &NamedEndpoint, family: &str) -> Result<Endpoint> {
        let model = named.model.as_deref().or(self.settings["tasks"][family]["model"].as_str());
        let model = model.context("it needs a `model`, as the service has no --model")?;
        let key = named.api_key.as_deref().filter(|key| !key.trim().is_empty());
        let mut endpoint =
            Endpoint::sharing(&self.clients, &named.base_url, model, key.map(Into::into))?;
        endpoint.needs_max_tokens = true;
        let server = slots::server_of(&named.base_url);
        endpoint.outage_policy = Some(self.slots.outage_policy(server, self.policy.max_pause));
        Ok(endpoint)
    }
}
