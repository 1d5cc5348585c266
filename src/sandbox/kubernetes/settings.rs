//! Translates a spec into a pod's manifest and its guest's setup.

use super::options::{Isolation, KubernetesConfig};
use super::policy::{self, NETWORK_LABEL, PRIVATE_LABEL};
use super::status::SANDBOX;
use super::{relay, resources};
use crate::guest::protocol::{
    HOSTNAME, HOSTS, ImageDefaults, NAME_SERVER, PolledLimits, Setup, TERMINATION_LOG,
};
use crate::image::PullPolicy;
use crate::sandbox::config::Spec;
use crate::sandbox::network::Network;
use crate::sandbox::provider::DEFAULT_PATH;
use crate::sandbox::read_only::Writable;
use crate::sandbox::startup::Startup;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

pub const ARCHITECTURE_LABEL: &str = "kubernetes.io/arch";
const HOSTS_ANNOTATION: &str = "unirun.hosts";

pub struct PodSettings<'a> {
    pub options: &'a KubernetesConfig,
    pub architecture: &'a str,
    pub spec: &'a Spec,
    /// Present if the pod is read-only.
    pub writable: Option<&'a Writable>,
    /// The image's defaults, if an earlier pod showed that it needs overrides.
    pub overrides: Option<&'a ImageDefaults>,
}

/// Whether the sandbox uses its pod's network, so that downloads don't pass through the API server.
/// The runner relays the traffic of a sandbox with an allow-list or with other services.
pub fn has_pod_network(spec: &Spec) -> bool {
    spec.network == Network::Public && !spec.has_peers()
}

fn is_label_value(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    text.len() < 64 && text.chars().all(is_allowed) && text.trim_matches(['-', '_', '.']) == text
}

impl PodSettings<'_> {
    /// Whether the image's pods need overrides: to run the guest as root, as on Docker, or with
    /// `run_as_user`, to mount a workspace that the guest can't create.
    pub fn needs_overrides(&self, origin: &ImageDefaults) -> bool {
        match self.options.run_as_user {
            None => origin.ids.0 != 0,
            Some(_) => !origin.has_workspace,
        }
    }

    fn leaves_network(&self) -> bool {
        !has_pod_network(self.spec) && self.options.isolation == Isolation::Namespace
    }

    fn workspace(&self, origin: &ImageDefaults) -> PathBuf {
        origin.workdir.join(&self.spec.workspace).components().collect()
    }

    /// Adds the pod's labels and annotations to `metadata`.
    pub fn metadata(&self, mut metadata: Value) -> Value {
        metadata["annotations"] = json!({
            HOSTS_ANNOTATION: HOSTS,
            "kubectl.kubernetes.io/default-container": SANDBOX,
            "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
            "karpenter.sh/do-not-disrupt": "true",
            // EKS would give the agent the cloud role of the pod's service account.
            "eks.amazonaws.com/skip-containers": format!("{},{SANDBOX}", relay::CONTAINER),
            // A service mesh's proxy couldn't reach its control plane, and would block all traffic.
            "linkerd.io/inject": "disabled",
        });
        metadata["labels"]["sidecar.istio.io/inject"] = "false".into();
        metadata["labels"]["istio.io/dataplane-mode"] = "none".into();
        for (key, value) in &self.options.annotations.0 {
            metadata["annotations"][key] = value.as_str().into();
        }
        for (key, value) in &self.spec.labels.0 {
            let kind = if is_label_value(value) { "labels" } else { "annotations" };
            if metadata[kind][key].is_null() {
                metadata[kind][key] = value.as_str().into();
            }
        }
        metadata["labels"][NETWORK_LABEL] = has_pod_network(self.spec).to_string().into();
        if let Some(digest) = policy::private_label(self.spec) {
            metadata["labels"][PRIVATE_LABEL] = digest.into();
        }
        metadata
    }

    pub fn pod_spec(&self) -> Value {
        let options = self.options;
        let mut selector: BTreeMap<_, _> = options.node_selector.0.iter().cloned().collect();
        selector.insert("kubernetes.io/os".into(), "linux".into());
        selector.insert(ARCHITECTURE_LABEL.into(), self.architecture.into());
        let secrets: Vec<_> =
            options.image_pull_secrets.0.iter().map(|name| json!({"name": name})).collect();
        let (volumes, mounts) = self.volumes();

        let mut relay = self.container(relay::CONTAINER, &relay::idle_script(), false);
        relay["stdin"] = true.into();
        relay["volumeMounts"] = json!([{"name": "guest", "mountPath": relay::DIR}]);
        relay["resources"] = resources::for_relay(options);
        let script = relay::sandbox_script(self.leaves_network());
        let mut sandbox = self.container(SANDBOX, &script, self.leaves_network());
        sandbox["volumeMounts"] = mounts.into();
        sandbox["resources"] = resources::for_sandbox(options, self.spec.limits);
        sandbox["securityContext"]["readOnlyRootFilesystem"] = self.writable.is_some().into();

        let mut pod = json!({
            // They start in this order.
            "containers": [relay, sandbox],
            "volumes": volumes,
            "hostname": HOSTNAME,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "nodeSelector": selector,
            "tolerations": options.tolerations,
            "imagePullSecrets": secrets,
            "runtimeClassName": options.runtime_class,
            "priorityClassName": options.priority_class,
            "serviceAccountName": options.service_account,
        });
        if !has_pod_network(self.spec) {
            // With no network, lookups fail at once. With a policy alone they would time out.
            let server =
                if self.spec.makes_connections() { NAME_SERVER } else { Ipv4Addr::LOCALHOST };
            pod["dnsPolicy"] = "None".into();
            pod["dnsConfig"] = json!({"nameservers": [server]});
        }
        pod
    }

    fn container(&self, name: &str, script: &str, has_own_seccomp_filter: bool) -> Value {
        let mut security = match self.options.run_as_user {
            Some(id) => json!({
                "runAsUser": id, "runAsGroup": id, "runAsNonRoot": true,
                "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]},
            }),
            None => {
                let root = self.overrides.map(|_| 0);
                // The guest needs these two of Docker's default set, which some runtimes leave out.
                let capabilities = json!({"add": ["MKNOD", "SETFCAP"], "drop": ["NET_RAW"]});
                json!({"runAsUser": root, "runAsGroup": root, "capabilities": capabilities})
            }
        };
        if !has_own_seccomp_filter {
            security["seccompProfile"] = json!({"type": "RuntimeDefault"});
        }
        json!({
            "name": name,
            "image": self.spec.image,
            "imagePullPolicy": match self.options.pull_policy {
                PullPolicy::Missing => "IfNotPresent",
                PullPolicy::Always => "Always",
                PullPolicy::Never => "Never",
            },
            "command": ["/bin/sh", "-c", script],
            "securityContext": security,
            "terminationMessagePolicy": "FallbackToLogsOnError",
        })
    }

    /// The pod's volumes, and the sandbox's mounts.
    fn volumes(&self) -> (Vec<Value>, Vec<Value>) {
        let in_memory = |bytes: u64| json!({"medium": "Memory", "sizeLimit": bytes.to_string()});
        let mut volumes = vec![json!({"name": "guest", "emptyDir": in_memory(16 << 20)})];
        let mut mounts = vec![json!({"name": "guest", "mountPath": relay::DIR, "readOnly": true})];

        let mut dirs = vec![("/dev/shm".into(), in_memory(self.spec.limits.shared_memory_bytes()))];
        if let Some(writable) = self.writable {
            let places = self.spec.writable_dirs(&writable.home).into_iter();
            dirs.extend(places.map(|(path, bytes)| (path, in_memory(bytes))));
            // The kubelet's own hosts file is writable, and changes would survive a reset.
            let field = format!("metadata.annotations['{HOSTS_ANNOTATION}']");
            let items = json!([{"path": "hosts", "fieldRef": {"fieldPath": field}}]);
            volumes.push(json!({"name": "hosts", "downwardAPI": {"items": items}}));
            mounts.push(json!({"name": "hosts", "mountPath": "/etc/hosts", "subPath": "hosts", "readOnly": true}));
        } else if let Some(origin) = self.overrides.filter(|_| self.options.run_as_user.is_some()) {
            dirs.push((self.workspace(origin), json!({})));
        }
        for (index, (path, dir)) in dirs.into_iter().enumerate() {
            let name = format!("dir-{index}");
            volumes.push(json!({"name": name, "emptyDir": dir}));
            mounts.push(json!({"name": name, "mountPath": path.to_string_lossy()}));
        }
        for (index, (path, source)) in self.options.volumes.iter().enumerate() {
            let name = format!("operators-{index}");
            mounts.push(json!({"name": name, "mountPath": path, "readOnly": true}));
            volumes.push_mut(source.clone().into())["name"] = name.into();
        }
        (volumes, mounts)
    }

    /// Omits the image's entrypoint and health check, which Kubernetes does not report.
    pub fn startup(&self, origin: &ImageDefaults) -> Startup {
        let user = match origin.ids {
            (0, _) => String::new(),
            (uid, gid) => format!("{uid}:{gid}"),
        };
        Startup { user, workdir: origin.workdir.clone(), ..Startup::default() }
    }

    pub fn setup(&self, origin: &ImageDefaults) -> Setup {
        let limits = self.spec.limits;
        let is_injected = |name: &str| {
            ["KUBERNETES_SERVICE_", "KUBERNETES_PORT"].iter().any(|prefix| name.starts_with(prefix))
        };
        let mut env = vec![("PATH".into(), DEFAULT_PATH.into())];
        env.extend(origin.env.iter().filter(|(name, _)| !is_injected(name)).cloned());
        env.extend(
            self.writable.map(|writable| ("HOME".into(), writable.home.display().to_string())),
        );
        env.extend(self.spec.env.0.clone());
        let on_disk = Path::new(if self.writable.is_some() { TERMINATION_LOG } else { "/" });
        Setup {
            user: self.spec.user.clone().unwrap_or_else(|| self.startup(origin).user),
            env,
            workspace: self.workspace(origin),
            places: self.writable.map(|writable| writable.places.clone()).unwrap_or_default(),
            polled: PolledLimits {
                memory_bytes: Some(resources::memory_bytes(self.options, limits)),
                processes: Some(limits.processes),
                storage: Some((on_disk.into(), limits.storage_bytes)),
                oom_counter: None,
            },
            inherited: None,
            needs_filter: false,
        }
    }
}
