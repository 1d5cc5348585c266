//! Interprets a pod's status: whether it has started, and why it ended.

use super::options::Quantity;
use super::resources::STORAGE;
use crate::sandbox::provider::ExitInfo;
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod, PodCondition};
use std::net::IpAddr;

/// The container that holds the guest.
pub const SANDBOX: &str = "sandbox";
pub const NO_PROGRAM: &str = "/.unirun/no-program";
const EXITED: &str = "the container exited with";
const STARTING_REASONS: [&str; 2] = ["ContainerCreating", "PodInitializing"];

#[derive(Debug, PartialEq)]
pub enum PodState {
    Waiting(String),
    Running(Placement),
    Failed(String),
}

#[derive(Debug, PartialEq)]
pub struct Placement {
    pub address: Option<IpAddr>,
    pub image_digest: String,
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten())
}

fn sandbox(pod: &Pod) -> Option<&ContainerStatus> {
    containers(pod).find(|container| container.name == SANDBOX)
}

fn condition<'a>(pod: &'a Pod, kind: &str, status: &str) -> Option<&'a PodCondition> {
    let mut all = pod.status.as_ref()?.conditions.iter().flatten();
    all.find(|condition| condition.type_ == kind && condition.status == status)
}

fn describe(reason: &Option<String>, message: &Option<String>) -> String {
    let parts: Vec<_> = [reason, message].into_iter().flatten().map(|part| part.trim()).collect();
    parts.join(": ")
}

fn exit(end: &ContainerStateTerminated) -> String {
    format!("{EXITED} {}: {}", end.exit_code, describe(&end.reason, &end.message))
}

/// Why the cluster has terminated the pod, or is about to.
fn disruption(pod: &Pod) -> Option<String> {
    let rejected = pod.status.as_ref().filter(|status| status.reason.is_some());
    let targeted = || condition(pod, "DisruptionTarget", "True");
    (rejected.map(|status| describe(&status.reason, &status.message)))
        .or_else(|| targeted().map(|condition| describe(&condition.reason, &condition.message)))
        .or_else(|| pod.metadata.deletion_timestamp.as_ref().map(|_| DELETED.into()))
}

fn has_ended(pod: &Pod) -> bool {
    matches!(
        pod.status.as_ref().and_then(|status| status.phase.as_deref()),
        Some("Succeeded" | "Failed")
    )
}

pub const DELETED: &str = "the pod was deleted";

pub fn progress(pod: &Pod) -> PodState {
    if let Some(reason) = disruption(pod) {
        return PodState::Failed(reason);
    }
    for state in containers(pod).filter_map(|container| container.state.as_ref()) {
        if let Some(end) = &state.terminated {
            return PodState::Failed(exit(end));
        }
        if let Some(wait) = &state.waiting {
            let reason = describe(&wait.reason, &wait.message);
            // The kubelet rate-limits pulls by failing and retrying them. Before Kubernetes 1.32,
            // the back-off message has no cause, so wait for the next attempt to show it.
            let is_bare_backoff =
                reason.starts_with("ImagePullBackOff") && !reason.contains("ErrImagePull");
            if !STARTING_REASONS.contains(&reason.as_str())
                && !reason.contains("pull QPS exceeded")
                && !is_bare_backoff
            {
                return PodState::Failed(reason);
            }
        }
    }
    if has_ended(pod) {
        return PodState::Failed("the pod ended before its containers started".into());
    }
    let is_running = |container: &ContainerStatus| {
        container.state.as_ref().is_some_and(|state| state.running.is_some())
    };
    if let Some(sandbox) = sandbox(pod).filter(|_| containers(pod).all(is_running)) {
        return PodState::Running(Placement {
            address: pod.status.as_ref().and_then(|status| status.pod_ip.as_ref()?.parse().ok()),
            image_digest: sandbox.image_id.rsplit('@').next().unwrap_or_default().into(),
        });
    }
    PodState::Waiting(match condition(pod, "PodScheduled", "False") {
        Some(unscheduled) => describe(&unscheduled.reason, &unscheduled.message),
        None => "the node is pulling the image or creating the pod".into(),
    })
}

/// Infers whether an image has an entrypoint from the failure of a container that was given
/// `NO_PROGRAM` as its argument. Returns `None` if the container failed for another reason.
pub fn had_entrypoint(failure: &str) -> Option<bool> {
    let is_runtime_error =
        ["StartError", "ContainerError"].iter().any(|reason| failure.contains(reason));
    if is_runtime_error && failure.contains(NO_PROGRAM) {
        Some(false)
    } else {
        failure.starts_with(EXITED).then_some(true)
    }
}

/// When the sandbox's container ended, in Unix seconds.
pub fn ended_at(pod: &Pod) -> Option<i64> {
    Some(sandbox(pod)?.state.as_ref()?.terminated.as_ref()?.finished_at.as_ref()?.0.as_second())
}

/// Why the sandbox ended, or `None` if the status does not show that yet.
pub fn exit_info(pod: &Pod, storage_bytes: u64) -> Option<ExitInfo> {
    if let Some(reason) = disruption(pod) {
        let out_of_storage =
            is_caused_by_own_files(&reason, storage_bytes) && was_granted(pod, storage_bytes);
        return Some(ExitInfo { out_of_storage, stderr: reason, ..ExitInfo::default() });
    }
    let end = sandbox(pod)?.state.as_ref()?.terminated.as_ref()?;
    // The reason persists after any child is killed. Only the exit code shows that the guest was.
    let out_of_memory = end.reason.as_deref() == Some("OOMKilled") && end.exit_code == 137;
    // The kubelet may report an evicted pod's containers before the eviction and final phase.
    let stderr = exit(end);
    (out_of_memory || has_ended(pod)).then_some(ExitInfo {
        out_of_memory,
        out_of_storage: false,
        stderr,
    })
}

/// Whether an eviction was caused by the sandbox's own files. The message is the only evidence.
fn is_caused_by_own_files(eviction: &str, storage_bytes: u64) -> bool {
    let over_limit = ["ephemeral local storage usage exceeds", "its local ephemeral storage limit"];
    let used_of_a_full_disk = || {
        let (_, rest) = eviction.split_once("low on resource: ephemeral-storage")?;
        let (_, rest) = rest.split_once(&format!("Container {SANDBOX} was using "))?;
        let (number, unit) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
        let power = ["Ki", "Mi", "Gi", "Ti"].iter().position(|name| unit.starts_with(name));
        number.parse::<u64>().ok()?.checked_mul(1 << power.map_or(0, |power| 10 * (power + 1)))
    };
    over_limit.iter().any(|phrase| eviction.contains(phrase))
        || used_of_a_full_disk().is_some_and(|used| used > storage_bytes)
}

/// Whether the pod got its full storage limit, which an admission controller may have lowered.
fn was_granted(pod: &Pod, storage_bytes: u64) -> bool {
    let admitted = || {
        let sandbox =
            pod.spec.as_ref()?.containers.iter().find(|container| container.name == SANDBOX)?;
        Quantity::parse(&sandbox.resources.as_ref()?.limits.as_ref()?.get(STORAGE)?.0)
    };
    admitted().is_none_or(|limit| limit.number >= storage_bytes as f64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn pod(status: Value) -> Pod {
        serde_json::from_value(json!({"status": status})).unwrap()
    }

    fn in_state(state: Value) -> Pod {
        let sandbox = json!({"name": SANDBOX, "state": state, "image": "", "imageID": "", "ready": false, "restartCount": 0});
        let phase = if sandbox["state"]["waiting"].is_null() { "Failed" } else { "Pending" };
        pod(json!({"phase": phase, "containerStatuses": [sandbox]}))
    }

    fn terminated(reason: &str, code: i32) -> Pod {
        in_state(json!({"terminated": {"reason": reason, "exitCode": code}}))
    }

    fn evicted(message: &str) -> Pod {
        pod(json!({"reason": "Evicted", "message": message}))
    }

    fn evicted_under_pressure(resource: &str, used: &str) -> Pod {
        evicted(&format!(
            "The node was low on resource: {resource}. Container sandbox was using {used}, request is 0"
        ))
    }

    fn exceeded_a_limit(pod: &Pod) -> Option<bool> {
        exit_info(pod, 1 << 30).map(|info| info.out_of_memory || info.out_of_storage)
    }

    fn waiting(reason: &str, message: &str) -> PodState {
        progress(&in_state(json!({"waiting": {"reason": reason, "message": message}})))
    }

    #[test]
    fn there_is_no_exit_info_until_the_pod_has_ended() {
        assert_eq!(exceeded_a_limit(&in_state(json!({"running": {}}))), None);
        let mut ending = terminated("Completed", 0);
        ending.status.as_mut().unwrap().phase = Some("Running".into());
        assert_eq!(exceeded_a_limit(&ending), None);
    }

    #[test]
    fn exceeding_its_own_limit_is_attributed_to_the_sandbox() {
        for pod in [
            terminated("OOMKilled", 137),
            evicted("Pod ephemeral local storage usage exceeds the total limit of containers 1Gi."),
            evicted_under_pressure("ephemeral-storage", "2097156Ki"),
        ] {
            assert_eq!(exceeded_a_limit(&pod), Some(true), "{:?}", pod.status);
        }
    }

    #[test]
    fn exceeding_a_lowered_storage_limit_is_not_attributed_to_the_sandbox() {
        let mut pod = evicted("Container sandbox exceeded its local ephemeral storage limit");
        let container = json!({"name": SANDBOX, "resources": {"limits": {STORAGE: "100Mi"}}});
        pod.spec = serde_json::from_value(json!({"containers": [container]})).unwrap();
        assert_eq!(exceeded_a_limit(&pod), Some(false));
    }

    #[test]
    fn other_exits_and_evictions_are_not_attributed_to_the_sandbox() {
        for pod in [
            terminated("OOMKilled", 0),
            terminated("Error", 137),
            evicted_under_pressure("ephemeral-storage", "900Mi"),
            evicted_under_pressure("memory", "2Gi"),
        ] {
            assert_eq!(exceeded_a_limit(&pod), Some(false), "{:?}", pod.status);
        }
    }

    #[test]
    fn a_throttled_pull_is_still_waiting() {
        assert!(matches!(waiting("ErrImagePull", "pull QPS exceeded"), PodState::Waiting(_)));
        assert!(matches!(
            waiting("ImagePullBackOff", "Back-off pulling image"),
            PodState::Waiting(_)
        ));
    }

    #[test]
    fn a_missing_image_is_a_failure() {
        let expected = PodState::Failed("ErrImagePull: not found".into());
        assert_eq!(waiting("ErrImagePull", "not found"), expected);
    }
}
