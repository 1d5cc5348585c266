//! The events that the runner emits. The result files and the progress display consume them.

use super::record::EpisodeResult;
use std::io;

pub enum Event<'a> {
    /// The first episode is about to start.
    Planned {
        episodes: usize,
        needs_janitor: bool,
    },
    /// A result from before the run was resumed.
    Kept(&'a EpisodeResult),
    Ended(&'a EpisodeResult),
    /// No more episodes will end.
    Stopping,
}

pub trait Listener: Send {
    /// Handles an event. An error stops the run.
    fn on_event(&mut self, event: &Event<'_>) -> io::Result<()>;
}
