//! A run's NetworkPolicies, and the proof that the cluster enforces them.

use super::link::PROGRAM;
use crate::guest::protocol::{Exec, ExecLimits, ROLE_VARIABLE};
use crate::sandbox::handle::Sandbox;
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

/// Its value is `true` or `false`.
pub const NETWORK_LABEL: &str = "unirun.network";
/// Marks the pod that the trial calls, and is called from.
pub const OPEN_LABEL: &str = "unirun.open";
/// Where pods, nodes and the clouds' metadata services are. IPv6 has no such ranges, as clusters
/// use global addresses there, so it stays closed.
const INTERNAL: [&str; 9] = [
    "10.0.0.0/8",
    "100.64.0.0/10",
    "168.63.129.16/32",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "240.0.0.0/4",
];
const TRIAL_PORT: u16 = 8421;
/// A new policy takes a moment to reach the nodes.
const TRIALS: usize = 10;

/// By name, for the pods that have `labels`. No sandbox takes a connection, and with no network none
/// makes one.
pub fn specs(labels: &Value) -> [(&'static str, Value); 3] {
    let outside = json!([
        {"to": [{"ipBlock": {"cidr": "0.0.0.0/0", "except": INTERNAL}}]},
        {"ports": [{"port": 53, "protocol": "UDP"}, {"port": 53, "protocol": "TCP"}]},
    ]);
    let spec = |key: &str, value: &str, ingress: Value, egress: Value| {
        let mut labels = labels.clone();
        labels[key] = value.into();
        json!({
            "podSelector": {"matchLabels": labels}, "policyTypes": ["Ingress", "Egress"],
            "ingress": ingress, "egress": egress,
        })
    };
    [
        ("offline", spec(NETWORK_LABEL, "false", Value::Null, Value::Null)),
        ("online", spec(NETWORK_LABEL, "true", Value::Null, outside)),
        ("open", spec(OPEN_LABEL, "true", json!([{}]), json!([{}]))),
    ]
}

pub fn not_enforced(has_network: bool) -> anyhow::Error {
    let advice = match has_network {
        true => {
            "a sandbox with a network would reach services and the cloud's metadata too. Turn enforcement on, \
            give --no-network, or accept that with `sandbox.sandbox_kwargs.unconfined_network: true`"
        }
        false => "leave `sandbox.sandbox_kwargs.isolation` unset",
    };
    anyhow::anyhow!(
        "this cluster does not enforce NetworkPolicy, or another policy lets sandboxes through: one pod reached another; {advice}"
    )
}

/// Whether `caller` is kept from `listener`, which is at `address`.
pub async fn is_enforced(listener: &Sandbox, address: IpAddr, caller: &Sandbox) -> Result<bool> {
    let address = SocketAddr::new(address, TRIAL_PORT);
    let play = async |sandbox: &Sandbox, role: &str, ending: &str| {
        let script = format!("{ROLE_VARIABLE}={role} {PROGRAM} '{address}' {ending}");
        let exec = Exec {
            argv: ["/bin/sh", "-c", &script].map(String::from).into(),
            bounds: ExecLimits { timeout: Duration::from_secs(60), output_bytes: 0 },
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
