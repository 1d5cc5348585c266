//! Reads finished runs: merges and compares them, and shows their episodes.

mod account;
mod comparison;
mod labels;
mod page;
mod passages;
mod rebuild;
mod scores;
mod shards;
mod stored;
mod transcript;

pub use account::Account;
pub use comparison::Comparison;
pub use labels::read_labels;
pub use page::{PAGE, write_page};
pub use passages::{Kind, Passage};
pub use rebuild::rebuild;
pub use scores::Scores;
pub use shards::Shards;
pub use stored::StoredRun;
