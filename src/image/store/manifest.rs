//! The JSON documents of an image: its index and its manifest.

use crate::base::text;
use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use std::collections::BTreeMap;
use std::fmt;

/// The limit on the size of each document.
pub const MAX_DOCUMENT_BYTES: u64 = 16 << 20;
/// How deeply indexes may be nested.
pub const MAX_INDEX_DEPTH: usize = 4;

pub fn sha256(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

/// `sha256:` and 64 hexadecimal digits, which makes it safe in paths and URLs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl TryFrom<String> for Digest {
    type Error = String;

    fn try_from(digest: String) -> Result<Self, String> {
        if !text::regex!("^sha256:[0-9a-f]{64}$").is_match(&digest) {
            return Err(format!("{:?} is not a SHA-256 digest", text::excerpt(&digest, 80)));
        }
        Ok(Self(digest))
    }
}

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(sha256(bytes))
    }

    pub fn from_hasher(hasher: Sha256) -> Self {
        Self(format!("sha256:{}", hex::encode(hasher.finalize())))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn hex(&self) -> &str {
        &self.0["sha256:".len()..]
    }

    /// The blob's path in an OCI layout.
    pub fn blob_path(&self) -> String {
        format!("blobs/sha256/{}", self.hex())
    }

    /// Checks that `what` has this digest.
    pub fn verify(&self, actual: &Self, what: &str) -> Result<()> {
        ensure!(self == actual, "{what} has the digest {}, but should have {}", actual.0, self.0);
        Ok(())
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Platform {
    pub os: String,
    pub architecture: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variant: Option<String>,
}

impl Platform {
    pub fn host() -> Self {
        Self::parse(std::env::consts::ARCH)
    }

    /// Parses `linux/arm/v7`, `linux/amd64` or `amd64`.
    pub fn parse(text: &str) -> Self {
        let mut parts = text.strip_prefix("linux/").unwrap_or(text).split('/');
        let architecture = match parts.next().unwrap_or_default() {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            "powerpc64" => "ppc64le",
            other => other,
        };
        let variant = parts.next().map(String::from);
        Self { os: "linux".into(), architecture: architecture.into(), variant }
    }

    /// The number of the variant, or of the one that the architecture implies.
    fn level(&self) -> u32 {
        let implied = match self.architecture.as_str() {
            "arm64" => 8,
            "arm" => 7,
            _ => 1,
        };
        let number = |variant: &str| variant.strip_prefix('v')?.split('.').next()?.parse().ok();
        self.variant.as_deref().and_then(number).unwrap_or(implied)
    }

    fn can_run(&self, image: &Self) -> bool {
        image.os == self.os
            && image.architecture == self.architecture
            && image.level() <= self.level()
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let variant = self.variant.as_ref().map_or(String::new(), |variant| format!("/{variant}"));
        formatter.write_str(&text::one_line(&format!("{}/{}{variant}", self.os, self.architecture)))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: Digest,
    pub size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub platform: Option<Platform>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annotations: Option<BTreeMap<String, String>>,
}

impl Descriptor {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key).map(String::as_str)
    }

    pub fn is_attestation(&self) -> bool {
        self.annotation("vnd.docker.reference.type").is_some()
            || self.platform.as_ref().is_some_and(|platform| platform.os == "unknown")
    }
}

pub enum Manifest {
    Index(Vec<Descriptor>),
    Image { config: Descriptor, layers: Vec<Descriptor> },
}

impl Manifest {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Fields {
            manifests: Option<Vec<Descriptor>>,
            config: Option<Descriptor>,
            layers: Option<Vec<Descriptor>>,
        }
        match serde_json::from_slice(bytes).context("the manifest is invalid")? {
            Fields { manifests: Some(manifests), .. } => Ok(Self::Index(manifests)),
            Fields { config: Some(config), layers, .. } => {
                Ok(Self::Image { config, layers: layers.unwrap_or_default() })
            }
            _ => bail!("the manifest is neither in the OCI format nor in Docker's schema 2"),
        }
    }
}

/// The entry of an index that suits `platform` best.
pub fn choose<'a>(entries: &'a [Descriptor], platform: &Platform) -> Result<&'a Descriptor> {
    let images = || entries.iter().filter(|entry| !entry.is_attestation());
    let suitable =
        images().filter(|entry| entry.platform.as_ref().is_none_or(|it| platform.can_run(it)));
    // Of equally good entries, `max_by_key` returns the last.
    let best = suitable.rev().max_by_key(|entry| entry.platform.as_ref().map(Platform::level));
    best.with_context(|| {
        let offered: Vec<_> =
            images().filter_map(|entry| Some(entry.platform.as_ref()?.to_string())).collect();
        format!("the image is not available for {platform}, only for [{}]", offered.join(", "))
    })
}
