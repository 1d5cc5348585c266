//! Opens TCP connections as a process in the sandbox would: from its network, and with its names.

use super::channel::Channel;
use super::connection::Connection;
use super::error::{Result, SandboxError, unless_refused};
use super::network::lookup;
use crate::guest::protocol::{DNS_PORT, Reply, Request};
use anyhow::{Context, anyhow};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

const MAX_FILE_BYTES: u64 = 1 << 20;
const DNS_TIMEOUT: Duration = Duration::from_secs(10);

/// Connects from inside a sandbox. It does not keep the sandbox alive.
#[derive(Clone)]
pub struct Dialer(pub(super) Channel);

impl Dialer {
    /// Connects to an address. Refused if nothing listens there, or the sandbox may not reach it.
    pub async fn connect(&self, address: SocketAddr) -> Result<Connection> {
        let mut call = self.0.begin_call();
        let connection = self.0.add_outgoing_connection(call.id());
        if call.send(Request::Connect { address }).await? != Reply::Done {
            return Err(SandboxError::unexpected_reply());
        }
        call.finish();
        Ok(connection)
    }

    /// Returns the first address of the host that accepts a connection on this port.
    pub async fn find_listener(&self, host: &str, port: u16) -> anyhow::Result<SocketAddr> {
        let addresses =
            self.resolve(host).await.with_context(|| format!("can't resolve {host}"))?;
        let mut first_error = None;
        for address in addresses.into_iter().map(|ip| SocketAddr::new(ip, port)) {
            match self.connect(address).await {
                Ok(_) => return Ok(address),
                Err(error) => {
                    first_error.get_or_insert(anyhow!("can't connect to {address}: {error}"));
                }
            }
        }
        Err(first_error.unwrap_or_else(|| anyhow!("the sandbox knows no host named {host}")))
    }

    /// Uses the sandbox's hosts file, and then its first name server. The guest can't use the C
    /// library for this, since it is static and must not block.
    async fn resolve(&self, host: &str) -> anyhow::Result<Vec<IpAddr>> {
        if let Ok(address) = host.trim_matches(['[', ']']).parse() {
            return Ok(vec![address]);
        }
        if host == "localhost" {
            return Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]);
        }
        let listed = lookup::in_hosts_file(&self.read_text("/etc/hosts").await?, host);
        if !listed.is_empty() {
            return Ok(listed);
        }
        let Some(server) = lookup::name_server(&self.read_text("/etc/resolv.conf").await?) else {
            return Ok(Vec::new());
        };
        let connection = self.connect((server, DNS_PORT).into()).await;
        let connection = connection.context("the sandbox can't reach a name server")?;
        let addresses = tokio::time::timeout(DNS_TIMEOUT, lookup::ask(connection, host)).await;
        addresses.context("the name server did not answer")?
    }

    /// A file that can't be read counts as empty.
    async fn read_text(&self, path: &str) -> Result<String> {
        let mut call = self.0.begin_call();
        let reply = call.send(Request::Read { path: path.into(), limit: MAX_FILE_BYTES }).await;
        call.finish();
        Ok(match unless_refused(reply)? {
            Some(Reply::File { data }) => String::from_utf8_lossy(&data).into_owned(),
            _ => String::new(),
        })
    }
}
