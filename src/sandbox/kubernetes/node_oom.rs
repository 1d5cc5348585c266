//! Distinguishes a node that ran out of memory from a sandbox that did. The pod's status is the
//! same in both cases, and only the kubelet's event differs.

use super::cluster::with_timeout;
use super::status;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::ListParams;
use kube::{Api, Client};
use std::sync::Once;

/// Nodes have no namespace, so their events are in this one.
const NODE_EVENTS_NAMESPACE: &str = "default";
/// The maximum time between the event and the container's exit, both by the node's clock.
const MAX_SECONDS_APART: i64 = 30;

/// Whether the pod's node ran out of memory at about the time that its sandbox ended.
pub async fn ran_out_of_memory(client: Client, pod: &Pod) -> bool {
    static WARNING: Once = Once::new();
    let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref());
    let Some((node, ended_at)) = node.zip(status::ended_at(pod)) else { return false };
    let selector = format!("reason=SystemOOM,involvedObject.name={node}");
    let events = Api::<Event>::namespaced(client, NODE_EVENTS_NAMESPACE);
    match with_timeout(events.list(&ListParams::default().fields(&selector))).await {
        Ok(events) => events.iter().any(|event| {
            // Repeated events are merged into one.
            let (Some(first), Some(last)) = (&event.first_timestamp, &event.last_timestamp) else {
                return false;
            };
            let span =
                first.0.as_second() - MAX_SECONDS_APART..=last.0.as_second() + MAX_SECONDS_APART;
            span.contains(&ended_at)
        }),
        Err(error) => {
            WARNING.call_once(|| {
                tracing::warn!(
                    "a sandbox ran out of memory and is scored 0; to detect whether its node was at \
                     fault, allow the runner to list events in the `default` namespace ({error:#})"
                )
            });
            false
        }
    }
}
