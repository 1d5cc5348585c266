//! Answers one sandbox's DNS queries, and relays its connections to the hosts that it may reach.

use super::NetworkRules;
use super::config::normalize_name;
use super::dns::{Answer, Query};
use super::log::{NetworkLog, Outcome};
use super::resolver::{Resolver, Route};
use super::tls::{self, FirstBytes};
use crate::guest::protocol::{DATA_BYTES, DNS_PORT, MAX_DNS_BYTES, TunnelEvent};
use crate::sandbox::connection::Connection;
use crate::sandbox::tunnel::NetworkTraffic;
use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Resource, getrlimit};
use std::net::SocketAddrV4;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

const HTTPS_PORT: u16 = 443;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How many of a host's addresses are tried, of each IP version.
const MAX_ADDRESSES: usize = 3;
const MAX_PENDING_QUERIES: usize = 256;
/// The sockets that each sandbox can have, however many the others hold.
const RESERVED_SOCKETS: usize = 4;
/// Further sockets come from a quarter of the runner's descriptors, which all sandboxes share.
static SHARED_SOCKETS: LazyLock<Semaphore> = LazyLock::new(|| {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    Semaphore::new(limit.min(1 << 20) as usize / 4)
});

/// Serves a sandbox's traffic until it is dropped.
pub struct Relay {
    server: Arc<Server>,
    _task: AbortOnDropHandle<()>,
}

impl Relay {
    pub(in crate::sandbox) fn start(rules: NetworkRules, traffic: NetworkTraffic) -> Self {
        let server = Arc::new(Server {
            resolver: Resolver::new(rules),
            log: Mutex::default(),
            reserved_sockets: Semaphore::new(RESERVED_SOCKETS),
        });
        Self { _task: AbortOnDropHandle::new(tokio::spawn(server.clone().run(traffic))), server }
    }

    /// The hosts that the sandbox has tried to reach since the last call.
    pub fn take_log(&self) -> NetworkLog {
        std::mem::take(&mut self.server.log.lock().unwrap())
    }
}

struct Server {
    resolver: Resolver,
    log: Mutex<NetworkLog>,
    reserved_sockets: Semaphore,
}

impl Server {
    async fn run(self: Arc<Self>, mut traffic: NetworkTraffic) {
        let mut connections = JoinSet::new();
        let mut queries = JoinSet::new();
        loop {
            tokio::select! {
                accepted = traffic.connections.recv() => {
                    let Some((connection, destination)) = accepted else { return };
                    connections.spawn(self.clone().serve_connection(connection, destination));
                }
                Some((query, client)) = traffic.queries.recv(), if queries.len() < MAX_PENDING_QUERIES => {
                    let server = self.clone();
                    queries.spawn(async move { Some((server.respond(&query).await?, client)) });
                }
                Some(response) = queries.join_next() => {
                    if let Ok(Some((message, client))) = response {
                        traffic.outbox.send_traffic(TunnelEvent::Dns { client, message });
                    }
                }
                Some(_) = connections.join_next() => {}
            }
        }
    }

    fn record(&self, host: &str, outcome: Outcome) {
        self.log.lock().unwrap().record(host, outcome);
    }

    async fn respond(&self, message: &[u8]) -> Option<Vec<u8>> {
        let query = Query::parse(message)?;
        let answer = match &query.name {
            Some(name) if query.is_for_address() => self.address_of(name).await,
            Some(name) if self.resolver.allows_name(name) => Answer::NoRecord,
            _ => Answer::NoSuchName,
        };
        Some(query.response(answer))
    }

    /// A name that can't be reached gets no address, so that its client fails at once.
    async fn address_of(&self, name: &str) -> Answer {
        let placeholder = match self.resolver.host_named(name) {
            Some(host) => self.resolver.route_to_host(&host).await.map(|_| host.placeholder),
            None => Err(Outcome::Refused),
        };
        match placeholder {
            Ok(placeholder) => Answer::Address(placeholder),
            Err(outcome) => {
                self.record(name, outcome);
                Answer::NoSuchName
            }
        }
    }

    async fn serve_connection(self: Arc<Self>, mut client: Connection, destination: SocketAddrV4) {
        let on_reset = client.on_reset();
        let served = async {
            if destination.port() == DNS_PORT {
                self.serve_dns(&mut client).await
            } else {
                self.relay(&mut client, destination).await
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

    async fn serve_dns(&self, client: &mut Connection) -> Result<()> {
        while let Ok(length) = client.read_u16().await {
            ensure!(usize::from(length) <= MAX_DNS_BYTES, "a DNS query is too long");
            let mut query = vec![0; length.into()];
            client.read_exact(&mut query).await?;
            let response = self.respond(&query).await.context("a DNS query is malformed")?;
            client
                .write_all(&[&(response.len() as u16).to_be_bytes(), &response[..]].concat())
                .await?;
        }
        Ok(())
    }

    async fn relay(&self, client: &mut Connection, destination: SocketAddrV4) -> Result<()> {
        let (address, port) = (*destination.ip(), destination.port());
        let named = self.resolver.host_at(address);
        let (host, route) = match &named {
            Some(host) => (host.name.clone(), self.resolver.route_to_host(host).await),
            None => (address.to_string(), self.resolver.route_to_address(address.into())),
        };
        let route = match route {
            Ok(route) => route,
            Err(outcome) => {
                self.record(&host, outcome);
                bail!("{host} is refused or has no address");
            }
        };
        let _permit = tokio::select! {
            biased;
            permit = self.reserved_sockets.acquire() => permit,
            permit = SHARED_SOCKETS.acquire() => permit,
        };
        let connected = connect(&route, &host, port).await;
        self.record(&host, if connected.is_ok() { Outcome::Reached } else { Outcome::Unreachable });
        let mut server = connected.with_context(|| format!("can't connect to {host}:{port}"))?;
        server.set_nodelay(true)?;

        // Both directions start at once, since in some protocols the server speaks first.
        let (from_server, to_server) = server.split();
        let (mut from_client, to_client) = io::split(client);
        let upload = async {
            let mut first_bytes = Vec::new();
            if named.is_some() && self.resolver.network().is_allow_list() {
                first_bytes = self.check_server_name(&mut from_client, port).await?;
            }
            // A server that stops reading may still have sent a response.
            anyhow::Ok(copy(first_bytes.chain(from_client), to_server).await)
        };
        let download = async { anyhow::Ok(copy(from_server, to_client).await?) };
        let (uploaded, ()) = tokio::try_join!(upload, download)?;
        Ok(uploaded?)
    }

    /// Reads the client's first bytes, and fails if they ask a TLS server for a host that is not
    /// allowed. One address of a CDN serves many hosts.
    async fn check_server_name(
        &self,
        client: &mut (impl AsyncRead + Unpin),
        port: u16,
    ) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(4096);
        while client.read_buf(&mut bytes).await? > 0 {
            // On another port, a binary protocol may happen to start like TLS.
            let could_be_other_protocol = port != HTTPS_PORT && !tls::has_usual_header(&bytes);
            match tls::inspect(&bytes) {
                FirstBytes::NotTls => break,
                FirstBytes::Incomplete | FirstBytes::Malformed if could_be_other_protocol => break,
                FirstBytes::Incomplete => {}
                FirstBytes::Malformed => bail!("the client's TLS handshake is malformed"),
                FirstBytes::Hello(names) => {
                    for name in names {
                        if !normalize_name(&name).is_some_and(|it| self.resolver.allows_name(&it)) {
                            self.record(&name, Outcome::Refused);
                            bail!("the client's TLS handshake names a host that is not allowed");
                        }
                    }
                    break;
                }
            }
        }
        Ok(bytes)
    }
}

async fn connect(route: &Route, host: &str, port: u16) -> Result<TcpStream> {
    let addresses = match route {
        Route::Proxy(proxy) => {
            return tokio::time::timeout(3 * CONNECT_TIMEOUT, proxy.connect(host, port)).await?;
        }
        Route::Direct(addresses) => addresses,
    };
    let versions = addresses.chunk_by(|first, second| first.is_ipv4() == second.is_ipv4());
    let tried: Vec<_> = versions.flat_map(|same| same.iter().take(MAX_ADDRESSES)).collect();
    let mut failure = io::Error::from(io::ErrorKind::TimedOut);
    for address in tried {
        match tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect((*address, port))).await {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(error)) => failure = error,
            Err(_) => {}
        }
    }
    Err(failure.into())
}

/// Copies a stream to its end, and passes that end on.
async fn copy(from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    io::copy_buf(&mut BufReader::with_capacity(DATA_BYTES, from), &mut to).await?;
    to.shutdown().await
}
