//! Downloads a dataset's split from the Hugging Face Hub, at one revision.

use crate::base::text;
use anyhow::{Context, Result, ensure};
use reqwest::{Client, Response, StatusCode, Url};
use serde::Deserialize;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const PATIENCE: Duration = Duration::from_secs(60);
/// In order of preference.
const FORMATS: [&str; 5] = [".parquet", ".jsonl", ".jsonl.gz", ".json", ".csv"];

#[derive(Deserialize)]
struct Listing {
    sha: String,
    siblings: Vec<Sibling>,
}

#[derive(Deserialize)]
struct Sibling {
    rfilename: String,
}

pub struct Download {
    /// The commit that the revision stood for.
    pub commit: String,
    pub files: Vec<PathBuf>,
}

/// Whether it has the form `OWNER/NAME[@REVISION]`, and is unlikely to be a mistyped path.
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

impl Hub {
    fn from_environment() -> Result<Self> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let endpoint = Url::parse(variable("HF_ENDPOINT").as_deref().unwrap_or(DEFAULT_ENDPOINT));
        let endpoint = endpoint.ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        crate::base::use_ring_for_tls();
        Ok(Self {
            endpoint: endpoint.context("HF_ENDPOINT should be an http or https URL")?,
            token: variable("HF_TOKEN"),
            http: Client::builder().connect_timeout(PATIENCE).read_timeout(PATIENCE).build()?,
        })
    }

    /// The client drops the token when it is redirected to another host.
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
                "check the name and the revision; a private dataset needs HF_TOKEN"
            }
            _ => "try again later",
        };
        ensure!(response.status().is_success(), "it answered {}; {advice}", response.status());
        Ok(response)
    }
}

/// The Hub's convention: a split's name is a folder, or starts a file's name.
fn files_of<'a>(listing: &'a Listing, split: &str) -> Option<(&'static str, Vec<&'a str>)> {
    let is_of_split = |part: &str| {
        part.strip_prefix(split).is_some_and(|rest| rest.is_empty() || rest.starts_with(['-', '.']))
    };
    FORMATS.into_iter().find_map(|format| {
        let paths = listing.siblings.iter().map(|file| file.rfilename.as_str());
        let mut paths: Vec<_> = paths
            .filter(|path| path.ends_with(format) && path.split('/').any(is_of_split))
            .collect();
        paths.sort();
        (!paths.is_empty()).then_some((format, paths))
    })
}

/// The files go in `folder`, under names of our own.
pub async fn download(source: &str, split: &str, folder: &Path) -> Result<Download> {
    let (name, revision) = source.split_once('@').unwrap_or((source, "main"));
    let hub = Hub::from_environment()?;
    let path = ["api", "datasets"].into_iter().chain(name.split('/')).chain(["revision", revision]);
    let listing: Listing = serde_json::from_slice(&hub.get(path).await?.bytes().await?)
        .context("its answer is not a dataset's description")?;
    let commit = &listing.sha;
    ensure!(commit.bytes().all(|it| it.is_ascii_hexdigit()), "its revision is not a commit's id");
    let (format, paths) = files_of(&listing, split).with_context(|| {
        let all: Vec<_> = listing.siblings.iter().map(|file| file.rfilename.as_str()).collect();
        let all = text::excerpt(&all.join(", "), 500);
        format!("it has no split `{split}`; give --split one of those in: {all}")
    })?;

    let mut files = Vec::new();
    for path in paths {
        tracing::info!("downloading {}", text::one_line(path));
        let parts = ["datasets"].into_iter().chain(name.split('/')).chain(["resolve", commit]);
        let mut response = hub.get(parts.chain(path.split('/'))).await?;
        let local = folder.join(format!("{}{format}", files.len()));
        let mut file = File::create(&local)?;
        while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            file.write_all(&chunk)?;
        }
        files.push(local);
    }
    Ok(Download { commit: listing.sha, files })
}
