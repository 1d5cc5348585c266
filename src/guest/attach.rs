//! The guest's role in `--hold` on `native`: it confines the operator's shell.
//!
//! `nsenter` has every capability in the sandbox's namespaces, and the shell is the image's, which
//! the agent may have replaced. So `nsenter` starts the guest, and the guest starts the shell.

use super::user::User;
use super::{seccomp, sys};
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

/// The environment variable that selects this role. Its value is the user to run as.
pub const USER_VARIABLE: &str = "UNIRUN_ATTACH_AS";

/// The capabilities of root in an image, as a bit mask. They are Docker's defaults.
pub const ROOT_CAPABILITIES: u64 = 0xa804_25fb;

/// Runs the arguments as a command. Returns `None` if this is not the guest's role.
pub fn run_attach_role() -> Option<ExitCode> {
    let user = std::env::var(USER_VARIABLE).ok()?;
    let Err(error) = exec_confined(&user);
    eprintln!("unirun guest: {error}");
    Some(ExitCode::FAILURE)
}

fn exec_confined(user: &str) -> io::Result<std::convert::Infallible> {
    let user = User::find(user)?;
    sys::install_seccomp_filter(&seccomp::filter(seccomp::NO_MOUNTS))?;
    sys::limit_bounding_capabilities(ROOT_CAPABILITIES)?;
    sys::become_user(user.other_ids, user.other_ids.map(|_| &user.groups[..]))?;
    let mut argv = std::env::args_os().skip(1);
    let program = argv.next().ok_or(io::ErrorKind::InvalidInput)?;
    Err(Command::new(program).args(argv).env_remove(USER_VARIABLE).exec())
}
