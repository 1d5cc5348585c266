//! Decides whether an image can be run read-only, and what its writable folders start with.

use super::config::{ReadOnly, Spec};
use super::handle::{Sandbox, SandboxError};
use crate::guest::protocol::{Cause, Piece, Place};
use anyhow::{Result, bail};
use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use tokio::sync::OnceCell;

/// What the image may ship in each writable folder. Every sandbox holds a copy to reset from.
const HARMLESS_SEED_BYTES: u64 = 1 << 20;
const MAX_SEED_BYTES: u64 = 16 << 20;
/// For a user whom the image gives no home.
const STAND_IN_HOME: &str = "/home/agent";

pub struct Writable {
    pub home: PathBuf,
    pub places: Vec<Place>,
}

/// What is writable in a read-only container; `None` where the container is not to be read-only.
type Survey = OnceCell<Option<Arc<Writable>>>;

#[derive(Default)]
pub struct Surveys(Mutex<HashMap<(String, PathBuf, ReadOnly), Arc<Survey>>>);

impl Surveys {
    /// Runs `look_inside` unless its answer for this image and such a spec is known.
    pub async fn once(
        &self,
        image: &str,
        spec: &Spec,
        look_inside: impl Future<Output = Result<Option<Writable>>>,
    ) -> Result<Option<Arc<Writable>>> {
        let key = (image.into(), spec.workspace.clone(), spec.read_only);
        let survey = self.0.lock().unwrap().entry(key).or_default().clone();
        survey.get_or_try_init(|| async { Ok(look_inside.await?.map(Arc::new)) }).await.cloned()
    }
}

/// What follows when something stands in the way: a writable container, unless one was forbidden.
pub fn give_way<T: Default>(spec: &Spec, obstacle: &str) -> Result<T> {
    if spec.read_only == ReadOnly::Yes {
        bail!("`sandbox.read_only` does not suit {}: {obstacle}", spec.image);
    }
    tracing::debug!("{} runs writable: {obstacle}", spec.image);
    Ok(T::default())
}

/// Looks through a plain container of the image at what read-only mounts would cover.
pub async fn survey(probe: &Sandbox, spec: &Spec) -> Result<Option<Writable>> {
    let has_home = probe.home().is_absolute() && probe.home() != Path::new("/");
    let home = if has_home { probe.home() } else { Path::new(STAND_IN_HOME) };
    let folders = spec.writable_folders(home);
    let limit = if spec.read_only == ReadOnly::Yes { MAX_SEED_BYTES } else { HARMLESS_SEED_BYTES };

    let mut places = Vec::new();
    for (path, _) in &folders {
        let below = |other: &Path| other != path && other.starts_with(path);
        if folders.iter().any(|(other, _)| below(other))
            || spec.mounts.iter().any(|mount| below(mount.target()))
        {
            return give_way(spec, &format!("another mount lies below {}", path.display()));
        }
        let mut seed = Vec::new();
        let keep = |piece| {
            seed.push(piece);
            Ok(())
        };
        match probe.download(path, limit, keep).await {
            Ok(()) | Err(SandboxError::Refused { cause: Cause::Missing, .. }) => {}
            Err(SandboxError::Refused { message, .. }) => {
                return give_way(spec, &format!("{}: {message}", path.display()));
            }
            Err(error) => return Err(error.into()),
        }
        if spec.read_only == ReadOnly::WhereHarmless && !seed.iter().all(is_dotfile) {
            return give_way(spec, &format!("it ships files in {}", path.display()));
        }
        places.push(Place { path: path.clone(), shared: path == Path::new("/tmp"), seed });
    }
    Ok(Some(Writable { home: home.into(), places }))
}

fn is_dotfile(piece: &Piece) -> bool {
    match piece {
        Piece::Folder { path, .. } | Piece::Link { path, .. } | Piece::File { path, .. } => {
            path.as_os_str().as_bytes().starts_with(b".")
        }
        Piece::Data { .. } => true,
    }
}
