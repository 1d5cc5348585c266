//! Decides whether an image can be run read-only, and what its writable folders start with.

use super::image::Image;
use crate::guest::protocol::{Cause, Piece, Place};
use crate::sandbox::config::{ReadOnly, Spec};
use crate::sandbox::handle::{Sandbox, SandboxError};
use anyhow::{Result, bail};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// What the image may ship in each writable folder. Every sandbox holds a copy to reset from.
const HARMLESS_SEED_BYTES: u64 = 1 << 20;
const MAX_SEED_BYTES: u64 = 16 << 20;
/// For a user whom the image gives no home.
const STAND_IN_HOME: &str = "/home/agent";

pub struct Writable {
    pub home: PathBuf,
    pub places: Vec<Place>,
}

/// What follows when something stands in the way: a writable container, unless one was forbidden.
fn give_way<T: Default>(spec: &Spec, obstacle: &str) -> Result<T> {
    if spec.read_only == ReadOnly::Yes {
        bail!("`sandbox.read_only` does not suit {}: {obstacle}", spec.image);
    }
    tracing::debug!("{} runs writable: {obstacle}", spec.image);
    Ok(T::default())
}

/// As far as can be told without starting the image.
pub fn is_possible(spec: &Spec, image: &Image) -> Result<bool> {
    match spec.read_only {
        ReadOnly::No => Ok(false),
        _ if image.has_volumes => give_way(spec, "it declares volumes"),
        _ => Ok(true),
    }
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
