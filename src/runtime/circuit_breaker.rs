//! Pauses new attempts when most episodes fail with one kind of error, and lets a few probes
//! through until one is scored.

use crate::base::outcome::{EpisodeError, ErrorKind};
use crate::base::text;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// How many of the latest outcomes are considered. At least half as many must be errors.
pub const WINDOW: usize = 16;
const FIRST_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(30);
const MIN_PROBES: usize = 2;
/// For failures that waiting is unlikely to fix: long enough to try a few other tasks.
const SHORT_PAUSE: Duration = Duration::from_secs(10);

pub struct CircuitBreaker {
    /// The latest outcome from each source: the kind of its error, if it had one.
    latest: VecDeque<(usize, Option<ErrorKind>)>,
    max_pause: Duration,
    has_scored: bool,
    pause: Option<Pause>,
}

struct Pause {
    cause: String,
    until: Instant,
    next_round: Instant,
    interval: Duration,
    /// How many probes the next round has. It doubles while none fails, as episodes may be long.
    next_probes: usize,
    probes_left: usize,
}

impl CircuitBreaker {
    pub fn new(max_pause: Duration, has_scored: bool) -> Self {
        Self { latest: VecDeque::new(), max_pause, has_scored, pause: None }
    }

    pub fn record_score(&mut self, source: usize) {
        self.has_scored = true;
        if self.pause.take().is_some() {
            tracing::info!("an episode was scored, so the pause has ended");
            self.latest.clear();
        }
        self.remember(source, None);
    }

    /// `source` is `None` for a retry, whose failure says little about other episodes.
    pub fn record_error(&mut self, source: Option<usize>, error: &EpisodeError, now: Instant) {
        if let Some(pause) = &mut self.pause {
            pause.next_probes = MIN_PROBES;
            return;
        }
        let Some(source) = source else { return };
        self.remember(source, Some(error.kind));
        let same_kind = self.latest.iter().filter(|(_, kind)| *kind == Some(error.kind)).count();
        if same_kind < WINDOW / 2 || 4 * same_kind < 3 * self.latest.len() {
            return;
        }
        let may_recover = self.has_scored && error.kind != ErrorKind::Grader;
        let max_pause = if may_recover { self.max_pause } else { self.max_pause.min(SHORT_PAUSE) };
        let cause = text::one_line(&format!(
            "most episodes are failing with the same kind of error: {error}"
        ));
        tracing::warn!(
            "{cause}\npausing for up to {} s, with a few probe episodes now and then",
            max_pause.as_secs()
        );
        self.pause = Some(Pause {
            cause,
            until: now + max_pause,
            next_round: now + FIRST_INTERVAL,
            interval: FIRST_INTERVAL,
            next_probes: MIN_PROBES,
            probes_left: 0,
        });
    }

    /// Ends the pause without a score, and forgets the errors so far.
    pub fn reset(&mut self) {
        self.pause = None;
        self.latest.clear();
    }

    fn remember(&mut self, source: usize, kind: Option<ErrorKind>) {
        self.latest.retain(|(other, _)| *other != source);
        self.latest.push_front((source, kind));
        self.latest.truncate(WINDOW);
    }

    /// Why attempts are paused, if they are.
    pub fn cause(&self) -> Option<&str> {
        self.pause.as_ref().map(|pause| &*pause.cause)
    }

    /// When the next probes are due; `None` if there are to be no more.
    pub fn next_round(&self) -> Option<Instant> {
        let pause = self.pause.as_ref()?;
        Some(pause.next_round).filter(|at| *at <= pause.until)
    }

    /// Whether an episode may start now, in spite of the pause.
    pub fn take_probe(&mut self, now: Instant) -> bool {
        let is_due = self.next_round().is_some_and(|at| at <= now);
        let Some(pause) = &mut self.pause else { return false };
        if is_due {
            pause.probes_left = pause.next_probes;
            pause.next_probes = pause.next_probes.saturating_mul(2);
            pause.interval = (2 * pause.interval).min(MAX_INTERVAL);
            pause.next_round = now + pause.interval;
        }
        if pause.probes_left == 0 {
            return false;
        }
        pause.probes_left -= 1;
        true
    }
}
