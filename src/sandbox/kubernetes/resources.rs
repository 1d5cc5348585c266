//! The resource requests and limits of a pod's containers.

use super::options::{KubernetesConfig, Quantity};
use crate::sandbox::config::Limits;
use serde_json::{Value, json};
use std::collections::BTreeMap;

pub const STORAGE: &str = "ephemeral-storage";
pub const GPU: &str = "nvidia.com/gpu";
/// Added to twice `storage_mb`, for what the kubelet counts besides the sandbox's files.
const STORAGE_SLACK_BYTES: u64 = 1 << 30;
/// On cgroup v2 the OOM killer kills the whole container, so the guest must enforce the limit
/// first. This is the minimum headroom for allocations between two of its polls.
const MEMORY_SLACK_BYTES: u64 = 1 << 30;
/// A busy node divides CPU time by request, and a starved grader times out. Typical nodes have one
/// core for this much memory, so a proportional CPU request does not reduce how many pods fit.
const MEMORY_PER_CORE: u64 = 4 << 30;

type Amounts = BTreeMap<String, Quantity>;

/// Merges the operator's requests and limits over the defaults. Caps each request at its limit,
/// because the API server rejects a higher one.
fn container(defaults: [[Quantity; 3]; 2], overrides: [&Amounts; 2]) -> Value {
    let [requests, limits] = [0, 1].map(|side| {
        let names = ["cpu", "memory", STORAGE].map(String::from).into_iter();
        names.zip(defaults[side].clone()).chain(overrides[side].clone()).collect::<Amounts>()
    });
    let written = |amounts: &Amounts| {
        Value::from_iter(amounts.iter().map(|(name, amount)| {
            let lower = limits.get(name).filter(|limit| limit.number < amount.number);
            (name, lower.unwrap_or(amount).text.as_str())
        }))
    };
    json!({"requests": written(&requests), "limits": written(&limits)})
}

pub fn for_relay(options: &KubernetesConfig) -> Value {
    let requests = [Quantity::of_thousandths(10), Quantity::of(32 << 20), Quantity::of(0)];
    let limits = [1, 64 << 20, 64 << 20].map(Quantity::of);
    container([requests, limits], [&options.link_requests, &options.link_limits])
}

/// Requests the sandbox's full memory, so that its memory use can't get any sandbox evicted.
pub fn for_sandbox(options: &KubernetesConfig, limits: Limits) -> Value {
    let Limits { cpu_thousandths, memory_bytes, storage_bytes, gpus, .. } = limits;
    let share = Quantity::of_thousandths(memory_bytes * 1000 / MEMORY_PER_CORE);
    let maximums = [
        Quantity::of_thousandths(cpu_thousandths),
        Quantity::of(memory_bytes + MEMORY_SLACK_BYTES.max(memory_bytes / 4)),
        Quantity::of(2 * storage_bytes + STORAGE_SLACK_BYTES),
    ];
    let requests = [share, Quantity::of(memory_bytes), Quantity::of(0)];
    let mut resources = container([requests, maximums], [&options.requests, &options.limits]);
    if gpus > 0 {
        // Kubernetes requires the two to be equal.
        resources["requests"][GPU] = gpus.to_string().into();
        resources["limits"][GPU] = gpus.to_string().into();
    }
    resources
}

/// The memory limit that the guest enforces. It stays below the operator's limit, if any.
pub fn memory_bytes(options: &KubernetesConfig, limits: Limits) -> u64 {
    let below = |limit: &Quantity| (limit.number * 15.0 / 16.0) as u64;
    options.limits.get("memory").map_or(u64::MAX, below).min(limits.memory_bytes)
}

/// How much a sandbox must have written for an eviction to be attributed to it.
pub fn storage_bytes(options: &KubernetesConfig, limits: Limits) -> u64 {
    options
        .limits
        .get(STORAGE)
        .map_or(u64::MAX, |limit| limit.number as u64)
        .min(limits.storage_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: Limits = Limits {
        cpu_thousandths: 2000,
        memory_bytes: 4 << 30,
        processes: 1,
        storage_bytes: 1,
        gpus: 0,
    };

    #[test]
    fn the_guest_enforces_a_lower_memory_limit_than_the_kernel() {
        let config = KubernetesConfig::default();
        assert_has(&for_sandbox(&config, LIMITS), ["1000m", "4294967296", "5368709120"]);
        assert_eq!(memory_bytes(&config, LIMITS), 4 << 30);
    }

    #[test]
    fn requests_are_capped_at_their_limits() {
        let options = json!({"requests": {"cpu": 3}, "limits": {"memory": "1Gi"}});
        let config: KubernetesConfig = serde_json::from_value(options).unwrap();
        assert_has(&for_sandbox(&config, LIMITS), ["2000m", "1Gi", "1Gi"]);
        assert_eq!(memory_bytes(&config, LIMITS), 960 << 20);
    }

    #[track_caller]
    fn assert_has(found: &Value, expected: [&str; 3]) {
        let (requests, limits) = (&found["requests"], &found["limits"]);
        assert_eq!([&requests["cpu"], &requests["memory"], &limits["memory"]], expected);
    }
}
