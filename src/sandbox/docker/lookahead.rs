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
    progress: watch::Sender<Progress>,
    _fetcher: AbortOnDropHandle<()>,
}

struct Progress {
    /// The place after that of the image which episodes have last come to. A run that tries a few
    /// episodes out of order moves it on, and then back.
    front: Option<usize>,
    /// By place.
    is_reached: Vec<bool>,
}

impl Lookahead {
    /// `specs` has one for each image, in the order of need.
    pub fn start(images: Arc<Images>, specs: Vec<Spec>) -> Self {
        let places =
            specs.iter().enumerate().map(|(place, it)| (it.image.clone(), place)).collect();
        let progress =
            watch::Sender::new(Progress { front: None, is_reached: vec![false; specs.len()] });
        let mut seen = progress.subscribe();
        let fetcher = tokio::spawn(async move {
            let mut is_fetched = vec![false; specs.len()];
            loop {
                let due = {
                    let Progress { front, is_reached } = &*seen.borrow_and_update();
                    let ahead = front.map_or(0..0, |front| front..specs.len().min(front + AHEAD));
                    ahead.into_iter().find(|&place| !is_fetched[place] && !is_reached[place])
                };
                if let Some(place) = due
                    && images.make_room().await
                {
                    // A failure is for the episode to report.
                    let _ = images.get(&specs[place]).await;
                    is_fetched[place] = true;
                } else if seen.changed().await.is_err() {
                    return;
                }
            }
        });
        Self { places, progress, _fetcher: AbortOnDropHandle::new(fetcher) }
    }

    pub fn reach(&self, image: &str) {
        let Some(&place) = self.places.get(image) else { return };
        self.progress.send_if_modified(|progress| {
            let is_new = !std::mem::replace(&mut progress.is_reached[place], true);
            if is_new {
                progress.front = Some(place + 1);
            }
            is_new
        });
    }
}
