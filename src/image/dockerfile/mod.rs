//! Dockerfiles and their build contexts.

mod context;
mod copied;
mod ignore_rules;
mod options;
mod parser;
pub mod plan;
mod syntax;
mod variables;
mod words;

use super::map::{ImageRule, map_image};
use crate::base::digest;
use crate::base::typed::{self, Invalid, Mapping};
use crate::files::Files;
use anyhow::{Context, Result};
use context::BuildContext;
pub use ignore_rules::IgnoreRules;
use serde::Deserialize;
use serde_json::{Value, json};
use std::path::Path;
use std::time::Duration;
use syntax::ParsedDockerfile;

/// A parsed Dockerfile, and the files that it may copy.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Value")]
pub struct Dockerfile {
    parsed: ParsedDockerfile,
    context: BuildContext,
}

/// A Dockerfile with `image_map` applied, and the options to build it with.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Build {
    text: String,
    context: BuildContext,
    /// The images that the Dockerfile uses in `FROM` or `--from`.
    pub bases: Vec<String>,
    /// The Dockerfile may `ADD` a URL, which the daemon fetches even if the build has no network.
    pub adds_url: bool,
    copies_files: bool,
    needs_buildkit: bool,
    has_workdir: bool,
    /// Whether the build has network access.
    pub network: bool,
    /// The time limit of the build.
    pub timeout: Duration,
}

impl Dockerfile {
    /// Parses `text`, with `dir` as the build context.
    pub fn new(text: &str, dir: &Files) -> Result<Self> {
        let parsed = ParsedDockerfile::read(text)?;
        let context = BuildContext::store(
            if parsed.copies_files { dir } else { const { &Files::new() } },
            "Dockerfile",
        )?;
        Ok(Self { parsed, context })
    }

    /// Like `new`, with the values of build arguments, and the stage to build.
    pub(crate) fn with_options(
        text: &str,
        dir: &Files,
        arguments: &[(String, String)],
        target: Option<&str>,
    ) -> Result<Self> {
        Self::new(&options::apply(text, arguments, target)?, dir)
    }

    /// Reads the file that a config's `sandbox.dockerfile` names, and replaces the path with the
    /// file's text and the digest of its context. Rows never get here, so their paths are rejected.
    pub fn load(entry: &mut Mapping, config_dir: &Path) -> Result<(), Invalid> {
        let raw = entry.get_mut("sandbox").and_then(|sandbox| sandbox.get_mut("dockerfile"));
        let Some(raw) = raw else { return Ok(()) };
        let Some(path) = raw.as_str().map(|path| config_dir.join(path)) else {
            return Ok(());
        };
        let load = || -> Result<Value> {
            let path = path.canonicalize()?;
            let text = std::fs::read_to_string(&path)?;
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let parsed = ParsedDockerfile::read(&text)?;
            let parent = path.parent().context("the path has no parent directory")?;
            let dir =
                if parsed.copies_files { context::read_dir(parent, &name)? } else { Files::new() };
            let digest = BuildContext::store(&dir, &name)?.digest;
            copied::record(&digest, parent, &dir, &parsed.sources);
            Ok(json!({"loaded": [text, digest]}))
        };
        let with_path = |error| format!("{}: {error:#}", path.display());
        *raw = load().map_err(|error| Invalid::new("sandbox.dockerfile", with_path(error)))?;
        Ok(())
    }

    pub(crate) fn build(&self, rules: &[ImageRule], network: bool, timeout: Duration) -> Build {
        let (text, bases) = self.parsed.with_images(|image| map_image(rules, image));
        let ParsedDockerfile { adds_url, copies_files, needs_buildkit, has_workdir, .. } =
            self.parsed;
        Build {
            text,
            bases,
            adds_url,
            copies_files,
            needs_buildkit,
            has_workdir,
            context: self.context.clone(),
            network,
            timeout,
        }
    }
}

crate::base::schema::describe!(Dockerfile, |_| {
    "type": ["string", "object"], "properties": {"text": {"type": "string"}},
    "additionalProperties": false
});

impl TryFrom<Value> for Dockerfile {
    type Error = String;

    fn try_from(raw: Value) -> Result<Self, String> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct RawDockerfile {
            text: Option<String>,
            /// The result of `load`. A row's `text` is merged next to it, and takes precedence.
            loaded: Option<(String, String)>,
        }

        if raw.is_string() {
            return Err("only the config file can name a path; in a row, use {text: ...}".into());
        }
        let raw: RawDockerfile = typed::parse(raw).map_err(|invalid| invalid.to_string())?;
        let read = || match (raw.text, raw.loaded) {
            (Some(text), _) => Self::new(&text, &Files::new()),
            (None, loaded) => {
                let found =
                    loaded.and_then(|(text, digest)| Some((text, BuildContext::find(&digest)?)));
                let (text, context) = found.context("expected a path, or {text: ...}")?;
                Ok(Self { parsed: ParsedDockerfile::read(&text)?, context })
            }
        };
        read().map_err(|error| format!("{error:#}"))
    }
}

impl Build {
    /// The start of every built image's name.
    pub const PREFIX: &str = "unirun-build:";

    /// The image's name, which depends only on the Dockerfile's text and the context's contents.
    pub fn name(&self) -> String {
        format!("{}{}", Self::PREFIX, digest(format!("{}{}", self.context.digest, self.text)))
    }

    /// Whether the build copies this host file or directory into the image.
    pub fn copies(&self, path: &Path) -> bool {
        copied::contains(&self.context.digest, path)
    }

    /// Whether the classic builder would fail, or produce a different image from `docker build`.
    pub fn needs_buildkit(&self, base_has_user: bool) -> bool {
        self.needs_buildkit || self.has_workdir && base_has_user
    }

    /// The files that the build may copy.
    pub(crate) fn context(&self) -> BuildContext {
        self.context.clone()
    }

    /// The context and the Dockerfile, as a tar archive.
    pub fn archive(&self, for_buildkit: bool) -> Result<Vec<u8>> {
        self.context.with_dockerfile(&self.text, for_buildkit)
    }
}
