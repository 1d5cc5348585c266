//! A run's NetworkPolicies, and the proof that the cluster enforces them.

use super::link::PROGRAM;
use crate::guest::protocol::{Bounds, Exec, ROLE_VARIABLE};
use crate::sandbox::handle::Sandbox;
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

/// Its value is `true` or `false`.
pub const NETWORK_LABEL: &str = "unirun.network";
/// Where pods, nodes and the clouds' metadata services are.
const INTERNAL_V4: [&str; 6] = [
    "10.0.0.0/8",
    "100.64.0.0/10",
    "168.63.129.16/32",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.168.0.0/16",
];
const INTERNAL_V6: [&str; 2] = ["fc00::/7", "fe80::/10"];
pub const NOT_ENFORCED: &str = "this cluster does not enforce NetworkPolicy: one sandbox reached \
    another; leave `sandbox.sandbox_kwargs.isolation` unset, or allow it with `sandbox.network`";
const TRIAL_PORT: u16 = 8421;
/// A new policy takes a moment to reach the nodes.
const TRIALS: usize = 5;

/// For the pods that have `labels`. None takes a connection, and with no network none makes one.
pub fn spec(mut labels: Value, has_network: bool) -> Value {
    labels[NETWORK_LABEL] = has_network.to_string().into();
    let outside = json!([
        {"to": [
            {"ipBlock": {"cidr": "0.0.0.0/0", "except": INTERNAL_V4}},
            {"ipBlock": {"cidr": "::/0", "except": INTERNAL_V6}},
        ]},
        {"ports": [{"port": 53, "protocol": "UDP"}, {"port": 53, "protocol": "TCP"}]},
    ]);
    json!({
        "podSelector": {"matchLabels": labels},
        "policyTypes": ["Ingress", "Egress"],
        "egress": has_network.then_some(outside),
    })
}

/// Whether `caller` is kept from `listener`, which is at `address`.
pub async fn is_enforced(listener: &Sandbox, address: IpAddr, caller: &Sandbox) -> Result<bool> {
    let address = SocketAddr::new(address, TRIAL_PORT);
    let play = async |sandbox: &Sandbox, role: &str, ending: &str| {
        let script = format!("{ROLE_VARIABLE}={role} {PROGRAM} '{address}' {ending}");
        let exec = Exec {
            argv: ["/bin/sh", "-c", &script].map(String::from).into(),
            bounds: Bounds { timeout: Duration::from_secs(60), output_bytes: 0 },
            ..Exec::default()
        };
        sandbox.exec(exec).await.map(|output| output.exit_code)
    };
    play(listener, "listen", "&").await?;
    ensure!(play(listener, "reach", "").await? == 0, "a pod can't reach itself at {address}");
    for _ in 0..TRIALS {
        if play(caller, "reach", "").await? == 1 {
            return Ok(true);
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    Ok(false)
}
