//! One TCP connection whose bytes the guest relays to and from the runner.

use super::protocol::{ConnectionEvent, DOWNLOAD_WINDOW_BYTES, UPLOAD_WINDOW_BYTES};
use super::sys::{self, PollFd};
use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

/// The side that closes first leaves an entry in TIME_WAIT, and a sandbox with one can't be reused.
/// So a client of the tunnel's port gets this long to close first, and is then answered with a
/// reset, which leaves none.
const CLOSE_DELAY: Duration = Duration::from_millis(100);
/// A client that has exited looks like one that has only finished sending, until it is probed.
const KEEPALIVE_SECONDS: i32 = 20;

pub struct Connection {
    pub id: u64,
    /// The client connected to another host, and not to the tunnel's port.
    pub is_redirected: bool,
    socket: TcpStream,
    /// The runner's bytes that the socket has not taken yet.
    unwritten: VecDeque<Vec<u8>>,
    /// How much of the first of them is written.
    offset: usize,
    /// Bytes that are written, and not yet acknowledged to the runner.
    unacknowledged: usize,
    /// How many more bytes the runner accepts.
    credit: usize,
    has_client_finished: bool,
    has_runner_finished: bool,
    /// The runner reads no more, so the client's bytes are dropped.
    has_runner_closed: bool,
    ends_with_reset: bool,
    shut_at: Option<Instant>,
    is_shut: bool,
    is_broken: bool,
}

impl Connection {
    pub fn new(id: u64, socket: TcpStream, is_redirected: bool) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        socket.set_nodelay(true)?;
        Ok(Self {
            id,
            is_redirected,
            socket,
            unwritten: VecDeque::new(),
            offset: 0,
            unacknowledged: 0,
            credit: UPLOAD_WINDOW_BYTES,
            has_client_finished: false,
            has_runner_finished: false,
            has_runner_closed: false,
            ends_with_reset: !is_redirected,
            shut_at: None,
            is_shut: false,
            is_broken: false,
        })
    }

    /// Passes on the end of the stream at once, for a sandbox that is never reused.
    pub fn close_normally(&mut self) {
        self.ends_with_reset = false;
    }

    fn wants_to_read(&self) -> bool {
        !self.has_client_finished && (self.credit > 0 || self.has_runner_closed)
    }

    pub fn poll_fd(&self) -> PollFd {
        let read = if self.wants_to_read() { sys::POLLIN } else { 0 };
        let write = if self.unwritten.is_empty() { 0 } else { sys::POLLOUT };
        // Once both sides have shut down, `poll` reports a hangup even if bytes are unread.
        let fd = if self.is_shut && read == 0 { -1 } else { self.socket.as_raw_fd() };
        PollFd { fd, events: read | write, returned: 0 }
    }

    pub fn due(&self) -> Option<Instant> {
        self.shut_at
    }

    /// Whether nothing is left to do, so that the connection can be dropped.
    pub fn has_ended(&self) -> bool {
        self.is_broken
            || (self.has_client_finished && self.has_runner_finished && self.unwritten.is_empty())
    }

    /// Handles the result of polling `poll_fd`, and passes events for the runner to `send`.
    pub fn pump(&mut self, polled: &PollFd, buffer: &mut [u8], send: impl FnMut(ConnectionEvent)) {
        if self.shut_at.is_some_and(|time| time <= Instant::now()) {
            self.shut_at = None;
            self.is_shut = true;
            let _ = self.socket.shutdown(Shutdown::Write);
        }
        if polled.returned != 0 {
            self.reset_on_error(send, |connection, send| {
                // With no events to wait for, `poll` returns only for a reset.
                if polled.events == 0 {
                    return Err(ErrorKind::ConnectionReset.into());
                }
                connection.write(send)?;
                connection.read(buffer, send)
            });
        }
    }

    /// Handles an event from the runner.
    pub fn deliver(&mut self, event: ConnectionEvent, send: impl FnMut(ConnectionEvent)) {
        match event {
            ConnectionEvent::Data { bytes } => self.unwritten.push_back(bytes),
            ConnectionEvent::Ack { count } => self.credit += count as usize,
            ConnectionEvent::Finish => self.has_runner_finished = true,
            ConnectionEvent::Close => {
                self.has_runner_finished = true;
                self.has_runner_closed = true;
            }
            ConnectionEvent::Reset => {
                self.is_broken = true;
                return;
            }
        }
        self.reset_on_error(send, Self::write);
    }

    fn reset_on_error<S: FnMut(ConnectionEvent)>(
        &mut self,
        mut send: S,
        work: impl FnOnce(&mut Self, &mut S) -> io::Result<()>,
    ) {
        if work(self, &mut send).is_err() {
            self.is_broken = true;
            send(ConnectionEvent::Reset);
        }
    }

    fn read(
        &mut self,
        buffer: &mut [u8],
        send: &mut impl FnMut(ConnectionEvent),
    ) -> io::Result<()> {
        if !self.wants_to_read() {
            return Ok(());
        }
        let room =
            if self.has_runner_closed { buffer.len() } else { self.credit.min(buffer.len()) };
        match self.socket.read(&mut buffer[..room]) {
            Ok(0) => {
                self.has_client_finished = true;
                send(ConnectionEvent::Finish);
                sys::keep_alive(&self.socket, KEEPALIVE_SECONDS)?;
            }
            Ok(_) if self.has_runner_closed => {}
            Ok(count) => {
                self.credit -= count;
                send(ConnectionEvent::Data { bytes: buffer[..count].into() });
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn write(&mut self, send: &mut impl FnMut(ConnectionEvent)) -> io::Result<()> {
        while let Some(bytes) = self.unwritten.front() {
            let count = match self.socket.write(&bytes[self.offset..]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                written => written?,
            };
            // The client is waiting for these bytes, and a reset could discard them.
            if self.has_client_finished {
                self.ends_with_reset = false;
            }
            self.unacknowledged += count;
            self.offset += count;
            if self.offset == bytes.len() {
                self.unwritten.pop_front();
                self.offset = 0;
            }
        }
        if self.unacknowledged >= DOWNLOAD_WINDOW_BYTES / 4 {
            send(ConnectionEvent::Ack { count: std::mem::take(&mut self.unacknowledged) as u32 });
        }
        if self.has_runner_finished && self.unwritten.is_empty() && !self.is_shut {
            let delay = if self.ends_with_reset { CLOSE_DELAY } else { Duration::ZERO };
            self.shut_at.get_or_insert(Instant::now() + delay);
        }
        Ok(())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.is_broken || self.ends_with_reset {
            let _ = sys::reset_on_close(&self.socket);
        }
    }
}
