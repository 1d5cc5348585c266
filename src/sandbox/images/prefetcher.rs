//! Fetches a run's images shortly before its episodes need them.

use crate::sandbox::config::Spec;
use async_trait::async_trait;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

/// How many images are fetched ahead of their first use.
const PREFETCH_COUNT: usize = 3;

/// A provider's cache of images.
#[async_trait]
pub trait ImageSource: Send + Sync {
    /// Pulls or builds the image. The episode that needs it reports any failure.
    async fn prefetch(&self, spec: &Spec);

    /// Evicts images that exceed the disk budget, and returns whether the budget is met. A run that
    /// has not pulled or built an image evicts nothing.
    async fn enforce_budget(&self) -> bool;
}

#[derive(Default)]
pub struct Prefetcher(Mutex<Option<PrefetchTask>>);

impl Prefetcher {
    /// `specs` has one spec for each image, in order of first use.
    pub fn start(&self, images: Arc<dyn ImageSource>, specs: Vec<Spec>) {
        if specs.len() > 1 {
            *self.0.lock().unwrap() = Some(PrefetchTask::start(images, specs));
        }
    }

    /// Records that an episode needs this image, which advances the prefetch window.
    pub fn mark_reached(&self, image: &str) {
        if let Some(task) = &*self.0.lock().unwrap() {
            task.mark_reached(image);
        }
    }

    pub fn stop(&self) {
        self.0.lock().unwrap().take();
    }
}

struct PrefetchTask {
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

impl PrefetchTask {
    fn start(images: Arc<dyn ImageSource>, specs: Vec<Spec>) -> Self {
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
                    images.prefetch(&specs[position]).await;
                    is_fetched[position] = true;
                } else if seen.changed().await.is_err() {
                    return;
                }
            }
        });
        Self { positions, progress, _fetcher: AbortOnDropHandle::new(fetcher) }
    }

    fn mark_reached(&self, image: &str) {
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
