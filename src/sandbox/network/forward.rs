//! Connects to a host on a sandbox's behalf, and copies bytes both ways.

use super::config::{Network, normalize_name};
use super::log::{NetworkLog, Outcome};
use super::resolver::{Host, Resolver, Route};
use super::tls::{self, FirstBytes};
use crate::guest::protocol::DATA_BYTES;
use crate::sandbox::connection::Connection;
use crate::sandbox::group::Peers;
use anyhow::{Context, Result, bail};
use rustix::process::{Resource, getrlimit};
use std::net::Ipv4Addr;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::time::Duration;
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, SemaphorePermit};

const NARROWED: &str = "the sandbox got a narrower network";
const HTTPS_PORT: u16 = 443;
const UPLOAD_BUFFER_BYTES: usize = 64 << 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How many of a host's addresses are tried, of each IP version.
const MAX_ADDRESSES: usize = 3;
/// The sockets that each sandbox can have, however many the others hold.
const RESERVED_SOCKETS: usize = 4;
/// Further sockets come from a quarter of the runner's descriptors, which all sandboxes share.
static SHARED_SOCKETS: LazyLock<Semaphore> = LazyLock::new(|| {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    Semaphore::new(limit.min(1 << 20) as usize / 4)
});

/// The host that a client connects to.
pub enum Target {
    Named(Arc<Host>),
    Address(Ipv4Addr),
}

/// The runner's connection to a server.
pub struct Upstream<'a> {
    pub socket: TcpStream,
    port: u16,
    checks_server_name: bool,
    /// The network that allowed the connection.
    network: Network,
    _permit: SemaphorePermit<'a>,
}

/// Makes one sandbox's connections.
pub struct Forwarder {
    pub resolver: Resolver,
    /// Set if the sandbox is a member of a group.
    pub(in crate::sandbox) peers: OnceLock<Peers>,
    log: Mutex<NetworkLog>,
    reserved_sockets: Semaphore,
}

impl Forwarder {
    pub fn new(resolver: Resolver) -> Self {
        Self {
            resolver,
            peers: OnceLock::new(),
            log: Mutex::default(),
            reserved_sockets: Semaphore::new(RESERVED_SOCKETS),
        }
    }

    pub fn record(&self, host: &str, outcome: Outcome) {
        self.log.lock().unwrap().record(host, outcome);
    }

    pub fn take_log(&self) -> NetworkLog {
        std::mem::take(&mut self.log.lock().unwrap())
    }

    /// Checks the target against the rules, connects to it, and records the outcome.
    pub async fn connect(&self, target: &Target, port: u16) -> Result<Upstream<'_>> {
        let network = self.resolver.network();
        tokio::select! {
            biased;
            () = self.resolver.narrowed_from(&network) => bail!("{NARROWED}"),
            connected = self.connect_under(network.clone(), target, port) => connected,
        }
    }

    async fn connect_under(
        &self,
        network: Network,
        target: &Target,
        port: u16,
    ) -> Result<Upstream<'_>> {
        let (host, route) = match target {
            Target::Named(host) => (host.name.clone(), self.resolver.route_to_host(host).await),
            Target::Address(address) => {
                (address.to_string(), self.resolver.route_to_address((*address).into()))
            }
        };
        let route = match route {
            Ok(route) => route,
            Err(outcome) => {
                self.record(&host, outcome);
                bail!("{host} is refused or has no address");
            }
        };
        let permit = tokio::select! {
            biased;
            permit = self.reserved_sockets.acquire() => permit?,
            permit = SHARED_SOCKETS.acquire() => permit?,
        };
        let connected = open_socket(&route, &host, port).await;
        self.record(&host, if connected.is_ok() { Outcome::Reached } else { Outcome::Unreachable });
        let socket = connected.with_context(|| format!("can't connect to {host}:{port}"))?;
        socket.set_nodelay(true)?;
        let checks_server_name = matches!(target, Target::Named(_)) && network.is_allow_list();
        Ok(Upstream { socket, port, checks_server_name, network, _permit: permit })
    }

    /// Copies both ways until both have ended, or the sandbox gets a narrower network.
    pub async fn forward(&self, client: &mut Connection, mut server: Upstream<'_>) -> Result<()> {
        // Both directions start at once, since in some protocols the server speaks first.
        let (from_server, to_server) = server.socket.split();
        let (mut from_client, to_client) = io::split(client);
        let upload = async {
            let mut first_bytes = Vec::new();
            if server.checks_server_name {
                first_bytes = self.check_server_name(&mut from_client, server.port).await?;
            }
            // A server that stops reading may still have sent a response.
            anyhow::Ok(copy(first_bytes.chain(from_client), to_server, UPLOAD_BUFFER_BYTES).await)
        };
        let download = async { anyhow::Ok(copy(from_server, to_client, DATA_BYTES).await?) };
        tokio::select! {
            biased;
            () = self.resolver.narrowed_from(&server.network) => bail!("{NARROWED}"),
            copied = async { tokio::try_join!(upload, download) } => Ok(copied?.0?),
        }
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

async fn open_socket(route: &Route, host: &str, port: u16) -> Result<TcpStream> {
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
async fn copy(
    from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    buffer_bytes: usize,
) -> io::Result<()> {
    io::copy_buf(&mut BufReader::with_capacity(buffer_bytes, from), &mut to).await?;
    to.shutdown().await
}
