//! The run directory: what is stored in it, and how it is read back.

mod benchmark;
mod context;
mod directory;
mod event;
mod files;
mod junit;
mod lines;
mod lock;
mod manifest;
mod predictions;
pub mod provider_keys;
mod record;
mod recorder;
pub mod reward_rules;
mod statistics;
mod stored;
mod summary;
mod summary_files;
pub mod trajectory;
mod wording;

pub use context::{EpisodeMetadata, Labels, label};
pub use directory::{ATTEMPTS, RESULT, RunDir, episode_dir, read_result, submission_files};
pub use event::{Event, Listener};
pub use files::{copy_dir, write_atomic_with};
pub use junit::escape_markup;
pub use lines::{RESULTS, read_lines};
pub use manifest::Manifest;
pub use record::{EpisodeId, EpisodeResult};
pub use recorder::Recorder;
pub use statistics::{Estimate, mean};
pub use stored::{has_results, result_files, stored_results};
pub use summary::{FAMILY, Group, RunInfo, Summary, Tally};
pub use summary_files::{SUMMARY, summarize};
pub use trajectory::Trajectory;
pub use wording::{Table, decimal};
