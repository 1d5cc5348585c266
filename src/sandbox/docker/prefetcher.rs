//! Fetches a run's images shortly before its episodes need them.

use super::image_cache::ImageCache;
use crate::sandbox::config::Spec;
use std::collections::HashMap;
use std::sync::Arc;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

/// How many images are fetched ahead of their first use.
const PREFETCH_COUNT: usize = 3;

pub struct Prefetcher {
    /// Each image's position in the order of first use.
    positions: HashMap<String, usize>,
    progress: watch::Sender<PrefetchProgress>,
    _fetcher: AbortOnDropHandle<()>,
}

struct PrefetchProgress {
    /// The position after the image that episodes most recently reached. It moves forward and then
    /// back when a run tries a few episodes out of order.
    front: Option<usize>,
    /// Indexed by position.
    is_reached: Vec<bool>,
}

impl Prefetcher {
    /// `specs` has one spec for each image, in order of first use.
    pub fn start(images: Arc<ImageCache>, specs: Vec<Spec>) -> Self {
        let positions = specs
            .iter()
            .enumerate()
            .map(|(position, spec)| (spec.image.clone(), position))
            .collect();
        let progress = watch::Sender::new(PrefetchProgress {
            front: None,
            is_reached: vec![false; specs.len()],
        });
        let mut seen = progress.subscribe();
        let fetcher = tokio::spawn(async move {
            let mut is_fetched = vec![false; specs.len()];
            loop {
                let due = {
                    let PrefetchProgress { front, is_reached } = &*seen.borrow_and_update();
                    let ahead =
                        front.map_or(0..0, |front| front..specs.len().min(front + PREFETCH_COUNT));
                    ahead
                        .into_iter()
                        .find(|&position| !is_fetched[position] && !is_reached[position])
                };
                if let Some(position) = due
                    && images.enforce_budget().await
                {
                    // The episode that needs the image reports any failure.
                    let _ = images.get(&specs[position]).await;
                    is_fetched[position] = true;
                } else if seen.changed().await.is_err() {
                    return;
                }
            }
        });
        Self { positions, progress, _fetcher: AbortOnDropHandle::new(fetcher) }
    }

    /// Records that an episode needs this image, which advances the prefetch window.
    pub fn mark_reached(&self, image: &str) {
        let Some(&position) = self.positions.get(image) else { return };
        self.progress.send_if_modified(|progress| {
            let is_new = !std::mem::replace(&mut progress.is_reached[position], true);
            if is_new {
                progress.front = Some(position + 1);
            }
            is_new
        });
    }
}
