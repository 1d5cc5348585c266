//! What an agent keeps from one step of a task to the next, to continue its conversation.

use crate::model::SavedConversation;
use crate::sandbox::Files;
use std::sync::Mutex;

/// Both parts are empty before the first step.
#[derive(Default)]
pub struct Memory {
    pub(super) conversation: Mutex<Option<SavedConversation>>,
    /// The logs of an agent's program, from which it restores its session.
    pub(super) program_logs: Mutex<Files>,
}
