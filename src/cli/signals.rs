//! Ctrl-C and its kin.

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

    /// Another signal exits at once, which closes every guest's stream and so still ends every
    /// sandbox.
    async fn cancel(mut self, token: CancellationToken) {
        tracing::info!("stopping; press Ctrl-C again to exit at once");
        token.cancel();
        self.next().await;
        std::process::exit(Exit::Interrupted as i32);
    }
}

/// The first signal cancels the token.
pub fn cancel_on_signal() -> io::Result<CancellationToken> {
    let (mut signals, token) = (Signals::listen()?, CancellationToken::new());
    let cancel = token.clone();
    tokio::spawn(async move {
        signals.next().await;
        signals.cancel(cancel).await;
    });
    Ok(token)
}

/// `SIGTERM` cancels the first token alone. Ctrl-C, or a second signal, cancels both.
pub fn drain_or_cancel() -> io::Result<(CancellationToken, CancellationToken)> {
    let (mut signals, cancel) = (Signals::listen()?, CancellationToken::new());
    let drain = cancel.child_token();
    let tokens = (drain.clone(), cancel.clone());
    tokio::spawn(async move {
        if signals.next().await == SignalKind::terminate() {
            tracing::info!("finishing the requests under way; another signal cancels them");
            drain.cancel();
            signals.next().await;
        }
        signals.cancel(cancel).await;
    });
    Ok(tokens)
}
