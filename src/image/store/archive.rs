//! Reads the files of an image archive, which is a tar file or a directory.

use super::manifest::{Digest, MAX_DOCUMENT_BYTES};
use super::unpack::{Blob, BlobSource, decompress, is_compressed, normalize};
use super::{Store, TempDir};
use anyhow::{Context, Result, ensure};
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

const MAX_MEMBERS: usize = 1_000_000;

pub enum Archive {
    Directory(PathBuf),
    Tar { path: PathBuf, members: HashMap<PathBuf, Member>, _copy: Option<TempDir> },
}

pub enum Member {
    File {
        offset: u64,
        size: u64,
    },
    /// `docker save` stores a repeated layer as a link.
    Link(PathBuf),
}

impl Archive {
    /// A pipe or a compressed archive is first copied into the store, so that layers can be read in
    /// any order.
    pub fn open(path: &Path, store: &Store) -> Result<Self> {
        let metadata = fs::metadata(path)?;
        if metadata.is_dir() {
            return Ok(Self::Directory(path.into()));
        }
        let file = File::open(path)?;
        let mut start = [0; 4];
        if metadata.is_file() && file.read_at(&mut start, 0).is_ok() && !is_compressed(&start) {
            return Self::read_tar(path.into(), None);
        }
        let dir = store.temp_dir()?;
        let copy = dir.path().join("archive.tar");
        let mut content = BufReader::with_capacity(1 << 20, decompress(file)?);
        io::copy(&mut content, &mut File::create(&copy)?)?;
        Self::read_tar(copy, Some(dir))
    }

    fn read_tar(path: PathBuf, _copy: Option<TempDir>) -> Result<Self> {
        let mut members = HashMap::new();
        for entry in tar::Archive::new(File::open(&path)?).entries_with_seek()? {
            // The library's message would quote the file's bytes.
            let entry = entry.ok().context("the file is not a tar archive, or is damaged")?;
            let name = normalize(&entry.path()?)?;
            let member = match entry.link_name()? {
                Some(target) if entry.header().entry_type().is_symlink() => {
                    Member::Link(name.with_file_name(&*target))
                }
                Some(target) => Member::Link(target.into()),
                None => Member::File { offset: entry.raw_file_position(), size: entry.size() },
            };
            members.insert(name, member);
            ensure!(members.len() <= MAX_MEMBERS, "the archive has over {MAX_MEMBERS} files");
        }
        Ok(Self::Tar { path, members, _copy })
    }

    pub fn contains(&self, name: &str) -> bool {
        match self {
            Self::Directory(dir) => dir.join(name).exists(),
            Self::Tar { members, .. } => members.contains_key(Path::new(name)),
        }
    }

    fn open_file(&self, name: &str) -> Result<io::Take<File>> {
        let missing = || format!("the archive has no file {name:?}");
        let name = normalize(Path::new(name))?;
        match self {
            Self::Directory(dir) => {
                let path = dir.join(name);
                ensure!(path.is_file(), missing());
                Ok(File::open(&path)?.take(path.metadata()?.len()))
            }
            Self::Tar { path, members, .. } => {
                let mut member = members.get(&name);
                if let Some(Member::Link(target)) = member {
                    member = members.get(&normalize(target)?);
                }
                let Some(&Member::File { offset, size }) = member else { anyhow::bail!(missing()) };
                let mut file = File::open(path)?;
                file.seek(SeekFrom::Start(offset))?;
                Ok(file.take(size))
            }
        }
    }

    pub fn blob(&self, path: &str) -> Result<Blob> {
        Ok(Blob::File { path: path.into(), size: self.open_file(path)?.limit() })
    }

    pub fn read_document(&self, name: &str) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open_file(name)?.take(MAX_DOCUMENT_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() as u64 <= MAX_DOCUMENT_BYTES,
            "{name:?} is larger than {} MB",
            MAX_DOCUMENT_BYTES >> 20
        );
        Ok(bytes)
    }

    pub fn read_verified(&self, digest: &Digest) -> Result<Vec<u8>> {
        let bytes = self.read_document(&digest.blob_path())?;
        digest.verify(&Digest::of(&bytes), &digest.blob_path())?;
        Ok(bytes)
    }
}

impl BlobSource for Archive {
    fn open(&self, blob: &Blob) -> Result<Box<dyn Read + Send + '_>> {
        Ok(Box::new(match blob {
            Blob::Described(descriptor) => self.open_file(&descriptor.digest.blob_path())?,
            Blob::File { path, .. } => self.open_file(path)?,
        }))
    }
}
