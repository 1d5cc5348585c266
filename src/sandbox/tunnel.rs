//! Routes the connections and the DNS queries that a guest relays.

use super::connection::{Connection, Inbox};
use super::outbox::Outbox;
use crate::guest::protocol::{
    self, ConnectionEvent, MAX_DNS_BYTES, OUTGOING, RequestId, TunnelEvent,
};
use std::collections::HashMap;
use std::net::SocketAddrV4;
use tokio::sync::mpsc;

/// The limit for the tunnel's port, and for the network. It is above the guest's, because the
/// runner's end of a connection can outlive the client's.
const MAX_CONNECTIONS: usize = 2 * protocol::MAX_CONNECTIONS;
/// Further queries are dropped, and their clients ask again.
const MAX_QUEUED_QUERIES: usize = 256;
const UNSOLICITED: &str = "the guest relayed traffic that was not asked for";

/// A DNS query that came over UDP, and the address of its client.
pub(super) type DnsQuery = (Vec<u8>, SocketAddrV4);

/// The outgoing traffic of a sandbox with a network.
pub(super) struct NetworkTraffic {
    /// Each with the address that its client connected to.
    pub connections: mpsc::UnboundedReceiver<(Connection, SocketAddrV4)>,
    pub queries: mpsc::Receiver<DnsQuery>,
    pub outbox: Outbox,
}

pub(super) struct TunnelRouter {
    outbox: Outbox,
    to_port: Option<mpsc::UnboundedSender<Connection>>,
    to_network: Option<mpsc::UnboundedSender<(Connection, SocketAddrV4)>>,
    queries: Option<mpsc::Sender<DnsQuery>>,
    port_inboxes: HashMap<u64, Inbox>,
    network_inboxes: HashMap<u64, Inbox>,
    outgoing_inboxes: HashMap<u64, Inbox>,
}

impl TunnelRouter {
    pub fn new(outbox: Outbox) -> Self {
        Self {
            outbox,
            to_port: None,
            to_network: None,
            queries: None,
            port_inboxes: HashMap::new(),
            network_inboxes: HashMap::new(),
            outgoing_inboxes: HashMap::new(),
        }
    }

    /// Receives the connections that are made to the tunnel's port from now on.
    pub fn port_connections(&mut self) -> mpsc::UnboundedReceiver<Connection> {
        let (sender, connections) = mpsc::unbounded_channel();
        self.to_port = Some(sender);
        connections
    }

    pub fn network_traffic(&mut self) -> NetworkTraffic {
        let (connection_sender, connections) = mpsc::unbounded_channel();
        let (query_sender, queries) = mpsc::channel(MAX_QUEUED_QUERIES);
        self.to_network = Some(connection_sender);
        self.queries = Some(query_sender);
        NetworkTraffic { connections, queries, outbox: self.outbox.clone() }
    }

    /// The runner's end of the connection that the `Connect` request with this id opens.
    pub fn add_outgoing(&mut self, request: RequestId) -> Connection {
        let (connection, inbox) = Connection::new(request | OUTGOING, self.outbox.clone());
        self.outgoing_inboxes.retain(|_, inbox| inbox.is_open());
        self.outgoing_inboxes.insert(request | OUTGOING, inbox);
        connection
    }

    /// Fails if the traffic violates the protocol.
    pub fn route(&mut self, traffic: TunnelEvent) -> Result<(), &'static str> {
        if self.outbox.is_full() {
            self.reset_connections();
            return Ok(());
        }
        match traffic {
            TunnelEvent::Open { id, destination: None } => {
                let accepted = self.to_port.as_ref().ok_or(UNSOLICITED)?;
                if let Some(connection) = open(id, &mut self.port_inboxes, &self.outbox)? {
                    let _ = accepted.send(connection);
                }
            }
            TunnelEvent::Open { id, destination: Some(destination) } => {
                let accepted = self.to_network.as_ref().ok_or(UNSOLICITED)?;
                if let Some(connection) = open(id, &mut self.network_inboxes, &self.outbox)? {
                    let _ = accepted.send((connection, destination));
                }
            }
            TunnelEvent::Connection { id, event } => {
                let inboxes = [&self.port_inboxes, &self.network_inboxes, &self.outgoing_inboxes];
                if let Some(inbox) = inboxes.iter().find_map(|inboxes| inboxes.get(&id)) {
                    inbox.deliver(event)?;
                }
            }
            TunnelEvent::Dns { client, message } => {
                let queries = self.queries.as_ref().ok_or(UNSOLICITED)?;
                if message.len() > MAX_DNS_BYTES {
                    return Err("the guest relayed a DNS query that is too long");
                }
                let _ = queries.try_send((message, client));
            }
        }
        Ok(())
    }

    /// Resets every connection, and ends the streams of new ones.
    pub fn close(&mut self) {
        self.reset_connections();
        *self = Self::new(self.outbox.clone());
    }

    fn reset_connections(&mut self) {
        let inboxes =
            [&mut self.port_inboxes, &mut self.network_inboxes, &mut self.outgoing_inboxes];
        for (_, inbox) in inboxes.into_iter().flat_map(HashMap::drain) {
            let _ = inbox.deliver(ConnectionEvent::Reset);
        }
    }
}

/// Adds a connection to `inboxes`, or resets it if they are full.
fn open(
    id: u64,
    inboxes: &mut HashMap<u64, Inbox>,
    outbox: &Outbox,
) -> Result<Option<Connection>, &'static str> {
    inboxes.retain(|_, inbox| inbox.is_open());
    if inboxes.contains_key(&id) {
        return Err("the guest opened two connections with one id");
    }
    let (connection, inbox) = Connection::new(id, outbox.clone());
    if inboxes.len() >= MAX_CONNECTIONS {
        connection.reset();
        return Ok(None);
    }
    inboxes.insert(id, inbox);
    Ok(Some(connection))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::guest::protocol::{DOWNLOAD_WINDOW_BYTES, UPLOAD_WINDOW_BYTES};
    use futures_util::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    const OPEN: TunnelEvent = TunnelEvent::Open { id: 1, destination: None };

    fn router() -> TunnelRouter {
        TunnelRouter::new(Outbox::new().0)
    }

    fn router_with_connection() -> (TunnelRouter, Connection) {
        let mut router = router();
        let mut connections = router.port_connections();
        router.route(OPEN).unwrap();
        (router, connections.try_recv().unwrap())
    }

    fn event(event: ConnectionEvent) -> TunnelEvent {
        TunnelEvent::Connection { id: 1, event }
    }

    #[test]
    fn a_sandbox_without_a_network_cannot_ask_for_a_connection() {
        let destination = Some("203.0.113.1:80".parse().unwrap());
        assert_eq!(router().route(TunnelEvent::Open { id: 1, destination }), Err(UNSOLICITED));
    }

    #[test]
    fn data_beyond_the_window_is_rejected() {
        let (mut router, _connection) = router_with_connection();
        let data = |count| event(ConnectionEvent::Data { bytes: vec![0; count] });
        router.route(data(UPLOAD_WINDOW_BYTES)).unwrap();
        assert!(router.route(data(1)).unwrap_err().contains("window"));
    }

    #[test]
    fn an_acknowledgement_of_unsent_bytes_is_rejected() {
        let (mut router, _connection) = router_with_connection();
        assert!(router.route(event(ConnectionEvent::Ack { count: 1 })).is_err());
    }

    #[test]
    fn a_repeated_id_is_rejected() {
        let (mut router, _connection) = router_with_connection();
        assert!(router.route(OPEN).unwrap_err().contains("one id"));
    }

    #[test]
    fn connections_are_bounded() {
        let mut router = router();
        let connections = router.port_connections();
        for id in 0..3 * MAX_CONNECTIONS as u64 {
            router.route(TunnelEvent::Open { id, destination: None }).unwrap();
        }
        assert_eq!(connections.len(), MAX_CONNECTIONS);
    }

    #[tokio::test]
    async fn writing_waits_for_an_acknowledgement() {
        let (mut router, mut connection) = router_with_connection();
        connection.write_all(&vec![0; DOWNLOAD_WINDOW_BYTES]).await.unwrap();
        assert!(connection.write(b"more").now_or_never().is_none());
        router.route(event(ConnectionEvent::Ack { count: 3 })).unwrap();
        assert_eq!(connection.write(b"more").await.unwrap(), 3);
    }

    #[tokio::test]
    async fn closing_the_stream_fails_a_read() {
        let (mut router, mut connection) = router_with_connection();
        router.close();
        assert!(connection.read_u8().await.is_err());
    }
}
