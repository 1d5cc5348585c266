//! Files that the runner holds for a build: the context, a here-document or a download.

use crate::base::{Digester, digest};
use crate::files::{Entry, Files};
use crate::guest::protocol::{BATCH_BYTES, FileStatus};
use bytes::Bytes;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

/// Paths are only keys here, so no path or link in the tree can reach the host's files.
pub struct HostTree(BTreeMap<PathBuf, HostFile>);

struct HostFile {
    status: FileStatus,
    content: Content,
    digest: String,
}

enum Content {
    Memory(Bytes),
    Disk(PathBuf),
}

pub fn now() -> Duration {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl HostFile {
    fn new(path: &Path, entry: Entry) -> Self {
        let (mode, link_target, content) = match entry {
            Entry::File { content, mode } => (libc::S_IFREG | mode, PathBuf::new(), content),
            Entry::Link { target } => (libc::S_IFLNK | 0o777, target.into(), Vec::new()),
            Entry::Dir => (libc::S_IFDIR | 0o755, PathBuf::new(), Vec::new()),
        };
        let status = FileStatus {
            name: path.file_name().unwrap_or_default().into(),
            mode,
            modified: now(),
            size: content.len() as u64,
            link_target,
            ..FileStatus::default()
        };
        Self { status, digest: digest(&content), content: Content::Memory(content.into()) }
    }
}

impl HostTree {
    pub fn new(files: Files) -> Self {
        let mut tree = BTreeMap::from([("/".into(), HostFile::new("/".as_ref(), Entry::Dir))]);
        for (path, entry) in files {
            let path = Path::new("/").join(path);
            // An exception in `.dockerignore` can keep a file without its directory.
            for dir in path.ancestors().skip(1) {
                tree.entry(dir.into()).or_insert_with(|| HostFile::new(dir, Entry::Dir));
            }
            let file = HostFile::new(&path, entry);
            tree.insert(path, file);
        }
        Self(tree)
    }

    /// A tree in which `path` has the content of a file on the runner's disk.
    pub fn with_download(path: &Path, on_disk: PathBuf, modified: Duration) -> io::Result<Self> {
        let mut file = HostFile::new(path, Entry::File { content: Vec::new(), mode: 0o600 });
        let mut digester = Digester::default();
        file.status.size = io::copy(&mut File::open(&on_disk)?, &mut digester)?;
        file.status.modified = modified;
        file.digest = digester.finish_in_full();
        file.content = Content::Disk(on_disk);
        Ok(Self(BTreeMap::from([(path.into(), file)])))
    }

    fn get(&self, path: &Path) -> io::Result<&HostFile> {
        self.0.get(path).ok_or(io::ErrorKind::NotFound.into())
    }

    pub fn status(&self, path: &Path) -> Option<FileStatus> {
        self.0.get(path).map(|file| file.status.clone())
    }

    /// The digest of a file's content. For a download it is the whole SHA-256.
    pub fn digest(&self, path: &Path) -> io::Result<&str> {
        Ok(&self.get(path)?.digest)
    }

    pub fn list(&self, dir: &Path) -> Vec<FileStatus> {
        let below = self.0.range(dir.to_path_buf()..).take_while(|(path, _)| path.starts_with(dir));
        let entries = below.filter(|(path, _)| path.parent() == Some(dir));
        entries.map(|(_, file)| file.status.clone()).collect()
    }

    /// Reads up to `BATCH_BYTES`.
    pub fn read_at(&self, path: &Path, offset: u64) -> io::Result<Vec<u8>> {
        let file = self.get(path)?;
        let length = file.status.size.saturating_sub(offset).min(BATCH_BYTES as u64) as usize;
        match &file.content {
            Content::Memory(bytes) => Ok(bytes[offset as usize..][..length].to_vec()),
            Content::Disk(on_disk) => {
                let mut bytes = vec![0; length];
                File::open(on_disk)?.read_exact_at(&mut bytes, offset)?;
                Ok(bytes)
            }
        }
    }

    pub fn open(&self, path: &Path) -> io::Result<Box<dyn Read + Send>> {
        Ok(match &self.get(path)?.content {
            Content::Memory(bytes) => Box::new(Cursor::new(bytes.clone())),
            Content::Disk(on_disk) => Box::new(File::open(on_disk)?),
        })
    }
}
