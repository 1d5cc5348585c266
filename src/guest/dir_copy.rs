//! Describes directories as the edits that recreate them in a fork.
//!
//! Unlike an archive, the copy keeps owners, every mode bit, exact times, hard links and pipes.

use super::protocol::{BATCH_BYTES, FileEdit, Reply};
use super::{files, sys};
use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;
use std::vec;

const BLOCK_BYTES: u64 = 4096;
const MODE_BITS: u32 = 0o7777;
/// Bounds the guest's memory.
const MAX_LISTED_BYTES: usize = 30 << 20;
/// About what one edit takes, apart from its path and its content.
const EDIT_BYTES: usize = 64;

enum Step {
    Edit(FileEdit),
    /// Appends the content of the file, which has this mode.
    Content {
        mode: u32,
    },
}

pub struct DirCopy {
    steps: vec::IntoIter<(PathBuf, Step)>,
    /// The file whose content is being sent.
    open: Option<(PathBuf, File)>,
    _unlocked: UnlockedDirs,
}

/// Directories that their owner could not read, with the modes that dropping this restores.
#[derive(Default)]
struct UnlockedDirs(Vec<(PathBuf, u32)>);

impl Drop for UnlockedDirs {
    fn drop(&mut self) {
        for (path, mode) in self.0.iter().rev() {
            let _ = files::set_mode(path, *mode);
        }
    }
}

#[derive(Default)]
struct Listing {
    steps: Vec<(PathBuf, Step)>,
    /// These are set last, since adding an entry changes a directory's time and needs its mode.
    dir_metadata: Vec<(PathBuf, Step)>,
    /// The first name of each file that has several.
    first_names: HashMap<(u64, u64), PathBuf>,
    unlocked: UnlockedDirs,
    listed_bytes: usize,
}

impl Listing {
    fn add_root(&mut self, root: &Path, limit: u64) -> io::Result<()> {
        let metadata = fs::metadata(root)?;
        self.edit(root, FileEdit::MakeEmpty);
        self.unlock(root, &metadata);
        if [0, metadata.uid()].contains(&sys::geteuid()) {
            self.dir_metadata.push((root.into(), Step::Edit(metadata_edit(&metadata))));
        }
        // The copy has no holes, and must fit in a file system of the same size.
        let limit = limit.min(sys::disk_space(root)?.total);
        let mut bytes = 0u64;
        files::walk(root, |path, metadata| {
            let too_large = |problem: String| {
                io::Error::new(ErrorKind::FileTooLarge, format!("{} {problem}", root.display()))
            };
            let path_bytes = path.as_os_str().len();
            self.listed_bytes += path_bytes + EDIT_BYTES;
            if self.listed_bytes > MAX_LISTED_BYTES || path_bytes > files::MAX_PATH_BYTES {
                return Err(too_large("has too many files, or a path that is too long".into()));
            }
            bytes = bytes.saturating_add(self.add(path, metadata)?);
            if bytes > limit {
                return Err(too_large(format!("holds more than {} MB", limit >> 20)));
            }
            Ok(true)
        })
    }

    /// Returns the space that the entry's copy takes. Sockets and devices are left out.
    fn add(&mut self, path: &Path, metadata: &Metadata) -> io::Result<u64> {
        let mode = metadata.mode() & MODE_BITS;
        let mut bytes = metadata.blocks() * 512;
        if metadata.is_dir() {
            self.edit(path, FileEdit::MakeDir { replaces: true });
            self.dir_metadata.push((path.into(), Step::Edit(metadata_edit(metadata))));
            self.unlock(path, metadata);
            return Ok(bytes);
        }
        if metadata.is_symlink() {
            self.edit(path, FileEdit::Symlink { target: fs::read_link(path)? });
        } else if metadata.file_type().is_fifo() {
            self.edit(path, FileEdit::MakePipe { mode });
        } else if !metadata.is_file() {
            return Ok(0);
        } else if let Some(original) = self.earlier_name(path, metadata) {
            self.edit(path, FileEdit::HardLink { original });
            return Ok(0);
        } else {
            self.edit(path, FileEdit::CreateFile { bytes: Vec::new() });
            self.steps.push((path.into(), Step::Content { mode }));
            bytes = metadata.len().next_multiple_of(BLOCK_BYTES);
        }
        self.edit(path, metadata_edit(metadata));
        Ok(bytes)
    }

    fn edit(&mut self, path: &Path, edit: FileEdit) {
        self.steps.push((path.into(), Step::Edit(edit)));
    }

    fn earlier_name(&mut self, path: &Path, file: &Metadata) -> Option<PathBuf> {
        if file.nlink() == 1 {
            return None;
        }
        let first = self.first_names.entry((file.dev(), file.ino())).or_insert(path.into());
        (first != path).then(|| first.clone())
    }

    fn unlock(&mut self, dir: &Path, metadata: &Metadata) {
        if metadata.mode() & 0o500 != 0o500 {
            files::unlock(dir, metadata, 0o500);
            self.unlocked.0.push((dir.into(), metadata.mode() & MODE_BITS));
        }
    }
}

fn metadata_edit(metadata: &Metadata) -> FileEdit {
    let modified = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    FileEdit::SetMetadata {
        owner: (metadata.uid(), metadata.gid()),
        mode: metadata.mode() & MODE_BITS,
        modified: modified.unwrap_or_default(),
    }
}

/// Opens a file even if its owner may not read it, and leaves its mode as it is.
fn open(path: &Path, mode: u32) -> io::Result<File> {
    let open = || files::open_regular(path, File::options().read(true));
    match open() {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            files::set_mode(path, mode | 0o400)?;
            let file = open();
            files::set_mode(path, mode)?;
            file
        }
        file => file,
    }
}

impl DirCopy {
    /// Lists the directories, each of which may hold `limit` bytes. No process may be running.
    pub fn new(roots: &[PathBuf], limit: u64) -> io::Result<Self> {
        let mut listing = Listing::default();
        for root in roots {
            listing.add_root(&root.canonicalize()?, limit)?;
        }
        let Listing { mut steps, dir_metadata, unlocked, .. } = listing;
        steps.extend(dir_metadata.into_iter().rev());
        Ok(Self { steps: steps.into_iter(), open: None, _unlocked: unlocked })
    }

    fn next_edit(&mut self) -> io::Result<Option<(PathBuf, FileEdit)>> {
        loop {
            if let Some((path, file)) = &mut self.open {
                let mut bytes = Vec::new();
                if file.take(BATCH_BYTES as u64).read_to_end(&mut bytes)? > 0 {
                    return Ok(Some((path.clone(), FileEdit::Append { bytes })));
                }
                self.open = None;
            }
            match self.steps.next() {
                None => return Ok(None),
                Some((path, Step::Edit(edit))) => return Ok(Some((path, edit))),
                Some((path, Step::Content { mode })) => {
                    let file = open(&path, mode)?;
                    self.open = Some((path, file));
                }
            }
        }
    }

    pub fn next_batch(&mut self) -> io::Result<Reply> {
        let mut edits = Vec::new();
        let mut batch_bytes = 0;
        while batch_bytes < BATCH_BYTES {
            let Some((path, edit)) = self.next_edit()? else {
                return Ok(Reply::Edits { edits, last: true });
            };
            batch_bytes += EDIT_BYTES + path.as_os_str().len();
            batch_bytes += match &edit {
                FileEdit::Append { bytes } => bytes.len(),
                FileEdit::Symlink { target: other } | FileEdit::HardLink { original: other } => {
                    other.as_os_str().len()
                }
                _ => 0,
            };
            edits.push((path, edit));
        }
        Ok(Reply::Edits { edits, last: false })
    }
}
