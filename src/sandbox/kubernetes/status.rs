//! What a pod's status says of its start, and of its end.

use super::options::Quantity;
use super::resources::STORAGE;
use crate::sandbox::provider::ExitInfo;
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod, PodCondition};
use std::net::IpAddr;

/// The container that holds the guest.
pub const SANDBOX: &str = "sandbox";
pub const NO_PROGRAM: &str = "/.unirun/no-program";
const EXITED: &str = "its container exited with";
const ON_ITS_WAY: [&str; 2] = ["ContainerCreating", "PodInitializing"];

#[derive(Debug, PartialEq)]
pub enum Progress {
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
    all.find(|it| it.type_ == kind && it.status == status)
}

fn explained(reason: &Option<String>, message: &Option<String>) -> String {
    let parts: Vec<_> = [reason, message].into_iter().flatten().map(|it| it.trim()).collect();
    parts.join(": ")
}

fn exit(end: &ContainerStateTerminated) -> String {
    format!("{EXITED} {}: {}", end.exit_code, explained(&end.reason, &end.message))
}

/// How the cluster has ended the pod, or is about to.
fn disruption(pod: &Pod) -> Option<String> {
    let refused = pod.status.as_ref().filter(|status| status.reason.is_some());
    let targeted = || condition(pod, "DisruptionTarget", "True");
    (refused.map(|it| explained(&it.reason, &it.message)))
        .or_else(|| targeted().map(|it| explained(&it.reason, &it.message)))
        .or_else(|| pod.metadata.deletion_timestamp.as_ref().map(|_| DELETED.into()))
}

fn is_over(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|it| it.phase.as_deref()), Some("Succeeded" | "Failed"))
}

pub const DELETED: &str = "its pod was deleted";

pub fn progress(pod: &Pod) -> Progress {
    if let Some(why) = disruption(pod) {
        return Progress::Failed(why);
    }
    for state in containers(pod).filter_map(|container| container.state.as_ref()) {
        if let Some(end) = &state.terminated {
            return Progress::Failed(exit(end));
        }
        if let Some(wait) = &state.waiting {
            let why = explained(&wait.reason, &wait.message);
            // A node spaces out its pulls by failing some, and tries those again. Before 1.32 its
            // pause names no cause; the next try shows it.
            let is_bare_pause =
                why.starts_with("ImagePullBackOff") && !why.contains("ErrImagePull");
            if !ON_ITS_WAY.contains(&why.as_str())
                && !why.contains("pull QPS exceeded")
                && !is_bare_pause
            {
                return Progress::Failed(why);
            }
        }
    }
    if is_over(pod) {
        return Progress::Failed("its pod ended before its containers started".into());
    }
    let is_running =
        |it: &ContainerStatus| it.state.as_ref().is_some_and(|it| it.running.is_some());
    if let Some(sandbox) = sandbox(pod).filter(|_| containers(pod).all(is_running)) {
        return Progress::Running(Placement {
            address: pod.status.as_ref().and_then(|status| status.pod_ip.as_ref()?.parse().ok()),
            image_digest: sandbox.image_id.rsplit('@').next().unwrap_or_default().into(),
        });
    }
    Progress::Waiting(match condition(pod, "PodScheduled", "False") {
        Some(unscheduled) => explained(&unscheduled.reason, &unscheduled.message),
        None => "its node is pulling the image, or making the pod".into(),
    })
}

/// Reads why a container that was given `NO_PROGRAM` failed. `None` if it never got so far.
pub fn had_a_program(why: &str) -> Option<bool> {
    let is_the_runtimes = ["StartError", "ContainerError"].iter().any(|it| why.contains(it));
    match is_the_runtimes && why.contains(NO_PROGRAM) {
        true => Some(false),
        false => why.starts_with(EXITED).then_some(true),
    }
}

/// When the sandbox's container ended, in Unix seconds.
pub fn ended_at(pod: &Pod) -> Option<i64> {
    Some(sandbox(pod)?.state.as_ref()?.terminated.as_ref()?.finished_at.as_ref()?.0.as_second())
}

/// `None` while nothing shows that the sandbox has ended.
pub fn exit_info(pod: &Pod, storage_bytes: u64) -> Option<ExitInfo> {
    if let Some(why) = disruption(pod) {
        let out_of_storage =
            is_for_its_own_files(&why, storage_bytes) && was_granted(pod, storage_bytes);
        return Some(ExitInfo { out_of_storage, stderr: why, ..ExitInfo::default() });
    }
    let end = sandbox(pod)?.state.as_ref()?.terminated.as_ref()?;
    // The reason stays from any earlier kill of a child; the code tells that the guest died.
    let out_of_memory = end.reason.as_deref() == Some("OOMKilled") && end.exit_code == 137;
    // A kubelet may report an evicted pod's containers first, and the eviction with the last phase.
    let stderr = exit(end);
    (out_of_memory || is_over(pod)).then_some(ExitInfo {
        out_of_memory,
        out_of_storage: false,
        stderr,
    })
}

/// Whether the kubelet's words blame what the sandbox wrote. It gives no other sign.
fn is_for_its_own_files(eviction: &str, storage_bytes: u64) -> bool {
    let over_limit = ["ephemeral local storage usage exceeds", "its local ephemeral storage limit"];
    let used_of_a_full_disk = || {
        let (_, rest) = eviction.split_once("low on resource: ephemeral-storage")?;
        let (_, rest) = rest.split_once(&format!("Container {SANDBOX} was using "))?;
        let (number, unit) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
        let power = ["Ki", "Mi", "Gi", "Ti"].iter().position(|it| unit.starts_with(it));
        number.parse::<u64>().ok()?.checked_mul(1 << power.map_or(0, |power| 10 * (power + 1)))
    };
    over_limit.iter().any(|words| eviction.contains(words))
        || used_of_a_full_disk().is_some_and(|used| used > storage_bytes)
}

/// Admission rules may have lowered the pod's limit below what the sandbox may write.
fn was_granted(pod: &Pod, storage_bytes: u64) -> bool {
    let admitted = || {
        let sandbox = pod.spec.as_ref()?.containers.iter().find(|it| it.name == SANDBOX)?;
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

    #[test]
    fn only_the_sandboxs_own_excess_is_evidence() {
        let blames = |pod| exit_info(&pod, 1 << 30).map(|it| it.out_of_memory || it.out_of_storage);
        let ended =
            |reason, code| in_state(json!({"terminated": {"reason": reason, "exitCode": code}}));
        let evicted = |message: &str| pod(json!({"reason": "Evicted", "message": message}));
        let pressed = |resource, used| {
            evicted(&format!(
                "The node was low on resource: {resource}. Container sandbox was using {used}, request is 0"
            ))
        };
        assert_eq!(blames(in_state(json!({"running": {}}))), None);
        let mut ending = ended("Completed", 0);
        ending.status.as_mut().unwrap().phase = Some("Running".into());
        assert_eq!(blames(ending), None);
        for own in [
            ended("OOMKilled", 137),
            evicted("Pod ephemeral local storage usage exceeds the total limit of containers 1Gi."),
            pressed("ephemeral-storage", "2097156Ki"),
        ] {
            assert_eq!(blames(own), Some(true));
        }
        let mut clamped = evicted("Container sandbox exceeded its local ephemeral storage limit");
        let container = json!({"name": SANDBOX, "resources": {"limits": {STORAGE: "100Mi"}}});
        clamped.spec = serde_json::from_value(json!({"containers": [container]})).unwrap();
        for other in [
            clamped,
            ended("OOMKilled", 0),
            ended("Error", 137),
            pressed("ephemeral-storage", "900Mi"),
            pressed("memory", "2Gi"),
        ] {
            assert_eq!(blames(other), Some(false));
        }
    }

    #[test]
    fn a_pull_that_only_waits_its_turn_is_no_failure() {
        let pulling = |message| {
            progress(&in_state(json!({"waiting": {"reason": "ErrImagePull", "message": message}})))
        };
        assert!(matches!(pulling("pull QPS exceeded"), Progress::Waiting(_)));
        let paused = json!({"reason": "ImagePullBackOff", "message": "Back-off pulling image"});
        assert!(matches!(progress(&in_state(json!({"waiting": paused}))), Progress::Waiting(_)));
        assert_eq!(pulling("not found"), Progress::Failed("ErrImagePull: not found".into()));
    }
}
