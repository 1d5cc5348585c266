//! A sandbox's network. The sandbox has only a loopback interface, and its guest relays DNS queries
//! and TCP connections to the runner, which decides what they may reach.
//!
//! Each name that a sandbox looks up gets a placeholder address. When a client connects to that, the
//! runner knows which name it meant, whatever the protocol.

mod addresses;
mod client;
mod config;
pub mod dns;
mod forward;
pub mod http;
mod log;
pub(super) mod lookup;
mod proxy;
mod relay;
mod resolver;
pub mod tls;

pub(super) use addresses::INTERNAL_RANGES;
pub(super) use client::client_for;
pub(crate) use config::normalize_name;
pub use config::{AddressRange, HostPattern, Network};
pub(crate) use log::NetworkLog;
pub(super) use relay::Relay;

use crate::base::text;
use std::sync::Once;

/// What the runner lets one sandbox reach.
#[derive(Debug, Clone)]
pub(crate) struct NetworkRules {
    pub network: Network,
    pub allow_private: Vec<AddressRange>,
}

pub(super) fn warn_of_proxy_fallback(failure: &str) {
    static WARNING: Once = Once::new();
    WARNING.call_once(|| {
        tracing::warn!(
            "sandboxes can't use nftables ({}), so only programs that follow `http_proxy` and \
             `https_proxy` have a network; the kernel needs nf_tables, nft_chain_nat and nft_redir",
            text::one_line(&text::excerpt(failure, 200))
        );
    });
}
