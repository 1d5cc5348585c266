//! Fetches a run's images shortly before its episodes need them.

use super::images::Images;
use crate::sandbox::config::Spec;
use std::collections::HashMap;
use std::sync::Arc;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

/// How many images may wait for their first use.
const AHEAD: usize = 3;

pub struct Lookahead {
    /// Each image's place in the run's order.
    places: HashMap<String, usize>,
    /// How many of them episodes have reached.
    reached: watch::Sender<usize>,
    _fetcher: AbortOnDropHandle<()>,
}

impl Lookahead {
    /// `specs` has one for each image, in the order of need.
    pub fn start(images: Arc<Images>, specs: Vec<Spec>) -> Self {
        let places =
            specs.iter().enumerate().map(|(place, it)| (it.image.clone(), place)).collect();
        let (reached, mut progress) = watch::channel(0);
        let fetcher = tokio::spawn(async move {
            let mut next = 0;
            loop {
                let reached = *progress.borrow_and_update();
                next = next.max(reached);
                let is_due = reached > 0 && next < specs.len().min(reached + AHEAD);
                if is_due && images.make_room().await {
                    // A failure is for the episode to report.
                    let _ = images.get(&specs[next]).await;
                    next += 1;
                } else if progress.changed().await.is_err() {
                    return;
                }
            }
        });
        Self { places, reached, _fetcher: AbortOnDropHandle::new(fetcher) }
    }

    pub fn reach(&self, image: &str) {
        let count = self.places.get(image).map_or(0, |place| place + 1);
        self.reached
            .send_if_modified(|reached| std::mem::replace(reached, count.max(*reached)) < count);
    }
}
