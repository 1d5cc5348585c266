//! The runner's end of the connections to a sandbox's tunnelled port.

use super::channel::Outbox;
use crate::guest::protocol::{NO_REQUEST, Request, TunnelEvent};
use std::collections::HashMap;
use std::io::{self, Cursor};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

/// The limit on a sandbox's unread bytes. A connection that exceeds it is closed.
const MAX_UNREAD_BYTES: usize = 128 << 20;
/// What a chunk or a connection counts for, in addition to its bytes.
const OVERHEAD_BYTES: usize = 256;
const MAX_CONNECTIONS: usize = 1024;
const MAX_WRITE_BYTES: usize = 1 << 20;

type Chunk = (Cursor<Vec<u8>>, OwnedSemaphorePermit);

/// A connection that a process in the sandbox made to the tunnel.
pub struct Connection {
    id: u32,
    incoming: mpsc::UnboundedReceiver<Chunk>,
    current: Option<Chunk>,
    to_guest: Outbox,
    _permit: OwnedSemaphorePermit,
}

/// Routes the guest's tunnel traffic to its connection.
pub(super) struct TunnelRouter {
    accepted: mpsc::UnboundedSender<Connection>,
    open: HashMap<u32, mpsc::UnboundedSender<Chunk>>,
    capacity: Arc<Semaphore>,
    to_guest: Outbox,
}

impl TunnelRouter {
    pub fn new(to_guest: Outbox) -> (Self, mpsc::UnboundedReceiver<Connection>) {
        let (accepted, connections) = mpsc::unbounded_channel();
        let capacity = Arc::new(Semaphore::new(MAX_UNREAD_BYTES));
        (Self { accepted, open: HashMap::new(), capacity, to_guest }, connections)
    }

    pub fn route(&mut self, traffic: TunnelEvent) {
        let reserve = |bytes: usize| {
            let count = u32::try_from(bytes + OVERHEAD_BYTES).ok()?;
            self.capacity.clone().try_acquire_many_owned(count).ok()
        };
        match traffic {
            TunnelEvent::Open { id } => {
                if self.open.len() >= MAX_CONNECTIONS {
                    return;
                }
                let Some(permit) = reserve(0) else { return };
                let (sender, incoming) = mpsc::unbounded_channel();
                self.open.insert(id, sender);
                let to_guest = self.to_guest.clone();
                let _ = self.accepted.send(Connection {
                    id,
                    incoming,
                    current: None,
                    to_guest,
                    _permit: permit,
                });
            }
            TunnelEvent::Data { id, bytes } => {
                if let Some(connection) = self.open.get(&id)
                    && let Some(permit) = reserve(bytes.len())
                {
                    let _ = connection.send((Cursor::new(bytes), permit));
                } else {
                    self.open.remove(&id);
                }
            }
            TunnelEvent::Close { id } => {
                self.open.remove(&id);
            }
        }
    }
}

impl Connection {
    fn send(&self, traffic: TunnelEvent) -> io::Result<()> {
        let was_sent = self.to_guest.notify(NO_REQUEST, Request::Tunnel { traffic });
        if was_sent { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.current.is_none() {
            self.current = ready!(self.incoming.poll_recv(context));
        }
        let Some((bytes, _)) = &mut self.current else { return Poll::Ready(Ok(())) };
        let read = Pin::new(&mut *bytes).poll_read(context, buffer);
        if bytes.position() == bytes.get_ref().len() as u64 {
            self.current = None;
        }
        read
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let bytes = &bytes[..bytes.len().min(MAX_WRITE_BYTES)];
        let sent = self.send(TunnelEvent::Data { id: self.id, bytes: bytes.into() });
        Poll::Ready(sent.map(|()| bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let _ = self.send(TunnelEvent::Close { id: self.id });
    }
}
