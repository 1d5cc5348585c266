//! A sandbox's network. The sandbox has only a loopback interface, and its guest relays DNS queries
//! and TCP connections to the runner, which decides what they may reach.
//!
//! Each name that a sandbox looks up gets a placeholder address. When a client connects to that, the
//! runner knows which name it meant, whatever the protocol.

mod addresses;
mod client;
mod config;
pub mod dns;
mod log;
mod proxy;
mod relay;
mod resolver;
pub mod tls;

pub(super) use client::client_for;
pub use config::{AddressRange, HostPattern, Network};
pub(crate) use log::NetworkLog;
pub(super) use relay::Relay;

/// What the runner lets one sandbox reach.
#[derive(Debug, Clone)]
pub(crate) struct NetworkRules {
    pub network: Network,
    pub allow_private: Vec<AddressRange>,
}
