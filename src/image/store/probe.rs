//! Finds out what overlayfs can do on this kernel and on the store's file system.

use super::layout::{Id, Layout};
use super::objects::make_stub;
use super::temp::TempArea;
use crate::base::digest;
use anyhow::{Context, Result};
use rustix::fs::XattrFlags;
use rustix::mount::{self, MountFlags};
use rustix::thread::{self, UnshareFlags};
use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::sync::Arc;

const CONTENT: &[u8] = b"content";
const UNSUITABLE: &str = "its file system can't hold overlayfs layers, which need Linux 5.11 and \
                          a local disk such as ext4 or XFS (not NFS, and not a container's root)";

/// Whether layers can use stubs. Fails if they can't be mounted at all.
pub fn supports_stubs(layout: &Layout, temp: &Arc<TempArea>) -> Result<bool> {
    let system = rustix::system::uname();
    let device = fs::metadata(&layout.dir)?.dev();
    let key = digest(format!("{:?} {:?} {device}", system.release(), system.version()));
    let cache = layout.dir.join(format!("probe-{key}"));
    match fs::read(&cache).as_deref() {
        Ok(b"stubs") => return Ok(true),
        Ok(b"plain") => return Ok(false),
        _ => {}
    }

    layout.identity.namespace()?;
    let dir = temp.new_dir()?;
    create_layers(layout, dir.path())?;
    let has_stubs = read_through_mount(layout, dir.path(), "lower::objects", "stub")
        .is_ok_and(|content| content == CONTENT);
    if !has_stubs {
        read_through_mount(layout, dir.path(), "lower", "").context(UNSUITABLE)?;
    }
    fs::write(cache, if has_stubs { "stubs" } else { "plain" })?;
    Ok(has_stubs)
}

fn create_layers(layout: &Layout, dir: &Path) -> Result<()> {
    let id = Id(0);
    for name in ["lower", "objects", &format!("objects/{id}"), "root"] {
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

/// Mounts an overlay as a sandbox would, and returns the content of `file`, if one is named.
fn read_through_mount(layout: &Layout, dir: &Path, lower: &str, file: &str) -> Result<Vec<u8>> {
    let id = Id::random();
    layout.create_dir(&dir.join(format!("upper-{id}")))?;
    layout.create_dir(&dir.join(format!("work-{id}")))?;
    let options = format!("lowerdir={lower},upperdir=upper-{id},workdir=work-{id}");
    let options = CString::new(options + ",userxattr,volatile")?;
    let mount_overlay = move || {
        // SAFETY: a new mount namespace does not affect the descriptor table.
        unsafe { thread::unshare_unsafe(UnshareFlags::NEWNS) }?;
        mount::mount(c"overlay", c"root", c"overlay", MountFlags::empty(), options.as_c_str())?;
        // Without a usable work directory, the mount succeeds but is read-only.
        Ok(rustix::fs::mkdir(c"root/new", 0o755.into())?)
    };
    let mut command = layout.identity.command_as_image_root("cat")?;
    command.current_dir(dir).args((!file.is_empty()).then(|| format!("root/{file}")));
    // SAFETY: `mount_overlay` only makes system calls.
    unsafe { command.pre_exec(mount_overlay) };
    Ok(command.output()?.stdout)
}
