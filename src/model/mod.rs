//! The model's side of an episode: the client, the proxy, the budgets and the trace.

pub mod api;
mod budget;
mod call;
mod config;
mod conversation;
mod endpoint;
mod events;
mod fields;
mod message;
mod outage;
mod price;
pub mod proxy;
mod recording;
mod refusal;
mod response;
mod session;
pub mod tokens;
pub mod trace;
pub mod transcript;

pub use api::Api;
pub use budget::{Budget, NO_TURN_CAP};
pub use config::ModelConfig;
pub use conversation::{Answer, Conversation};
pub use endpoint::{Clients, Endpoint};
pub use message::{Message, Role, ToolCall, content_text, function_schema};
pub use outage::{Outage, OutagePolicy};
pub use price::{Amount, Price};
pub use recording::Recording;
pub use refusal::NO_ROOM;
pub use session::ModelSession;
