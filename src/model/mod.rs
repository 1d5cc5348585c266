//! Model access: the client, the proxy, the budget and the trace.
//!
//! A custom agent calls the model through a [`Conversation`].

#[allow(missing_docs)]
pub(crate) mod api;
mod auxiliary;
mod budget;
mod call;
mod caller_trace;
mod config;
mod context;
mod control;
mod conversation;
mod diagnosis;
mod endpoint;
mod errors;
mod fields;
mod image;
pub(crate) mod json;
mod message;
mod outage;
mod price;
pub(crate) mod proxy;
mod recording;
mod response;
mod retry;
mod routed_experts;
mod secrets;
mod session;
mod sse;
mod text_call;
pub(crate) mod tokens;
pub(crate) mod trace;
pub(crate) mod transcript;
mod transport;
mod turn;
mod weight_versions;

pub(crate) use api::Api;
pub use budget::Budget;
pub(crate) use conversation::SavedConversation;
pub use conversation::{Conversation, NextReply};
pub use endpoint::Endpoint;
pub use image::Image;
pub use message::{Message, Role, ToolCall};
pub use session::ModelSession;

pub(crate) use auxiliary::AuxiliaryModel;
pub(crate) use budget::{NO_TURN_CAP, Spent};
pub(crate) use caller_trace::CallerTrace;
pub(crate) use config::{ExtraBody, ModelConfig};
pub(crate) use endpoint::Clients;
pub(crate) use errors::PROMPT_TOO_LONG;
pub(crate) use message::{content_text, function_schema, prompt_text};
pub(crate) use outage::{Outage, OutagePolicy};
pub(crate) use price::{Amount, Price};
pub(crate) use recording::Recording;
pub(crate) use text_call::looks_like_tool_call;
