//! Reads finished runs: merges and compares them, and shows their episodes.

mod account;
mod comparison;
mod differences;
mod format;
mod junit;
mod labels;
mod page;
mod passages;
mod rebuild;
mod recorder;
mod scores;
mod shards;
mod statistics;
mod stored;
mod summary;
mod summary_files;
mod transcript;

pub use account::Account;
pub use comparison::Comparison;
pub use format::{Table, episode_facts};
pub use labels::read_labels;
pub use page::{PAGE, write_page};
pub use passages::{Kind, Passage};
pub use rebuild::rebuild;
pub use recorder::Recorder;
pub use scores::Scores;
pub use shards::Shards;
pub use stored::StoredRun;
pub use summary::{FAMILY, RunInfo, Summary};
