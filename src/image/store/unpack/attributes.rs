//! Gives unpacked files their owners, modes, times and extended attributes.
//!
//! An ordinary user can change owners only inside the user namespace, which a process with threads
//! can't enter. Those steps are collected, and one child process takes them all at the end.

use super::entry::Attributes;
use crate::image::store::Identity;
use anyhow::{Context, Result};
use rustix::fs::{self, AtFlags, CWD, Gid, Timespec, Timestamps, Uid, XattrFlags};
use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::sync::Mutex;

const CAPABILITY: &str = "security.capability";

/// A step that needs root's privileges in the user namespace. Paths are relative to the layer.
enum Step {
    Chown(CString, Uid, Gid),
    Chmod(CString, u32),
    SetCapability(CString, Vec<u8>),
    Link { original: CString, link: CString },
    SetTimes(CString, Timestamps),
}

impl Step {
    fn run(&self, root: &File) -> io::Result<()> {
        let no_follow = AtFlags::SYMLINK_NOFOLLOW;
        Ok(match self {
            Self::Chown(path, uid, gid) => {
                fs::chownat(root, path, Some(*uid), Some(*gid), no_follow)
            }
            Self::Chmod(path, mode) => fs::chmodat(root, path, (*mode).into(), AtFlags::empty()),
            Self::SetCapability(path, value) => {
                // Only the child takes this step, in the layer's directory.
                let _ = fs::lsetxattr(path, c"security.capability", value, XattrFlags::empty());
                Ok(())
            }
            Self::Link { original, link } => {
                fs::linkat(CWD, original, root, link, AtFlags::empty())
            }
            Self::SetTimes(path, times) => fs::utimensat(root, path, times, no_follow),
        }?)
    }
}

pub struct AttributeWriter {
    identity: Identity,
    steps: Mutex<Vec<Step>>,
}

impl AttributeWriter {
    pub fn new(identity: Identity) -> Self {
        Self { identity, steps: Mutex::default() }
    }

    /// Sets the attributes of an open file, directory or FIFO at `path`.
    pub fn set(&self, file: &File, path: &Path, attributes: &Attributes) -> Result<()> {
        let mut capability = None;
        for (name, value) in &attributes.xattrs {
            if name == CAPABILITY.as_bytes() {
                capability = Some(value);
            } else {
                // As in Docker, an attribute that the file system refuses is left out.
                let _ = fs::fsetxattr(file, OsStr::from_bytes(name), value, XattrFlags::empty());
            }
        }
        fs::futimens(file, &timestamps(attributes))?;

        // Changing the owner clears setuid bits and capabilities, so it comes first.
        let (uid, gid) = self.host_ids(attributes)?;
        if self.identity == Identity::Root {
            fs::fchown(file, Some(uid), Some(gid))?;
        } else if self.defer_owner(path, attributes)? {
            self.defer(Step::Chmod(c_string(path)?, attributes.mode));
        }
        fs::fchmod(file, attributes.mode.into())?;
        match capability.and_then(|value| self.namespaced_capability(value)) {
            Some(value) if self.identity == Identity::Root => {
                let _ = fs::fsetxattr(file, CAPABILITY, &value, XattrFlags::empty());
            }
            Some(value) => self.defer(Step::SetCapability(c_string(path)?, value)),
            None => {}
        }
        Ok(())
    }

    pub fn set_on_symlink(&self, root: &File, path: &Path, attributes: &Attributes) -> Result<()> {
        fs::utimensat(root, path, &timestamps(attributes), AtFlags::SYMLINK_NOFOLLOW)?;
        let (uid, gid) = self.host_ids(attributes)?;
        if self.identity == Identity::Root {
            fs::chownat(root, path, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)?;
        } else {
            self.defer_owner(path, attributes)?;
        }
        Ok(())
    }

    /// Links to a file of a lower layer, which the runner's own user may be unable to reach.
    pub fn defer_link(&self, original: &Path, link: &Path, parent: &Attributes) -> Result<()> {
        self.defer(Step::Link { original: c_string(original)?, link: c_string(link)? });
        let parent_path = Path::new(".").join(link.parent().unwrap_or(link));
        self.defer(Step::SetTimes(c_string(&parent_path)?, timestamps(parent)));
        Ok(())
    }

    /// Takes the deferred steps in the layer at `root`.
    pub fn finish(self, root: File) -> Result<()> {
        let steps = self.steps.into_inner().unwrap();
        if steps.is_empty() {
            return Ok(());
        }
        let run_steps = move || {
            rustix::process::fchdir(&root)?;
            steps.iter().try_for_each(|step| step.run(&root))
        };
        let mut command = self.identity.privileged_command("true")?;
        // SAFETY: `run_steps` only makes system calls, with strings that are already terminated.
        unsafe { command.pre_exec(run_steps) };
        let status = command.status().context("can't set the owners and links of the files")?;
        anyhow::ensure!(status.success(), "setting the owners of the files failed: {status}");
        Ok(())
    }

    fn defer(&self, step: Step) {
        self.steps.lock().unwrap().push(step);
    }

    /// Returns whether the owner has to change.
    fn defer_owner(&self, path: &Path, &Attributes { uid, gid, .. }: &Attributes) -> Result<bool> {
        let changes = self.identity != Identity::SingleUid && (uid, gid) != (0, 0);
        if changes {
            self.defer(Step::Chown(c_string(path)?, Uid::from_raw(uid), Gid::from_raw(gid)));
        }
        Ok(changes)
    }

    /// With a single uid, every file belongs to the image's root.
    fn host_ids(&self, &Attributes { uid, gid, .. }: &Attributes) -> Result<(Uid, Gid)> {
        let (uid, gid) = if self.identity == Identity::SingleUid { (0, 0) } else { (uid, gid) };
        let (uid, gid) = self.identity.host_ids(uid, gid).with_context(|| {
            let hint = match self.identity {
                Identity::Root => "rebuild the image with smaller ids",
                _ => "ask for larger ranges in /etc/subuid and /etc/subgid",
            };
            format!("the owner {uid}:{gid} is outside the ids that a sandbox can use ({hint})")
        })?;
        Ok((Uid::from_raw(uid), Gid::from_raw(gid)))
    }

    /// Converts file capabilities to revision 3, which applies only in the sandbox's namespace.
    fn namespaced_capability(&self, value: &[u8]) -> Option<Vec<u8>> {
        // The kernel maps the id if it is written from inside the namespace.
        let root = if self.identity == Identity::Root { self.identity.root_ids().0 } else { 0 };
        let mut converted = value.get(..20)?.to_vec();
        converted[3] = 3;
        converted.extend(root.to_le_bytes());
        Some(converted)
    }
}

fn c_string(path: &Path) -> Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

fn timestamps(attributes: &Attributes) -> Timestamps {
    let (seconds, nanoseconds) = attributes.modified;
    let time = Timespec { tv_sec: seconds, tv_nsec: nanoseconds.into() };
    Timestamps { last_access: time, last_modification: time }
}
