//! Leaves a pod's network for one with only loopback, which takes no privilege.
//!
//! The new network belongs to a new user namespace, in which ids stay what they were. There is no
//! way back: that takes a capability in the namespace that was left.

use super::protocol::HOSTS;
use super::sys;
use std::fs;
use std::io::{self, Write};
use std::process::{Command, Stdio};

const ID_MAPS: [&str; 2] = ["/proc/1/uid_map", "/proc/1/gid_map"];

/// For the first process of a container, before it starts any other.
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
    sys::raise_loopback()?;
    // A new user namespace allows them all again.
    dropped.into_iter().try_for_each(sys::drop_bounding_capability)?;
    // Docker lets any user have them, and a new network does not. The pod may lack the capability.
    let _ = sys::inherit_low_port_capability();
    // The pod's name stands for an address that is now gone. A read-only pod has this file already.
    let _ = fs::write("/etc/hosts", HOSTS);
    Ok(())
}

/// Only a process that stays outside may map more ids than its own.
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
    mapper.stdin.iter().try_for_each(|mut stdin| stdin.write_all(b"\n"))?;
    match mapper.wait()?.success() {
        true => Ok(()),
        false => Err(io::Error::other("its ids can't be mapped")),
    }
}
