//! The Model Context Protocol: a task's servers, and their tools. Every connection starts inside
//! the sandbox, so a task reaches nothing through unirun that its agent could not reach.

mod client;
mod http;
mod server;
mod sse;
mod tool;
mod transport;

pub(crate) use client::SERVER_START_TIMEOUT;
pub(super) use client::{Client, connect_all};
pub use server::{McpEndpoint, McpServer, McpTransport};
pub(super) use tool::name_tools;
