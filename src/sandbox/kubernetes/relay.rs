//! Uploads the guest to a pod and opens its stream, through a relay container that the manifest
//! calls `link`. `guest::pod` is the other end.

use super::cluster::with_timeout;
use crate::guest::protocol::{ImageDefaults, ROLE_VARIABLE};
use crate::guest::wire;
use anyhow::{Context, Result, anyhow, ensure};
use futures_util::{SinkExt, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::AttachParams;
use kube::client::Connection;
use kube::core::Request;
use serde_json::Value;
use std::path::Path;
use std::time::{Duration, Instant};
use tokio::io::{self, AsyncReadExt, AsyncWriteExt, DuplexStream};

pub const CONTAINER: &str = "link";
/// A volume that is writable in the relay container, and read-only in the sandbox.
pub const DIR: &str = "/.unirun";
pub const PROGRAM: &str = "/.unirun/guest";
/// Wakes the sandbox once the guest is uploaded. Polling alone would load a node with many pods.
const READY_FIFO: &str = "/.unirun/ready";
const BUFFER_BYTES: usize = 1 << 18;
const MAX_STDERR_BYTES: usize = 4096;
/// Load balancers close a connection that is idle for a minute.
const KEEP_ALIVE: Duration = Duration::from_secs(30);
const START_TIMEOUT: Duration = Duration::from_secs(120);

/// The first process of the relay container. It blocks on its standard input, which stays open.
///
/// It exits nonzero on SIGTERM, because the kubelet reports no eviction for a pod that succeeded.
pub fn idle_script() -> String {
    format!("trap 'exit 0' USR1; trap 'exit 143' TERM; mkfifo {READY_FIFO}; read _")
}

/// The first process of the sandbox's container, which becomes the guest.
pub fn sandbox_script(leaves_network: bool) -> String {
    let role = if leaves_network { "offline-sandbox" } else { "sandbox" };
    format!(
        "trap 'exit 0' TERM; until [ -x {PROGRAM} ]; do \
         [ -p {READY_FIFO} ] && read _ <{READY_FIFO} || sleep 0.1 || sleep 1; done 2>/dev/null; \
         export {ROLE_VARIABLE}={role}; exec {PROGRAM}"
    )
}

/// Starts the guest and returns its stream. Closing the stream stops both containers.
pub async fn open(
    pods: &Api<Pod>,
    name: &str,
    guest: &[u8],
    workspace: &Path,
) -> Result<(DuplexStream, ImageDefaults)> {
    // A new node may run pods for a minute before the API server can reach it.
    const NODE_UNREACHABLE: [&str; 2] = ["error dialing backend", "No agent available"];
    let until = Instant::now() + START_TIMEOUT;
    let is_retryable = |error: &anyhow::Error| {
        Instant::now() < until
            && NODE_UNREACHABLE.iter().any(|phrase| format!("{error:#}").contains(phrase))
    };
    loop {
        match try_open(pods, name, guest, workspace).await {
            Err(error) if is_retryable(&error) => tokio::time::sleep(Duration::from_secs(3)).await,
            opened => return opened,
        }
    }
}

async fn try_open(
    pods: &Api<Pod>,
    name: &str,
    guest: &[u8],
    workspace: &Path,
) -> Result<(DuplexStream, ImageDefaults)> {
    let script = format!(
        "head -c {} >{PROGRAM} && chmod 555 {PROGRAM} && exec 3<>{READY_FIFO} && echo >&3 && \
         {ROLE_VARIABLE}=link {PROGRAM} \"$1\" {READY_FIFO}; kill -USR1 1",
        guest.len()
    );
    let command = ["/bin/sh", "-c", &script, "sh", &workspace.to_string_lossy()];
    let streams = AttachParams::default().container(CONTAINER).stdin(true);
    let request = Request::new(pods.resource_url()).exec(name, command, &streams)?;
    let connection = with_timeout(pods.clone().into_client().connect(request)).await?;
    let (mut stream, far_end) = io::duplex(BUFFER_BYTES);
    let pump = tokio::spawn(pump(connection, far_end));

    // BusyBox's `head` reads past its count, so send nothing more until the guest has responded.
    let handshake = async {
        stream.write_all(guest).await?;
        let length = stream.read_u32_le().await? as usize;
        ensure!(length <= wire::MAX_FRAME, "the guest's stream has unexpected output");
        let mut frame = vec![0; length];
        stream.read_exact(&mut frame).await?;
        wire::decode(&frame).context("the guest's first message is malformed")
    };
    let error = match tokio::time::timeout(START_TIMEOUT, handshake).await {
        Ok(Ok(origin)) => return Ok((stream, origin)),
        Ok(Err(error)) => error,
        Err(_) => anyhow!("the guest did not respond"),
    };
    drop(stream);
    let stderr = pump.await?;
    let error = if stderr.is_empty() { error } else { anyhow!(stderr) };
    Err(error.context("the guest did not start in its pod"))
}

/// Connects `stream` to an `exec` session until either ends. Returns the start of the session's
/// standard error, and any error message from the API server.
///
/// The client library sends only 4 KiB at a time, and Nagle's algorithm then delays the end of each
/// larger request by 40 ms.
async fn pump(connection: Connection, stream: DuplexStream) -> String {
    // The first byte of each message.
    const STDIN: u8 = 0;
    const STDOUT: u8 = 1;
    const STDERR: u8 = 2;
    const STATUS: u8 = 3;
    let (mut to_pod, mut from_pod) = connection.into_stream().split();
    let (mut requests, mut replies) = io::split(stream);
    let mut stderr = Vec::new();
    let send = async {
        loop {
            let mut message = Vec::with_capacity(1 + BUFFER_BYTES);
            message.push(STDIN);
            match tokio::time::timeout(KEEP_ALIVE, requests.read_buf(&mut message)).await {
                Ok(Ok(1..)) => {}
                Ok(_) => break,
                // Send an empty message as a keep-alive, which the server ignores.
                Err(_) => message.clear(),
            }
            if to_pod.send(message.into()).await.is_err() {
                break;
            }
        }
    };
    let receive = async {
        while let Some(Ok(message)) = from_pod.next().await {
            match message.is_binary().then(|| message.into_data()).as_deref() {
                Some([STDOUT, bytes @ ..]) => replies.write_all(bytes).await?,
                Some([STDERR, bytes @ ..]) if stderr.len() < MAX_STDERR_BYTES => {
                    stderr.extend_from_slice(bytes)
                }
                Some([STATUS, status @ ..]) => {
                    let status: Value = serde_json::from_slice(status).unwrap_or_default();
                    stderr.extend(status["message"].as_str().unwrap_or_default().bytes());
                }
                _ => {}
            }
        }
        io::Result::Ok(())
    };
    tokio::select! {
        () = send => {}
        _ = receive => {}
    }
    String::from_utf8_lossy(&stderr).trim().into()
}
