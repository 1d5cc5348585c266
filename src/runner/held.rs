//! The sandbox that `--hold` keeps once its run has ended.

use super::session::Session;
use crate::sandbox::{Lease, Sandbox};
use std::sync::Arc;

pub struct Held {
    lease: Lease,
    session: Arc<Session>,
}

impl Held {
    /// Takes what the stage has kept. With nothing to hold, it closes the venue.
    pub(super) async fn or_close(session: &Arc<Session>) -> Option<Self> {
        let held = session.venue.stage.take_held();
        if held.is_none() {
            session.venue.close().await;
        }
        Some(Self { lease: held?, session: session.clone() })
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.lease
    }

    /// Returns when no sandbox is left.
    pub async fn release(self) {
        drop(self.lease);
        self.session.venue.close().await;
    }
}
