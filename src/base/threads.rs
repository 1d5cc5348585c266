//! Bounds the threads of one kind of blocking work.

use std::sync::LazyLock;
use tokio::sync::Semaphore;

const THREADS_PER_CORE: usize = 4;

/// In a burst, Tokio starts up to 512 blocking threads, and each holds about 1 MB. One limit for all
/// work would let a slow kind, such as a DNS lookup, hold up the others.
pub(crate) struct ThreadLimit(LazyLock<Semaphore>);

impl ThreadLimit {
    pub const fn new() -> Self {
        Self(LazyLock::new(|| Semaphore::new(THREADS_PER_CORE * super::cores())))
    }

    /// `work` must not wait for other work under the same limit.
    pub async fn run<T: Send + 'static>(
        &'static self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let permit = self.0.acquire().await.expect("the semaphore is never closed");
        let finished = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            work()
        });
        match finished.await.map_err(tokio::task::JoinError::try_into_panic) {
            Ok(output) => output,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and will drop this task too.
            Err(Err(_cancelled)) => std::future::pending().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    #[tokio::test]
    async fn a_burst_stays_within_the_limit() {
        static LIMIT: ThreadLimit = ThreadLimit::new();
        static RUNNING: AtomicUsize = AtomicUsize::new(0);
        let limit = THREADS_PER_CORE * crate::base::cores();
        let work = || {
            let running = RUNNING.fetch_add(1, SeqCst) + 1;
            std::thread::sleep(std::time::Duration::from_millis(5));
            RUNNING.fetch_sub(1, SeqCst);
            running
        };
        let seen = futures_util::future::join_all((0..10 * limit).map(|_| LIMIT.run(work))).await;
        assert!(seen.iter().all(|running| *running <= limit), "{seen:?}");
    }
}
