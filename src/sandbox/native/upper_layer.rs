//! Lists what a sandbox has written, from its overlay's upper directory.
//!
//! The sandbox may be writing there at the same time, and its image is not trusted either. So no
//! link is ever followed.

use super::writable_root::WritableRoot;
use crate::image::store::StoredImage;
use crate::sandbox::change_tracker::{Change, ChangeKind, Layer};
use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, ResolveFlags, Stat};
use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const MAX_ENTRIES: usize = 20_000;
const MAX_ORIGINAL_BYTES: u64 = 256 << 10;
const MAX_TOTAL_ORIGINAL_BYTES: u64 = 4 << 20;

/// A directory of one of the image's layers, and that layer's index.
type LowerDir = (usize, OwnedFd);

struct Walk {
    upper: OwnedFd,
    /// The image's layers, topmost first.
    lowers: Vec<OwnedFd>,
    /// Where the stubs of the lowest layer have their content.
    objects: Option<OwnedFd>,
    /// Each directory still to list, with the layers that its parent is merged from.
    queue: VecDeque<(PathBuf, Vec<usize>)>,
    entries_left: usize,
    original_bytes_left: u64,
    layer: Layer,
}

fn open_beneath(root: &OwnedFd, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let flags = flags | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    Ok(fs::openat2(root, Path::new(".").join(path), flags, Mode::empty(), resolve)?)
}

fn attribute(file: &OwnedFd, name: &str) -> Option<Vec<u8>> {
    let mut value = [0; 256];
    let length = fs::fgetxattr(file, name, &mut value).ok()?;
    Some(value[..length].into())
}

/// Whether a directory hides those of the same path in the layers below.
fn is_opaque(dir: &OwnedFd) -> bool {
    attribute(dir, "user.overlay.opaque").is_some_and(|value| value == b"y")
}

fn type_of(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

fn is_whiteout(stat: &Stat) -> bool {
    type_of(stat) == FileType::CharacterDevice && stat.st_rdev == 0
}

impl Walk {
    /// The directories that the image's directory `path` is merged from.
    fn lower_dirs(&self, path: &Path, candidates: Vec<usize>) -> Vec<LowerDir> {
        let mut dirs = Vec::new();
        for index in candidates {
            let dir = match open_beneath(&self.lowers[index], path, OFlags::DIRECTORY) {
                Ok(dir) => dir,
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                Err(_) => break,
            };
            let is_last = is_opaque(&dir);
            dirs.push((index, dir));
            if is_last {
                break;
            }
        }
        dirs
    }

    fn read_original(&mut self, dir: &OwnedFd, name: &Path, stat: &Stat) -> Option<Vec<u8>> {
        let size = stat.st_size.unsigned_abs();
        if type_of(stat) != FileType::RegularFile || size > MAX_ORIGINAL_BYTES {
            return None;
        }
        self.original_bytes_left = self.original_bytes_left.checked_sub(size)?;
        let mut file = open_beneath(dir, name, OFlags::RDONLY).ok()?;
        if let Some(redirect) = attribute(&file, "user.overlay.redirect") {
            let object = Path::new(OsStr::from_bytes(redirect.strip_prefix(b"/")?));
            file = open_beneath(self.objects.as_ref()?, object, OFlags::RDONLY).ok()?;
        }
        let mut content = Vec::new();
        File::from(file).take(size).read_to_end(&mut content).ok()?;
        Some(content)
    }

    fn record(&mut self, path: &Path, stat: &Stat, change: Change) {
        let path = Path::new("/").join(path);
        let changed_at = i128::from(stat.st_ctime) * 1_000_000_000 + i128::from(stat.st_ctime_nsec);
        let stamp = match type_of(stat) {
            FileType::Directory => [stat.st_ino.into(), 0, 0],
            _ => [stat.st_ino.into(), stat.st_size.into(), changed_at],
        };
        self.layer.stamps.insert(path.clone(), stamp);
        self.layer.list.changes.insert(path, change);
    }

    fn add_file(&mut self, dir: &Path, name: &Path, stat: &Stat, lowers: &[LowerDir]) {
        let original = lowers.iter().find_map(|(_, lower)| {
            Some((lower, fs::statat(lower, name, AtFlags::SYMLINK_NOFOLLOW).ok()?))
        });
        let original = original.filter(|(_, stat)| !is_whiteout(stat));
        let kind = match (is_whiteout(stat), original.is_some()) {
            (true, _) => ChangeKind::Deleted,
            (false, true) => ChangeKind::Modified,
            (false, false) => ChangeKind::Added,
        };
        let before = original.and_then(|(lower, stat)| self.read_original(lower, name, &stat));
        let may_have_content = type_of(stat) == FileType::RegularFile;
        self.record(&dir.join(name), stat, Change { kind, may_have_content, before });
    }

    fn list_dir(&mut self, path: &Path, candidates: Vec<usize>) -> io::Result<()> {
        let upper = open_beneath(&self.upper, path, OFlags::DIRECTORY)?;
        let lowers = self.lower_dirs(path, candidates);
        if !lowers.is_empty() && is_opaque(&upper) {
            // The image's directory was deleted, and a new one has its name.
            let change =
                Change { kind: ChangeKind::Modified, may_have_content: false, before: None };
            self.record(path, &fs::fstat(&upper)?, change);
        }
        for entry in Dir::read_from(&upper)? {
            let entry = entry?;
            let name = Path::new(OsStr::from_bytes(entry.file_name().to_bytes()));
            if [".", ".."].iter().any(|special| name.as_os_str() == *special) {
                continue;
            }
            self.entries_left =
                self.entries_left.checked_sub(1).ok_or(io::ErrorKind::QuotaExceeded)?;
            let Ok(stat) = fs::statat(&upper, name, AtFlags::SYMLINK_NOFOLLOW) else { continue };
            if type_of(&stat) == FileType::Directory {
                self.queue.push_back((path.join(name), lowers.iter().map(|it| it.0).collect()));
            } else {
                self.add_file(path, name, &stat, &lowers);
            }
        }
        Ok(())
    }
}

/// Goes breadth first, so that the limit on entries cuts off installed packages before the work.
fn list_dirs(upper: &Path, lowers: &[PathBuf], objects: &Path) -> io::Result<Layer> {
    let open = |path: &Path| File::open(path).map(OwnedFd::from);
    let mut walk = Walk {
        upper: open(upper)?,
        lowers: lowers.iter().map(|path| open(path)).collect::<io::Result<_>>()?,
        objects: open(objects).ok(),
        queue: [(PathBuf::new(), (0..lowers.len()).collect())].into(),
        entries_left: MAX_ENTRIES,
        original_bytes_left: MAX_TOTAL_ORIGINAL_BYTES,
        layer: Layer::default(),
    };
    while walk.entries_left > 0
        && let Some((path, candidates)) = walk.queue.pop_front()
    {
        walk.layer.list.is_partial |= walk.list_dir(&path, candidates).is_err();
    }
    walk.layer.list.is_partial |= !walk.queue.is_empty();
    Ok(walk.layer)
}

pub fn list(root: &WritableRoot, image: &StoredImage) -> io::Result<Layer> {
    let (store, option) = (root.store.dir(), root.store.lower_dirs(image));
    let (layers, objects) = option.split_once("::").unwrap_or((&option, "objects"));
    let layers = layers.split(':').filter(|layer| !layer.is_empty());
    let lowers: Vec<_> = layers.map(|layer| store.join(layer)).collect();
    list_dirs(&root.upper(), &lowers, &store.join(objects))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::collections::BTreeMap;

    fn write(root: &Path, files: &BTreeMap<String, String>) {
        std::fs::create_dir_all(root).unwrap();
        for (path, text) in files {
            std::fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            std::fs::write(root.join(path), text).unwrap();
        }
    }

    #[test]
    fn links_to_the_host_are_not_followed() {
        let dir = tempfile::tempdir().unwrap();
        let [upper, lower, host] = ["upper", "lower", "host"].map(|name| dir.path().join(name));
        write(&host, &[("file".into(), "secret".into())].into());
        write(&upper, &[("a/file".into(), "".into()), ("b".into(), "".into())].into());
        write(&lower, &BTreeMap::new());
        for (target, link) in [
            (&host, lower.join("a")),
            (&host.join("file"), lower.join("b")),
            (&host, upper.join("c")),
        ] {
            std::os::unix::fs::symlink(target, link).unwrap();
        }
        let changes = list_dirs(&upper, &[lower], &host).unwrap().list.changes;
        assert_eq!(Vec::from_iter(changes.keys()), ["/a/file", "/b", "/c"].map(Path::new));
        assert!(changes.values().all(|change| change.before.is_none()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..crate::testing::seeded() })]

        #[test]
        fn a_file_is_compared_with_the_topmost_layer_that_has_it(
            layers in prop::collection::vec(prop::collection::btree_map("([ab]/){0,2}[fg]", "[xy]{0,3}", 0..6), 1..4),
        ) {
            let dir = tempfile::tempdir().unwrap();
            let roots: Vec<_> = (0..layers.len()).map(|index| dir.path().join(index.to_string())).collect();
            roots.iter().zip(&layers).for_each(|(root, files)| write(root, files));
            let expected = layers[0].keys().map(|path| {
                let before = layers[1..].iter().find_map(|layer| layer.get(path)).map(|text| text.clone().into_bytes());
                let kind = if before.is_some() { ChangeKind::Modified } else { ChangeKind::Added };
                (Path::new("/").join(path), Change { kind, may_have_content: true, before })
            });
            let found = list_dirs(&roots[0], &roots[1..], dir.path()).unwrap().list;
            prop_assert_eq!(found.changes, expected.collect::<BTreeMap<_, _>>());
        }
    }
}
