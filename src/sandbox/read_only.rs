//! Decides whether an image can run read-only, and what its writable directories start with.

use super::config::{Mount, ReadOnly, Spec};
use super::error::SandboxError;
use super::handle::Sandbox;
use crate::base::{digest, state_dir};
use crate::files::Selection;
use crate::guest::protocol::{ArchiveChunk, Cause, WritableDir};
use crate::guest::wire::{self, Wire, wire_struct};
use anyhow::{Result, bail};
use std::collections::HashMap;
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};
use tempfile::NamedTempFile;
use tokio::sync::OnceCell;

/// How much an image may ship in each writable directory, with `ReadOnly::Auto` and with
/// `ReadOnly::Yes`. Every sandbox keeps a copy to reset from.
const AUTO_SEED_BYTES: u64 = 1 << 20;
const MAX_SEED_BYTES: u64 = 16 << 20;
/// The home directory of a user who has none in the image.
const FALLBACK_HOME: &str = "/home/agent";

/// Part of the cache key, because another version may probe or encode its results differently.
static SOURCE_DIGEST: LazyLock<String> = LazyLock::new(|| {
    digest([include_str!("read_only.rs"), include_str!("../guest/protocol.rs")].concat())
});

wire_struct! {
    Writable {
        home: PathBuf,
        places: Vec<WritableDir>,
    }
}

/// The writable directories of a read-only container, or `None` if it must be fully writable.
type ProbeResult = OnceCell<Option<Arc<Writable>>>;

/// Caches the results of `probe_image`.
#[derive(Default)]
pub struct ImageProbeCache {
    known: Mutex<HashMap<String, Arc<ProbeResult>>>,
    /// Where results are kept between runs, because each probe starts a container.
    dir: Option<PathBuf>,
}

impl ImageProbeCache {
    /// A cache that is also stored on disk. Its images must be identified by digest.
    pub fn persistent() -> Self {
        Self { dir: state_dir().map(|state| state.join("surveys")), ..Self::default() }
    }

    /// Returns the cached result for this image and spec, or runs `probe`.
    pub async fn get_or_init(
        &self,
        image: &str,
        spec: &Spec,
        probe: impl Future<Output = Result<Option<Writable>>>,
    ) -> Result<Option<Arc<Writable>>> {
        let home = spec.env.0.iter().rfind(|(name, _)| name == "HOME");
        let mounts: Vec<_> = spec.mounts.iter().map(Mount::target).collect();
        let key =
            format!("{:?}", (image, &spec.workspace, spec.read_only, &spec.user, home, mounts));
        let cell = self.known.lock().unwrap().entry(key.clone()).or_default().clone();
        let load_or_probe = || async {
            let path =
                self.dir.as_ref().map(|dir| dir.join(digest(format!("{}{key}", *SOURCE_DIGEST))));
            let stored: Option<Option<Writable>> =
                path.as_ref().and_then(|path| wire::decode(&fs::read(path).ok()?));
            if let Some(writable) = stored {
                return Ok(writable.map(Arc::new));
            }
            let writable = probe.await?;
            if let Some(path) = path {
                // A failed write only means that the next run probes again.
                let _ = store(&path, &writable);
            }
            Ok(writable.map(Arc::new))
        };
        cell.get_or_try_init(load_or_probe).await.cloned()
    }
}

/// Writes a file that only its owner can read, because an image's dotfiles may hold secrets.
fn store(path: &Path, writable: &Option<Writable>) -> io::Result<()> {
    let dir = path.parent().unwrap_or(path);
    let mut file = fs::create_dir_all(dir).and_then(|()| NamedTempFile::new_in(dir))?;
    let mut bytes = Vec::new();
    writable.put(&mut bytes);
    file.write_all(&bytes)?;
    file.persist(path)?;
    Ok(())
}

/// Falls back to a writable container, or fails if the config requires a read-only one.
pub fn fall_back_to_writable<T: Default>(spec: &Spec, reason: &str) -> Result<T> {
    if spec.read_only == ReadOnly::Yes {
        bail!("`sandbox.read_only` can't be used with {}: {reason}", spec.image);
    }
    tracing::debug!("{} runs writable: {reason}", spec.image);
    Ok(T::default())
}

/// Reads, from a writable container of the image, the directories that tmpfs mounts would hide.
pub async fn probe_image(probe: &Sandbox, spec: &Spec) -> Result<Option<Writable>> {
    let has_home = probe.home().is_absolute() && probe.home() != Path::new("/");
    let home = if has_home { probe.home() } else { Path::new(FALLBACK_HOME) };
    let dirs = spec.writable_dirs(home);
    let limit = if spec.read_only == ReadOnly::Yes { MAX_SEED_BYTES } else { AUTO_SEED_BYTES };

    let mut places = Vec::new();
    for (path, _) in &dirs {
        let below = |other: &Path| other != path && other.starts_with(path);
        if dirs.iter().any(|(other, _)| below(other))
            || spec.mounts.iter().any(|mount| below(mount.target()))
        {
            return fall_back_to_writable(
                spec,
                &format!("there is another mount under {}", path.display()),
            );
        }
        let mut seed = Vec::new();
        match probe.download(Selection::dir(path, limit), &mut seed).await {
            Ok(()) | Err(SandboxError::Refused { cause: Cause::Missing, .. }) => {}
            Err(SandboxError::Refused { message, .. }) => {
                return fall_back_to_writable(spec, &format!("{}: {message}", path.display()));
            }
            Err(error) => return Err(error.into()),
        }
        if spec.read_only == ReadOnly::Auto && !seed.iter().all(is_dotfile) {
            return fall_back_to_writable(
                spec,
                &format!("the image has files in {}", path.display()),
            );
        }
        places.push(WritableDir { path: path.clone(), shared: path == Path::new("/tmp"), seed });
    }
    Ok(Some(Writable { home: home.into(), places }))
}

fn is_dotfile(chunk: &ArchiveChunk) -> bool {
    match chunk {
        ArchiveChunk::Dir { path, .. }
        | ArchiveChunk::Link { path, .. }
        | ArchiveChunk::File { path, .. } => path.as_os_str().as_bytes().starts_with(b"."),
        ArchiveChunk::Data { .. } => true,
    }
}
