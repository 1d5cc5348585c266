//! Opens a session, and runs its task to the end.

use super::caller::{Caller, Inheritance};
use super::command::Command;
use super::registry::{Handle, MAX_QUEUED_COMMANDS};
use crate::base::schema::describe;
use crate::base::typed::Seconds;
use crate::results::EpisodeResult;
use crate::serve::error::{ApiError, Code};
use crate::serve::job::Job;
use crate::serve::request::{self, Tag};
use crate::serve::rollouts::MAX_SESSION_ID_BYTES;
use crate::serve::row::{CheckedRow, RequestRow, Worker};
use crate::serve::service::Service;
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, SetOnce, mpsc};
use tokio_util::sync::CancellationToken;

const DEFAULT_IDLE_TIMEOUT: Seconds = Seconds::new(1800);

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OpenRequest {
    row: RequestRow,
    /// Opening an id that is already open returns that session.
    session_id: Option<SessionId>,
    tag: Option<Tag>,
    /// The session ends as an error after this many seconds with no request; 1800 by default.
    idle_timeout: Option<Seconds>,
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct OpenResponse {
    id: String,
    /// The prompt, as Chat Completions messages.
    messages: Vec<Value>,
    /// The tools, in the Chat Completions format.
    tools: Vec<Value>,
}

/// Text that is one segment of a URL's path as it is.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct SessionId(String);

describe!(SessionId, |_| {
    "type": "string", "pattern": "^[A-Za-z0-9_:@-][A-Za-z0-9_:@.-]*$", "maxLength": MAX_SESSION_ID_BYTES
});

impl TryFrom<String> for SessionId {
    type Error = String;

    fn try_from(id: String) -> Result<Self, String> {
        let is_valid = (1..=MAX_SESSION_ID_BYTES).contains(&id.len())
            && !id.starts_with('.')
            && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-:@".contains(&byte));
        if !is_valid {
            return Err(format!(
                "the id is part of a URL: use 1 to {MAX_SESSION_ID_BYTES} letters, digits and `_.-:@`, and do not start with a dot"
            ));
        }
        Ok(Self(id))
    }
}

/// What a session shares with its forks.
#[derive(Clone)]
pub(super) struct SessionConfig {
    pub service: Arc<Service>,
    pub idle_timeout: Duration,
    row: Arc<CheckedRow>,
    tag: Option<Tag>,
}

/// A session that has been opened.
pub struct Opened {
    response: OpenResponse,
    /// Whether its prompt or its tools come from the sandbox.
    has_extensions: bool,
}

impl Opened {
    /// Waits for the sandbox only if the task has skills or MCP servers.
    pub async fn into_response(self, service: &Service) -> Result<OpenResponse, ApiError> {
        let Self { mut response, has_extensions } = self;
        if has_extensions {
            (response.messages, response.tools) =
                service.sessions.send(&response.id, Command::Describe).await?;
        }
        Ok(response)
    }
}

/// Returns before the sandbox has started. This function blocks.
pub fn open(service: &Arc<Service>, body: &[u8]) -> Result<Opened, ApiError> {
    let OpenRequest { row, session_id, tag, idle_timeout } = request::parse(body)?;
    let (row, task) = CheckedRow::check(service, row, Worker::Session)
        .map_err(|error| Code::BadRequest.with(error.context("row")))?;
    let id = session_id.map_or_else(new_id, |id| id.0);
    let idle_timeout = idle_timeout.unwrap_or(DEFAULT_IDLE_TIMEOUT).0;
    let config = SessionConfig { service: service.clone(), idle_timeout, row: Arc::new(row), tag };
    let handle = service.sessions.get_or_start(&id, || {
        let queue_slot = service.reserve(1)?;
        Ok(config.spawn(config.job(&id)?, queue_slot, None))
    })?;
    if handle.origin != config.origin() {
        let problem = format!("the session `{id}` is already open, with another row or tag");
        return Err(Code::Conflict.with(problem));
    }
    let tools = task.agent.agent.tool_loop(task.agent_has_sandbox()).toolbox.schemas();
    let has_extensions = !task.settings.extensions.is_empty();
    Ok(Opened {
        response: OpenResponse { id, messages: task.settings.prompt.0, tools },
        has_extensions,
    })
}

pub(super) fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

impl SessionConfig {
    fn origin(&self) -> (String, Option<Tag>) {
        (self.row.digest.clone(), self.tag.clone())
    }

    pub fn job(&self, id: &str) -> Result<Job, ApiError> {
        let dir = self.service.claim_dir(self.tag.as_ref(), &self.row, id)?;
        let mut job = Job::new(&self.service, self.row.clone(), dir, id.into(), [0, 0]);
        job.may_rerun_agent = false;
        Ok(job)
    }

    /// Call it inside `Sessions::get_or_start`, so that the session is known before it can end.
    pub fn spawn(
        &self,
        job: Job,
        queue_slot: OwnedSemaphorePermit,
        inheritance: Option<Inheritance>,
    ) -> Arc<Handle> {
        let (commands, received) = mpsc::channel(MAX_QUEUED_COMMANDS);
        let (service, id) = (self.service.clone(), job.id.session_id.clone());
        let cancel = service.shutdown.cancel.child_token();
        let caller = Caller::new(self.clone(), id.clone(), received, inheritance);
        let session = AssertUnwindSafe(run(job, caller, cancel.clone())).catch_unwind();
        tokio::spawn(async move {
            let panicked = |_| Code::EpisodeError.with("the session crashed; this is a bug");
            let ending = session.await.unwrap_or_else(panicked);
            // A client that sees the end may use the capacity at once.
            drop(queue_slot);
            service.sessions.end(&id, Arc::new(ending));
        });
        Arc::new(Handle { origin: self.origin(), commands, cancel, ending: SetOnce::new() })
    }
}

/// Returns the error for every later request.
async fn run(job: Job, mut caller: Caller, cancel: CancellationToken) -> ApiError {
    let Some(result) = cancel.run_until_cancelled(attempt_with_retries(&job, &mut caller)).await
    else {
        return Code::Deleted.with("the session was deleted, or the service was stopped");
    };
    let ending = match &result.error {
        None => Code::Graded.with("the session has been graded"),
        Some(error) if caller.has_expired() => Code::Expired.with(&error.message),
        Some(error) => Code::EpisodeError.with(error),
    };
    ApiError { result: Some(job.finish(result).await), ..ending }
}

/// Only the start and the grading are repeated. No circuit breaker pauses a session, since a
/// trainer that waits for it would not finish the sessions that could end the pause.
async fn attempt_with_retries(job: &Job, caller: &mut Caller) -> EpisodeResult {
    let (mut last, mut failures) = (None::<Box<EpisodeResult>>, 0);
    loop {
        let (result, may_retry) = job.attempt(last.as_deref(), Some(caller)).await;
        failures += 1;
        if !may_retry || !job.prepare_retry(&result, failures).await {
            return result;
        }
        last = Some(Box::new(result));
    }
}
