//! Brings the guest into a pod, and makes its stream. `guest::pod` is the other end.

use super::cluster::ask;
use crate::guest::protocol::{Origin, ROLE_VARIABLE};
use crate::guest::wire;
use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::AttachParams;
use std::path::Path;
use std::time::Duration;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt, DuplexStream};

pub const CONTAINER: &str = "link";
/// The link can write to it, and the sandbox only read.
pub const FOLDER: &str = "/.unirun";
pub const PROGRAM: &str = "/.unirun/guest";
/// Wakes the sandbox once the guest is there. Polling alone would load a node that starts many.
const BELL: &str = "/.unirun/bell";
const BUFFER_BYTES: usize = 1 << 16;
const DEADLINE: Duration = Duration::from_secs(120);

/// The first process of the link's container. Its input stays open and silent.
pub fn idle_script() -> String {
    format!("trap 'exit 0' TERM; mkfifo {BELL}; read _")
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
    let script = format!(
        "head -c {} >{PROGRAM} && chmod 555 {PROGRAM} && exec 3<>{BELL} && echo >&3 && \
         {ROLE_VARIABLE}=link {PROGRAM} \"$1\" {BELL}; kill 1",
        guest.len()
    );
    let command = ["/bin/sh", "-c", &script, "sh", &workspace.to_string_lossy()];
    let streams = AttachParams::default().container(CONTAINER).stdin(true);
    let streams = streams.max_stdin_buf_size(BUFFER_BYTES).max_stdout_buf_size(BUFFER_BYTES);
    let mut process = ask(pods.exec(name, command, &streams)).await?;
    let ((mut stdin, mut stdout), mut stderr) =
        process.stdin().zip(process.stdout()).zip(process.stderr()).context("no streams")?;

    // The client's own pipes notice neither a dropped writer nor a process that has ended.
    let (mut stream, far_end) = io::duplex(BUFFER_BYTES);
    let pump = tokio::spawn(async move {
        let (mut requests, mut replies) = io::split(far_end);
        let mut complaint = Vec::new();
        let listen = async {
            let mut start = (&mut stderr).take(4096);
            tokio::join!(io::copy(&mut stdout, &mut replies), start.read_to_end(&mut complaint))
        };
        tokio::select! {
            _ = io::copy(&mut requests, &mut stdin) => {}
            _ = listen => {}
        }
        drop(process);
        String::from_utf8_lossy(&complaint).trim().to_string()
    });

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
