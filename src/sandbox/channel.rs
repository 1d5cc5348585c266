//! The runner's end of a guest's stream. Whatever the guest sends is checked for size and shape.

use crate::guest::protocol::{Reply, Request};
use crate::guest::wire;
use futures_util::StreamExt;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

struct Call {
    frame: Vec<u8>,
    patience: Duration,
    reply: oneshot::Sender<Reply>,
}

/// Dropping it closes the stream, which ends the sandbox.
pub struct Channel {
    calls: mpsc::UnboundedSender<Call>,
    why_broken: Arc<OnceLock<String>>,
    driver: JoinHandle<()>,
}

impl Channel {
    pub fn open(
        from_guest: Pin<Box<dyn AsyncRead + Send>>,
        to_guest: Pin<Box<dyn AsyncWrite + Send>>,
    ) -> Self {
        let mut frames = LengthDelimitedCodec::builder();
        let frames = frames.little_endian().max_frame_length(wire::MAX_FRAME).new_read(from_guest);
        let mut stream = Stream { frames, to_guest };
        let (calls, mut inbox) = mpsc::unbounded_channel();
        let why_broken = Arc::new(OnceLock::new());
        let verdict = why_broken.clone();
        let driver = tokio::spawn(async move {
            // A caller that finds its call dropped reads the cause, so that is set first.
            let mut current = None;
            if let Err(cause) = stream.serve(&mut inbox, &mut current).await {
                let _ = verdict.set(cause);
            }
        });
        Self { calls, why_broken, driver }
    }

    /// Sends a request and waits for its reply. If the caller stops waiting, the guest is
    /// interrupted and the stream stays usable. An error means that it is broken for good.
    pub async fn call(&self, frame: Vec<u8>, patience: Duration) -> Result<Reply, String> {
        let (reply, answer) = oneshot::channel();
        let _ = self.calls.send(Call { frame, patience, reply });
        answer.await.map_err(|_| self.why_broken.get().map_or(CLOSED, |cause| cause).into())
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

const CLOSED: &str = "its stream closed";

struct Stream {
    frames: FramedRead<Pin<Box<dyn AsyncRead + Send>>, LengthDelimitedCodec>,
    to_guest: Pin<Box<dyn AsyncWrite + Send>>,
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
            let patience = call.patience;
            let reply = tokio::time::timeout(patience, self.exchange(call)).await;
            let reply =
                reply.map_err(|_| format!("it did not answer in {} s", patience.as_secs()))??;
            if let Some(call) = current.take() {
                let _ = call.reply.send(reply);
            }
        }
    }

    async fn exchange(&mut self, call: &mut Call) -> Result<Reply, String> {
        self.send(&call.frame).await?;
        tokio::select! {
            reply = self.receive() => return reply,
            () = call.reply.closed() => {}
        }
        self.send(&wire::encode(&Request::Interrupt)).await?;
        self.receive().await
    }

    async fn send(&mut self, frame: &[u8]) -> Result<(), String> {
        let sent = self.to_guest.write_all(frame).await;
        sent.and(self.to_guest.flush().await).map_err(|_| CLOSED.into())
    }

    async fn receive(&mut self) -> Result<Reply, String> {
        let frame = self.frames.next().await.ok_or(CLOSED)?;
        let frame = frame.map_err(|error| format!("its stream broke: {error}"))?;
        wire::decode(&frame).ok_or_else(|| "it sent a malformed reply".into())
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
        let call = channel.call(wire::encode(&Request::Reset), Duration::from_millis(200));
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
