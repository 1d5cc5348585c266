//! Runs jobs side by side, a bounded number at a time.

use crate::base::outcome::Failure;
use futures_util::future::OptionFuture;
use std::time::Instant;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

/// A source of jobs that hears how each ends.
pub(super) trait Feed {
    type Ended: Send + 'static;
    type Job: Future<Output = Result<Self::Ended, Failure>> + Send + 'static;

    /// A job that may start now.
    fn next(&mut self) -> Option<Self::Job>;

    /// When to ask again, even if no job has ended by then.
    fn wake_at(&self) -> Option<Instant> {
        None
    }

    fn gather(&mut self, ended: Self::Ended) -> Result<(), Failure>;
}

struct Listed<I, G>(I, G);

impl<T, I, G> Feed for Listed<I, G>
where
    T: Send + 'static,
    I: Iterator<Item: Future<Output = Result<T, Failure>> + Send + 'static>,
    G: FnMut(T) -> Result<(), Failure>,
{
    type Ended = T;
    type Job = I::Item;

    fn next(&mut self) -> Option<I::Item> {
        self.0.next()
    }

    fn gather(&mut self, ended: T) -> Result<(), Failure> {
        self.1(ended)
    }
}

/// Hands each job's result to `gather` as it ends. The first failure, or `cancel`, drops the jobs
/// that are under way; those that had ended by then are still gathered.
pub async fn fan_out<T: Send + 'static>(
    jobs: impl Iterator<Item = impl Future<Output = Result<T, Failure>> + Send + 'static>,
    width: usize,
    cancel: &CancellationToken,
    gather: impl FnMut(T) -> Result<(), Failure>,
) -> Result<(), Failure> {
    drain(&mut Listed(jobs, gather), width, cancel).await
}

/// The same, until no job runs and the feed has none to come.
pub(super) async fn drain(
    feed: &mut impl Feed,
    width: usize,
    cancel: &CancellationToken,
) -> Result<(), Failure> {
    let mut running = JoinSet::new();
    let mut outcome = Ok(());
    let mut is_stopping = cancel.is_cancelled();
    loop {
        while !is_stopping
            && running.len() < width
            && let Some(job) = feed.next()
        {
            running.spawn(job);
        }
        let wake_at = feed.wake_at().filter(|_| !is_stopping && running.len() < width);
        if running.is_empty() && wake_at.is_none() {
            return outcome;
        }
        let alarm = OptionFuture::from(wake_at.map(|at| tokio::time::sleep_until(at.into())));
        let ended = tokio::select! {
            biased;
            () = cancel.cancelled(), if !is_stopping => None,
            ended = running.join_next(), if !running.is_empty() => ended,
            Some(()) = alarm => None,
        };
        match ended {
            Some(Ok(ended)) => outcome = outcome.and(ended.and_then(|ended| feed.gather(ended))),
            Some(Err(error)) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            _ => {}
        }
        if !is_stopping && (outcome.is_err() || cancel.is_cancelled()) {
            is_stopping = true;
            running.abort_all();
        }
    }
}
