//! Tools that a model can call, and the [`Toolbox`] that runs those calls.

mod command;
mod config;
mod editor;
mod schema;
mod shell;
mod submit;
pub(crate) mod terminal;
mod toolbox;
mod traits;

pub use config::ToolList;
pub use schema::ToolSchema;
pub use toolbox::Toolbox;
pub use traits::{Effect, Observation, Tool, ToolContext};
