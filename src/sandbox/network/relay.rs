//! Serves the DNS queries and the connections that one sandbox's guest relays.

use super::NetworkRules;
use super::config::{Network, normalize_name};
use super::dns::{Answer, Query};
use super::forward::{Forwarder, Target};
use super::http::{self, ProxyRequest};
use super::log::{NetworkLog, Outcome};
use super::resolver::Resolver;
use crate::guest::protocol::{DNS_PORT, MAX_DNS_BYTES, PROXY_DESTINATION, TunnelEvent};
use crate::sandbox::connection::Connection;
use crate::sandbox::group::Peers;
use crate::sandbox::tunnel::NetworkTraffic;
use anyhow::{Context, Result, ensure};
use std::net::SocketAddrV4;
use std::sync::Arc;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

const MAX_PENDING_QUERIES: usize = 256;

/// Serves a sandbox's traffic until it is dropped.
pub struct Relay {
    forwarder: Arc<Forwarder>,
    _task: AbortOnDropHandle<()>,
}

impl Relay {
    pub(in crate::sandbox) fn start(rules: NetworkRules, traffic: NetworkTraffic) -> Self {
        let forwarder = Arc::new(Forwarder::new(Resolver::new(rules)));
        let task = tokio::spawn(serve(forwarder.clone(), traffic));
        Self { forwarder, _task: AbortOnDropHandle::new(task) }
    }

    /// Replaces the network. A connection ends unless the new one allows all that its own did.
    pub fn set_network(&self, network: Network) {
        self.forwarder.resolver.set_network(network);
    }

    /// Lets the sandbox reach the other members of its group, whatever its network.
    pub(in crate::sandbox) fn set_peers(&self, peers: Peers) {
        let _ = self.forwarder.peers.set(peers);
    }

    /// The hosts that the sandbox has tried to reach since the last call.
    pub fn take_log(&self) -> NetworkLog {
        self.forwarder.take_log()
    }
}

async fn serve(forwarder: Arc<Forwarder>, mut traffic: NetworkTraffic) {
    let mut connections = JoinSet::new();
    let mut queries = JoinSet::new();
    loop {
        let has_room = queries.len() < MAX_PENDING_QUERIES;
        tokio::select! {
            accepted = traffic.connections.recv() => {
                let Some((connection, destination)) = accepted else { return };
                connections.spawn(serve_connection(forwarder.clone(), connection, destination));
            }
            Some((query, client)) = traffic.queries.recv(), if has_room => {
                let forwarder = forwarder.clone();
                queries.spawn(async move { (answer_query(&forwarder, &query).await, client) });
            }
            Some(response) = queries.join_next() => {
                if let Ok((Some(message), client)) = response {
                    traffic.outbox.send_traffic(TunnelEvent::Dns { client, message });
                }
            }
            Some(_) = connections.join_next() => {}
        }
    }
}

async fn answer_query(forwarder: &Forwarder, message: &[u8]) -> Option<Vec<u8>> {
    let query = Query::parse(message)?;
    if let Some(answer) = query.name.as_ref().and_then(|name| forwarder.peers.get()?.answer(name)) {
        return Some(query.response(answer));
    }
    let answer = match &query.name {
        Some(name) if query.is_for_address() => address_of(forwarder, name).await,
        Some(name) if forwarder.resolver.allows_name(name) => Answer::NoRecord,
        _ => Answer::NoSuchName,
    };
    Some(query.response(answer))
}

/// A name that can't be reached gets no address, so that its client fails at once.
async fn address_of(forwarder: &Forwarder, name: &str) -> Answer {
    let placeholder = match forwarder.resolver.host_named(name) {
        Some(host) => forwarder.resolver.route_to_host(&host).await.map(|_| host.placeholder),
        None => Err(Outcome::Refused),
    };
    match placeholder {
        Ok(placeholder) => Answer::Address(placeholder),
        Err(outcome) => {
            forwarder.record(name, outcome);
            Answer::NoSuchName
        }
    }
}

async fn serve_connection(
    forwarder: Arc<Forwarder>,
    mut client: Connection,
    destination: SocketAddrV4,
) {
    let on_reset = client.on_reset();
    let served = async {
        if destination == PROXY_DESTINATION {
            serve_as_proxy(&forwarder, &mut client).await
        } else if let Some(peer) = forwarder.peers.get().and_then(|it| it.at(*destination.ip())) {
            peer.forward(&mut client, destination.port()).await
        } else if destination.port() == DNS_PORT {
            serve_dns(&forwarder, &mut client).await
        } else {
            let named = forwarder.resolver.host_at(*destination.ip());
            let target = named.map_or(Target::Address(*destination.ip()), Target::Named);
            let server = forwarder.connect(&target, destination.port()).await?;
            forwarder.forward(&mut client, server).await
        }
    };
    let result = tokio::select! {
        biased;
        result = served => result,
        () = on_reset => Ok(()),
    };
    if let Err(error) = result {
        tracing::debug!("a sandbox's connection failed: {error:#}");
        client.reset();
    }
}

async fn serve_dns(forwarder: &Forwarder, client: &mut Connection) -> Result<()> {
    while let Ok(length) = client.read_u16().await {
        ensure!(usize::from(length) <= MAX_DNS_BYTES, "a DNS query is too long");
        let mut query = vec![0; length.into()];
        client.read_exact(&mut query).await?;
        let response = answer_query(forwarder, &query).await.context("a DNS query is malformed")?;
        client.write_all(&[&(response.len() as u16).to_be_bytes(), &response[..]].concat()).await?;
    }
    Ok(())
}

async fn serve_as_proxy(forwarder: &Forwarder, client: &mut Connection) -> Result<()> {
    let head = http::read_head(client).await?;
    let request = ProxyRequest::parse(&head).context("a request to the proxy is malformed")?;
    let named = normalize_name(&request.host).and_then(|it| forwarder.resolver.host_named(&it));
    let Some(target) = named.map(Target::Named).or(request.host.parse().ok().map(Target::Address))
    else {
        forwarder.record(&request.host, Outcome::Refused);
        return Ok(client
            .write_all(b"HTTP/1.1 403 Forbidden\r\nConnection: close\r\n\r\n")
            .await?);
    };
    let mut server = forwarder.connect(&target, request.port).await?;
    match request.forwarded {
        Some(head) => server.socket.write_all(head.as_bytes()).await?,
        None => client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?,
    }
    forwarder.forward(client, server).await
}
