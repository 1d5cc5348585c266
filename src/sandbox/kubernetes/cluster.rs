//! The connection to a cluster's API server.

use super::options::KubernetesConfig;
use super::resources::GPU;
use super::status::SANDBOX;
use anyhow::{Context, Result, anyhow};
use futures_util::FutureExt;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::Status;
use kube::{Api, Client, Config};
use std::time::Duration;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// API clients for one namespace.
#[derive(Clone)]
pub struct Cluster {
    pub pods: Api<Pod>,
    pub jobs: Api<Job>,
    pub policies: Api<NetworkPolicy>,
    /// The kubectl flags that select the same cluster and namespace.
    flags: Vec<String>,
}

impl Cluster {
    pub async fn connect(options: &KubernetesConfig) -> Result<Self> {
        crate::base::use_ring_for_tls();
        let chosen = KubeConfigOptions { context: options.context.clone(), ..Default::default() };
        let mut config = match (&options.kubeconfig, &options.context) {
            (Some(path), _) => {
                Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &chosen).await?
            }
            (None, Some(_)) => Config::from_kubeconfig(&chosen).await?,
            (None, None) => Config::infer().await.map_err(|error| {
                anyhow!("there is no usable kubeconfig (is KUBECONFIG correct?): {error}")
            })?,
        };
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        config.default_namespace = options.namespace.clone().unwrap_or(config.default_namespace);
        let url = config.cluster_url.clone();
        let kubeconfig = options.kubeconfig.as_deref().map(std::path::absolute).transpose()?;
        let flags = (kubeconfig.iter().map(|path| format!("--kubeconfig={}", path.display())))
            .chain(options.context.iter().map(|context| format!("--context={context}")))
            .chain([format!("--namespace={}", config.default_namespace)])
            .collect();
        let client = Client::try_from(config)?;
        let cluster = Self {
            pods: Api::default_namespaced(client.clone()),
            jobs: Api::default_namespaced(client.clone()),
            policies: Api::default_namespaced(client),
            flags,
        };
        let one = kube::api::ListParams::default().limit(1);
        with_timeout(cluster.jobs.list_metadata(&one))
            .await
            .with_context(|| format!("can't use the cluster at {url}"))?;
        Ok(cluster)
    }

    /// The most GPUs that one node has, or `None` if the runner may not list nodes.
    pub async fn most_gpus(&self) -> Result<Option<u32>> {
        let nodes = Api::<Node>::all(self.pods.clone().into_client());
        let nodes = match with_timeout(nodes.list(&Default::default())).await {
            Err(error) if api_status(&error).is_some_and(|it| it.code == 403) => return Ok(None),
            listed => listed?,
        };
        let gpus = |node: Node| node.status?.allocatable?.get(GPU)?.0.parse().ok();
        Ok(Some(nodes.into_iter().filter_map(gpus).max().unwrap_or(0)))
    }

    /// See `Instance::attach_argv`.
    pub fn attach_argv(&self, pod: &str) -> Vec<String> {
        let flags = self.flags.iter().map(String::as_str);
        let exec = ["exec", "-it", pod, "-c", SANDBOX, "--"];
        ["kubectl"].into_iter().chain(flags).chain(exec).map(String::from).collect()
    }
}

/// An error response from the API server.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.message)]
pub struct ApiStatusError(Box<Status>);

/// The response's status, if the error is an error response.
pub fn api_status(error: &anyhow::Error) -> Option<&Status> {
    error.downcast_ref().map(|error: &ApiStatusError| &*error.0)
}

/// Sends a request with a timeout. The future is boxed, because it is large enough to overflow the
/// stack.
pub fn with_timeout<T>(
    request: impl Future<Output = kube::Result<T>>,
) -> impl Future<Output = Result<T>> {
    Box::pin(tokio::time::timeout(REQUEST_TIMEOUT, request)).map(|response| match response {
        Ok(Err(kube::Error::Api(status))) => Err(ApiStatusError(status).into()),
        Ok(response) => Ok(response?),
        Err(_) => Err(anyhow!("the request to the API server timed out")),
    })
}
