//! The open sessions by id, and what is remembered of those that have ended.

use super::command::{Command, GradeSessionRequest, Reply};
use crate::base::text;
use crate::serve::error::{ApiError, Code};
use crate::serve::request::Tag;
use bytes::Bytes;
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{SetOnce, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

pub const MAX_QUEUED_COMMANDS: usize = 64;
/// The oldest ended sessions are forgotten beyond this. It holds about ten thousand results.
const MAX_ENDED_BYTES: usize = 16 << 20;
const ENTRY_BYTES: usize = 512;

/// How a session ended: the error that every later request gets, with the result if there is one.
pub type Ending = Arc<ApiError>;

/// What requests hold of an open session.
pub struct Handle {
    /// The digest of the row, and the tag. Opening the same id again must repeat them.
    pub origin: (String, Option<Tag>),
    pub commands: mpsc::Sender<Box<Command>>,
    pub cancel: CancellationToken,
    pub ending: SetOnce<Ending>,
}

#[derive(Default)]
pub struct Sessions(Mutex<State>);

#[derive(Default)]
struct State {
    open: HashMap<String, Arc<Handle>>,
    ended: HashMap<String, Ending>,
    /// Oldest first. An id that was opened again is listed more than once.
    ended_order: VecDeque<(String, Ending)>,
    ended_bytes: usize,
}

fn remembered_bytes(ending: &Ending) -> usize {
    ENTRY_BYTES + ending.result.as_ref().map_or(0, Bytes::len)
}

impl Sessions {
    pub fn count(&self) -> usize {
        self.0.lock().unwrap().open.len()
    }

    /// Returns the open session of this id, or else the one that `start` returns.
    pub(super) fn get_or_start(
        &self,
        id: &str,
        start: impl FnOnce() -> Result<Arc<Handle>, ApiError>,
    ) -> Result<Arc<Handle>, ApiError> {
        let mut state = self.0.lock().unwrap();
        if let Some(handle) = state.open.get(id) {
            return Ok(handle.clone());
        }
        let handle = start()?;
        state.open.insert(id.into(), handle.clone());
        Ok(handle)
    }

    pub(super) fn end(&self, id: &str, ending: Ending) {
        let state = &mut *self.0.lock().unwrap();
        if let Some(handle) = state.open.remove(id) {
            let _ = handle.ending.set(ending.clone());
        }
        state.ended_bytes += remembered_bytes(&ending);
        state.ended.insert(id.into(), ending.clone());
        state.ended_order.push_back((id.into(), ending));
        while state.ended_bytes > MAX_ENDED_BYTES
            && let Some((id, oldest)) = state.ended_order.pop_front()
        {
            state.ended_bytes -= remembered_bytes(&oldest);
            if state.ended.get(&id).is_some_and(|latest| Arc::ptr_eq(latest, &oldest)) {
                state.ended.remove(&id);
            }
        }
    }

    fn find(&self, id: &str) -> Result<Arc<Handle>, ApiError> {
        let state = self.0.lock().unwrap();
        match (state.open.get(id), state.ended.get(id)) {
            (Some(handle), _) => Ok(handle.clone()),
            (None, Some(ending)) => Err(ApiError::clone(ending)),
            (None, None) => Err(Code::UnknownSession.with(format_args!(
                "there is no session `{}`; it was never opened, ended long ago, or the service has restarted",
                text::excerpt(id, 100)
            ))),
        }
    }

    /// Queues a command, and waits for its reply.
    pub async fn send<T>(
        &self,
        id: &str,
        command: impl FnOnce(Reply<T>) -> Command,
    ) -> Result<T, ApiError> {
        self.find(id)?.send(command).await
    }

    /// Returns the result line. That of a failed episode has its error.
    pub async fn grade(&self, id: &str, request: GradeSessionRequest) -> Result<Bytes, ApiError> {
        let accepted = async {
            let handle = self.find(id)?;
            handle.send(|reply| Command::Grade(request, reply)).await?;
            Ok::<_, ApiError>(handle)
        };
        let (ending, was_accepted) = match accepted.await {
            Ok(handle) => (ApiError::clone(handle.ending.wait().await), true),
            Err(error) => (error, false),
        };
        match &ending.result {
            Some(line) if was_accepted || ending.code == Code::EpisodeError => Ok(line.clone()),
            _ => Err(ending),
        }
    }

    /// Cancels the session, whatever it is doing. One that has ended stays as it is.
    pub async fn delete(&self, id: &str) -> Result<(), ApiError> {
        match self.find(id) {
            Ok(handle) => {
                handle.cancel.cancel();
                handle.ending.wait().await;
                Ok(())
            }
            Err(error) if error.code == Code::UnknownSession => Err(error),
            Err(_) => Ok(()),
        }
    }
}

impl Handle {
    async fn send<T>(&self, command: impl FnOnce(Reply<T>) -> Command) -> Result<T, ApiError> {
        let (reply, replied) = oneshot::channel();
        if let Err(TrySendError::Full(_)) = self.commands.try_send(Box::new(command(reply))) {
            let problem = format!("{MAX_QUEUED_COMMANDS} requests already wait for this session");
            return Err(Code::Busy.with(problem));
        }
        match replied.await {
            Ok(reply) => reply,
            Err(_) => Err(ApiError::clone(self.ending.wait().await)),
        }
    }
}
