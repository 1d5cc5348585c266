//! An HTTP client whose connections start inside the sandbox.
//!
//! `reqwest` takes no custom stream, so it connects to a private Unix socket, and each connection to
//! that is joined to one from the sandbox. TLS still ends in the runner.

use super::server::McpEndpoint;
use crate::sandbox::Dialer;
use anyhow::{Context, Result};
use reqwest::redirect::Policy;
use std::fs::Permissions;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use tempfile::TempDir;
use tokio::net::UnixListener;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

const MAX_REDIRECTS: usize = 5;

/// Carries a client's connections until it is dropped.
pub struct Forwarder {
    _task: AbortOnDropHandle<()>,
    _dir: TempDir,
}

/// Returns a client for the endpoint's origin only. Fails if nothing listens there.
pub async fn open(endpoint: &McpEndpoint, dialer: &Dialer) -> Result<(reqwest::Client, Forwarder)> {
    let url = &endpoint.url;
    let host = url.host_str().zip(url.port_or_known_default());
    let (host, port) = host.context("the URL has no host")?;
    let address = dialer.find_listener(host, port).await?;

    let dir = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir()?;
    let socket = dir.path().join("s");
    let listener = UnixListener::bind(&socket)
        .with_context(|| format!("the runner can't listen on {}", socket.display()))?;
    let task = AbortOnDropHandle::new(tokio::spawn(forward(listener, dialer.clone(), address)));

    // Many servers redirect `/mcp` to `/mcp/`.
    let origin = url.origin();
    let redirects = Policy::custom(move |attempt| {
        if attempt.url().origin() == origin && attempt.previous().len() <= MAX_REDIRECTS {
            attempt.follow()
        } else {
            attempt.stop()
        }
    });
    crate::base::use_ring_for_tls();
    let mut builder = reqwest::Client::builder()
        .unix_socket(socket)
        .no_proxy()
        .http1_only()
        .redirect(redirects)
        .default_headers(endpoint.headers.clone())
        // Only a new connection resumes a sandbox that was suspended during a model call.
        .pool_max_idle_per_host(0);
    if url.scheme() == "http" {
        // Loading the system's certificates is slow.
        builder = builder.tls_certs_only([]);
    }
    Ok((builder.build()?, Forwarder { _task: task, _dir: dir }))
}

async fn forward(listener: UnixListener, dialer: Dialer, address: SocketAddr) {
    let mut connections = JoinSet::new();
    while let Ok((mut client, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let dialer = dialer.clone();
        connections.spawn(async move {
            if let Ok(mut server) = dialer.connect(address).await {
                let _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
            }
        });
    }
}
