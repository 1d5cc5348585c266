//! The run directory and the records stored in it.

mod directory;
mod event;
mod files;
mod layout;
mod lines;
mod lock;
mod manifest;
mod metadata;
pub mod provider_keys;
mod record;
pub mod reward_rules;
mod stored;
pub mod text_actions;
pub mod trajectory;
mod writer;

pub use directory::RunDir;
pub use event::{Event, Listener};
pub use files::copy_dir;
pub use layout::{
    ARTIFACTS, ATTEMPTS, RESULT, episode_dir, read_result, step_dir, submission_files,
};
pub use lines::{RESULTS, read_lines};
pub use manifest::Manifest;
pub use metadata::{EpisodeMetadata, Labels, label};
pub use record::{EpisodeId, EpisodeResult, is_pass};
pub use stored::{result_files, stored_results};
pub use trajectory::Trajectory;
pub use writer::ResultsWriter;
