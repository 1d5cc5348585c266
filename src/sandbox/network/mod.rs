//! A sandbox's network. The sandbox has only a loopback interface, and its guest relays DNS queries
//! and TCP connections to the runner, which decides what they may reach.

mod config;

pub use config::{AddressRange, HostPattern, Network};

/// What the runner lets one sandbox reach.
#[derive(Debug, Clone)]
pub(crate) struct NetworkRules {
    pub network: Network,
    pub allow_private: Vec<AddressRange>,
}
