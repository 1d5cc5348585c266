//! Runs jobs side by side, a bounded number at a time.

use crate::base::outcome::Failure;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

/// Hands each job's result to `gather` as it ends. The first failure, or `cancel`, drops the jobs
/// that are under way; those that had ended by then are still gathered.
pub async fn fan_out<T: Send + 'static>(
    mut jobs: impl Iterator<Item = impl Future<Output = Result<T, Failure>> + Send + 'static>,
    width: usize,
    cancel: &CancellationToken,
    mut gather: impl FnMut(T) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let mut running = JoinSet::new();
    let mut outcome = Ok(());
    let mut is_stopping = cancel.is_cancelled();
    loop {
        while !is_stopping
            && running.len() < width
            && let Some(job) = jobs.next()
        {
            running.spawn(job);
        }
        let ended = tokio::select! {
            biased;
            () = cancel.cancelled(), if !is_stopping => None,
            ended = running.join_next() => match ended {
                None => return outcome,
                ended => ended,
            },
        };
        match ended {
            Some(Ok(ended)) => outcome = outcome.and(ended.and_then(&mut gather)),
            Some(Err(error)) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            _ => {}
        }
        if !is_stopping && (outcome.is_err() || cancel.is_cancelled()) {
            is_stopping = true;
            running.abort_all();
        }
    }
}
