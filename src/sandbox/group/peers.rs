//! Carries the connections that one member of a group makes to the others.

use super::service::{Phase, Service};
use crate::guest::protocol::OWN_ADDRESS;
use crate::sandbox::config::Spec;
use crate::sandbox::connection::Connection;
use crate::sandbox::dialer::Dialer;
use crate::sandbox::error::SandboxError;
use crate::sandbox::handle::Sandbox;
use crate::sandbox::network::dns::Answer;
use anyhow::{Result, bail};
use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The members' addresses lie between the sandbox's own and the placeholders of other hosts.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 16);
/// A client can't be refused, since its own guest has already accepted it. So it would take a
/// starting service for ready, and its connection waits this long for the port to open.
const STARTING_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(20);
const BUFFER_BYTES: usize = 32 << 10;

pub struct Peer {
    address: Ipv4Addr,
    dialer: Dialer,
    service: Arc<Service>,
}

/// The members that one member can reach, by host name.
#[derive(Default)]
pub struct Peers(BTreeMap<String, Peer>);

impl Peers {
    /// Tells each member's relay about the others. `sandboxes` are in the order of the members.
    pub(super) fn link(spec: &Spec, sandboxes: &[Sandbox]) {
        for (own_index, (spec, sandbox)) in spec.members().zip(sandboxes).enumerate() {
            let (Some(member), Some(relay)) = (&spec.member, &sandbox.relay) else { continue };
            let peer = |(name, &index): (&String, &usize)| {
                // A server may bind to its own name.
                let address = if index == own_index {
                    OWN_ADDRESS
                } else {
                    Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + index as u32)
                };
                let target = &sandboxes[index];
                let service = target.service.clone();
                (name.clone(), Peer { address, dialer: target.dialer(), service })
            };
            relay.set_peers(Self(member.hosts.iter().map(peer).collect()));
        }
    }

    /// The answer to a DNS query, if it is for a member. One that has stopped has no address.
    pub fn answer(&self, name: &str) -> Option<Answer> {
        let peer = self.0.get(name)?;
        let has_stopped = matches!(peer.service.phase(), Phase::Exited(_) | Phase::Lost);
        Some(if has_stopped { Answer::NoSuchName } else { Answer::Address(peer.address) })
    }

    pub fn at(&self, address: Ipv4Addr) -> Option<&Peer> {
        self.0.values().find(|peer| peer.address == address)
    }
}

impl Peer {
    /// Connects to a port of this member, and copies both ways until both have ended.
    pub async fn forward(&self, client: &mut Connection, port: u16) -> Result<()> {
        let mut server = ResetOnDrop(Some(self.connect(port).await?));
        if let Some(server) = &mut server.0 {
            tokio::io::copy_bidirectional_with_sizes(client, server, BUFFER_BYTES, BUFFER_BYTES)
                .await?;
        }
        drop(server.0.take());
        Ok(())
    }

    async fn connect(&self, port: u16) -> Result<Connection> {
        let deadline = Instant::now() + STARTING_TIMEOUT;
        loop {
            let is_starting = matches!(self.service.phase(), Phase::Preparing | Phase::Starting);
            // Not to 127.0.0.1, so that what listens only there stays private.
            match self.dialer.connect((OWN_ADDRESS, port).into()).await {
                Ok(connection) => return Ok(connection),
                Err(SandboxError::Refused { .. }) if is_starting && Instant::now() < deadline => {
                    tokio::time::sleep(RETRY_INTERVAL).await;
                }
                Err(error) => bail!("can't connect to port {port} of a service: {error}"),
            }
        }
    }
}

/// Keeps a server from taking an aborted request for a complete one.
struct ResetOnDrop(Option<Connection>);

impl Drop for ResetOnDrop {
    fn drop(&mut self) {
        if let Some(connection) = self.0.take() {
            connection.reset();
        }
    }
}
