//! Ctrl-C and its kin.

use super::Exit;
use std::io;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// The first signal cancels the token. The second exits at once, which closes every guest's
/// stream and so still ends every sandbox.
pub fn cancel_on_signal() -> io::Result<CancellationToken> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let token = CancellationToken::new();
    let cancel = token.clone();
    tokio::spawn(async move {
        let mut next =
            async || tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} };
        next().await;
        tracing::info!("stopping; press Ctrl-C again to exit at once");
        cancel.cancel();
        next().await;
        std::process::exit(Exit::Interrupted as i32);
    });
    Ok(token)
}
