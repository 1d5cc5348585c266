//! Handling of `SIGINT` and `SIGTERM`.

use super::Exit;
use std::io;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

struct Signals {
    interrupt: Signal,
    terminate: Signal,
}

impl Signals {
    fn listen() -> io::Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
        })
    }

    async fn next(&mut self) -> SignalKind {
        tokio::select! {
            _ = self.interrupt.recv() => SignalKind::interrupt(),
            _ = self.terminate.recv() => SignalKind::terminate(),
        }
    }

    /// Cancels `token`, and exits the process on the next signal. Exiting closes every guest's
    /// stream, so the sandboxes still stop.
    async fn cancel(mut self, token: CancellationToken) {
        tracing::info!("stopping; press Ctrl-C again to exit immediately");
        token.cancel();
        self.next().await;
        std::process::exit(Exit::Interrupted as i32);
    }
}

/// Returns a token that the first signal cancels.
pub fn cancel_on_signal() -> io::Result<CancellationToken> {
    let (mut signals, token) = (Signals::listen()?, CancellationToken::new());
    let cancel = token.clone();
    tokio::spawn(async move {
        signals.next().await;
        signals.cancel(cancel).await;
    });
    Ok(token)
}

/// Cancels `token` once standard input is closed.
pub fn cancel_at_end_of_input(token: CancellationToken) {
    std::thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        token.cancel();
    });
}

/// Returns the tokens `(drain, cancel)`. `SIGTERM` cancels only `drain`; Ctrl-C or a second signal
/// cancels both.
pub fn drain_or_cancel() -> io::Result<(CancellationToken, CancellationToken)> {
    let (mut signals, cancel) = (Signals::listen()?, CancellationToken::new());
    let drain = cancel.child_token();
    let tokens = (drain.clone(), cancel.clone());
    tokio::spawn(async move {
        if signals.next().await == SignalKind::terminate() {
            tracing::info!("finishing the requests in progress; another signal cancels them");
            drain.cancel();
            signals.next().await;
        }
        signals.cancel(cancel).await;
    });
    Ok(tokens)
}
