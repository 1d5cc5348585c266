//! Runs jobs concurrently, a bounded number at a time.

use crate::base::outcome::Failure;
use futures_util::future::OptionFuture;
use std::time::Instant;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

/// Supplies jobs, and receives their outputs.
pub(super) trait JobSource {
    type Output: Send + 'static;
    type Job: Future<Output = Result<Self::Output, Failure>> + Send + 'static;

    /// A job that may start now.
    fn next(&mut self) -> Option<Self::Job>;

    /// When to ask again, even if no job has ended by then.
    fn wake_at(&self) -> Option<Instant> {
        None
    }

    fn on_output(&mut self, output: Self::Output) -> Result<(), Failure>;
}

struct FromIterator<I, G>(I, G);

impl<T, I, G> JobSource for FromIterator<I, G>
where
    T: Send + 'static,
    I: Iterator<Item: Future<Output = Result<T, Failure>> + Send + 'static>,
    G: FnMut(T) -> Result<(), Failure>,
{
    type Output = T;
    type Job = I::Item;

    fn next(&mut self) -> Option<I::Item> {
        self.0.next()
    }

    fn on_output(&mut self, output: T) -> Result<(), Failure> {
        self.1(output)
    }
}

/// Passes each job's output to `on_output`. The first failure, or `cancel`, aborts the running jobs;
/// those that had finished by then are still passed on.
pub async fn fan_out<T: Send + 'static>(
    jobs: impl Iterator<Item = impl Future<Output = Result<T, Failure>> + Send + 'static>,
    concurrency: usize,
    cancel: &CancellationToken,
    on_output: impl FnMut(T) -> Result<(), Failure>,
) -> Result<(), Failure> {
    drain(&mut FromIterator(jobs, on_output), concurrency, cancel).await
}

/// As `fan_out`, until no job is running and the source has no more to come.
pub(super) async fn drain(
    source: &mut impl JobSource,
    concurrency: usize,
    cancel: &CancellationToken,
) -> Result<(), Failure> {
    let mut running = JoinSet::new();
    let mut outcome = Ok(());
    let mut is_stopping = cancel.is_cancelled();
    loop {
        while !is_stopping
            && running.len() < concurrency
            && let Some(job) = source.next()
        {
            running.spawn(job);
        }
        let wake_at = source.wake_at().filter(|_| !is_stopping && running.len() < concurrency);
        if running.is_empty() && wake_at.is_none() {
            return outcome;
        }
        let timer = OptionFuture::from(wake_at.map(|at| tokio::time::sleep_until(at.into())));
        let output = tokio::select! {
            biased;
            () = cancel.cancelled(), if !is_stopping => None,
            output = running.join_next(), if !running.is_empty() => output,
            Some(()) = timer => None,
        };
        match output {
            Some(Ok(output)) => {
                let handled = output.and_then(|output| source.on_output(output));
                if outcome.is_ok() {
                    outcome = handled;
                }
            }
            Some(Err(error)) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            _ => {}
        }
        if !is_stopping && (outcome.is_err() || cancel.is_cancelled()) {
            is_stopping = true;
            running.abort_all();
        }
    }
}
