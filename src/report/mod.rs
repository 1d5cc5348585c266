//! Presents runs: writes their summaries, merges and compares them, and shows their episodes.

mod cause;
mod comparison;
mod differences;
mod episode_view;
mod format;
mod junit;
mod labels;
mod leaderboard;
mod metrics;
mod page;
mod rebuild;
mod recorder;
mod scores;
mod sections;
mod shards;
mod statistics;
mod stored;
mod summary;
mod summary_files;
pub mod summary_text;
mod transcript;

pub use comparison::Comparison;
pub use episode_view::EpisodeView;
pub use format::{Table, episode_facts};
pub use labels::read_labels;
pub use leaderboard::{Leaderboard, Standing};
pub use page::{COMPARISON_PAGE, PAGE, write_comparison_page, write_page};
pub use rebuild::rebuild;
pub use recorder::Recorder;
pub use scores::Scores;
pub use sections::{Section, SectionKind};
pub use shards::Shards;
pub use stored::StoredRun;
pub use summary::{FAMILY, Summary};
