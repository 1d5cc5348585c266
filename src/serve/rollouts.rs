//! `POST /v1/rollouts`: the configured agent works on each row.

use super::batch::{self, Batch, Dependencies, QueuedJob};
use super::endpoint::RequestEndpoint;
use super::error::ApiError;
use super::job::{Extra, Job};
use super::request::{self, Tag};
use super::row::{CheckedRow, RequestRow, Worker};
use super::service::Service;
use super::{slots, store};
use crate::base::typed::{Count, Invalid};
use crate::config::TaskConfig;
use crate::model::Endpoint;
use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use std::collections::HashMap;
use std::sync::Arc;

pub const MAX_SESSION_ID_BYTES: usize = 256;

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RolloutsRequest {
    #[schemars(length(min = 1))]
    rows: Vec<RequestRow>,
    /// Episodes per row; 1 by default.
    samples: Option<Count>,
    /// With several episodes, each gets `ID-ROW-SAMPLE`.
    #[schemars(length(min = 1, max = MAX_SESSION_ID_BYTES))]
    session_id: Option<String>,
    endpoint: Option<RequestEndpoint>,
    tag: Option<Tag>,
    /// What to add to valid results; `sequences` by default.
    include: Option<Vec<Extra>>,
}

/// A valid row, with the session id and the endpoint of each of its samples.
struct Group {
    row: Arc<CheckedRow>,
    dependencies: Arc<Dependencies>,
    samples: Vec<(String, Option<Arc<Endpoint>>)>,
}

/// Checks the rows of one request.
struct Checker<'a> {
    service: &'a Service,
    request: &'a RolloutsRequest,
    episodes: usize,
    /// For each family, the first episode's endpoint, whose state the later ones share.
    first_endpoints: HashMap<String, Arc<Endpoint>>,
}

/// Accepts all of a request's episodes, or none. This function blocks.
pub fn accept(service: &Arc<Service>, body: &[u8]) -> Result<Vec<QueuedJob>, ApiError> {
    let mut request: RolloutsRequest = request::parse(body)?;
    let rows = std::mem::take(&mut request.rows);
    let episodes = rows.len().saturating_mul(request.samples());
    if let Some(id) = &request.session_id {
        if id.trim().is_empty() || id.len() > MAX_SESSION_ID_BYTES {
            let problem = format!("expected text of 1 to {MAX_SESSION_ID_BYTES} bytes");
            return Err(Invalid::new("session_id", problem).into());
        }
        if let Some(endpoint) = &mut request.endpoint {
            endpoint.identify_episodes(id, episodes)?;
        }
    }
    let mut queue_slots = service.reserve(episodes)?;
    let mut checker =
        Checker { service, request: &request, episodes, first_endpoints: HashMap::new() };
    let groups = batch::check_all("rows", rows, |index, row| checker.check(index, row))?;

    let name = request.session_id.clone().unwrap_or_else(store::short_id);
    let batch = Batch::new(service, &service.rollout_slots, groups.len());
    let mut jobs = Vec::with_capacity(episodes);
    for (index, Group { row, dependencies, samples }) in groups.into_iter().enumerate() {
        let dir = service.claim_dir(request.tag.as_ref(), &row, &name)?;
        for (sample, (session_id, endpoint)) in samples.into_iter().enumerate() {
            let mut job = Job::new(service, row.clone(), dir.clone(), session_id, [index, sample]);
            job.id.group = Some(dir.stored_id.clone());
            job.endpoint = endpoint;
            // A gateway records an episode's tokens by its session.
            job.may_rerun_agent = request.endpoint.is_none();
            job.include = request.include.clone().unwrap_or(vec![Extra::Sequences]);
            jobs.push(QueuedJob {
                job,
                batch: batch.clone(),
                dependencies: dependencies.clone(),
                queue_slot: queue_slots.split(1).expect("there is one for each"),
            });
        }
    }
    Ok(jobs)
}

impl RolloutsRequest {
    fn samples(&self) -> usize {
        self.samples.map_or(1, Count::get)
    }
}

impl Checker<'_> {
    fn check(&mut self, index: usize, row: RequestRow) -> Result<Group> {
        let (row, task) = CheckedRow::check(self.service, row, Worker::Agent)?;
        let mut samples = Vec::new();
        for sample in 0..self.request.samples() {
            let session_id = self.session_id(index, sample);
            let endpoint = self.endpoint(&task, &session_id)?;
            samples.push((session_id, endpoint));
        }
        let endpoint = samples.first().and_then(|(_, endpoint)| endpoint.as_ref());
        let model = endpoint.map(|_| match &self.request.endpoint {
            Some(named) => named.name(),
            None => task.family.clone(),
        });
        let mut dependencies = Dependencies::of(self.service, &task, model);
        if let Some(endpoint) = endpoint {
            dependencies.server = slots::server_of(&endpoint.public_url());
        }
        Ok(Group { row: Arc::new(row), dependencies: Arc::new(dependencies), samples })
    }

    /// The request's session id, with a suffix if the request has several episodes.
    fn session_id(&self, row: usize, sample: usize) -> String {
        match &self.request.session_id {
            Some(id) if self.episodes == 1 => id.clone(),
            Some(id) => format!("{id}-{row}-{sample}"),
            None => uuid::Uuid::new_v4().to_string(),
        }
    }

    fn endpoint(&mut self, task: &TaskConfig, session_id: &str) -> Result<Option<Arc<Endpoint>>> {
        match &self.request.endpoint {
            Some(named) if task.agent.agent.uses_model() => {
                let mut endpoint =
                    named.open(self.service, &task.family, session_id).context("endpoint")?;
                if let Some(first) = self.first_endpoints.get(&task.family) {
                    endpoint.share_state_with(first);
                }
                let endpoint = Arc::new(endpoint);
                self.first_endpoints.entry(task.family.clone()).or_insert(endpoint.clone());
                Ok(Some(endpoint))
            }
            None if task.uses_model => match &self.service.endpoints[&task.family] {
                Ok(endpoint) => Ok(Some(endpoint.clone())),
                Err(why) => Err(anyhow!("the request has no `endpoint`, and {why}")),
            },
            _ => Ok(None),
        }
    }
}
