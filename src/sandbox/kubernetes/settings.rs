//! How a spec becomes a pod's manifest, and its guest's setup.

use super::link;
use super::options::{Isolation, KubernetesConfig};
use super::policy::NETWORK_LABEL;
use super::status::SANDBOX;
use crate::guest::protocol::{HOSTNAME, HOSTS, Origin, PolledLimits, Setup, TERMINATION_LOG};
use crate::image::PullPolicy;
use crate::sandbox::config::Spec;
use crate::sandbox::provider::DEFAULT_PATH;
use crate::sandbox::read_only::Writable;
use crate::sandbox::startup::Startup;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub const ARCHITECTURE_LABEL: &str = "kubernetes.io/arch";
const HOSTS_ANNOTATION: &str = "unirun.hosts";

pub struct Settings<'a> {
    pub options: &'a KubernetesConfig,
    pub architecture: &'a str,
    pub spec: &'a Spec,
    /// Present if the pod is read-only.
    pub writable: Option<&'a Writable>,
    /// Present if an earlier pod showed that the image can't be run as it is.
    pub unfit: Option<&'a Origin>,
}

fn is_label_value(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    text.len() < 64 && text.chars().all(is_allowed) && text.trim_matches(['-', '_', '.']) == text
}

impl Settings<'_> {
    /// Whether a pod of such an image needs what `unfit` adds: a guest that is root, as it is on
    /// Docker, or where that is not to be had, a workspace that the guest can't make.
    pub fn is_unfit(&self, origin: &Origin) -> bool {
        match self.options.run_as_user {
            None => origin.ids.0 != 0,
            Some(_) => !origin.has_workspace,
        }
    }

    fn leaves_network(&self) -> bool {
        !self.spec.network && self.options.isolation == Isolation::Namespace
    }

    fn workspace(&self, origin: &Origin) -> PathBuf {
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
            "eks.amazonaws.com/skip-containers": format!("{},{SANDBOX}", link::CONTAINER),
            // A mesh's proxy can't reach its control plane from here, and would cut the network.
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
        metadata["labels"][NETWORK_LABEL] = self.spec.network.to_string().into();
        metadata
    }

    pub fn pod_spec(&self) -> Value {
        let options = self.options;
        let mut selector: BTreeMap<_, _> = options.node_selector.0.iter().cloned().collect();
        selector.insert("kubernetes.io/os".into(), "linux".into());
        selector.insert(ARCHITECTURE_LABEL.into(), self.architecture.into());
        let secrets: Vec<_> =
            options.image_pull_secrets.0.iter().map(|it| json!({"name": it})).collect();
        let (volumes, mounts) = self.volumes();

        let mut link = self.container(link::CONTAINER, &link::idle_script(), false);
        link["stdin"] = true.into();
        link["volumeMounts"] = json!([{"name": "guest", "mountPath": link::DIR}]);
        link["resources"] = options.link_resources();
        let script = link::sandbox_script(self.leaves_network());
        let mut sandbox = self.container(SANDBOX, &script, self.leaves_network());
        sandbox["volumeMounts"] = mounts.into();
        sandbox["resources"] = options.sandbox_resources(self.spec.limits);
        sandbox["securityContext"]["readOnlyRootFilesystem"] = self.writable.is_some().into();

        let mut pod = json!({
            // They start in this order.
            "containers": [link, sandbox],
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
        if !self.spec.network {
            // A lookup fails at once, where a policy would let it time out.
            pod["dnsPolicy"] = "None".into();
            pod["dnsConfig"] = json!({"nameservers": ["127.0.0.1"]});
        }
        pod
    }

    fn container(&self, name: &str, script: &str, filters_its_own_calls: bool) -> Value {
        let mut security = match self.options.run_as_user {
            Some(id) => json!({
                "runAsUser": id, "runAsGroup": id, "runAsNonRoot": true,
                "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]},
            }),
            None => {
                let root = self.unfit.map(|_| 0);
                // The guest needs these two of Docker's default set, which some runtimes leave out.
                let capabilities = json!({"add": ["MKNOD", "SETFCAP"], "drop": ["NET_RAW"]});
                json!({"runAsUser": root, "runAsGroup": root, "capabilities": capabilities})
            }
        };
        if !filters_its_own_calls {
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
        let mut mounts = vec![json!({"name": "guest", "mountPath": link::DIR, "readOnly": true})];

        let mut dirs = vec![("/dev/shm".into(), in_memory(self.spec.limits.shared_memory_bytes()))];
        if let Some(writable) = self.writable {
            let places = self.spec.writable_dirs(&writable.home).into_iter();
            dirs.extend(places.map(|(path, bytes)| (path, in_memory(bytes))));
            // The kubelet's own hosts file can be written, and would outlast a reset.
            let field = format!("metadata.annotations['{HOSTS_ANNOTATION}']");
            let items = json!([{"path": "hosts", "fieldRef": {"fieldPath": field}}]);
            volumes.push(json!({"name": "hosts", "downwardAPI": {"items": items}}));
            mounts.push(json!({"name": "hosts", "mountPath": "/etc/hosts", "subPath": "hosts", "readOnly": true}));
        } else if let Some(origin) = self.unfit.filter(|_| self.options.run_as_user.is_some()) {
            dirs.push((self.workspace(origin), json!({})));
        }
        for (index, (path, dir)) in dirs.into_iter().enumerate() {
            let name = format!("folder-{index}");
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

    /// The image's entrypoint and health check are not to be had from a cluster.
    pub fn startup(&self, origin: &Origin) -> Startup {
        let user = match origin.ids {
            (0, _) => String::new(),
            (uid, gid) => format!("{uid}:{gid}"),
        };
        Startup { user, workdir: origin.workdir.clone(), ..Startup::default() }
    }

    pub fn setup(&self, origin: &Origin) -> Setup {
        let limits = self.spec.limits;
        let is_the_clusters = |name: &str| {
            ["KUBERNETES_SERVICE_", "KUBERNETES_PORT"].iter().any(|it| name.starts_with(it))
        };
        let mut env = vec![("PATH".into(), DEFAULT_PATH.into())];
        env.extend(origin.env.iter().filter(|(name, _)| !is_the_clusters(name)).cloned());
        env.extend(self.writable.map(|it| ("HOME".into(), it.home.display().to_string())));
        env.extend(self.spec.env.0.clone());
        let on_disk = Path::new(if self.writable.is_some() { TERMINATION_LOG } else { "/" });
        Setup {
            user: self.spec.user.clone().unwrap_or_else(|| self.startup(origin).user),
            env,
            workspace: self.workspace(origin),
            places: self.writable.map(|writable| writable.places.clone()).unwrap_or_default(),
            polled: PolledLimits {
                memory_bytes: Some(self.options.memory_bytes(limits)),
                processes: Some(limits.processes),
                storage: Some((on_disk.into(), limits.storage_bytes)),
                oom_counter: None,
            },
        }
    }
}
