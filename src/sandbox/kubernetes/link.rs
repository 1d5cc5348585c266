//! Brings the guest into a pod, and makes its stream. `guest::pod` is the other end.

use super::cluster::ask;
use crate::guest::protocol::{Origin, ROLE_VARIABLE};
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
/// The link can write to it, and the sandbox only read.
pub const DIR: &str = "/.unirun";
pub const PROGRAM: &str = "/.unirun/guest";
/// Wakes the sandbox once the guest is there. Polling alone would load a node that starts many.
const BELL: &str = "/.unirun/bell";
const BUFFER_BYTES: usize = 1 << 18;
const COMPLAINT_BYTES: usize = 4096;
/// Load balancers cut a connection that is silent for a minute.
const KEEP_ALIVE: Duration = Duration::from_secs(30);
const DEADLINE: Duration = Duration::from_secs(120);

/// The first process of the link's container. Its input stays open and silent.
///
/// It fails when the node ends it, as a kubelet drops the eviction from a pod that has succeeded.
pub fn idle_script() -> String {
    format!("trap 'exit 0' USR1; trap 'exit 143' TERM; mkfifo {BELL}; read _")
}

/// The first process of the sandbox's container, which becomes the guest.
pub fn sandbox_script(leaves_network: bool) -> String {
    let role = if leaves_network { "offline-sandbox" } else { "sandbox" };
    format!(
        "trap 'exit 0' TERM; until [ -x {PROGRAM} ]; do \
         [ -p {BELL} ] && read _ <{BELL} || sleep 0.1 || sleep 1; done 2>/dev/null; \
         export {ROLE_VARIABLE}={role}; exec {PROGRAM}"
    )
}

/// Closing the stream ends both containers.
pub async fn open(
    pods: &Api<Pod>,
    name: &str,
    guest: &[u8],
    workspace: &Path,
) -> Result<(DuplexStream, Origin)> {
    // A new node may run pods for a minute before the API server can reach it.
    const UNREACHED: [&str; 2] = ["error dialing backend", "No agent available"];
    let until = Instant::now() + DEADLINE;
    let is_early = |error: &anyhow::Error| {
        Instant::now() < until && UNREACHED.iter().any(|words| format!("{error:#}").contains(words))
    };
    loop {
        match try_opening(pods, name, guest, workspace).await {
            Err(error) if is_early(&error) => tokio::time::sleep(Duration::from_secs(3)).await,
            opened => return opened,
        }
    }
}

async fn try_opening(
    pods: &Api<Pod>,
    name: &str,
    guest: &[u8],
    workspace: &Path,
) -> Result<(DuplexStream, Origin)> {
    let script = format!(
        "head -c {} >{PROGRAM} && chmod 555 {PROGRAM} && exec 3<>{BELL} && echo >&3 && \
         {ROLE_VARIABLE}=link {PROGRAM} \"$1\" {BELL}; kill -USR1 1",
        guest.len()
    );
    let command = ["/bin/sh", "-c", &script, "sh", &workspace.to_string_lossy()];
    let streams = AttachParams::default().container(CONTAINER).stdin(true);
    let request = Request::new(pods.resource_url()).exec(name, command, &streams)?;
    let connection = ask(pods.clone().into_client().connect(request)).await?;
    let (mut stream, far_end) = io::duplex(BUFFER_BYTES);
    let pump = tokio::spawn(pump(connection, far_end));

    // BusyBox's `head` reads past its count, so nothing follows the guest until it has spoken.
    let greet = async {
        stream.write_all(guest).await?;
        let length = stream.read_u32_le().await? as usize;
        ensure!(length <= wire::MAX_FRAME, "something else spoke on its stream");
        let mut frame = vec![0; length];
        stream.read_exact(&mut frame).await?;
        wire::decode(&frame).context("its greeting is malformed")
    };
    let error = match tokio::time::timeout(DEADLINE, greet).await {
        Ok(Ok(origin)) => return Ok((stream, origin)),
        Ok(Err(error)) => error,
        Err(_) => anyhow!("it did not answer"),
    };
    drop(stream);
    let complaint = Some(pump.await?).filter(|words| !words.is_empty());
    Err(complaint.map_or(error, anyhow::Error::msg).context("the guest did not start in its pod"))
}

/// Joins `stream` to an `exec` until either ends, and returns the start of its standard error and
/// of the API server's own complaint.
///
/// The client's own pump sends 4 KiB at a time, and Nagle's algorithm then holds the end of each
/// larger request for 40 ms.
async fn pump(connection: Connection, stream: DuplexStream) -> String {
    // The first byte of each message.
    const STDIN: u8 = 0;
    const STDOUT: u8 = 1;
    const STDERR: u8 = 2;
    const STATUS: u8 = 3;
    let (mut to_pod, mut from_pod) = connection.into_stream().split();
    let (mut requests, mut replies) = io::split(stream);
    let mut complaint = Vec::new();
    let send = async {
        loop {
            let mut message = Vec::with_capacity(1 + BUFFER_BYTES);
            message.push(STDIN);
            match tokio::time::timeout(KEEP_ALIVE, requests.read_buf(&mut message)).await {
                Ok(Ok(1..)) => {}
                Ok(_) => break,
                // The server passes over an empty message.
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
                Some([STDERR, bytes @ ..]) if complaint.len() < COMPLAINT_BYTES => {
                    complaint.extend_from_slice(bytes)
                }
                Some([STATUS, status @ ..]) => {
                    let status: Value = serde_json::from_slice(status).unwrap_or_default();
                    complaint.extend(status["message"].as_str().unwrap_or_default().bytes());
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
    String::from_utf8_lossy(&complaint).trim().into()
}
