//! Bounds the work that a server can cause in the runner. The agent may control the server.

use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// `rmcp` starts a task for each message. So this drops the server's notifications, which nothing
/// uses, and any request that arrives while the reply to an earlier one is unsent.
pub struct Bounded<T> {
    inner: T,
    owes_reply: Arc<AtomicBool>,
}

impl<T> Bounded<T> {
    pub fn new(inner: T) -> Self {
        Self { inner, owes_reply: Arc::default() }
    }
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for Bounded<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        let is_reply = matches!(message, JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_));
        let owes_reply = self.owes_reply.clone();
        let sent = self.inner.send(message);
        async move {
            let result = sent.await;
            if is_reply {
                owes_reply.store(false, Ordering::Relaxed);
            }
            result
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            let message = self.inner.receive().await?;
            let is_wanted = match &message {
                JsonRpcMessage::Notification(_) => false,
                JsonRpcMessage::Request(_) => !self.owes_reply.swap(true, Ordering::Relaxed),
                JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_) => true,
            };
            if is_wanted {
                return Some(message);
            }
            tokio::task::yield_now().await;
        }
    }

    fn close(&mut self) -> impl Future<Output = Result<(), T::Error>> + Send {
        self.inner.close()
    }
}
