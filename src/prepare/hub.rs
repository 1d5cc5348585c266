//! Downloads a dataset's split from the Hugging Face Hub, at one revision.

use super::hub_files::{FORMATS, Listing};
use crate::base::text;
use anyhow::{Context, Result, ensure};
use reqwest::{Client, Response, StatusCode, Url};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Download {
    /// The commit that the revision resolved to.
    pub commit: String,
    pub files: Vec<PathBuf>,
}

/// Whether `source` has the form `OWNER/NAME[@REVISION]` and is unlikely to be a mistyped path.
pub fn is_name(source: &str) -> bool {
    let is_plain = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric())
            && part.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
    };
    let name = source.split('@').next().unwrap_or_default();
    name.split_once('/').is_some_and(|(owner, rest)| is_plain(owner) && is_plain(rest))
        && !FORMATS.iter().any(|format| name.ends_with(format))
        && !Path::new(source).exists()
}

struct Hub {
    endpoint: Url,
    token: Option<String>,
    http: Client,
}

fn env_var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Reads the token from the environment, or else from the file that `hf auth login` writes.
fn find_token() -> Option<String> {
    if let Some(token) = env_var("HF_TOKEN").or_else(|| env_var("HUGGING_FACE_HUB_TOKEN")) {
        return Some(token);
    }
    let is_on = |value: String| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str());
    if env_var("HF_HUB_DISABLE_IMPLICIT_TOKEN").is_some_and(is_on) {
        return None;
    }
    let path = |name| env_var(name).map(PathBuf::from);
    let cache = || path("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let home = || path("HF_HOME").or_else(|| Some(cache()?.join("huggingface")));
    let file = path("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")))?;
    std::fs::read_to_string(file).ok().filter(|token| !token.trim().is_empty())
}

impl Hub {
    fn from_environment() -> Result<Self> {
        let endpoint = Url::parse(env_var("HF_ENDPOINT").as_deref().unwrap_or(DEFAULT_ENDPOINT));
        let endpoint = endpoint.ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        crate::base::use_ring_for_tls();
        Ok(Self {
            endpoint: endpoint.context("HF_ENDPOINT must be an http or https URL")?,
            token: find_token(),
            http: Client::builder().connect_timeout(TIMEOUT).read_timeout(TIMEOUT).build()?,
        })
    }

    /// Sends a GET request. The client drops the token on a redirect to another host.
    async fn get<'a>(&self, path: impl IntoIterator<Item = &'a str>) -> Result<Response> {
        let mut url = self.endpoint.clone();
        url.path_segments_mut().expect("an http URL has a path").pop_if_empty().extend(path);
        let mut request = self.http.get(url);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.trim());
        }
        let response = request.send().await.map_err(reqwest::Error::without_url)?;
        let advice = match response.status() {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => {
                "check the name and the revision; a private dataset needs HF_TOKEN or `hf auth login`"
            }
            _ => "try again later",
        };
        ensure!(response.status().is_success(), "the Hub returned {}; {advice}", response.status());
        Ok(response)
    }
}

/// Downloads the split's files into `dir`, numbered rather than under the Hub's names.
pub async fn download(
    source: &str,
    subset: Option<&str>,
    split: &str,
    dir: &Path,
) -> Result<Download> {
    let (name, revision) = source.split_once('@').unwrap_or((source, "main"));
    let hub = Hub::from_environment()?;
    let path = ["api", "datasets"].into_iter().chain(name.split('/')).chain(["revision", revision]);
    let listing: Listing = serde_json::from_slice(&hub.get(path).await?.bytes().await?)
        .context("the Hub's response is not a dataset description")?;
    let commit = &listing.sha;
    ensure!(
        commit.bytes().all(|byte| byte.is_ascii_hexdigit()),
        "the Hub returned an invalid commit id"
    );
    let (format, paths) = listing.select(subset, split)?;

    let mut files = Vec::new();
    for path in paths {
        tracing::info!("downloading {}", text::one_line(path));
        let parts = ["datasets"].into_iter().chain(name.split('/')).chain(["resolve", commit]);
        let mut response = hub.get(parts.chain(path.split('/'))).await?;
        let local = dir.join(format!("{}{format}", files.len()));
        let mut file = File::create(&local)?;
        while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            file.write_all(&chunk)?;
        }
        files.push(local);
    }
    Ok(Download { commit: listing.sha, files })
}
