//! Runs the binary as an ordinary account, which exists only in a mount namespace. Needs root.

use super::{Project, RunOutput, providers};
use std::process::Command;

pub const UID: u32 = 23457;

#[derive(Clone, Copy, PartialEq)]
pub enum Account {
    Root,
    /// It has a range in `/etc/subuid`.
    Subuid,
    SingleUid,
}

impl Account {
    pub fn unirun(self, project: &Project, arguments: &[&str]) -> RunOutput {
        if self == Self::Root {
            return project.unirun(arguments);
        }
        project.write("subid", if self == Self::Subuid { "tester:700000:65536\n" } else { "" });
        project.write("passwd", format!("tester:x:{UID}:{UID}::/:/bin/sh\n"));
        project.write("unirun", "");
        let script = format!(
            "chown {UID} . && mount --bind \"$0\" unirun && mount --bind passwd /etc/passwd &&
             mount --bind subid /etc/subuid && mount --bind subid /etc/subgid &&
             exec setpriv --reuid {UID} --regid {UID} --clear-groups ./unirun \"$@\""
        );
        let mut command = Command::new("unshare");
        command.args(["-m", "sh", "-c", &script]).arg(providers::binary()).args(arguments);
        command.current_dir(project.path("")).env_clear().env("PATH", "/usr/bin:/bin");
        command.env("UNIRUN_IMAGE_STORE", &project.image_store).env("HOME", project.path(""));
        project.ran(command.output().unwrap())
    }
}
