//! A run's NetworkPolicies, and the probe that checks that the cluster enforces them.

use super::relay::PROGRAM;
use super::settings::has_pod_network;
use crate::guest::protocol::{Exec, ExecLimits, ROLE_VARIABLE};
use crate::sandbox::handle::Sandbox;
use crate::sandbox::network::INTERNAL_RANGES;
use crate::sandbox::{AddressRange, Spec};
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

/// The label that says whether a pod has network access: `true` or `false`.
pub const NETWORK_LABEL: &str = "unirun.network";
/// Selects the policy that opens a pod's `allow_private`. Its value is a digest of those ranges.
pub const PRIVATE_LABEL: &str = "unirun.private";
/// Marks the unrestricted pod that the probe connects to and from.
pub const OPEN_LABEL: &str = "unirun.open";
const RESERVED_RANGE: &str = "240.0.0.0/4";
const PROBE_PORT: u16 = 8421;
/// A new policy takes a moment to reach the nodes.
const PROBE_ATTEMPTS: usize = 10;

/// The named policy specs for the pods with `labels`. No sandbox accepts connections, and one
/// without network access can't open any.
pub fn specs(labels: &Value) -> [(&'static str, Value); 3] {
    // Pods, nodes and cloud metadata services. IPv6 is blocked entirely, because clusters use
    // global IPv6 addresses.
    let internal = [&INTERNAL_RANGES[..], &[RESERVED_RANGE]].concat();
    let outside = json!([
        {"to": [{"ipBlock": {"cidr": "0.0.0.0/0", "except": internal}}]},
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

/// The value of `PRIVATE_LABEL` for a sandbox, if it needs a policy for `allow_private`.
pub fn private_label(spec: &Spec) -> Option<String> {
    if !has_pod_network(spec) || spec.allow_private.is_empty() {
        return None;
    }
    let ranges: Vec<_> = spec.allow_private.iter().map(AddressRange::to_cidr).collect();
    Some(crate::base::digest(ranges.join(" ").as_bytes())[..12].into())
}

/// The spec of a policy that lets the pods with `labels` connect to these ranges as well.
pub fn private_spec(labels: &Value, ranges: &[AddressRange]) -> Value {
    let blocks: Vec<_> =
        ranges.iter().map(|it| json!({"ipBlock": {"cidr": it.to_cidr()}})).collect();
    json!({"podSelector": {"matchLabels": labels}, "policyTypes": ["Egress"], "egress": [{"to": blocks}]})
}

pub fn not_enforced(has_network: bool) -> anyhow::Error {
    let advice = if has_network {
        "a sandbox with network access could also reach services and cloud metadata. Enable \
         enforcement, pass --no-network, or accept the risk with \
         `sandbox.sandbox_kwargs.unconfined_network: true`"
    } else {
        "leave `sandbox.sandbox_kwargs.isolation` unset"
    };
    anyhow::anyhow!(
        "this cluster does not enforce NetworkPolicy, or another policy allows sandbox traffic: \
         one pod reached another; {advice}"
    )
}

/// Whether `caller` is blocked from connecting to `listener`, which is at `address`.
pub async fn is_enforced(listener: &Sandbox, address: IpAddr, caller: &Sandbox) -> Result<bool> {
    let address = SocketAddr::new(address, PROBE_PORT);
    let run_role = async |sandbox: &Sandbox, role: &str, suffix: &str| {
        let script = format!("{ROLE_VARIABLE}={role} {PROGRAM} '{address}' {suffix}");
        let exec = Exec {
            argv: ["/bin/sh", "-c", &script].map(String::from).into(),
            bounds: ExecLimits { timeout: Duration::from_secs(60), output_bytes: 0 },
            ..Exec::default()
        };
        sandbox.exec(exec).await.map(|output| output.exit_code)
    };
    run_role(listener, "listen", "&").await?;
    ensure!(run_role(listener, "reach", "").await? == 0, "a pod can't reach itself at {address}");
    for _ in 0..PROBE_ATTEMPTS {
        if run_role(caller, "reach", "").await? == 1 {
            return Ok(true);
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    Ok(false)
}
