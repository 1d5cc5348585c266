//! The older HTTP transport, which `rmcp` lacks. One long GET carries the server's messages, and its
//! first event names the URL to which the client posts its own.

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use reqwest::{Client, Url};
use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::common::client_side_sse::BoxedSseResponse;
use rmcp::transport::streamable_http_client::StreamableHttpClient;
use std::collections::HashMap;

pub struct SseTransport {
    client: Client,
    post_url: Url,
    events: BoxedSseResponse,
}

impl SseTransport {
    pub async fn open(client: Client, url: &Url) -> Result<Self> {
        // This limits the size of an event.
        let events = client.get_stream(url.as_str().into(), None, None, None, HashMap::new());
        let mut events = events.await?;
        let path = loop {
            let event = events.next().await.context("the server sent no `endpoint` event")??;
            if event.event.as_deref() == Some("endpoint") {
                break event.data.unwrap_or_default();
            }
        };
        let post_url = url.join(path.trim())?;
        ensure!(post_url.origin() == url.origin(), "the server's `endpoint` is on another host");
        Ok(Self { client, post_url, events })
    }
}

impl Transport<RoleClient> for SseTransport {
    type Error = reqwest::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = reqwest::Result<()>> + Send + 'static {
        let response = self.client.post(self.post_url.clone()).json(&message).send();
        async move { response.await?.error_for_status().map(drop) }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            let event = self.events.next().await?.ok()?;
            if let Some(Ok(message)) = event.data.as_deref().map(serde_json::from_str) {
                return Some(message);
            }
        }
    }

    async fn close(&mut self) -> reqwest::Result<()> {
        Ok(())
    }
}
