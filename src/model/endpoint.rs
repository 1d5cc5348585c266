//! A model server, and one HTTP exchange with it.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Client, Url};
use secrecy::{ExposeSecret, SecretString};
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Under the five seconds after which common servers close an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_RESPONSE_BYTES: usize = 64 << 20;
/// Anything shorter is a placeholder, such as `EMPTY`, and may well occur in ordinary text.
const MIN_SECRET_BYTES: usize = 8;

pub struct Endpoint {
    pub model: String,
    base_url: Url,
    key: SecretString,
    http: Client,
    has_answered: AtomicBool,
}

pub struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Endpoint {
    pub fn new(base_url: &str, model: &str, key: Option<SecretString>) -> Result<Self> {
        let url = Url::parse(base_url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let base_url = url.context("the base URL should look like http://localhost:8000/v1")?;
        ensure!(!model.trim().is_empty(), "the model's name is empty");
        let key =
            SecretString::from(key.as_ref().map_or("EMPTY", |key| key.expose_secret().trim()));

        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let mut bearer = HeaderValue::from_str(&format!("Bearer {}", key.expose_secret()))
            .context("the API key holds a character that a header can't")?;
        bearer.set_sensitive(true);
        headers.insert(AUTHORIZATION, bearer);

        crate::base::use_ring_for_tls();
        let mut http = Client::builder()
            .default_headers(headers)
            .user_agent(concat!("unirun/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT);
        if base_url.scheme() == "http" {
            // Loading the system's certificates is slow, and fails where there are none.
            http = http.tls_certs_only([]);
        }
        let host = base_url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        if host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) {
            http = http.no_proxy();
        }
        Ok(Self {
            model: model.into(),
            base_url,
            key,
            http: http.build()?,
            has_answered: AtomicBool::new(false),
        })
    }

    /// The base URL, without the parts that may hold a secret.
    pub fn public_url(&self) -> String {
        format!("{}{}", self.base_url.origin().ascii_serialization(), self.base_url.path())
    }

    /// Whether it has ever accepted a request, which proves the URL, key and model name.
    pub(super) fn has_answered(&self) -> bool {
        self.has_answered.load(Ordering::Relaxed)
    }

    pub(super) async fn post(&self, path: &str, body: Bytes) -> Result<Response> {
        let mut url = self.base_url.clone();
        url.set_path(&format!("{}/{path}", self.base_url.path().trim_end_matches('/')));
        let sent = self.http.post(url).body(body).send().await;
        let mut response = sent.map_err(reqwest::Error::without_url)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            body.extend_from_slice(&chunk);
            ensure!(
                body.len() <= MAX_RESPONSE_BYTES,
                "the response is over {} MB",
                MAX_RESPONSE_BYTES >> 20
            );
        }
        let key = self.key.expose_secret();
        if response.status().is_success() {
            self.has_answered.store(true, Ordering::Relaxed);
        } else if key.len() >= MIN_SECRET_BYTES {
            // Some servers quote the key that they refuse.
            body = String::from_utf8_lossy(&body).replace(key, "[key]").into_bytes();
        }
        Ok(Response {
            status: response.status().as_u16(),
            headers: std::mem::take(response.headers_mut()),
            body,
        })
    }
}
