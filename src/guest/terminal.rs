//! An interactive shell on a pseudoterminal.

use super::jobs::{InputPipe, Job, OutputPipe, Spawner};
use super::protocol::TerminalSpec;
use super::{processes, sys};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;

const LOGIN_FLAG: &str = "-l";

pub fn start(spawner: &Spawner, shell: &Path, cwd: &Path, spec: &TerminalSpec) -> io::Result<Job> {
    let dimension = |count: u32| u16::try_from(count).unwrap_or(u16::MAX);
    let open = || sys::open_pty(dimension(spec.rows), dimension(spec.columns));
    let (master, slave) = spawner
        .user
        .as_user(open)
        .map_err(|error| io::Error::other(format!("can't open a terminal: {error}")))?;
    let stdin = InputPipe::writing(master.try_clone()?, true)?;
    let outputs = [OutputPipe::reading(master)?, OutputPipe::default()];

    let mut command = spawner.command(shell, cwd, &spec.env, None);
    command.args(spec.is_login.then_some(LOGIN_FLAG));
    command.stdin(slave.try_clone()?).stdout(slave.try_clone()?).stderr(slave);
    // SAFETY: the guest has one thread, so the child may call anything.
    unsafe { command.pre_exec(sys::take_controlling_terminal) };
    let pid = spawner.spawn(command, Vec::new())?;
    Ok(Job { is_terminal: true, ..Job::new(pid, stdin, outputs, OutputPipe::default()) })
}

/// Whether a terminal's first process is still the shell, and nothing else runs on the terminal.
pub fn is_idle(pid: i32, shell: &Path) -> bool {
    let shell = shell.to_string_lossy();
    let is_shell =
        processes::has_argv(pid, &[&shell]) || processes::has_argv(pid, &[&shell, LOGIN_FLAG]);
    is_shell && !processes::descendants().iter().any(|it| it.session == pid && it.pid != pid)
}
