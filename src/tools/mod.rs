//! Tools that a model can call, and the [`Toolbox`] that runs those calls.

mod command;
mod config;
mod editor;
mod extensions;
mod image;
mod mcp;
mod schema;
mod shell;
mod skills;
mod submit;
pub(crate) mod terminal;
mod toolbox;
mod traits;

pub use config::ToolList;
pub use extensions::{Extensions, Feature};
pub(crate) use mcp::SERVER_START_TIMEOUT;
pub use mcp::{McpEndpoint, McpServer, McpTransport};
pub use schema::ToolSchema;
pub(crate) use schema::to_valid_name;
pub(crate) use skills::list_dir as list_skills_dir;
pub use toolbox::Toolbox;
pub use traits::{Effect, Observation, Tool, ToolContext};
