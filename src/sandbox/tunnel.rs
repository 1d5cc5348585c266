//! The runner's end of the connections to a sandbox's tunnelled port.

use crate::guest::protocol::{Request, Traffic};
use crate::guest::wire;
use std::collections::HashMap;
use std::io::{self, Cursor};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

/// What a sandbox may have sent that is not read yet. Past it, the sender's connection is closed.
const MAX_UNREAD_BYTES: usize = 128 << 20;
/// What a chunk or a connection counts for, beside its bytes.
const OVERHEAD_BYTES: usize = 256;
const MAX_CONNECTIONS: usize = 1024;
const MAX_WRITE_BYTES: usize = 1 << 20;

type Frames = mpsc::UnboundedSender<Vec<u8>>;
type Chunk = (Cursor<Vec<u8>>, OwnedSemaphorePermit);

pub struct Connection {
    id: u32,
    incoming: mpsc::UnboundedReceiver<Chunk>,
    current: Option<Chunk>,
    to_guest: Frames,
    _room: OwnedSemaphorePermit,
}

/// Hands the guest's traffic to the connection that it is for.
pub(super) struct Switchboard {
    accepted: mpsc::UnboundedSender<Connection>,
    open: HashMap<u32, mpsc::UnboundedSender<Chunk>>,
    room: Arc<Semaphore>,
    to_guest: Frames,
}

impl Switchboard {
    pub fn new(to_guest: Frames) -> (Self, mpsc::UnboundedReceiver<Connection>) {
        let (accepted, connections) = mpsc::unbounded_channel();
        let room = Arc::new(Semaphore::new(MAX_UNREAD_BYTES));
        (Self { accepted, open: HashMap::new(), room, to_guest }, connections)
    }

    pub fn route(&mut self, traffic: Traffic) {
        let take = |bytes: usize| {
            let count = u32::try_from(bytes + OVERHEAD_BYTES).ok()?;
            self.room.clone().try_acquire_many_owned(count).ok()
        };
        match traffic {
            Traffic::Open { id } => {
                let Some(room) = take(0).filter(|_| self.open.len() < MAX_CONNECTIONS) else {
                    return;
                };
                let (sender, incoming) = mpsc::unbounded_channel();
                self.open.insert(id, sender);
                let to_guest = self.to_guest.clone();
                let _ = self.accepted.send(Connection {
                    id,
                    incoming,
                    current: None,
                    to_guest,
                    _room: room,
                });
            }
            Traffic::Data { id, bytes } => match self.open.get(&id).zip(take(bytes.len())) {
                Some((connection, room)) => drop(connection.send((Cursor::new(bytes), room))),
                None => drop(self.open.remove(&id)),
            },
            Traffic::Close { id } => drop(self.open.remove(&id)),
        }
    }
}

impl Connection {
    fn send(&self, traffic: Traffic) -> io::Result<()> {
        let frame = wire::encode(&Request::Tunnel { traffic });
        self.to_guest.send(frame).map_err(|_| io::ErrorKind::BrokenPipe.into())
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
        let sent = self.send(Traffic::Data { id: self.id, bytes: bytes.into() });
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
        let _ = self.send(Traffic::Close { id: self.id });
    }
}
