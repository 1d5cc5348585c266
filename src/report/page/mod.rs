//! The HTML pages of a run and of a comparison. They need no server, network or external code.

mod artifacts;
mod attachments;
mod comparison;
mod document;
mod episodes;
mod markdown;
mod run;
mod view;

pub use comparison::{COMPARISON_PAGE, write_comparison_page};
pub use run::{PAGE, write_page};
