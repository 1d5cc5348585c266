//! The frames that wait to be written to a guest.

use crate::guest::protocol::{NO_REQUEST, Request, TunnelEvent};
use crate::guest::wire;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

/// More than the windows of all connections hold, so only a guest that has stopped reading gets
/// here.
const MAX_TRAFFIC_BYTES: usize = 512 << 20;
/// What a queued frame costs, in addition to its bytes.
const OVERHEAD_BYTES: usize = 64;

/// Queues frames for the guest. Requests overtake the traffic of connections, so that downloads
/// don't delay commands.
#[derive(Clone)]
pub(super) struct Outbox {
    requests: mpsc::UnboundedSender<Vec<u8>>,
    traffic: mpsc::UnboundedSender<Vec<u8>>,
    traffic_bytes: Arc<AtomicUsize>,
}

/// Writes what its [`Outbox`] queues.
pub(super) struct FrameWriter {
    requests: mpsc::UnboundedReceiver<Vec<u8>>,
    traffic: mpsc::UnboundedReceiver<Vec<u8>>,
    traffic_bytes: Arc<AtomicUsize>,
}

impl Outbox {
    pub fn new() -> (Self, FrameWriter) {
        let (requests, queued_requests) = mpsc::unbounded_channel();
        let (traffic, queued_traffic) = mpsc::unbounded_channel();
        let traffic_bytes = Arc::new(AtomicUsize::new(0));
        let outbox = Self { requests, traffic, traffic_bytes: traffic_bytes.clone() };
        (outbox, FrameWriter { requests: queued_requests, traffic: queued_traffic, traffic_bytes })
    }

    pub fn send_frame(&self, frame: Vec<u8>) {
        let _ = self.requests.send(frame);
    }

    pub fn send_traffic(&self, traffic: TunnelEvent) {
        let frame = wire::encode(&(NO_REQUEST, Request::Tunnel { traffic }));
        self.traffic_bytes.fetch_add(frame.len() + OVERHEAD_BYTES, Ordering::Relaxed);
        let _ = self.traffic.send(frame);
    }

    /// Whether the guest's traffic should be ignored, since answering it would use more memory.
    pub fn is_full(&self) -> bool {
        self.traffic_bytes.load(Ordering::Relaxed) > MAX_TRAFFIC_BYTES
    }
}

impl FrameWriter {
    /// Returns when the stream has closed.
    pub async fn run(mut self, mut to_guest: Pin<Box<dyn AsyncWrite + Send>>) {
        loop {
            let frame = tokio::select! {
                biased;
                Some(frame) = self.requests.recv() => frame,
                Some(frame) = self.traffic.recv() => {
                    self.traffic_bytes.fetch_sub(frame.len() + OVERHEAD_BYTES, Ordering::Relaxed);
                    frame
                }
                else => return,
            };
            if to_guest.write_all(&frame).await.is_err() || to_guest.flush().await.is_err() {
                return;
            }
        }
    }
}
