//! What a fork's guest takes over from its parent's, when it starts on a root that an agent has
//! changed and so can't trust what it finds there.

use super::protocol::{RootState, StorageUse};
use super::{files, user};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};

/// A container runtime provides these, and a commit leaves them out.
const RUNTIME_FILES: [&str; 3] = ["/etc/hosts", "/etc/hostname", "/etc/resolv.conf"];
const MAX_RUNTIME_FILE_BYTES: u64 = 1 << 20;

pub fn save(shell_program: Option<PathBuf>, storage: Option<StorageUse>) -> io::Result<RootState> {
    let root = fs::metadata("/")?;
    let with_content = |path: &str| Some((path.into(), read(path.as_ref())?));
    Ok(RootState {
        accounts: user::initial_accounts().clone(),
        shell_program,
        storage,
        owner: (root.uid(), root.gid()),
        mode: root.mode(),
        runtime_files: RUNTIME_FILES.into_iter().filter_map(with_content).collect(),
    })
}

/// Restores what a snapshot leaves out. It writes only what differs.
pub fn restore_files(state: &RootState) -> io::Result<()> {
    let root = fs::metadata("/")?;
    if (root.uid(), root.gid()) != state.owner {
        chown("/", Some(state.owner.0), Some(state.owner.1))?;
    }
    if root.mode() != state.mode {
        files::set_mode("/".as_ref(), state.mode)?;
    }
    for (path, content) in &state.runtime_files {
        if read(path).as_ref() != Some(content) {
            // The agent may have made it a link to a file that only its own sandbox had.
            let _ = files::write(path, content, false);
        }
    }
    Ok(())
}

fn read(path: &Path) -> Option<Vec<u8>> {
    let file = files::open_regular(path, File::options().read(true)).ok()?;
    let mut content = Vec::new();
    file.take(MAX_RUNTIME_FILE_BYTES + 1).read_to_end(&mut content).ok()?;
    (content.len() as u64 <= MAX_RUNTIME_FILE_BYTES).then_some(content)
}
