//! The runner's end of one connection that the guest relays.

use super::outbox::Outbox;
use crate::guest::protocol::{
    ConnectionEvent, DATA_BYTES, DOWNLOAD_WINDOW_BYTES, TunnelEvent, UPLOAD_WINDOW_BYTES,
};
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Waker};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::sync::CancellationToken;

struct State {
    unread: VecDeque<u8>,
    /// Bytes that are read, and not yet acknowledged to the guest.
    unacknowledged: usize,
    /// How many more bytes the guest accepts.
    credit: usize,
    has_client_finished: bool,
    reset: CancellationToken,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

/// A TCP connection whose other end is in the sandbox, or is reached from there. Shutting it down
/// leaves it open for reading.
pub struct Connection {
    id: u64,
    state: Arc<Mutex<State>>,
    outbox: Outbox,
}

/// Passes the guest's events to a [`Connection`], for as long as that exists.
pub(super) struct Inbox(Weak<Mutex<State>>);

impl Inbox {
    pub fn is_open(&self) -> bool {
        self.0.strong_count() > 0
    }

    /// Fails if the event violates the protocol.
    pub fn deliver(&self, event: ConnectionEvent) -> Result<(), &'static str> {
        let Some(state) = self.0.upgrade() else { return Ok(()) };
        let state = &mut *state.lock().unwrap();
        match event {
            ConnectionEvent::Data { bytes } => {
                let in_flight = state.unread.len() + state.unacknowledged + bytes.len();
                if in_flight > UPLOAD_WINDOW_BYTES {
                    return Err("the guest sent more bytes than a connection's window allows");
                }
                state.unread.extend(&bytes);
            }
            ConnectionEvent::Ack { count } => {
                state.credit += count as usize;
                if state.credit > DOWNLOAD_WINDOW_BYTES {
                    return Err("the guest acknowledged bytes that a connection never sent");
                }
            }
            ConnectionEvent::Finish => state.has_client_finished = true,
            ConnectionEvent::Close | ConnectionEvent::Reset => state.reset.cancel(),
        }
        for waker in [state.reader.take(), state.writer.take()].into_iter().flatten() {
            waker.wake();
        }
        Ok(())
    }
}

impl Connection {
    pub(super) fn new(id: u64, outbox: Outbox) -> (Self, Inbox) {
        let state = Arc::new(Mutex::new(State {
            unread: VecDeque::new(),
            unacknowledged: 0,
            credit: DOWNLOAD_WINDOW_BYTES,
            has_client_finished: false,
            reset: CancellationToken::new(),
            reader: None,
            writer: None,
        }));
        let inbox = Inbox(Arc::downgrade(&state));
        (Self { id, state, outbox }, inbox)
    }

    /// Completes when the client has reset the connection, or the sandbox is gone.
    pub(super) fn on_reset(&self) -> impl Future<Output = ()> + use<> {
        self.state.lock().unwrap().reset.clone().cancelled_owned()
    }

    /// Ends the connection so that the client gets an error, and not the end of the stream.
    pub(super) fn reset(self) {
        self.send(ConnectionEvent::Reset);
    }

    fn send(&self, event: ConnectionEvent) {
        self.outbox.send_traffic(TunnelEvent::Connection { id: self.id, event });
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let state = &mut *self.state.lock().unwrap();
        if state.unread.is_empty() && !state.has_client_finished {
            if state.reset.is_cancelled() {
                return Poll::Ready(Err(ErrorKind::ConnectionReset.into()));
            }
            state.reader = Some(context.waker().clone());
            return Poll::Pending;
        }
        let (bytes, _) = state.unread.as_slices();
        let count = bytes.len().min(buffer.remaining());
        buffer.put_slice(&bytes[..count]);
        state.unread.drain(..count);
        state.unacknowledged += count;
        if state.unacknowledged >= UPLOAD_WINDOW_BYTES / 4 {
            let count = std::mem::take(&mut state.unacknowledged) as u32;
            self.send(ConnectionEvent::Ack { count });
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let mut state = self.state.lock().unwrap();
        if state.reset.is_cancelled() {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        if state.credit == 0 {
            state.writer = Some(context.waker().clone());
            return Poll::Pending;
        }
        let count = bytes.len().min(state.credit).min(DATA_BYTES);
        state.credit -= count;
        drop(state);
        self.send(ConnectionEvent::Data { bytes: bytes[..count].into() });
        Poll::Ready(Ok(count))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.send(ConnectionEvent::Finish);
        Poll::Ready(Ok(()))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.send(ConnectionEvent::Close);
    }
}
