//! The run directory: what is stored in it, and how it is read back.

mod directory;
mod event;
mod manifest;
mod predictions;
mod record;
mod recorder;
mod summary;
mod summary_files;
pub mod trajectory;

pub use directory::{ATTEMPTS, RESULT, RunDir, episode_folder, stored_results};
pub use event::{Event, Listener};
pub use manifest::{FORMAT_VERSION, Manifest};
pub use record::{EpisodeId, EpisodeResult};
pub use recorder::Recorder;
pub use summary::Summary;
pub use trajectory::Trajectory;
