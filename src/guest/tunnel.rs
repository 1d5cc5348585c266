//! A loopback port whose connections are forwarded to the runner.

use super::protocol::TunnelEvent;
use super::sys::{self, PollFd};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

/// Further connections wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 256;
const READ_BYTES: usize = 256 << 10;
/// The side that closes first leaves an entry in TIME_WAIT, and a sandbox with one can't be reused.
/// So the client gets this long to close first, and is then answered with a reset, which leaves
/// none.
const CLOSE_DELAY: Duration = Duration::from_millis(100);

struct Connection {
    id: u32,
    socket: TcpStream,
    unsent: Vec<u8>,
    sent: usize,
    /// The runner has no more to send.
    is_closing: bool,
    shut_at: Option<Instant>,
}

pub struct Tunnel {
    listener: TcpListener,
    connections: Vec<Connection>,
    next_id: u32,
    buffer: Vec<u8>,
}

impl Connection {
    fn is_writing(&self) -> bool {
        self.sent < self.unsent.len()
    }

    /// Returns whether the connection is still open.
    fn write_some(&mut self) -> bool {
        if self.is_writing() {
            match self.socket.write(&self.unsent[self.sent..]) {
                Ok(count) => self.sent += count,
                Err(error) => return error.kind() == ErrorKind::WouldBlock,
            }
        }
        if !self.is_writing() {
            self.unsent = Vec::new();
            self.sent = 0;
            self.shut_at = self.is_closing.then(|| Instant::now() + CLOSE_DELAY);
        }
        true
    }
}

impl Tunnel {
    pub fn open() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener, connections: Vec::new(), next_id: 0, buffer: vec![0; READ_BYTES] })
    }

    pub fn port(&self) -> io::Result<u16> {
        Ok(self.listener.local_addr()?.port())
    }

    /// A client that does not read is not read from, so its responses do not accumulate.
    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd> {
        let has_room = self.connections.len() < MAX_CONNECTIONS;
        let listener = (if has_room { self.listener.as_raw_fd() } else { -1 }, sys::POLLIN);
        let sockets = self.connections.iter().map(|connection| {
            let events = if connection.is_writing() { sys::POLLOUT } else { sys::POLLIN };
            (connection.socket.as_raw_fd(), events)
        });
        sockets.chain([listener]).map(|(fd, events)| PollFd { fd, events, returned: 0 })
    }

    pub fn due(&self) -> Option<Instant> {
        self.connections.iter().filter_map(|connection| connection.shut_at).min()
    }

    /// Handles the sockets that are ready, and passes traffic for the runner to `send`. `polled` is
    /// the result of polling `poll_fds`.
    pub fn pump(&mut self, polled: &[PollFd], mut send: impl FnMut(TunnelEvent)) {
        let mut ready = polled.iter().map(|fd| fd.returned != 0);
        self.connections.retain_mut(|connection| {
            let id = connection.id;
            if connection.shut_at.is_some_and(|time| time <= Instant::now()) {
                connection.shut_at = None;
                let _ = connection.socket.shutdown(Shutdown::Write);
            }
            let is_open = match ready.next() {
                Some(true) if connection.is_writing() => connection.write_some(),
                Some(true) => match connection.socket.read(&mut self.buffer) {
                    Ok(0) => false,
                    Ok(count) => {
                        send(TunnelEvent::Data { id, bytes: self.buffer[..count].into() });
                        true
                    }
                    Err(error) => error.kind() == ErrorKind::WouldBlock,
                },
                _ => true,
            };
            if !is_open {
                send(TunnelEvent::Close { id });
            }
            is_open
        });
        if ready.next() == Some(true)
            && let Ok(id) = self.accept()
        {
            send(TunnelEvent::Open { id });
        }
    }

    fn accept(&mut self) -> io::Result<u32> {
        let (socket, _) = self.listener.accept()?;
        socket.set_nonblocking(true)?;
        socket.set_nodelay(true)?;
        sys::reset_on_close(&socket)?;
        self.next_id = self.next_id.wrapping_add(1);
        let id = self.next_id;
        self.connections.push(Connection {
            id,
            socket,
            unsent: Vec::new(),
            sent: 0,
            is_closing: false,
            shut_at: None,
        });
        Ok(id)
    }

    /// Delivers the runner's traffic. A connection that is broken is dropped at the next poll.
    pub fn deliver(&mut self, traffic: TunnelEvent) {
        let (TunnelEvent::Open { id } | TunnelEvent::Data { id, .. } | TunnelEvent::Close { id }) =
            traffic;
        let Some(connection) = self.connections.iter_mut().find(|it| it.id == id) else { return };
        match traffic {
            TunnelEvent::Data { bytes, .. } => connection.unsent.extend(bytes),
            _ => connection.is_closing = true,
        }
        connection.write_some();
    }
}
