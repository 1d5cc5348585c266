//! A model server, and one HTTP exchange with it.

use super::api::Api;
use super::config::ExtraBody;
use super::context;
use super::outage::OutagePolicy;
use super::recording::Recording;
use super::response::Response;
use super::secrets::{self, long_enough, query_secrets, take_login};
use crate::base::typed::Variables;
use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Url};
use secrecy::{ExposeSecret, SecretString};
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::sync::OnceCell;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Shorter than the five seconds after which common servers close an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const ANTHROPIC_VERSION: &str = "2023-06-01";

/// A model server or a recording of one, with the state that its episodes share.
pub struct Endpoint {
    pub(crate) model: String,
    /// Set for a trainer's gateway, which accepts the output cap only as `max_tokens`.
    pub(crate) needs_max_tokens: bool,
    pub(crate) outage_policy: Option<OutagePolicy>,
    /// Fields for every request, over those of `agent.model`.
    pub(crate) extra_body: ExtraBody,
    pub(super) server: Arc<ServerState>,
    backend: Backend,
}

/// What the episodes have learned about a server.
pub(super) struct ServerState {
    /// The server has ignored `max_completion_tokens`.
    pub ignores_cap: AtomicBool,
    /// The server has dropped the start of a long history.
    pub truncates: AtomicBool,
    context_size: OnceCell<Option<u64>>,
    accepted_requests: AtomicU64,
    /// No episode sends a request before this time.
    backoff_deadline: Mutex<Instant>,
}

enum Backend {
    HttpBackend(HttpBackend),
    Recording(Recording),
}

struct HttpBackend {
    base_url: Url,
    key: HeaderValue,
    /// These override the agent's headers.
    headers: HeaderMap,
    secrets: Vec<SecretString>,
    http: Client,
}

/// The part of a body that has not been read yet.
pub(super) enum ResponseBody {
    Live(reqwest::Response),
    Recorded(Option<Bytes>),
}

impl ResponseBody {
    pub async fn chunk(&mut self) -> Result<Option<Bytes>> {
        match self {
            Self::Live(response) => {
                Ok(response.chunk().await.map_err(reqwest::Error::without_url)?)
            }
            Self::Recorded(body) => Ok(body.take()),
        }
    }
}

fn sensitive(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// Lets many short-lived endpoints share their connections. A client holds no key or header.
#[derive(Default)]
pub struct Clients(Mutex<[[Option<Client>; 2]; 2]>);

impl Clients {
    fn get(&self, base_url: &Url) -> Result<Client> {
        let host = base_url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let is_plain = base_url.scheme() == "http";
        let slot = &mut self.0.lock().unwrap()[usize::from(is_local)][usize::from(is_plain)];
        if let Some(client) = slot {
            return Ok(client.clone());
        }
        crate::base::use_ring_for_tls();
        let mut http = Client::builder()
            .user_agent(concat!("unirun/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT);
        if is_plain {
            // Loading the system's certificates is slow, and fails where there are none.
            http = http.tls_certs_only([]);
        }
        if is_local {
            http = http.no_proxy();
        }
        Ok(slot.insert(http.build()?).clone())
    }
}

impl Endpoint {
    pub(crate) fn new(base_url: &str, model: &str, key: Option<SecretString>) -> Result<Self> {
        Self::with_clients(&Clients::default(), base_url, model, key)
    }

    pub(crate) fn with_clients(
        clients: &Clients,
        base_url: &str,
        model: &str,
        key: Option<SecretString>,
    ) -> Result<Self> {
        let url = Url::parse(base_url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut base_url = url.context("the base URL should look like http://localhost:8000/v1")?;
        ensure!(!model.trim().is_empty(), "the model name is empty");
        let secret = key.as_ref().map_or("EMPTY", |key| key.expose_secret().trim());
        let mut secrets = Vec::from_iter(long_enough(secret).map(String::from));
        secrets.extend(query_secrets(&base_url));
        let authorization = match take_login(&mut base_url) {
            Some([user, password]) => {
                let login = format!("{user}:{password}");
                let encoded = BASE64_STANDARD.encode(&login);
                let parts = [&user, &password].into_iter().filter_map(|it| long_enough(it));
                secrets.extend([&*login, &*encoded].into_iter().chain(parts).map(String::from));
                format!("Basic {encoded}")
            }
            None => format!("Bearer {secret}"),
        };
        let [key, authorization] = [secret, &authorization].map(|it| {
            sensitive(it)
                .context("the API key contains a character that is invalid in an HTTP header")
        });
        let server = HttpBackend {
            key: key?,
            headers: HeaderMap::from_iter([
                (CONTENT_TYPE, HeaderValue::from_static("application/json")),
                (AUTHORIZATION, authorization?),
            ]),
            secrets: secrets.into_iter().map(Into::into).collect(),
            http: clients.get(&base_url)?,
            base_url,
        };
        Ok(Self::of(model.into(), Backend::HttpBackend(server)))
    }

    pub(crate) fn replaying(recording: Recording) -> Self {
        Self::of(recording.model.clone(), Backend::Recording(recording))
    }

    fn of(model: String, backend: Backend) -> Self {
        let server = Arc::new(ServerState {
            ignores_cap: AtomicBool::new(false),
            truncates: AtomicBool::new(false),
            context_size: OnceCell::new(),
            accepted_requests: AtomicU64::new(0),
            backoff_deadline: Mutex::new(Instant::now()),
        });
        let extra_body = ExtraBody::default();
        Self { model, needs_max_tokens: false, outage_policy: None, extra_body, server, backend }
    }

    /// For another episode's URL, key or headers at the same server as `other`.
    pub(crate) fn share_state_with(&mut self, other: &Self) {
        self.server = other.server.clone();
    }

    /// Adds headers to every request. Their values are redacted like the key.
    /// `key` names the setting, for errors.
    pub(crate) fn with_headers(mut self, key: &str, headers: &Variables) -> Result<Self> {
        if let Backend::HttpBackend(server) = &mut self.backend {
            for (name, text) in &headers.0 {
                let header = HeaderName::try_from(name).ok().zip(sensitive(text));
                let (name, value) = header
                    .with_context(|| format!("`{key}`: invalid name or value for {name:?}"))?;
                server.headers.insert(name, value);
                server
                    .secrets
                    .extend(long_enough(text.trim_start_matches("Bearer ")).map(Into::into));
            }
        }
        Ok(self)
    }

    /// The base URL, without the parts that may contain a secret.
    pub(crate) fn public_url(&self) -> String {
        match &self.backend {
            Backend::HttpBackend(HttpBackend { base_url, .. }) => {
                format!("{}{}", base_url.origin().ascii_serialization(), base_url.path())
            }
            Backend::Recording(_) => "the stored episode".into(),
        }
    }

    pub(super) fn is_claude(&self) -> bool {
        self.model.to_lowercase().contains("claude")
    }

    pub(super) fn recording(&self) -> Option<&Recording> {
        match &self.backend {
            Backend::Recording(recording) => Some(recording),
            Backend::HttpBackend(_) => None,
        }
    }

    /// The only API that the endpoint supports, if that is known.
    pub(super) fn api(&self) -> Option<Api> {
        self.recording()?.api
    }

    /// The number of successful responses. One is enough to validate the URL, key and model name.
    pub(super) fn accepted_requests(&self) -> u64 {
        self.server.accepted_requests.load(Ordering::Relaxed)
    }

    /// The model's context size, if the server lists it. The server is asked once.
    pub(super) async fn context_size(&self) -> Option<u64> {
        let Backend::HttpBackend(server) = &self.backend else { return None };
        let ask = async || {
            let request = server.http.get(server.url("models")).headers(server.headers.clone());
            let body = request.timeout(CONNECT_TIMEOUT).send().await.ok()?.bytes().await.ok()?;
            context::listed_size(&serde_json::from_slice(&body).ok()?, &self.model)
        };
        *self.server.context_size.get_or_init(ask).await
    }

    pub(super) fn backoff_deadline(&self) -> Instant {
        *self.server.backoff_deadline.lock().unwrap()
    }

    pub(super) fn back_off_until(&self, time: Instant) {
        let mut until = self.server.backoff_deadline.lock().unwrap();
        *until = time.max(*until);
    }

    /// Returns as soon as the response headers arrive. `path` may have a query.
    pub(super) async fn post(
        &self,
        path: &str,
        headers: &HeaderMap,
        body: Bytes,
    ) -> Result<(Response, ResponseBody)> {
        let server = match &self.backend {
            Backend::HttpBackend(server) => server,
            Backend::Recording(recording) => {
                let mut response = recording.next(path).context("no further reply is stored")?;
                let body = std::mem::take(&mut response.body).into();
                return Ok((response, ResponseBody::Recorded(Some(body))));
            }
        };
        let request = server.http.post(server.url(path)).headers(server.headers(path, headers));
        let mut live = request.body(body).send().await.map_err(reqwest::Error::without_url)?;
        let headers = std::mem::take(live.headers_mut());
        let response = Response { status: live.status().as_u16(), headers, ..Response::default() };
        if response.is_success() {
            self.server.accepted_requests.fetch_add(1, Ordering::Relaxed);
        }
        Ok((response, ResponseBody::Live(live)))
    }

    /// Removes secrets from an error, because some servers quote the key or URL that they reject.
    pub(super) fn redact(&self, text: &[u8]) -> Vec<u8> {
        let Backend::HttpBackend(server) = &self.backend else { return text.into() };
        secrets::redact(text, &server.secrets)
    }
}

impl HttpBackend {
    fn url(&self, path: &str) -> Url {
        let (path, query) = path.split_once('?').unwrap_or((path, ""));
        let base = self.base_url.path().trim_end_matches('/');
        // By Anthropic's convention a base URL has no version.
        let lacks_version = path.starts_with(Api::Messages.path()) && !base.ends_with("/v1");
        let mut url = self.base_url.clone();
        url.set_path(&format!("{base}{}/{path}", if lacks_version { "/v1" } else { "" }));
        if !query.is_empty() {
            let both: Vec<_> = self.base_url.query().into_iter().chain([query]).collect();
            url.set_query(Some(&both.join("&")));
        }
        url
    }

    fn headers(&self, path: &str, agent_headers: &HeaderMap) -> HeaderMap {
        let mut headers = agent_headers.clone();
        if path.starts_with(Api::Messages.path()) {
            headers.insert("x-api-key", self.key.clone());
            let version = HeaderValue::from_static(ANTHROPIC_VERSION);
            headers.entry("anthropic-version").or_insert(version);
        }
        headers.extend(self.headers.clone());
        headers
    }
}
