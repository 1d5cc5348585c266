//! Fetches the URLs of an `ADD`, under the network rules of a sandbox.

use super::host_tree::{HostTree, now};
use super::writer::MAX_STEP_BYTES;
use crate::image::plan::{Copy, Source, absolute};
use crate::image::store::{Store, TempDir};
use crate::sandbox::network::{self, NetworkRules};
use anyhow::{Context, Result, bail, ensure};
use reqwest::header::{LAST_MODIFIED, LOCATION};
use reqwest::{Response, Url};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;
use tokio::io::AsyncWriteExt;

const MAX_REDIRECTS: usize = 10;

/// The files of one step. They are removed when this is dropped.
#[derive(Default)]
pub struct Downloads(HashMap<String, (HostTree, TempDir)>);

/// The path of a URL's file in its tree.
pub fn file_path(url: &str) -> Result<PathBuf> {
    let url = Url::parse(url)?;
    let path = percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy();
    let path = absolute("/", &*path);
    Ok(Path::new("/").join(path.file_name().unwrap_or("__unnamed__".as_ref())))
}

impl Downloads {
    pub async fn fetch(copy: &Copy, store: &Store, rules: &NetworkRules) -> Result<Self> {
        let mut downloads = Self::default();
        for source in &copy.sources {
            let Source::Url { url, sha256, .. } = source else { continue };
            let dir = store.temp_dir()?;
            let tree = save(url, dir.path().join("download"), rules).await?;
            let found = tree.digest(&file_path(url)?)?;
            ensure!(
                sha256.as_ref().is_none_or(|expected| expected == found),
                "the download does not match --checksum; it has sha256:{found}"
            );
            downloads.0.insert(url.clone(), (tree, dir));
        }
        Ok(downloads)
    }

    /// The tree of one of the step's URLs.
    pub fn get(&self, url: &str) -> &HostTree {
        &self.0[url].0
    }
}

async fn save(url: &str, on_disk: PathBuf, rules: &NetworkRules) -> Result<HostTree> {
    let mut response = request(Url::parse(url)?, rules).await?;
    let modified = response.headers().get(LAST_MODIFIED).and_then(|date| {
        httpdate::parse_http_date(date.to_str().ok()?).ok()?.duration_since(UNIX_EPOCH).ok()
    });
    let mut file = tokio::fs::File::create_new(&on_disk).await?;
    let mut size = 0;
    while let Some(chunk) = response.chunk().await? {
        size += chunk.len() as u64;
        ensure!(size <= MAX_STEP_BYTES, "the download is over {} GB", MAX_STEP_BYTES >> 30);
        file.write_all(&chunk).await?;
    }
    file.flush().await?;
    let (path, modified) = (file_path(url)?, modified.unwrap_or_else(now));
    let read = move || HostTree::with_download(&path, on_disk, modified);
    Ok(tokio::task::spawn_blocking(read).await??)
}

/// Follows redirects itself, so that the rules apply to each host.
async fn request(mut url: Url, rules: &NetworkRules) -> Result<Response> {
    for _ in 0..=MAX_REDIRECTS {
        let response = network::client_for(&url, rules).await?.get(url.clone()).send().await?;
        let status = response.status();
        if !status.is_redirection() {
            ensure!(status.is_success(), "the server answered {status}");
            return Ok(response);
        }
        let location = response.headers().get(LOCATION).context("a redirect has no location")?;
        url = url.join(location.to_str()?)?;
    }
    bail!("the URL redirects over {MAX_REDIRECTS} times")
}
