//! Finds out what overlayfs can do on this kernel and on the store's file system.

use super::layout::{Id, Layout};
use super::objects::make_stub;
use super::temp::{TempArea, TempDir};
use crate::base::digest;
use anyhow::{Context, Result, ensure};
use rustix::fs::XattrFlags;
use rustix::mount::{self, MountFlags};
use rustix::thread::{self, UnshareFlags};
use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

const CONTENT: &[u8] = b"content";
const UNSUITABLE: &str = "its file system can't hold overlayfs layers, which need Linux 5.11 and \
                          a local disk such as ext4 or XFS (not NFS, and not a container's root)";

/// Whether layers can use stubs. Fails if they can't be mounted at all.
pub fn supports_stubs(layout: &Layout, temp: &Arc<TempArea>) -> Result<bool> {
    let cache = cache_path(layout)?;
    match fs::read(&cache).as_deref() {
        Ok(b"stubs") => return Ok(true),
        Ok(b"plain") => return Ok(false),
        _ => {}
    }

    layout.identity.namespace()?;
    let dir = temp.new_dir()?;
    create_layers(layout, dir.path())?;
    let run = |lower, program, file| {
        let overlay = temp.new_dir()?;
        let mut command = command_with_overlay(layout, dir.path(), lower, &overlay, program)?;
        anyhow::Ok(command.arg(file).output()?)
    };
    // Without a usable work directory, the mount succeeds but is read-only.
    ensure!(run("lower", "mkdir", "new").context(UNSUITABLE)?.status.success(), UNSUITABLE);
    let has_stubs = run("lower::objects", "cat", "stub").is_ok_and(|it| it.stdout == CONTENT);
    fs::write(cache, if has_stubs { "stubs" } else { "plain" })?;
    Ok(has_stubs)
}

pub fn cache_path(layout: &Layout) -> Result<PathBuf> {
    let system = rustix::system::uname();
    let device = fs::metadata(&layout.dir)?.dev();
    let key = digest(format!("{:?} {:?} {device}", system.release(), system.version()));
    Ok(layout.dir.join(format!("probe-{key}")))
}

fn create_layers(layout: &Layout, dir: &Path) -> Result<()> {
    let id = Id(0);
    for name in ["lower", "objects", &format!("objects/{id}")] {
        layout.create_dir(&dir.join(name))?;
    }
    let object = dir.join(format!("objects/{id}/0"));
    fs::write(&object, CONTENT)?;
    fs::set_permissions(&object, Permissions::from_mode(0o644))?;
    let stub = File::create(dir.join("lower/stub"))?;
    stub.set_permissions(Permissions::from_mode(0o644))?;
    rustix::fs::setxattr(&object, "user.probe", b"", XattrFlags::empty()).context(UNSUITABLE)?;
    make_stub(&stub, id, 0, CONTENT.len() as u64).context(UNSUITABLE)
}

/// A command for a program of the host that starts in an overlay, mounted as a sandbox would.
/// `lower` is relative to `base`, and `overlay` gets the writable directories.
pub fn command_with_overlay(
    layout: &Layout,
    base: &Path,
    lower: &str,
    overlay: &TempDir,
    program: &str,
) -> Result<Command> {
    for name in ["upper", "work", "root"] {
        layout.create_dir(&overlay.path().join(name))?;
    }
    // The image's root can't search the directories above the store.
    let to_store: PathBuf = base.strip_prefix(&layout.dir)?.iter().map(|_| "..").collect();
    let dir = to_store.join(overlay.relative()).display().to_string();
    let options = format!("lowerdir={lower},upperdir={dir}/upper,workdir={dir}/work");
    let options = CString::new(options + ",userxattr,volatile")?;
    let root = CString::new(dir + "/root")?;
    let enter_overlay = move || {
        // SAFETY: a new mount namespace does not affect the descriptor table.
        unsafe { thread::unshare_unsafe(UnshareFlags::NEWNS) }?;
        mount::mount(c"overlay", &root, c"overlay", MountFlags::empty(), options.as_c_str())?;
        Ok(rustix::process::chdir(&root)?)
    };
    let mut command = layout.identity.command_as_image_root(program)?;
    // SAFETY: `enter_overlay` only makes system calls.
    unsafe { command.current_dir(base).pre_exec(enter_overlay) };
    Ok(command)
}
