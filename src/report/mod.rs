//! Reads finished runs: merges and compares them, and shows their episodes.

mod account;
mod comparison;
mod labels;
mod page;
mod rebuild;
mod scores;
mod shards;
mod stored;
mod transcript;

pub use account::{Account, Kind, Passage};
pub use comparison::Comparison;
pub use labels::read_labels;
pub use page::{PAGE, write_page};
pub use rebuild::rebuild;
pub use scores::Scores;
pub use shards::Shards;
pub use stored::StoredRun;
