//! A sandbox's file system, saved so that other sandboxes can start from it.

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// A saved file system. It has no processes, and it is not evicted while this value exists.
#[derive(Clone)]
pub struct Snapshot {
    id: String,
    image: Arc<dyn Any + Send + Sync>,
}

impl Snapshot {
    /// `id` identifies the contents, and `image` is the provider's own handle to them.
    pub fn new(id: String, image: Arc<impl Any + Send + Sync>) -> Self {
        Self { id, image }
    }

    /// The handle that was given to [`new`](Self::new), unless another provider made the snapshot.
    pub fn image<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.image.clone().downcast().ok()
    }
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
