//! Connects through the runner's own `HTTPS_PROXY`.

use super::http;
use crate::base::text;
use anyhow::{Context, Result, bail, ensure};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use std::sync::{LazyLock, Once};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

/// An HTTP proxy that accepts `CONNECT`.
#[derive(Clone)]
pub struct Proxy(Intercept);

impl Proxy {
    /// The proxy for a host, unless there is none or `NO_PROXY` lists the host.
    pub fn for_host(host: &str) -> Option<Self> {
        static MATCHER: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);
        MATCHER.intercept(&format!("https://{host}/").parse().ok()?).map(Self)
    }

    pub fn for_reqwest(&self) -> Result<reqwest::Proxy> {
        let proxy = reqwest::Proxy::all(self.0.uri().to_string())?;
        Ok(match self.0.basic_auth() {
            Some(credentials) => proxy.custom_http_auth(credentials.clone()),
            None => proxy,
        })
    }

    /// Opens a connection to the host. The first failure is also reported to the operator.
    pub async fn connect(&self, host: &str, port: u16) -> Result<TcpStream> {
        static WARNING: Once = Once::new();
        let result = self.open_tunnel(&format!("{host}:{port}")).await;
        if let Err(error) = &result {
            WARNING.call_once(|| {
                tracing::warn!(
                    "a sandbox can't reach {host}:{port} through HTTPS_PROXY: {error:#}"
                );
            });
        }
        result
    }

    async fn open_tunnel(&self, target: &str) -> Result<TcpStream> {
        let uri = self.0.uri();
        ensure!(uri.scheme_str() == Some("http"), "only a proxy with an http:// URL is supported");
        let address =
            (uri.host().unwrap_or_default().trim_matches(['[', ']']), uri.port_u16().unwrap_or(80));
        let mut stream = TcpStream::connect(address).await.context("the proxy is unreachable")?;
        let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n");
        if let Some(credentials) = self.0.basic_auth() {
            request += &format!("Proxy-Authorization: {}\r\n", credentials.to_str()?);
        }
        stream.write_all(format!("{request}\r\n").as_bytes()).await?;
        let response = http::read_head(&mut stream).await.context("the proxy did not respond")?;
        let status_line = response.lines().next().unwrap_or_default();
        if !status_line.split(' ').nth(1).is_some_and(|status| status.starts_with('2')) {
            bail!("the proxy answered {:?}", text::excerpt(status_line, 200));
        }
        Ok(stream)
    }
}
