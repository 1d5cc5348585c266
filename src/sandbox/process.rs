//! Handles to a process in a sandbox, and to its standard streams.

use super::channel::Channel;
use super::error::SandboxError;
use crate::guest::protocol::{
    OutputStream, ProcessControl, ProcessEvent, Reply, Request, RequestId, WINDOW_BYTES,
};
use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::Notify;

/// Output is acknowledged once this many bytes have been read.
const ACKNOWLEDGE_BYTES: usize = WINDOW_BYTES / 4;

/// A running process. Dropping it kills the process, and ends its streams.
///
/// Each stream buffers a bounded amount. A process whose output is not read blocks when it writes
/// more, so read or drop both outputs before waiting for it.
pub struct Process {
    /// Shut it down or drop it to close the process's standard input.
    pub stdin: Option<ProcessInput>,
    /// Drop it to discard the process's standard output.
    pub stdout: Option<ProcessOutput>,
    /// Drop it to discard the process's standard error.
    pub stderr: Option<ProcessOutput>,
    remote: Remote,
}

impl Process {
    /// `request` is `Spawn` or `OpenTerminal`.
    pub(super) async fn spawn(channel: &Channel, request: Request) -> Result<Self, SandboxError> {
        let mut call = channel.begin_call();
        let remote = Remote { channel: channel.clone(), id: call.id(), state: Arc::default() };
        channel.add_process(remote.id, remote.state.clone());
        // Created before the request, so that dropping it cleans up on every path.
        let mut process = Self { stdin: None, stdout: None, stderr: None, remote: remote.clone() };
        if call.send(request).await? != Reply::Done {
            return Err(SandboxError::unexpected_reply());
        }
        call.finish();
        let output = |stream| Some(ProcessOutput { remote: remote.clone(), stream });
        process.stdout = output(OutputStream::Stdout);
        process.stderr = output(OutputStream::Stderr);
        process.stdin = Some(ProcessInput { remote });
        Ok(process)
    }

    /// Waits for the process to exit, and returns its exit code: 128 plus the signal's number if it
    /// was killed. It has no timeout, and does not close standard input.
    pub async fn wait(&self) -> Result<i32, SandboxError> {
        self.remote.channel.notify(self.remote.id, Request::Resume);
        loop {
            let ended = self.remote.state.ended.notified();
            {
                let streams = self.remote.state.streams();
                if let Some(exit_code) = streams.exit_code {
                    return Ok(exit_code);
                }
                if let Some(reason) = &streams.failure {
                    return Err(SandboxError::Lost(reason.clone()));
                }
            }
            ended.await;
        }
    }

    /// Sends `SIGKILL` to the process's session and its descendants. Output that they have already
    /// written can still be read.
    pub fn kill(&self) {
        self.remote.control(ProcessControl::Kill);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let Remote { channel, id, state } = &self.remote;
        channel.remove_process(*id);
        channel.notify(*id, Request::Cancel);
        state.fail("the process's handle was dropped");
        // The guest needs no further message about the streams.
        state.streams().input.is_closed = true;
    }
}

/// What a process's handles have in common.
#[derive(Clone)]
struct Remote {
    channel: Channel,
    id: RequestId,
    state: Arc<ProcessState>,
}

impl Remote {
    fn control(&self, control: ProcessControl) {
        self.channel.notify(self.id, Request::Process { control });
    }
}

/// The standard input of a [`Process`]. Writes wait while the process is not reading.
pub struct ProcessInput {
    remote: Remote,
}

impl ProcessInput {
    fn close(&self) {
        let was_closed = std::mem::replace(&mut self.remote.state.streams().input.is_closed, true);
        if !was_closed {
            self.remote.control(ProcessControl::CloseInput);
        }
    }
}

impl AsyncWrite for ProcessInput {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let mut streams = self.remote.state.streams();
        if let Some(reason) = &streams.failure {
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::BrokenPipe, reason.clone())));
        }
        let input = &mut streams.input;
        if input.is_closed {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        if input.unacknowledged == WINDOW_BYTES {
            input.writer = Some(context.waker().clone());
            return Poll::Pending;
        }
        let count = bytes.len().min(WINDOW_BYTES - input.unacknowledged);
        input.unacknowledged += count;
        self.remote.control(ProcessControl::Input { bytes: bytes[..count].into() });
        Poll::Ready(Ok(count))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.close();
        Poll::Ready(Ok(()))
    }
}

impl Drop for ProcessInput {
    fn drop(&mut self) {
        self.close();
    }
}

/// The standard output or standard error of a [`Process`].
pub struct ProcessOutput {
    remote: Remote,
    stream: OutputStream,
}

impl AsyncRead for ProcessOutput {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let streams = &mut *self.remote.state.streams();
        let output = &mut streams.outputs[self.stream as usize];
        if output.unread.is_empty() && !output.is_closed {
            if let Some(reason) = &streams.failure {
                return Poll::Ready(Err(io::Error::other(reason.clone())));
            }
            output.reader = Some(context.waker().clone());
            return Poll::Pending;
        }
        let (front, _) = output.unread.as_slices();
        let count = front.len().min(buffer.remaining());
        buffer.put_slice(&front[..count]);
        output.unread.drain(..count);
        output.acknowledge(self.stream, &self.remote);
        Poll::Ready(Ok(()))
    }
}

impl Drop for ProcessOutput {
    fn drop(&mut self) {
        let mut streams = self.remote.state.streams();
        if streams.failure.is_some() {
            return;
        }
        let output = &mut streams.outputs[self.stream as usize];
        output.unread = VecDeque::new();
        output.acknowledge(self.stream, &self.remote);
        output.discarder = Some(self.remote.clone());
    }
}

/// The state that a process's handles share with the channel.
#[derive(Default)]
pub(super) struct ProcessState {
    streams: Mutex<Streams>,
    /// Notified when the process exits or is lost.
    ended: Notify,
}

#[derive(Default)]
struct Streams {
    input: InputState,
    /// Indexed by `OutputStream`.
    outputs: [OutputState; 2],
    exit_code: Option<i32>,
    /// Why no more events will arrive.
    failure: Option<String>,
}

#[derive(Default)]
struct InputState {
    unacknowledged: usize,
    is_closed: bool,
    writer: Option<Waker>,
}

#[derive(Default)]
struct OutputState {
    unread: VecDeque<u8>,
    /// Includes the unread bytes.
    unacknowledged: usize,
    is_closed: bool,
    reader: Option<Waker>,
    /// Set once the reader is dropped. Output is then acknowledged as it arrives.
    discarder: Option<Remote>,
}

impl OutputState {
    /// Lets the guest send more, if enough has been read to be worth a message.
    fn acknowledge(&mut self, stream: OutputStream, remote: &Remote) {
        let count = self.unacknowledged - self.unread.len();
        if count >= ACKNOWLEDGE_BYTES {
            self.unacknowledged -= count;
            remote.control(ProcessControl::OutputRead { stream, count: count as u32 });
        }
    }
}

fn wake(waker: &mut Option<Waker>) {
    if let Some(waker) = waker.take() {
        waker.wake();
    }
}

impl ProcessState {
    fn streams(&self) -> MutexGuard<'_, Streams> {
        self.streams.lock().unwrap()
    }

    /// Applies an event from the guest. Fails if the event violates the protocol.
    pub fn handle(&self, event: ProcessEvent) -> Result<(), &'static str> {
        let mut streams = self.streams();
        match event {
            ProcessEvent::Output { stream, bytes } => {
                let output = &mut streams.outputs[stream as usize];
                if output.is_closed || output.unacknowledged + bytes.len() > WINDOW_BYTES {
                    return Err("the guest sent more output than the runner allowed");
                }
                output.unacknowledged += bytes.len();
                match output.discarder.clone() {
                    Some(remote) => output.acknowledge(stream, &remote),
                    None => output.unread.extend(bytes),
                }
                wake(&mut output.reader);
            }
            ProcessEvent::OutputClosed { stream } => {
                let output = &mut streams.outputs[stream as usize];
                output.is_closed = true;
                wake(&mut output.reader);
            }
            ProcessEvent::InputWritten { count } => {
                let input = &mut streams.input;
                let remaining = input.unacknowledged.checked_sub(count as usize);
                input.unacknowledged =
                    remaining.ok_or("the guest acknowledged input that was not sent")?;
                wake(&mut input.writer);
            }
            ProcessEvent::InputClosed => {
                streams.input.is_closed = true;
                wake(&mut streams.input.writer);
            }
            ProcessEvent::Exited { exit_code } => {
                if streams.exit_code.is_some() {
                    return Err("the guest reported a process's exit twice");
                }
                streams.exit_code = Some(exit_code);
                self.ended.notify_waiters();
            }
        }
        Ok(())
    }

    /// Fails everything that waits for an event.
    pub fn fail(&self, reason: &str) {
        let mut streams = self.streams();
        streams.failure.get_or_insert_with(|| reason.into());
        wake(&mut streams.input.writer);
        for output in &mut streams.outputs {
            // It refers to this state, which would otherwise never be freed.
            output.discarder = None;
            wake(&mut output.reader);
        }
        self.ended.notify_waiters();
    }
}
