//! The model's side of an episode: the client, the budgets and the trace.

mod budget;
pub mod chat;
mod config;
mod endpoint;
mod refusal;
mod session;
pub mod trace;

pub use budget::Budget;
pub use config::ModelConfig;
pub use endpoint::Endpoint;
pub use session::{Answer, ModelSession};
