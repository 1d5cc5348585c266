//! The operator's settings, from `sandbox.sandbox_kwargs`.

use crate::base::typed::{AtLeast, Mapping, OneOrMany, Seconds, Variables};
use crate::image::PullPolicy;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct KubernetesConfig {
    pub(super) kubeconfig: Option<PathBuf>,
    pub(super) context: Option<String>,
    pub(super) namespace: Option<String>,
    pub(super) requests: BTreeMap<String, Quantity>,
    pub(super) limits: BTreeMap<String, Quantity>,
    /// Overrides the `link` container's requests, for a LimitRange that rejects the defaults.
    pub(super) link_requests: BTreeMap<String, Quantity>,
    pub(super) link_limits: BTreeMap<String, Quantity>,
    pub(super) node_selector: Variables,
    pub(super) tolerations: Vec<Toleration>,
    pub(super) image_pull_secrets: OneOrMany<String>,
    pub(super) pull_policy: PullPolicy,
    pub(super) runtime_class: Option<String>,
    pub(super) priority_class: Option<String>,
    pub(super) service_account: Option<String>,
    pub(super) annotations: Variables,
    pub(super) run_as_user: Option<AtLeast<1>>,
    pub(super) isolation: Isolation,
    /// Allows a sandbox with network access to reach everything that any pod can.
    pub(super) unconfined_network: bool,
    /// Volume sources, by the path at which they are mounted read-only.
    pub(super) volumes: BTreeMap<PathBuf, Mapping>,
    /// Entrypoints, by image.
    pub(super) entrypoints: BTreeMap<String, Vec<String>>,
    /// The default commands of sidecars, by image.
    pub(super) commands: BTreeMap<String, Vec<String>>,
    start_timeout: Option<Seconds>,
    orphan_timeout: Option<AtLeast<10>>,
}

impl KubernetesConfig {
    /// The time limit for quota, scheduling and the image pull together.
    pub(super) fn start_timeout(&self) -> Duration {
        self.start_timeout.unwrap_or(Seconds::new(1800)).0
    }

    /// How long the cluster keeps the objects of a runner that stopped renewing its deadline.
    pub(super) fn orphan_timeout(&self) -> Duration {
        Duration::from_secs(self.orphan_timeout.map_or(120, |seconds| seconds.0).into())
    }
}

/// How a sandbox without network access is kept off the pod network.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Isolation {
    /// The guest moves to a new network namespace, which works without NetworkPolicy enforcement.
    #[default]
    Namespace,
    /// By NetworkPolicy alone, after a probe has shown that it is enforced.
    Policy,
}

/// A Kubernetes quantity, such as `500m`, `2` or `1Gi`.
#[derive(Clone, Deserialize)]
#[serde(try_from = "Value")]
pub struct Quantity {
    pub text: String,
    pub number: f64,
}

crate::base::schema::describe!(Quantity, |_| {"type": ["string", "number"]});

impl Quantity {
    pub fn of(count: u64) -> Self {
        Self { text: count.to_string(), number: count as f64 }
    }

    pub fn of_thousandths(count: u64) -> Self {
        Self { text: format!("{count}m"), number: count as f64 / 1e3 }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let power = |units: [&str; 5]| {
            units.iter().position(|known| *known == unit).map(|power| power as i32)
        };
        let decimal = power(["", "k", "M", "G", "T"]).map(|power| 1e3f64.powi(power));
        let binary = power(["", "Ki", "Mi", "Gi", "Ti"]).map(|power| 1024f64.powi(power));
        let scale = decimal.or(binary).or((unit == "m").then_some(1e-3))?;
        let number = text.strip_suffix(unit)?.parse::<f64>().ok()? * scale;
        Some(Self { text: text.into(), number })
    }
}

impl TryFrom<Value> for Quantity {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        Self::parse(&value.as_str().map_or_else(|| value.to_string(), Into::into))
            .ok_or_else(|| format!("{value}, expected an amount such as 2, 500m or 4Gi"))
    }
}

/// A toleration, in the same format as in a pod spec.
#[derive(Clone, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Toleration {
    key: Option<String>,
    operator: Option<String>,
    value: Option<String>,
    effect: Option<String>,
    toleration_seconds: Option<i64>,
}
