//! Decides whether an image can be run read-only, and what its writable folders start with.

use super::config::{Mount, ReadOnly, Spec};
use super::handle::{Sandbox, SandboxError};
use crate::base::{digest, state_dir};
use crate::files::Selection;
use crate::guest::protocol::{ArchiveChunk, Cause, Place};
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

/// What the image may ship in each writable folder. Every sandbox holds a copy to reset from.
const HARMLESS_SEED_BYTES: u64 = 1 << 20;
const MAX_SEED_BYTES: u64 = 16 << 20;
/// For a user whom the image gives no home.
const STAND_IN_HOME: &str = "/home/agent";

/// Another release may survey otherwise, or encode a `Place` otherwise.
static RELEASE: LazyLock<String> = LazyLock::new(|| {
    digest([include_str!("read_only.rs"), include_str!("../guest/protocol.rs")].concat())
});

wire_struct! {
    Writable {
        home: PathBuf,
        places: Vec<Place>,
    }
}

/// What is writable in a read-only container; `None` where the container is not to be read-only.
type Survey = OnceCell<Option<Arc<Writable>>>;

#[derive(Default)]
pub struct Surveys {
    known: Mutex<HashMap<String, Arc<Survey>>>,
    /// Where answers outlast the run, since looking costs a container.
    dir: Option<PathBuf>,
}

impl Surveys {
    /// For images that go by their digests.
    pub fn lasting() -> Self {
        Self { dir: state_dir().map(|state| state.join("surveys")), ..Self::default() }
    }

    /// Runs `look_inside` unless its answer for this image and such a spec is known.
    pub async fn once(
        &self,
        image: &str,
        spec: &Spec,
        look_inside: impl Future<Output = Result<Option<Writable>>>,
    ) -> Result<Option<Arc<Writable>>> {
        let home = spec.env.0.iter().rfind(|(name, _)| name == "HOME");
        let mounts: Vec<_> = spec.mounts.iter().map(Mount::target).collect();
        let key =
            format!("{:?}", (image, &spec.workspace, spec.read_only, &spec.user, home, mounts));
        let survey = self.known.lock().unwrap().entry(key.clone()).or_default().clone();
        let find = || async {
            let note = self.dir.as_ref().map(|dir| dir.join(digest(format!("{}{key}", *RELEASE))));
            let noted = note.as_ref().and_then(|note| wire::decode(&fs::read(note).ok()?));
            let found = match noted {
                Some(found) => found,
                None => {
                    let found = look_inside.await?;
                    // A note that can't be written costs only time.
                    let _ = note.map(|note| keep(&note, &found));
                    found
                }
            };
            Ok(Option::map(found, Arc::new))
        };
        survey.get_or_try_init(find).await.cloned()
    }
}

/// For its owner's eyes only, as an image's dotfiles may hold secrets.
fn keep(note: &Path, found: &Option<Writable>) -> io::Result<()> {
    let dir = note.parent().unwrap_or(note);
    let mut file = fs::create_dir_all(dir).and_then(|()| NamedTempFile::new_in(dir))?;
    let mut bytes = Vec::new();
    found.put(&mut bytes);
    file.write_all(&bytes)?;
    Ok(file.persist(note).map(drop)?)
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
    let dirs = spec.writable_dirs(home);
    let limit = if spec.read_only == ReadOnly::Yes { MAX_SEED_BYTES } else { HARMLESS_SEED_BYTES };

    let mut places = Vec::new();
    for (path, _) in &dirs {
        let below = |other: &Path| other != path && other.starts_with(path);
        if dirs.iter().any(|(other, _)| below(other))
            || spec.mounts.iter().any(|mount| below(mount.target()))
        {
            return give_way(spec, &format!("another mount lies below {}", path.display()));
        }
        let mut seed = Vec::new();
        match probe.download(Selection::dir(path, limit), &mut seed).await {
            Ok(()) | Err(SandboxError::Refused { cause: Cause::Missing, .. }) => {}
            Err(SandboxError::Refused { message, .. }) => {
                return give_way(spec, &format!("{}: {message}", path.display()));
            }
            Err(error) => return Err(error.into()),
        }
        if spec.read_only == ReadOnly::Auto && !seed.iter().all(is_dotfile) {
            return give_way(spec, &format!("it ships files in {}", path.display()));
        }
        places.push(Place { path: path.clone(), shared: path == Path::new("/tmp"), seed });
    }
    Ok(Some(Writable { home: home.into(), places }))
}

fn is_dotfile(piece: &ArchiveChunk) -> bool {
    match piece {
        ArchiveChunk::Dir { path, .. }
        | ArchiveChunk::Link { path, .. }
        | ArchiveChunk::File { path, .. } => path.as_os_str().as_bytes().starts_with(b"."),
        ArchiveChunk::Data { .. } => true,
    }
}
