//! An image that is built, not pulled: a Dockerfile and the files that it may copy.

mod context;
mod copied;
mod ignore_rules;
mod syntax;

use super::image_map::{ImageRule, map_image};
use crate::base::digest;
use crate::base::typed::{self, Invalid, Mapping};
use crate::files::Files;
use anyhow::{Context as _, Result};
use context::Context;
use serde::Deserialize;
use serde_json::{Value, json};
use std::path::Path;
use std::time::Duration;
use syntax::Outline;

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Value")]
pub struct Dockerfile {
    outline: Outline,
    context: Context,
}

/// A Dockerfile with its images' names mapped, and how it is to be built.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Build {
    text: String,
    context: Context,
    /// The images that it starts or copies from.
    pub bases: Vec<String>,
    /// The daemon itself fetches something for it, so the build's network has no say.
    pub adds_url: bool,
    needs_buildkit: bool,
    has_workdir: bool,
    pub network: bool,
    pub timeout: Duration,
}

impl Dockerfile {
    pub fn new(text: &str, dir: &Files) -> Result<Self> {
        let outline = Outline::read(text)?;
        let context = Context::store(
            if outline.copies_files { dir } else { const { &Files::new() } },
            "Dockerfile",
        )?;
        Ok(Self { outline, context })
    }

    /// Reads the file that a config's `sandbox.dockerfile` names, and leaves its text and the
    /// digest of its folder in place of the path. A row's path never gets here, and is refused.
    pub fn load(entry: &mut Mapping, config_dir: &Path) -> Result<(), Invalid> {
        let written = entry.get_mut("sandbox").and_then(|sandbox| sandbox.get_mut("dockerfile"));
        let Some(written) = written else { return Ok(()) };
        let Some(path) = written.as_str().map(|path| config_dir.join(path)) else {
            return Ok(());
        };
        let load = || -> Result<Value> {
            let path = path.canonicalize()?;
            let text = std::fs::read_to_string(&path)?;
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let (outline, parent) =
                (Outline::read(&text)?, path.parent().context("it has no folder")?);
            let dir =
                if outline.copies_files { context::read_dir(parent, &name)? } else { Files::new() };
            let digest = Context::store(&dir, &name)?.digest;
            copied::record(&digest, parent, &dir, &outline.sources);
            Ok(json!({"loaded": [text, digest]}))
        };
        let blame = |error| format!("{}: {error:#}", path.display());
        *written = load().map_err(|error| Invalid::new("sandbox.dockerfile", blame(error)))?;
        Ok(())
    }

    pub(super) fn build(&self, rules: &[ImageRule], network: bool, timeout: Duration) -> Build {
        let (text, bases) = self.outline.with_images(|image| map_image(rules, image));
        let Outline { adds_url, needs_buildkit, has_workdir, .. } = self.outline;
        Build {
            text,
            bases,
            adds_url,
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

    fn try_from(written: Value) -> Result<Self, String> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Written {
            text: Option<String>,
            /// What `load` left. A row's `text` is merged in beside it, and wins.
            loaded: Option<(String, String)>,
        }

        if written.is_string() {
            return Err("only the config file can name a path; a row gives {text: ...}".into());
        }
        let written: Written = typed::parse(written).map_err(|it| it.to_string())?;
        let read = || match (written.text, written.loaded) {
            (Some(text), _) => Self::new(&text, &Files::new()),
            (None, loaded) => {
                let found = loaded.and_then(|(text, digest)| Some((text, Context::find(&digest)?)));
                let (text, context) = found.context("expected a path, or {text: ...}")?;
                Ok(Self { outline: Outline::read(&text)?, context })
            }
        };
        read().map_err(|error| format!("{error:#}"))
    }
}

impl Build {
    pub const PREFIX: &str = "unirun-build:";

    /// The same for the same Dockerfile and files, wherever they lie.
    pub fn name(&self) -> String {
        format!("{}{}", Self::PREFIX, digest(format!("{}{}", self.context.digest, self.text)))
    }

    /// Whether the image gets a copy of this file or directory of the runner's machine.
    pub fn copies(&self, path: &Path) -> bool {
        copied::contains(&self.context.digest, path)
    }

    /// Whether the classic builder would fail, or make another image than `docker build` does.
    pub fn needs_buildkit(&self, base_has_user: bool) -> bool {
        self.needs_buildkit || self.has_workdir && base_has_user
    }

    /// What the daemon is sent.
    pub fn archive(&self, for_buildkit: bool) -> Result<Vec<u8>> {
        self.context.with_dockerfile(&self.text, for_buildkit)
    }
}
