//! Reads the files of a build's context or of a stage, by the same rules.

use super::host_tree::HostTree;
use crate::guest::protocol::{Cause, FileStatus, Reply, Request, TreeRequest};
use crate::sandbox::{Sandbox, SandboxError};
use anyhow::{Context, Result, bail, ensure};
use globset::GlobBuilder;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The kernel's limit on the links in one path.
const MAX_LINKS: usize = 40;
/// Bounds the runner's memory.
const MAX_ENTRIES: usize = 2_000_000;
const MAX_PATH_BYTES: usize = 4096;

#[derive(Clone, Copy)]
pub enum Tree<'a> {
    Host(&'a HostTree),
    Sandbox(&'a Sandbox),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    File,
    Dir,
    Link,
    /// A device, socket or named pipe.
    Other,
}

impl Kind {
    pub fn of(status: &FileStatus) -> Self {
        match status.mode & libc::S_IFMT {
            libc::S_IFREG => Self::File,
            libc::S_IFDIR => Self::Dir,
            libc::S_IFLNK => Self::Link,
            _ => Self::Other,
        }
    }
}

pub fn has_wildcard(path: impl AsRef<Path>) -> bool {
    path.as_ref().to_string_lossy().contains(['*', '?', '['])
}

async fn statuses(sandbox: &Sandbox, request: TreeRequest) -> Result<Vec<FileStatus>> {
    match sandbox.call(Request::Tree { request }).await {
        Ok(Reply::Statuses { statuses }) => Ok(statuses),
        Ok(_) => Err(SandboxError::unexpected_reply().into()),
        Err(SandboxError::Refused { cause: Cause::Missing, .. }) => Ok(Vec::new()),
        Err(error) => Err(error.into()),
    }
}

impl Tree<'_> {
    /// Does not follow a link at `path`, whose directory must have been resolved.
    pub async fn status(self, path: &Path) -> Result<Option<FileStatus>> {
        match self {
            Self::Host(tree) => Ok(tree.status(path)),
            Self::Sandbox(sandbox) => {
                Ok(statuses(sandbox, TreeRequest::Status { path: path.into() }).await?.pop())
            }
        }
    }

    pub async fn kind(self, path: &Path) -> Result<Option<Kind>> {
        Ok(self.status(path).await?.as_ref().map(Kind::of))
    }

    /// A directory's entries, sorted by name.
    pub async fn list(self, dir: &Path) -> Result<Vec<FileStatus>> {
        let sandbox = match self {
            Self::Host(tree) => return Ok(tree.list(dir)),
            Self::Sandbox(sandbox) => sandbox,
        };
        let mut all = Vec::new();
        loop {
            let request = TreeRequest::List { dir: dir.into(), skip: all.len() as u64 };
            let page = statuses(sandbox, request).await?;
            if page.is_empty() {
                break;
            }
            all.extend(page);
            ensure!(all.len() <= MAX_ENTRIES, "{dir:?} has over {MAX_ENTRIES} entries");
        }
        all.sort_by(|a: &FileStatus, b| a.name.cmp(&b.name));
        Ok(all)
    }

    /// Reads the next part of a file.
    pub async fn read_at(self, path: &Path, offset: u64) -> Result<Vec<u8>> {
        let sandbox = match self {
            Self::Host(tree) => return Ok(tree.read_at(path, offset)?),
            Self::Sandbox(sandbox) => sandbox,
        };
        let request = TreeRequest::ReadAt { path: path.into(), offset };
        let reply = sandbox.call(Request::Tree { request }).await;
        match reply.with_context(|| format!("can't read {path:?}"))? {
            Reply::File { data } => Ok(data),
            _ => Err(SandboxError::unexpected_reply().into()),
        }
    }

    /// Follows every link in `path`, as if the tree were the root. The result need not exist.
    pub async fn resolve(self, path: &Path) -> Result<PathBuf> {
        let reversed = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let mut pending = reversed(path);
        let mut resolved = PathBuf::from("/");
        let mut links = 0;
        while let Some(name) = pending.pop() {
            if name == ".." {
                resolved.pop();
            } else if name != "." {
                // The name `/` starts again at the root.
                resolved.push(name);
                let status = self.status(&resolved).await?;
                if let Some(link) = status.filter(|status| Kind::of(status) == Kind::Link) {
                    links += 1;
                    ensure!(links <= MAX_LINKS, "{path:?} leads through too many links");
                    resolved.pop();
                    pending.extend(reversed(&link.link_target));
                }
            }
        }
        Ok(resolved)
    }

    /// The paths that match an absolute pattern, in order. Without wildcards that is the pattern.
    pub async fn glob(self, pattern: &Path) -> Result<Vec<PathBuf>> {
        let mut matches = vec![PathBuf::new()];
        let mut is_literal = true;
        for part in pattern {
            is_literal &= !has_wildcard(part);
            if is_literal {
                matches[0].push(part);
                continue;
            }
            // Docker's patterns have no alternatives in braces.
            let glob = part.to_string_lossy().replace('{', "\\{").replace('}', "\\}");
            let glob = GlobBuilder::new(&glob).allow_unclosed_class(true).build()?;
            let matcher = glob.compile_matcher();
            for dir in std::mem::take(&mut matches) {
                let entries = self.list(&self.resolve(&dir).await?).await?;
                let matching = entries.iter().filter(|entry| matcher.is_match(&entry.name));
                matches.extend(matching.map(|entry| dir.join(&entry.name)));
                ensure!(matches.len() <= MAX_ENTRIES, "over {MAX_ENTRIES} paths match");
            }
        }
        Ok(matches)
    }

    /// Everything below `root` by relative path, each directory before its entries. It does not
    /// follow links, and enters only the directories that `enters` accepts.
    pub async fn walk(
        self,
        root: &Path,
        enters: impl Fn(&Path) -> bool,
    ) -> Result<Vec<(PathBuf, FileStatus)>> {
        let mut found = Vec::new();
        let mut dirs = vec![PathBuf::new()];
        while let Some(dir) = dirs.pop() {
            for status in self.list(&root.join(&dir)).await? {
                let path = dir.join(&status.name);
                if path.as_os_str().len() > MAX_PATH_BYTES {
                    bail!("a path below {root:?} is over {MAX_PATH_BYTES} bytes long");
                }
                if Kind::of(&status) == Kind::Dir && enters(&path) {
                    dirs.push(path.clone());
                }
                found.push((path, status));
            }
            ensure!(found.len() <= MAX_ENTRIES, "{root:?} has over {MAX_ENTRIES} files");
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::{Entry, Files};
    use futures_util::FutureExt;
    use proptest::prelude::*;
    use rustix::fs::{Mode, OFlags, ResolveFlags};
    use std::os::fd::AsRawFd;

    #[test]
    fn a_wildcard_matches_within_one_name() {
        let names = ["a.txt", ".b.txt", "d/c.txt", "e/c.md", "{x}1"];
        let tree = HostTree::new(names.map(|name| (name.into(), Entry::file(""))).into());
        for (pattern, expected) in [
            ("/*.txt", &["/.b.txt", "/a.txt"][..]),
            ("/[^d]/c.*", &["/e/c.md"]),
            ("/*/c.txt", &["/d/c.txt"]),
            ("/{x}?", &["/{x}1"]),
            ("/missing/*", &[]),
        ] {
            let found = Tree::Host(&tree).glob(pattern.as_ref()).now_or_never().unwrap().unwrap();
            assert_eq!(found, expected.iter().map(Path::new).collect::<Vec<_>>(), "{pattern}");
        }
    }

    const PATH: &str = r"/?((a|b|l|m|\.|\.\.)/){0,3}(a|b|l|m|\.\.)";

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn paths_resolve_as_the_kernel_resolves_them_in_a_root(
            targets in prop::array::uniform4(PATH),
            paths in prop::array::uniform8(PATH),
        ) {
            let dir = tempfile::tempdir().unwrap();
            let root = dir.path().canonicalize().unwrap();
            let mut files = Files::new();
            for name in ["a/a", "a/b", "b/a"] {
                std::fs::create_dir_all(root.join(name)).unwrap();
                files.insert(name.into(), Entry::Dir);
            }
            for (name, target) in ["l", "m", "a/l", "b/m"].into_iter().zip(targets) {
                std::os::unix::fs::symlink(&target, root.join(name)).unwrap();
                files.insert(name.into(), Entry::Link { target });
            }
            let (tree, root_dir) = (HostTree::new(files), std::fs::File::open(&root).unwrap());
            for path in paths {
                let ours = Tree::Host(&tree).resolve(path.as_ref()).now_or_never().unwrap();
                let (flags, in_root) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::IN_ROOT);
                match rustix::fs::openat2(&root_dir, &path, flags, Mode::empty(), in_root) {
                    Ok(fd) => {
                        let real = std::fs::read_link(format!("/proc/self/fd/{}", fd.as_raw_fd()));
                        let inside = real.unwrap().strip_prefix(&root).unwrap().to_owned();
                        prop_assert_eq!(ours.unwrap(), Path::new("/").join(inside));
                    }
                    Err(rustix::io::Errno::LOOP) => prop_assert!(ours.is_err()),
                    Err(_) => {}
                }
            }
        }
    }
}
