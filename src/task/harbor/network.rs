//! The `network_mode` and `allowed_hosts` keys, which several tables of `task.toml` have.

use crate::base::typed::Invalid;
use crate::sandbox::Network;
use serde::Deserialize;
use serde_json::json;
use std::net::Ipv6Addr;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NetworkMode {
    Public,
    NoNetwork,
    Allowlist,
}

/// Returns the network, or `None` if the table does not say.
pub fn read(mode: Option<NetworkMode>, hosts: &[String]) -> Result<Option<Network>, Invalid> {
    if mode != Some(NetworkMode::Allowlist) {
        if !hosts.is_empty() {
            let problem = "a list of hosts needs `network_mode = \"allowlist\"` in the same table";
            return Err(Invalid::new("allowed_hosts", problem));
        }
        return Ok(mode.map(|mode| Network::from(mode == NetworkMode::Public)));
    }
    // Harbor accepts IPv6 entries, which a sandbox has no way to use.
    let is_ipv6 =
        |host: &str| host.split('/').next().is_some_and(|it| it.parse::<Ipv6Addr>().is_ok());
    let usable: Vec<_> = hosts.iter().map(|host| host.trim()).filter(|it| !is_ipv6(it)).collect();
    if usable.is_empty() {
        return Ok(Some(Network::Disabled));
    }
    let network = Network::try_from(json!({"allow": usable}));
    network.map(Some).map_err(|invalid| Invalid::new("allowed_hosts", invalid.problem))
}
