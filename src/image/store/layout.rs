//! The directories of one identity's part of the store.
//!
//! | Path | Content |
//! |---|---|
//! | `names/DIGEST` | An `ImageRecord`. Its mtime is the image's last use. |
//! | `layers/ID/fs` | The layer, as overlayfs reads it, unless it has only objects |
//! | `layers/ID/layer.json`, `entries` | Its `LayerRecord`, and the headers of its tar archive |
//! | `objects/ID/N` | The content of the layer's files, for stubs |
//! | `hashes/XX/HASH` | A hard link to each distinct object |
//! | `tmp/OWNER/N` | Temporary directories |
//! | `locks` | An empty file for byte-range locks |

use super::Identity;
use anyhow::{Context, Result, ensure};
use std::fmt;
use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, chown};
use std::path::{Path, PathBuf};

/// Changes whenever an older store can no longer be read.
const FORMAT: &str = "v2";

/// Names a layer, or the owner of temporary directories. It has only 48 bits, because the names of
/// all of an image's layers must fit in one page of mount options.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Id(pub u64);

impl Id {
    pub const BITS: u32 = 48;

    pub fn random() -> Self {
        Self(uuid::Uuid::new_v4().as_u64_pair().1 & ((1 << Self::BITS) - 1))
    }

    /// The id with which a hexadecimal text starts.
    pub fn from_prefix(text: &str) -> Option<Self> {
        u64::from_str_radix(text.get(..12)?, 16).ok().map(Self)
    }

    /// The ids that name the entries of a directory.
    pub fn list(dir: &Path) -> io::Result<Vec<Self>> {
        let mut ids = Vec::new();
        for entry in fs::read_dir(dir)? {
            ids.extend(entry?.file_name().to_str().and_then(Self::from_prefix));
        }
        Ok(ids)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:012x}", self.0)
    }
}

#[derive(Clone)]
pub struct Layout {
    pub dir: PathBuf,
    pub identity: Identity,
}

impl Layout {
    pub fn create(location: &Path, identity: Identity) -> Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(location)?;
        let dir = location.canonicalize()?.join(format!("{FORMAT}-{}", identity.key()));
        let layout = Self { dir, identity };
        allow_existing(DirBuilder::new().mode(0o700).create(&layout.dir))?;

        let metadata = fs::symlink_metadata(&layout.dir)?;
        let owners = [rustix::process::geteuid().as_raw(), identity.root_ids().0];
        ensure!(
            metadata.is_dir() && owners.contains(&metadata.uid()),
            "{} belongs to another user",
            layout.dir.display()
        );
        layout.give_to_image_root(&layout.dir).context("can't change the owner of a directory")?;
        for name in ["names", "layers", "objects", "hashes", "tmp"] {
            layout.create_dir(&layout.dir.join(name))?;
        }
        Ok(layout)
    }

    /// Creates a directory that belongs to the image's root.
    pub fn create_dir(&self, path: &Path) -> io::Result<()> {
        allow_existing(fs::create_dir(path))?;
        self.give_to_image_root(path)
    }

    fn give_to_image_root(&self, path: &Path) -> io::Result<()> {
        let (uid, gid) = self.identity.root_ids();
        chown(path, Some(uid), Some(gid))
    }

    pub fn layer(&self, id: Id) -> PathBuf {
        self.dir.join(format!("layers/{id}"))
    }

    pub fn objects(&self, id: Id) -> PathBuf {
        self.dir.join(format!("objects/{id}"))
    }
}

pub fn allow_existing(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        other => other,
    }
}

pub fn allow_missing(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    }
}
