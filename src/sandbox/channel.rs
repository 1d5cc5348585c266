//! The runner's end of a guest's stream. It routes replies to their requests by id, and validates
//! the size and shape of everything that the guest sends.

use super::connection::Connection;
use super::error::SandboxError;
use super::outbox::Outbox;
use super::process::ProcessState;
use super::tunnel::{NetworkTraffic, TunnelRouter};
use crate::guest::protocol::{self, Cause, Hello, NO_REQUEST, Reply, Request, RequestId};
use crate::guest::wire;
use futures_util::StreamExt;
use std::collections::HashMap;
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, oneshot};
use tokio_util::codec::LengthDelimitedCodec;
use tokio_util::sync::CancellationToken;

/// How long the guest may take to reply, on top of a command's own timeout.
const TIMEOUT: Duration = Duration::from_secs(120);
const CLOSED: &str = "the guest's stream closed";
const UNSOLICITED: &str = "the guest sent an unsolicited message";

/// The state that callers share with the task that reads the stream.
struct Router {
    last_id: RequestId,
    /// An entry stays until its reply arrives, even if the caller has stopped waiting.
    pending: HashMap<RequestId, oneshot::Sender<Reply>>,
    processes: HashMap<RequestId, Arc<ProcessState>>,
    tunnel: TunnelRouter,
    busy_samples: u32,
    last_reply: Instant,
    /// Why the channel closed. A closed channel never reopens.
    close_reason: Option<String>,
}

impl Router {
    /// Fails if the message violates the protocol.
    fn route(&mut self, id: RequestId, reply: Reply) -> Result<(), &'static str> {
        match reply {
            Reply::Tunnel { traffic } => self.tunnel.route(traffic)?,
            Reply::Busy => self.busy_samples = self.busy_samples.saturating_add(1),
            Reply::Process { event } => match self.processes.get(&id) {
                Some(process) => process.handle(event)?,
                // The event may have been sent before the process's handle was dropped.
                None if (1..=self.last_id).contains(&id) => {}
                None => return Err(UNSOLICITED),
            },
            reply => {
                let caller = self.pending.remove(&id).ok_or(UNSOLICITED)?;
                self.last_reply = Instant::now();
                let _ = caller.send(reply);
            }
        }
        Ok(())
    }
}

/// A connection to one guest. Clones share the connection.
#[derive(Clone)]
pub(super) struct Channel {
    router: Arc<Mutex<Router>>,
    outbox: Outbox,
    closed: CancellationToken,
    reply_timeout: Duration,
}

impl Channel {
    /// Starts the handshake. Requests need not wait for it, and fail if it does.
    pub fn open(
        from_guest: Pin<Box<dyn AsyncRead + Send>>,
        to_guest: Pin<Box<dyn AsyncWrite + Send>>,
    ) -> Self {
        let (outbox, writer) = Outbox::new();
        outbox.send_frame(wire::encode(&Hello::CURRENT));
        let router = Router {
            last_id: NO_REQUEST,
            pending: HashMap::new(),
            processes: HashMap::new(),
            tunnel: TunnelRouter::new(outbox.clone()),
            busy_samples: 0,
            last_reply: Instant::now(),
            close_reason: None,
        };
        let channel = Self {
            router: Arc::new(Mutex::new(router)),
            outbox,
            closed: CancellationToken::new(),
            reply_timeout: TIMEOUT,
        };
        let driver = channel.clone();
        tokio::spawn(async move {
            // Reading must never wait for writing, because the guest does not read while it writes.
            tokio::select! {
                biased;
                () = driver.closed.cancelled() => {}
                Err(reason) = driver.read_frames(from_guest) => driver.close_with(reason),
                () = writer.run(to_guest) => driver.close(),
            }
        });
        channel
    }

    async fn read_frames(
        &self,
        from_guest: Pin<Box<dyn AsyncRead + Send>>,
    ) -> Result<Infallible, String> {
        let mut codec = LengthDelimitedCodec::builder();
        let mut frames =
            codec.little_endian().max_frame_length(wire::MAX_FRAME).new_read(from_guest);
        let mut has_handshake = false;
        loop {
            let frame = frames.next().await.ok_or(CLOSED)?;
            let frame = frame.map_err(|error| format!("the guest's stream failed: {error}"))?;
            if has_handshake {
                let (id, reply) = wire::decode(&frame).ok_or("the guest sent a malformed reply")?;
                self.router().route(id, reply)?;
            } else {
                check_handshake(&frame)?;
                has_handshake = true;
            }
        }
    }

    fn router(&self) -> MutexGuard<'_, Router> {
        self.router.lock().unwrap()
    }

    /// Reserves an id for one request, or for a sequence of them.
    pub fn begin_call(&self) -> Call<'_> {
        let mut router = self.router();
        router.last_id += 1;
        Call { channel: self, id: router.last_id, cancels_on_drop: false }
    }

    /// Sends a request that gets no reply.
    pub fn notify(&self, id: RequestId, request: Request) {
        self.outbox.send_frame(wire::encode(&(id, request)));
    }

    /// Routes the events with this id to `process`.
    pub fn add_process(&self, id: RequestId, process: Arc<ProcessState>) {
        self.router().processes.insert(id, process);
    }

    pub fn remove_process(&self, id: RequestId) {
        self.router().processes.remove(&id);
    }

    /// Receives the connections that are made to the tunnel from now on.
    pub fn connections(&self) -> mpsc::UnboundedReceiver<Connection> {
        self.router().tunnel.port_connections()
    }

    /// The runner's end of the connection that the `Connect` request with this id opens.
    pub fn add_outgoing_connection(&self, id: RequestId) -> Connection {
        self.router().tunnel.add_outgoing(id)
    }

    /// Receives the sandbox's outgoing traffic. Until this is called, any is a protocol violation.
    pub fn network_traffic(&self) -> NetworkTraffic {
        self.router().tunnel.network_traffic()
    }

    pub fn take_busy_samples(&self) -> u32 {
        std::mem::take(&mut self.router().busy_samples)
    }

    /// When the guest last replied to a request.
    pub fn last_reply(&self) -> Instant {
        self.router().last_reply
    }

    pub fn is_open(&self) -> bool {
        self.router().close_reason.is_none()
    }

    /// Closes the stream, which ends the sandbox.
    pub fn close(&self) {
        self.close_with(CLOSED.into());
    }

    /// Closes the stream, and fails all requests and processes. The first reason is kept.
    fn close_with(&self, reason: String) {
        let mut router = self.router();
        let reason = router.close_reason.get_or_insert(reason).clone();
        router.pending.clear();
        router.tunnel.close();
        for (_, process) in router.processes.drain() {
            process.fail(&reason);
        }
        self.closed.cancel();
    }

    pub fn lost(&self) -> SandboxError {
        SandboxError::Lost(self.router().close_reason.as_deref().unwrap_or(CLOSED).into())
    }

    /// Waits for `future`, and closes the channel if that takes longer than `timeout`.
    async fn close_unless_within<T>(
        &self,
        timeout: Duration,
        future: impl Future<Output = Result<T, SandboxError>>,
    ) -> Result<T, SandboxError> {
        if let Ok(result) = tokio::time::timeout(timeout, future).await {
            return result;
        }
        self.close_with(format!("the guest did not reply within {} s", timeout.as_secs()));
        Err(self.lost())
    }
}

fn check_handshake(frame: &[u8]) -> Result<(), String> {
    match wire::decode::<Hello>(frame).and_then(|hello| hello.version()) {
        Some(protocol::VERSION) => Ok(()),
        Some(version) => Err(format!(
            "the guest uses protocol version {version}, but this runner uses version {}; \
             use the guest that was built with this version of unirun",
            protocol::VERSION
        )),
        None => Err("the guest did not send a protocol handshake".into()),
    }
}

/// Requests that share an id. Dropping it before `finish` cancels their work in the guest.
pub(super) struct Call<'a> {
    channel: &'a Channel,
    id: RequestId,
    cancels_on_drop: bool,
}

impl Call<'_> {
    pub fn id(&self) -> RequestId {
        self.id
    }

    /// Sends a request, and waits for its reply.
    pub async fn send(&mut self, request: Request) -> Result<Reply, SandboxError> {
        self.send_until(request, std::future::pending()).await
    }

    /// Like `send`, but cancels the request when `cancel` completes. The reply is still awaited.
    pub async fn send_until(
        &mut self,
        request: Request,
        cancel: impl Future<Output = ()>,
    ) -> Result<Reply, SandboxError> {
        let channel = self.channel;
        let timeout = channel.reply_timeout.saturating_add(request.command_timeout());
        let mut receiver = self.enqueue(request)?;
        let reply = async {
            tokio::select! {
                reply = &mut receiver => return reply.map_err(|_| channel.lost()),
                () = cancel => channel.notify(self.id, Request::Cancel),
            }
            let reply = async { receiver.await.map_err(|_| channel.lost()) };
            channel.close_unless_within(channel.reply_timeout, reply).await
        };
        match channel.close_unless_within(timeout, reply).await? {
            Reply::Refused { cause, message } => {
                // The guest keeps no state for a request that it refused.
                self.cancels_on_drop = false;
                Err(SandboxError::Refused { cause, message })
            }
            reply => Ok(reply),
        }
    }

    fn enqueue(&mut self, request: Request) -> Result<oneshot::Receiver<Reply>, SandboxError> {
        let frame = wire::encode(&(self.id, request));
        if frame.len() > wire::MAX_FRAME {
            let message = format!("larger than {} MB", wire::MAX_FRAME >> 20);
            return Err(SandboxError::Refused { cause: Cause::TooLarge, message });
        }
        let mut router = self.channel.router();
        if let Some(reason) = &router.close_reason {
            return Err(SandboxError::Lost(reason.clone()));
        }
        let (sender, receiver) = oneshot::channel();
        router.pending.insert(self.id, sender);
        self.channel.outbox.send_frame(frame);
        self.cancels_on_drop = true;
        Ok(receiver)
    }

    /// Marks the work as complete, so that nothing is cancelled.
    pub fn finish(mut self) {
        self.cancels_on_drop = false;
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        if self.cancels_on_drop {
            self.channel.notify(self.id, Request::Cancel);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::process::Process;
    use super::*;
    use crate::guest::protocol::{OutputStream, ProcessEvent, ProcessSpec, WINDOW_BYTES};
    use tokio::io::{AsyncWriteExt, DuplexStream};

    /// A channel whose guest sends these bytes, and the guest's end, which keeps the stream open.
    async fn channel_receiving(bytes: &[u8]) -> (Channel, DuplexStream) {
        let (ours, mut theirs) = tokio::io::duplex(1 << 20);
        theirs.write_all(bytes).await.unwrap();
        let (from_guest, to_guest) = tokio::io::split(ours);
        // On this single-threaded runtime, nothing is read until the test next waits.
        let channel = Channel::open(Box::pin(from_guest), Box::pin(to_guest));
        (Channel { reply_timeout: Duration::from_millis(200), ..channel }, theirs)
    }

    fn after_handshake(bytes: &[u8]) -> Vec<u8> {
        [&wire::encode(&Hello::CURRENT), bytes].concat()
    }

    fn frame(id: RequestId, reply: Reply) -> Vec<u8> {
        wire::encode(&(id, reply))
    }

    async fn request_error(bytes: &[u8]) -> String {
        let (channel, _guest) = channel_receiving(bytes).await;
        let error = channel.begin_call().send(Request::Reset).await.unwrap_err();
        assert!(!channel.is_open());
        error.to_string()
    }

    async fn process_error(event: ProcessEvent) -> String {
        let frames = [frame(1, Reply::Done), frame(1, Reply::Process { event })];
        let (channel, _guest) = channel_receiving(&after_handshake(&frames.concat())).await;
        let process = Process::spawn(&channel, Request::Spawn { spec: ProcessSpec::default() })
            .await
            .unwrap();
        process.wait().await.unwrap_err().to_string()
    }

    #[tokio::test]
    async fn replies_are_routed_by_id_in_any_order() {
        let frames = [frame(2, Reply::Listening { port: 2 }), frame(1, Reply::Done)];
        let (channel, _guest) = channel_receiving(&after_handshake(&frames.concat())).await;
        let mut first = channel.begin_call();
        let mut second = channel.begin_call();
        let replies = tokio::join!(first.send(Request::Reset), second.send(Request::OpenTunnel));
        assert_eq!(replies.0.unwrap(), Reply::Done);
        assert_eq!(replies.1.unwrap(), Reply::Listening { port: 2 });
    }

    #[tokio::test]
    async fn a_version_mismatch_names_both_versions() {
        let error = request_error(&wire::encode(&Hello { version: 999, ..Hello::CURRENT })).await;
        let expected = format!("version 999, but this runner uses version {}", protocol::VERSION);
        assert!(error.contains(&expected), "{error}");
    }

    #[tokio::test]
    async fn a_missing_handshake_is_rejected() {
        assert!(request_error(&frame(1, Reply::Done)).await.contains("handshake"));
    }

    #[tokio::test]
    async fn an_oversized_frame_is_rejected() {
        assert!(request_error(&after_handshake(&[0xff; 8])).await.contains("too big"));
    }

    #[tokio::test]
    async fn a_malformed_reply_is_rejected() {
        assert!(request_error(&after_handshake(&[1, 0, 0, 0, 0xff])).await.contains("malformed"));
    }

    #[tokio::test]
    async fn a_reply_with_an_unknown_id_is_rejected() {
        let error = request_error(&after_handshake(&frame(7, Reply::Done))).await;
        assert!(error.contains("unsolicited"), "{error}");
    }

    #[tokio::test]
    async fn an_incomplete_reply_times_out() {
        assert!(request_error(&after_handshake(&[9, 0, 0, 0])).await.contains("did not reply"));
    }

    #[tokio::test]
    async fn output_beyond_the_window_is_rejected() {
        let bytes = vec![0; WINDOW_BYTES + 1];
        let event = ProcessEvent::Output { stream: OutputStream::Stdout, bytes };
        assert!(process_error(event).await.contains("more output than"));
    }

    #[tokio::test]
    async fn an_acknowledgement_of_unsent_input_is_rejected() {
        assert!(process_error(ProcessEvent::InputWritten { count: 1 }).await.contains("input"));
    }
}
