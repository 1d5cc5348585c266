//! Sessions: episodes in which the caller takes the agent's place.
//!
//! Each session is a task that owns its `Episode`. Requests reach it as `Command`s through a queue,
//! so they run one at a time, and run to their end even if the client disconnects.

mod caller;
mod command;
mod open;
mod registry;
mod sandbox_access;

pub use command::{
    CallRequest, CallResponse, Command, ExecRequest, ExecResponse, ForkRequest, ForkResponse,
    GradeSessionRequest,
};
pub use open::{OpenRequest, OpenResponse, open};
pub use registry::Sessions;

/// The limit on a request's body, and on a file that is read. One message to the guest holds it.
pub const MAX_BYTES: usize = 32 << 20;
