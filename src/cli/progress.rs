//! Progress output: a bar on a terminal, and log lines otherwise.

use super::terminal::BARS;
use crate::base::text;
use crate::results::{EpisodeResult, Event, Listener};
use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use std::io;
use std::time::{Duration, Instant};

const LINE_INTERVAL: Duration = Duration::from_secs(5);
/// Errors beyond this many are counted but not printed.
const MAX_ERRORS_SHOWN: usize = 20;

pub struct Progress {
    bar: ProgressBar,
    began: Instant,
    last_line: Option<Instant>,
    to_run: usize,
    ended: usize,
    scored: usize,
    errors: usize,
    rewards: f64,
}

impl Progress {
    pub fn new() -> Self {
        Self {
            bar: ProgressBar::hidden(),
            began: Instant::now(),
            last_line: None,
            to_run: 0,
            ended: 0,
            scored: 0,
            errors: 0,
            rewards: 0.0,
        }
    }

    fn start(&mut self, episodes: usize) {
        let style = ProgressStyle::with_template("{bar:24} {elapsed} {wide_msg}")
            .expect("the template is valid");
        self.bar = BARS.add(ProgressBar::new(episodes as u64).with_style(style));
        if !self.bar.is_hidden() {
            self.bar.enable_steady_tick(Duration::from_millis(500));
        }
        self.to_run = episodes;
        self.began = Instant::now();
        self.bar.set_message(self.status());
    }

    fn count(&mut self, result: &EpisodeResult) {
        self.scored += usize::from(result.reward.is_some());
        self.rewards += result.reward.unwrap_or_default();
    }

    fn advance(&mut self, result: &EpisodeResult) {
        self.count(result);
        self.ended += 1;
        if let Some(error) = &result.error {
            self.errors += 1;
            if self.errors <= MAX_ERRORS_SHOWN {
                let line =
                    format!("{} (sample {}): {error}", result.id.task_id, result.id.sample_index);
                tracing::warn!("{}", text::one_line(&line));
            }
        }
        if !self.bar.is_hidden() {
            self.bar.inc(1);
            self.bar.set_message(self.status());
        } else if self.ended == self.to_run
            || self.last_line.is_none_or(|at| at.elapsed() >= LINE_INTERVAL)
        {
            self.last_line = Some(Instant::now());
            tracing::info!("{}", self.status());
        }
    }

    fn status(&self) -> String {
        let mut status = format!("{}/{} episodes", self.ended, self.to_run);
        if self.scored > 0 {
            status += &format!(", mean reward {:.3}", self.rewards / self.scored as f64);
        }
        status += &format!(", {}", text::pluralize(self.errors, "error"));
        if (1..self.to_run).contains(&self.ended) {
            let left =
                self.began.elapsed().mul_f64((self.to_run - self.ended) as f64 / self.ended as f64);
            status += &format!(", about {} left", HumanDuration(left));
        }
        status
    }
}

impl Listener for Progress {
    fn on_event(&mut self, event: &Event<'_>) -> io::Result<()> {
        match event {
            Event::Planned { episodes, .. } => self.start(*episodes),
            Event::Kept(result) => self.count(result),
            Event::Ended(result) => self.advance(result),
            Event::Stopping => self.bar.finish_and_clear(),
        }
        Ok(())
    }
}
