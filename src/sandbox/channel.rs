//! The runner's end of a guest's stream. Whatever the guest sends is checked for size and shape.

use super::tunnel::{Connection, Switchboard};
use crate::guest::protocol::{Reply, Request};
use crate::guest::wire;
use futures_util::StreamExt;
use std::pin::Pin;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};
use tokio_util::sync::CancellationToken;

/// How long the guest may take over a request, beyond a command's own timeout.
pub const TIMEOUT: Duration = Duration::from_secs(120);
const CLOSED: &str = "its stream closed";

struct Call {
    frame: Vec<u8>,
    timeout: Duration,
    interrupt: CancellationToken,
    reply: oneshot::Sender<Reply>,
}

/// Dropping it closes the stream, which ends the sandbox.
pub struct Channel {
    calls: mpsc::UnboundedSender<Call>,
    to_guest: mpsc::UnboundedSender<Vec<u8>>,
    switchboard: Arc<Mutex<Option<Switchboard>>>,
    busy_samples: Arc<AtomicU32>,
    why_broken: Arc<OnceLock<String>>,
    driver: JoinHandle<()>,
}

impl Channel {
    pub fn open(
        from_guest: Pin<Box<dyn AsyncRead + Send>>,
        sink: Pin<Box<dyn AsyncWrite + Send>>,
    ) -> Self {
        let mut frames = LengthDelimitedCodec::builder();
        let frames = frames.little_endian().max_frame_length(wire::MAX_FRAME).new_read(from_guest);
        let (to_guest, outbox) = mpsc::unbounded_channel();
        let switchboard = Arc::new(Mutex::new(None));
        let busy_samples = Arc::new(AtomicU32::new(0));
        let mut stream = Stream {
            frames,
            to_guest: to_guest.clone(),
            switchboard: switchboard.clone(),
            busy_samples: busy_samples.clone(),
        };
        let (calls, mut inbox) = mpsc::unbounded_channel();
        let why_broken = Arc::new(OnceLock::new());
        let verdict = why_broken.clone();
        let driver = tokio::spawn(async move {
            // A caller that finds its call dropped reads the cause, so that is set first.
            let mut current = None;
            // Reading never waits for writing, as the guest's writing never waits for its reading.
            let ended = tokio::select! {
                biased;
                served = stream.serve(&mut inbox, &mut current) => served,
                () = write(outbox, sink) => Err(CLOSED.into()),
            };
            if let Err(cause) = ended {
                let _ = verdict.set(cause);
            }
        });
        Self { calls, to_guest, switchboard, busy_samples, why_broken, driver }
    }

    /// Sends a request and waits for its reply. At `interrupt`, or if the caller stops waiting, the
    /// guest is interrupted and the stream stays usable. An error means that it is broken for good.
    pub async fn call(
        &self,
        frame: Vec<u8>,
        timeout: Duration,
        interrupt: CancellationToken,
    ) -> Result<Reply, String> {
        let (reply, answer) = oneshot::channel();
        let _ = self.calls.send(Call { frame, timeout, interrupt, reply });
        answer.await.map_err(|_| self.why_broken.get().map_or(CLOSED, |cause| cause).into())
    }

    /// The tunnel's connections from now on.
    pub fn connections(&self) -> mpsc::UnboundedReceiver<Connection> {
        let (switchboard, connections) = Switchboard::new(self.to_guest.clone());
        *self.switchboard.lock().unwrap() = Some(switchboard);
        connections
    }

    pub fn sample_activity(&self) {
        let _ = self.to_guest.send(wire::encode(&Request::Sample));
    }

    pub fn take_busy_samples(&self) -> u32 {
        self.busy_samples.swap(0, Ordering::Relaxed)
    }

    pub fn is_open(&self) -> bool {
        self.why_broken.get().is_none()
    }

    pub fn close(&self) {
        self.driver.abort();
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.close();
    }
}

/// Returns when the stream has closed.
async fn write(
    mut outbox: mpsc::UnboundedReceiver<Vec<u8>>,
    mut sink: Pin<Box<dyn AsyncWrite + Send>>,
) {
    while let Some(frame) = outbox.recv().await {
        if sink.write_all(&frame).await.and(sink.flush().await).is_err() {
            return;
        }
    }
}

struct Stream {
    frames: FramedRead<Pin<Box<dyn AsyncRead + Send>>, LengthDelimitedCodec>,
    to_guest: mpsc::UnboundedSender<Vec<u8>>,
    switchboard: Arc<Mutex<Option<Switchboard>>>,
    busy_samples: Arc<AtomicU32>,
}

async fn within(
    timeout: Duration,
    reply: impl Future<Output = Result<Reply, String>>,
) -> Result<Reply, String> {
    let reply = tokio::time::timeout(timeout, reply).await;
    reply.map_err(|_| format!("it did not answer in {} s", timeout.as_secs()))?
}

impl Stream {
    async fn serve(
        &mut self,
        inbox: &mut mpsc::UnboundedReceiver<Call>,
        current: &mut Option<Call>,
    ) -> Result<(), String> {
        loop {
            *current = tokio::select! {
                call = inbox.recv() => call,
                reply = self.receive() => return reply.and(Err("it spoke unasked".into())),
            };
            let Some(call) = current else { return Ok(()) };
            let reply = within(call.timeout, self.exchange(call)).await?;
            if let Some(call) = current.take() {
                let _ = call.reply.send(reply);
            }
        }
    }

    async fn exchange(&mut self, call: &mut Call) -> Result<Reply, String> {
        let _ = self.to_guest.send(std::mem::take(&mut call.frame));
        tokio::select! {
            reply = self.receive() => return reply,
            () = call.reply.closed() => {}
            () = call.interrupt.cancelled() => {}
        }
        let _ = self.to_guest.send(wire::encode(&Request::Interrupt));
        within(TIMEOUT, self.receive()).await
    }

    /// The next reply. The tunnel's traffic is passed on meanwhile.
    async fn receive(&mut self) -> Result<Reply, String> {
        loop {
            let frame = self.frames.next().await.ok_or(CLOSED)?;
            let frame = frame.map_err(|error| format!("its stream broke: {error}"))?;
            match (wire::decode(&frame), &mut *self.switchboard.lock().unwrap()) {
                (Some(Reply::Tunnel { traffic }), Some(switchboard)) => switchboard.route(traffic),
                (Some(Reply::Busy), _) => drop(self.busy_samples.fetch_add(1, Ordering::Relaxed)),
                (reply, _) => return reply.ok_or_else(|| "it sent a malformed reply".into()),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn answered_with(bytes: &[u8]) -> Result<Reply, String> {
        let (ours, mut theirs) = tokio::io::duplex(1 << 16);
        let (from_guest, to_guest) = tokio::io::split(ours);
        let channel = Channel::open(Box::pin(from_guest), Box::pin(to_guest));
        let guest = async {
            tokio::io::AsyncReadExt::read_u32(&mut theirs).await.unwrap();
            theirs.write_all(bytes).await.unwrap();
        };
        let call = channel.call(
            wire::encode(&Request::Reset),
            Duration::from_millis(200),
            CancellationToken::new(),
        );
        tokio::join!(call, guest).0
    }

    #[tokio::test]
    async fn only_a_well_formed_reply_gets_through() {
        assert_eq!(answered_with(&wire::encode(&Reply::Done)).await, Ok(Reply::Done));
        assert!(answered_with(&[0xff; 8]).await.unwrap_err().contains("too big"));
        assert!(answered_with(&[1, 0, 0, 0, 0xff]).await.unwrap_err().contains("malformed"));
        assert!(answered_with(&[9, 0, 0, 0]).await.unwrap_err().contains("did not answer"));
    }
}
