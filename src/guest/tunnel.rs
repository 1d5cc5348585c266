//! The traffic that the guest relays to the runner: connections to a loopback port, those that the
//! runner asked for, and in a sandbox with a network, all outgoing connections and DNS queries.

use super::connection::Connection;
use super::protocol::{
    Cause, ConnectionEvent, DATA_BYTES, MAX_CONNECTIONS, MAX_DNS_BYTES, NO_REQUEST, OUTGOING,
    Reply, RequestId, TunnelEvent,
};
use super::redirect::Redirect;
use super::sys::{self, PollFd};
use super::transport::Transport;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::time::Instant;

#[derive(Default)]
pub struct Tunnel {
    port: Option<TcpListener>,
    redirect: Option<Redirect>,
    connections: Vec<Connection>,
    /// The `Connect` requests that have no reply yet.
    connecting: Vec<(RequestId, TcpStream)>,
    last_id: u64,
    /// How many connections have had 127.0.0.1 at both ends.
    pub local_connections: u64,
    /// Allocated with the first connection.
    buffer: Vec<u8>,
}

fn send(transport: &mut Transport, traffic: TunnelEvent) {
    transport.send(NO_REQUEST, Reply::Tunnel { traffic });
}

fn sender(transport: &mut Transport, id: u64) -> impl FnMut(ConnectionEvent) {
    move |event| send(transport, TunnelEvent::Connection { id, event })
}

fn refusal(error: io::Error) -> Reply {
    Reply::Refused { cause: Cause::Other, message: error.to_string() }
}

impl Tunnel {
    pub fn new(redirect: Option<Redirect>) -> Self {
        Self { redirect, ..Self::default() }
    }

    /// Listens on a new loopback port, and returns its number.
    pub fn open_port(&mut self, transport: &mut Transport) -> io::Result<u16> {
        self.close_port(transport);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        Ok(self.port.insert(listener).local_addr()?.port())
    }

    /// Closes the port and the connections to it.
    pub fn close_port(&mut self, transport: &mut Transport) {
        self.port = None;
        self.reset_where(|it| !it.is_redirected && it.id & OUTGOING == 0, transport);
    }

    /// Starts a connection for the runner. `pump` replies to the request.
    pub fn connect(&mut self, id: RequestId, address: SocketAddr) -> io::Result<()> {
        self.connecting.push((id, sys::start_connecting(address)?));
        Ok(())
    }

    /// Closes the connections that the runner asked for.
    pub fn close_outgoing(&mut self, transport: &mut Transport) {
        for (id, _) in self.connecting.drain(..) {
            transport.send(id, refusal(io::ErrorKind::ConnectionAborted.into()));
        }
        self.reset_where(|it| it.id & OUTGOING != 0, transport);
    }

    fn reset_where(&mut self, is_closed: fn(&Connection) -> bool, transport: &mut Transport) {
        for connection in self.connections.extract_if(.., |it| is_closed(it)) {
            sender(transport, connection.id)(ConnectionEvent::Reset);
        }
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd> {
        // Each listener has its own limit, so that downloads can't block the model's port.
        let redirected = self.connections.iter().filter(|it| it.is_redirected).count();
        let outgoing = self.connections.iter().filter(|it| it.id & OUTGOING != 0).count();
        let to_port = self.connections.len() - redirected - outgoing;
        let redirect = self.redirect.as_ref();
        let sockets = [
            self.port.as_ref().filter(|_| to_port < MAX_CONNECTIONS).map(AsRawFd::as_raw_fd),
            redirect.filter(|_| redirected < MAX_CONNECTIONS).map(|it| it.tcp.as_raw_fd()),
            redirect.map(|it| it.dns.as_raw_fd()),
        ];
        let readable =
            |fd: Option<_>| PollFd { fd: fd.unwrap_or(-1), events: sys::POLLIN, returned: 0 };
        let writable = |(_, socket): &(_, TcpStream)| PollFd {
            fd: socket.as_raw_fd(),
            events: sys::POLLOUT,
            returned: 0,
        };
        let connections = self.connections.iter().map(Connection::poll_fd);
        sockets
            .map(readable)
            .into_iter()
            .chain(self.connecting.iter().map(writable))
            .chain(connections)
    }

    pub fn due(&self) -> Option<Instant> {
        self.connections.iter().filter_map(Connection::due).min()
    }

    /// Handles the sockets that are ready. `polled` is the result of polling `poll_fds`.
    pub fn pump(&mut self, polled: &[PollFd], transport: &mut Transport) {
        let [port, redirected, dns, rest @ ..] = polled else { return };
        let (connecting, connections) = rest.split_at(self.connecting.len());
        for (connection, polled) in self.connections.iter_mut().zip(connections) {
            connection.pump(polled, &mut self.buffer, sender(transport, connection.id));
        }
        self.connections.retain(|connection| !connection.has_ended());
        for (index, _) in connecting.iter().enumerate().rev().filter(|(_, it)| it.returned != 0) {
            let (id, socket) = self.connecting.remove(index);
            let reply = self.finish_connecting(id, socket).map_or_else(refusal, |()| Reply::Done);
            transport.send(id, reply);
        }
        // A client that gave up before it was accepted is no error of the guest's.
        if port.returned != 0
            && let Some(Ok((socket, _))) = self.port.as_ref().map(TcpListener::accept)
        {
            self.add_connection(socket, None, transport);
        }
        if redirected.returned != 0
            && let Some(Ok((socket, destination))) = self.redirect.as_ref().map(Redirect::accept)
        {
            self.add_connection(socket, Some(destination), transport);
        }
        if dns.returned != 0 {
            self.forward_dns_query(transport);
        }
    }

    fn add_connection(
        &mut self,
        socket: TcpStream,
        destination: Option<SocketAddrV4>,
        transport: &mut Transport,
    ) {
        self.last_id += 1;
        self.count_if_local(&socket);
        if let Ok(connection) = Connection::new(self.last_id, socket, destination.is_some()) {
            self.track(connection);
            send(transport, TunnelEvent::Open { id: self.last_id, destination });
        }
    }

    fn finish_connecting(&mut self, id: RequestId, socket: TcpStream) -> io::Result<()> {
        if let Some(error) = socket.take_error()? {
            return Err(error);
        }
        self.count_if_local(&socket);
        let mut connection = Connection::new(id | OUTGOING, socket, false)?;
        if self.redirect.is_some() {
            connection.close_normally();
        }
        self.track(connection);
        Ok(())
    }

    fn count_if_local(&mut self, socket: &TcpStream) {
        let is_local =
            |end: io::Result<SocketAddr>| end.is_ok_and(|it| it.ip() == Ipv4Addr::LOCALHOST);
        self.local_connections +=
            u64::from(is_local(socket.local_addr()) && is_local(socket.peer_addr()));
    }

    fn track(&mut self, connection: Connection) {
        self.connections.push(connection);
        if self.buffer.is_empty() {
            self.buffer.resize(DATA_BYTES, 0);
            sys::keep_freed_memory();
        }
    }

    fn forward_dns_query(&self, transport: &mut Transport) {
        let mut message = [0; MAX_DNS_BYTES];
        if let Some(redirect) = &self.redirect
            && let Ok((length, SocketAddr::V4(client))) = redirect.dns.recv_from(&mut message)
        {
            send(transport, TunnelEvent::Dns { client, message: message[..length].into() });
        }
    }

    /// Delivers the runner's traffic.
    pub fn deliver(&mut self, traffic: TunnelEvent, transport: &mut Transport) {
        match traffic {
            TunnelEvent::Connection { id, event } => {
                let Some(index) = self.connections.iter().position(|it| it.id == id) else {
                    return;
                };
                self.connections[index].deliver(event, sender(transport, id));
                if self.connections[index].has_ended() {
                    self.connections.remove(index);
                }
            }
            TunnelEvent::Dns { client, message } => {
                if let Some(redirect) = &self.redirect {
                    let _ = redirect.dns.send_to(&message, client);
                }
            }
            TunnelEvent::Open { .. } => {}
        }
    }
}
