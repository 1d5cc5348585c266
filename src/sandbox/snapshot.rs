//! A sandbox's file system, saved so that other sandboxes can start from it.

use crate::guest::protocol::RootState;
use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::path::PathBuf;
use std::sync::Arc;

/// A saved file system. It has no processes, and it is not evicted while this value exists.
#[derive(Clone)]
pub struct Snapshot {
    id: String,
    image: Arc<dyn Any + Send + Sync>,
    pub(super) left_out: Vec<PathBuf>,
    /// Present in the snapshot of a fork.
    pub(super) root_state: Option<Arc<RootState>>,
}

impl Snapshot {
    /// `id` identifies the contents, and `image` is the provider's own handle to them.
    pub fn new(id: String, image: Arc<impl Any + Send + Sync>) -> Self {
        Self { id, image, left_out: Vec::new(), root_state: None }
    }

    /// Names the writable directories that the snapshot does not cover. A fork copies them.
    pub(super) fn leaving_out(self, dirs: Vec<PathBuf>) -> Self {
        Self { left_out: dirs, ..self }
    }

    /// The handle that was given to [`new`](Self::new), unless another provider made the snapshot.
    pub fn image<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.image.clone().downcast().ok()
    }
}

/// A sandbox's storage limit counts only the files that it sees. This also bounds what it has
/// deleted or replaced, and the layers of its earlier forks still hold.
pub(super) fn check_forked_bytes(bytes: u64, limit: u64) -> anyhow::Result<()> {
    anyhow::ensure!(
        bytes <= limit,
        "this fork and the earlier ones would hold {} MB of files, which is over the storage limit \
         of {} MB; raise `sandbox.storage_mb`",
        bytes.div_ceil(1 << 20),
        limit >> 20
    );
    Ok(())
}

impl PartialEq for Snapshot {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Snapshot {}

impl Hash for Snapshot {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Snapshot").field(&self.id).finish()
    }
}
