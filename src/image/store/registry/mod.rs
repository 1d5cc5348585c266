//! Reads an image from a registry.

mod download;
mod error;

use super::manifest::{
    Descriptor, Digest, MAX_DOCUMENT_BYTES, MAX_INDEX_DEPTH, Manifest, Platform, choose,
};
use crate::base::use_ring_for_tls;
use crate::image::pull::{Progress, PullQueue, STALL_TIMEOUT, find_credentials};
use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use docker_credential::DockerCredential;
use download::Downloads;
use error::{RegistryError, cause_of};
use futures_util::TryStreamExt;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::OciDistributionError;
use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const MEDIA_TYPES: &[&str] = &[
    OCI_IMAGE_INDEX_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
    IMAGE_MANIFEST_LIST_MEDIA_TYPE,
    IMAGE_MANIFEST_MEDIA_TYPE,
];
/// Azure, the registry that issues identity tokens, takes one as this user's password.
const IDENTITY_TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";

/// An image for one platform, with its verified documents.
pub struct RegistryImage {
    pub manifest: Bytes,
    pub config: Vec<u8>,
    pub layers: Vec<Descriptor>,
    pub downloads: Downloads,
}

/// Looks up an image, and calls `save` with it on a blocking thread. Retries as `queue` decides.
pub async fn pull<T: Send + 'static>(
    queue: &PullQueue,
    name: &str,
    platform: Option<&str>,
    save: impl Fn(RegistryImage) -> Result<T> + Clone + Send + 'static,
) -> Result<T> {
    let reference: Reference =
        name.parse().with_context(|| format!("{name:?} is not a valid image name"))?;
    let platform = platform.map_or_else(Platform::host, Platform::parse);
    let (reference, platform) = (&reference, &platform);
    let attempt = move |progress: Arc<Progress>| {
        let save = save.clone();
        async move {
            // Ends the downloads, and with them the blocking thread, if this future is dropped.
            let cancel = CancellationToken::new();
            let _cancel_on_drop = cancel.clone().drop_guard();
            let pull_once = async move {
                let (repository, manifest) = Repository::connect(name, reference).await?;
                let image = repository.resolve(manifest, platform, progress, cancel).await?;
                spawn_blocking(move || save(image)).await?
            };
            pull_once.await.map_err(|error: anyhow::Error| (cause_of(&error), error))
        }
    };
    queue.pull(name, attempt).await
}

#[derive(Clone)]
struct Repository {
    client: Client,
    reference: Reference,
    auth: RegistryAuth,
}

impl Repository {
    /// Logs in, and also returns the manifest or index that the reference names.
    async fn connect(name: &str, reference: &Reference) -> Result<(Self, Bytes)> {
        let auth = match find_credentials(name).await {
            Some(DockerCredential::UsernamePassword(user, password)) => {
                RegistryAuth::Basic(user, password)
            }
            Some(DockerCredential::IdentityToken(token)) => {
                RegistryAuth::Basic(IDENTITY_TOKEN_USER.into(), token)
            }
            None => RegistryAuth::Anonymous,
        };
        // As in Docker, a registry on loopback may use plain HTTP, or any certificate.
        let is_loopback = is_loopback(reference.registry());
        let connect = async |protocol| {
            let client = spawn_blocking(move || new_client(protocol, is_loopback)).await??;
            let repository = Self { client, reference: reference.clone(), auth: auth.clone() };
            // Unlike later requests, this reports why a token was refused.
            let login = repository.client.auth(reference, &auth, RegistryOperation::Pull).await;
            login.map_err(RegistryError::from)?;
            let manifest = repository.manifest(reference).await?;
            anyhow::Ok((repository, manifest))
        };
        if !is_loopback {
            return connect(ClientProtocol::Https).await;
        }
        match connect(ClientProtocol::Http).await {
            Err(error) if error.downcast_ref().is_some_and(RegistryError::may_need_tls) => {
                connect(ClientProtocol::Https).await
            }
            connected => connected,
        }
    }

    /// The client verifies the digest, if the reference has one.
    async fn manifest(&self, reference: &Reference) -> Result<Bytes, RegistryError> {
        Ok(self.client.pull_manifest_raw(reference, &self.auth, MEDIA_TYPES).await?.0)
    }

    async fn resolve(
        self,
        mut manifest: Bytes,
        platform: &Platform,
        progress: Arc<Progress>,
        cancel: CancellationToken,
    ) -> Result<RegistryImage> {
        for _ in 0..MAX_INDEX_DEPTH {
            match Manifest::parse(&manifest)? {
                Manifest::Index(entries) => {
                    let digest = choose(&entries, platform)?.digest.as_str().into();
                    manifest = self.manifest(&self.reference.clone_with_digest(digest)).await?;
                }
                Manifest::Image { config, layers } => {
                    let config = self.config(&config.digest).await?;
                    let downloads = Downloads::new(self, progress, cancel);
                    return Ok(RegistryImage { manifest, config, layers, downloads });
                }
            }
        }
        bail!("the image's indexes are nested more than {MAX_INDEX_DEPTH} deep")
    }

    async fn config(&self, digest: &Digest) -> Result<Vec<u8>> {
        let request = self.client.pull_blob_stream(&self.reference, digest.as_str());
        let mut stream = request.await.map_err(RegistryError::from)?;
        let mut config = Vec::new();
        while let Some(chunk) = stream.try_next().await.map_err(RegistryError::interrupted)? {
            config.extend(chunk);
            ensure!(
                config.len() as u64 <= MAX_DOCUMENT_BYTES,
                "the image's config is larger than {} MB",
                MAX_DOCUMENT_BYTES >> 20
            );
        }
        digest.verify(&Digest::of(&config), "the image's config")?;
        Ok(config)
    }
}

fn is_loopback(registry: &str) -> bool {
    let host = registry.split(':').next().unwrap_or_default();
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// Blocks while it reads the system's certificates.
fn new_client(protocol: ClientProtocol, is_loopback: bool) -> Result<Client, OciDistributionError> {
    use_ring_for_tls();
    let mut config = ClientConfig {
        protocol,
        accept_invalid_certificates: is_loopback,
        connect_timeout: Some(CONNECT_TIMEOUT),
        read_timeout: Some(STALL_TIMEOUT),
        user_agent: concat!("unirun/", env!("CARGO_PKG_VERSION")),
        ..ClientConfig::default()
    };
    // The client would otherwise send even requests for loopback to the environment's proxy.
    if is_loopback {
        let variable = |names: [&str; 2]| {
            names.iter().find_map(|name| std::env::var(name).ok().filter(|it| !it.is_empty()))
        };
        config.http_proxy = variable(["HTTP_PROXY", "http_proxy"]);
        config.https_proxy = variable(["HTTPS_PROXY", "https_proxy"]);
        let excluded = variable(["NO_PROXY", "no_proxy"]).unwrap_or_default();
        config.no_proxy = Some(format!("localhost,127.0.0.0/8,{excluded}"));
    }
    Client::try_from(config)
}
