//! How the users of an image map to users of the host.
//!
//! Files in the store belong to the mapped ids, so each identity has its own part of the store.

use anyhow::{Context, Result, ensure};
use rustix::process::{Gid, Pid, Uid, getegid, geteuid};
use rustix::thread::{self, CapabilitySet, LinkNameSpaceType, UnshareFlags};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::{Arc, LazyLock, Mutex};

/// The host ids that a root runner gives to sandboxes. No account has an id this high, and the
/// range is large enough for the owners in any ordinary tar archive.
const ROOT_RANGE: IdRange = IdRange { first: 0x8000_0000, count: 0x7fff_0000 };
/// Images use ids up to that of `nobody`.
const MIN_SUBORDINATE_IDS: u32 = 65_535;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct IdRange {
    first: u32,
    count: u32,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Identity {
    /// The runner is root, and all of the image's users are in `ROOT_RANGE`.
    Root,
    /// The image's root is the runner's user, and its other users are from `/etc/subuid`.
    Subordinate { uids: IdRange, gids: IdRange },
    /// The image's root is the runner's user, and there are no other users.
    SingleUid,
}

impl Identity {
    /// The best identity that works for this process.
    pub fn detect() -> Self {
        static DETECTED: LazyLock<Identity> = LazyLock::new(|| {
            if can_use_root_range() {
                return Identity::Root;
            }
            let works = |identity: &Identity| {
                let created = identity.namespace();
                created.inspect_err(|error| tracing::debug!("no uid range: {error:#}")).is_ok()
            };
            Identity::subordinate().filter(works).unwrap_or(Identity::SingleUid)
        });
        *DETECTED
    }

    fn subordinate() -> Option<Self> {
        let uid = geteuid().as_raw().to_string();
        let name = Command::new("id").arg("-un").output().ok()?.stdout;
        let owners = [uid.as_str(), str::from_utf8(&name).ok()?.trim()];
        let range = |path| subordinate_range(&fs::read_to_string(path).ok()?, &owners);
        Some(Self::Subordinate { uids: range("/etc/subuid")?, gids: range("/etc/subgid")? })
    }

    /// The name that is printed, and stored with a run.
    pub fn name(self) -> &'static str {
        match self {
            Self::Root => "root",
            Self::Subordinate { .. } => "subuid",
            Self::SingleUid => "single_uid",
        }
    }

    /// Differs between identities whose files have different owners on the host.
    pub(super) fn key(self) -> String {
        let (name, (uid, gid)) = (self.name(), self.root_ids());
        match self {
            Self::Root => name.into(),
            Self::Subordinate { uids, gids } => {
                format!("{name}-{uid}-{gid}-{}-{}", uids.first, gids.first)
            }
            Self::SingleUid => format!("{name}-{uid}-{gid}"),
        }
    }

    /// The host uid and gid of the image's root.
    pub fn root_ids(self) -> (u32, u32) {
        self.host_ids(0, 0).expect("every identity maps root")
    }

    /// The host uid and gid of an image's uid and gid, or `None` if either is not mapped.
    pub fn host_ids(self, uid: u32, gid: u32) -> Option<(u32, u32)> {
        let nth = |range: IdRange, index: u32| (index < range.count).then(|| range.first + index);
        let or_own = |range, id, own| if id == 0 { Some(own) } else { nth(range, id - 1) };
        let own = (geteuid().as_raw(), getegid().as_raw());
        match self {
            Self::Root => nth(ROOT_RANGE, uid).zip(nth(ROOT_RANGE, gid)),
            Self::Subordinate { uids, gids } => {
                or_own(uids, uid, own.0).zip(or_own(gids, gid, own.1))
            }
            Self::SingleUid => ((uid, gid) == (0, 0)).then_some(own),
        }
    }

    /// Sets the id maps of a child that is waiting in a new user namespace.
    pub fn map_into(self, child: Pid) -> Result<()> {
        let write = |name, text: String| fs::write(format!("/proc/{child}/{name}"), text);
        let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
        match self {
            Self::Root => {
                let map = format!("0 {} {}", ROOT_RANGE.first, ROOT_RANGE.count);
                write("uid_map", map.clone())?;
                write("gid_map", map)?;
            }
            Self::Subordinate { uids, gids } => {
                run_map_tool("newuidmap", child, uid, uids)?;
                run_map_tool("newgidmap", child, gid, gids)?;
            }
            Self::SingleUid => {
                write("setgroups", "deny".into())?;
                write("uid_map", format!("0 {uid} 1"))?;
                write("gid_map", format!("0 {gid} 1"))?;
            }
        }
        Ok(())
    }

    /// A command for a program of the host that can read, change and remove every file in the
    /// store. Unless the runner is root, it runs in a user namespace, and sees the image's ids.
    pub fn privileged_command(self, program: &str) -> Result<Command> {
        if self == Self::Root {
            return Ok(Command::new(program));
        }
        self.command_as_image_root(program)
    }

    /// A command for a program of the host that runs as root of the user namespace.
    pub(super) fn command_as_image_root(self, program: &str) -> Result<Command> {
        let namespace = self.namespace()?;
        let enter = move || {
            thread::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::User))?;
            thread::set_thread_gid(Gid::ROOT)?;
            Ok(thread::set_thread_uid(Uid::ROOT)?)
        };
        let mut command = Command::new(program);
        // SAFETY: `enter` only makes system calls.
        unsafe { command.pre_exec(enter) };
        Ok(command)
    }

    /// A user namespace with this identity's maps, which all commands share.
    pub(super) fn namespace(self) -> Result<Arc<File>> {
        static CREATED: Mutex<Option<(Identity, Arc<File>)>> = Mutex::new(None);
        let mut created = CREATED.lock().unwrap();
        if let Some((_, namespace)) = created.as_ref().filter(|(identity, _)| *identity == self) {
            return Ok(namespace.clone());
        }
        let namespace = Arc::new(self.create_namespace()?);
        *created = Some((self, namespace.clone()));
        Ok(namespace)
    }

    /// Only a process can create a user namespace, so `cat` holds one until it has been opened.
    fn create_namespace(self) -> Result<File> {
        // SAFETY: a new user namespace does not affect the descriptor table.
        let unshare = || io::Result::Ok(unsafe { thread::unshare_unsafe(UnshareFlags::NEWUSER) }?);
        let mut command = Command::new("cat");
        // SAFETY: `unshare` makes one system call.
        unsafe { command.stdin(Stdio::piped()).pre_exec(unshare) };
        let mut holder = command.spawn().context("can't create a user namespace")?;
        let pid = Pid::from_child(&holder);
        let namespace =
            self.map_into(pid).and_then(|()| Ok(File::open(format!("/proc/{pid}/ns/user"))?));
        holder.kill()?;
        holder.wait()?;
        namespace
    }
}

/// A root process in a container may lack the capabilities, or the ids.
fn can_use_root_range() -> bool {
    let needed = CapabilitySet::SETUID
        | CapabilitySet::SETGID
        | CapabilitySet::CHOWN
        | CapabilitySet::FOWNER
        | CapabilitySet::DAC_OVERRIDE;
    let has_all_ids = |path| {
        let map = fs::read_to_string(path).unwrap_or_default();
        map.split_whitespace().eq(["0", "0", "4294967295"])
    };
    thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(needed))
        && has_all_ids("/proc/self/uid_map")
        && has_all_ids("/proc/self/gid_map")
}

/// The first large enough range that a table such as `/etc/subuid` gives to one of `owners`.
fn subordinate_range(table: &str, owners: &[&str]) -> Option<IdRange> {
    table.lines().find_map(|line| {
        let [owner, first, count] = line.trim().split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        let range = IdRange { first: first.parse().ok()?, count: count.parse().ok()? };
        range.first.checked_add(range.count)?;
        (owners.contains(&owner) && range.count >= MIN_SUBORDINATE_IDS).then_some(range)
    })
}

fn run_map_tool(tool: &str, child: Pid, own: u32, range: IdRange) -> Result<()> {
    let arguments = format!("{child} 0 {own} 1 1 {} {}", range.first, range.count);
    let output = Command::new(tool)
        .args(arguments.split(' '))
        .output()
        .with_context(|| format!("can't run {tool}"))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_found_by_name_or_uid_and_small_ones_are_skipped() {
        let table = "bob:100000:65536\nalice:5:10\n# note\n1000:165536:65536\n";
        let found = subordinate_range(table, &["1000", "alice"]);
        assert_eq!(found, Some(IdRange { first: 165_536, count: 65_536 }));
        assert_eq!(subordinate_range(table, &["7", "carol"]), None);
    }

    #[test]
    fn ids_outside_the_range_have_no_host_ids() {
        let range = IdRange { first: 100_000, count: 65_536 };
        let identity = Identity::Subordinate { uids: range, gids: range };
        assert_eq!(identity.host_ids(1, 65_536), Some((100_000, 165_535)));
        assert_eq!(identity.host_ids(65_537, 0), None);
        assert_eq!(Identity::Root.host_ids(0, 5), Some((0x8000_0000, 0x8000_0005)));
    }
}
