//! Moves the guest from a pod's network to one with only loopback. This needs no privilege.
//!
//! The new network belongs to a new user namespace, in which all ids map to themselves. Returning
//! is impossible, because that needs a capability in the original namespace.

use super::protocol::HOSTS;
use super::sys;
use std::fs;
use std::io::{self, Write};
use std::process::{Command, Stdio};

const ID_MAPS: [&str; 2] = ["/proc/1/uid_map", "/proc/1/gid_map"];

/// Call it in the first process of a container, before that starts any other.
pub fn leave() -> io::Result<()> {
    let dropped: Vec<_> = (0..64).filter(|&it| sys::is_capability_dropped(it)).collect();
    match (sys::geteuid(), sys::getegid()) {
        (0, _) => unshare_with_all_ids()?,
        (uid, gid) => {
            sys::unshare_user_and_network()?;
            fs::write("/proc/1/setgroups", "deny")?;
            fs::write(ID_MAPS[0], format!("{uid} {uid} 1"))?;
            fs::write(ID_MAPS[1], format!("{gid} {gid} 1"))?;
        }
    }
    sys::bring_up_loopback()?;
    // A new user namespace restores all capabilities.
    for capability in dropped {
        sys::drop_bounding_capability(capability)?;
    }
    // Docker lets any user bind low ports, and a new network namespace does not. This fails if the
    // pod lacks the capability.
    let _ = sys::inherit_low_port_capability();
    // The pod's hostname resolved to an address that is now gone. A read-only pod already has
    // this file.
    let _ = fs::write("/etc/hosts", HOSTS);
    Ok(())
}

/// Uses a child, since only a process outside the namespace may map more than its own ids.
fn unshare_with_all_ids() -> io::Result<()> {
    let mut mapper = Command::new("/bin/sh");
    mapper.args(["-c", r#"read _ && printf %s "$2" >"$1" && printf %s "$4" >"$3""#, "sh"]);
    for path in ID_MAPS {
        let unchanged = |range: &str| {
            let mut numbers = range.split_whitespace();
            Some(format!("{0} {0} {1}\n", numbers.next()?, numbers.last()?))
        };
        mapper
            .arg(path)
            .arg(fs::read_to_string(path)?.lines().filter_map(unchanged).collect::<String>());
    }
    let mut mapper = mapper.stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
    sys::unshare_user_and_network()?;
    if let Some(stdin) = &mut mapper.stdin {
        stdin.write_all(b"\n")?;
    }
    if !mapper.wait()?.success() {
        return Err(io::Error::other("the user and group ids can't be mapped"));
    }
    Ok(())
}
