//! The persistent shell. It reads one line of script for each command, and then writes the exit
//! code and its working directory to its own standard output. Commands never see those two pipes.

use super::jobs::{InputPipe, Job, OutputPipe, Spawner};
use super::protocol::STARTUP_VARIABLE;
use super::{shell_state, sys};
use std::ffi::OsStr;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

/// How much of what the shell itself prints is kept.
pub const STATUS_BYTES: u64 = 1 << 14;

/// Finds Bash, or else the POSIX shell.
pub fn find(search_path: &str) -> Option<PathBuf> {
    let dirs = || search_path.split(':').chain(["/bin"]).map(Path::new);
    let named = |name| dirs().map(|dir| dir.join(name)).find(|path| path.is_file());
    named("bash").or_else(|| named("sh"))
}

/// With a `saved` script from another shell, that alone defines the variables.
pub fn start(
    spawner: &Spawner,
    program: &Path,
    cwd: &Path,
    env: &[(String, String)],
    saved: Option<&[u8]>,
) -> io::Result<Job> {
    let (mut stdin, script) = InputPipe::pipe(true)?;
    let mut command = spawner.command(program, cwd, env, None);
    if let Some(saved) = saved {
        let unlisted = spawner.env.iter().chain(env).filter(|it| !shell_state::is_listed(&it.0));
        command.env_clear().envs(unlisted.cloned()).env("PWD", cwd);
        stdin.send(shell_state::restoring_line(saved));
    } else if env.iter().any(|(name, _)| name == STARTUP_VARIABLE) {
        let run = format!("eval \"${STARTUP_VARIABLE}\" <&7 >&2 7<&- 8>&- 9>&-");
        stdin.send(format!("{run}; unset {STARTUP_VARIABLE}\n").into_bytes());
    }
    let (mut status, status_end) = OutputPipe::pipe()?;
    status.capture.set_limit(STATUS_BYTES);
    let (stdout, stdout_end) = spawner.user.as_user(OutputPipe::pipe)?;
    let (stderr, stderr_end) = spawner.user.as_user(OutputPipe::pipe)?;

    command.stdin(script).stdout(status_end).stderr(Stdio::inherit());
    let moves = vec![
        (sys::NULL_FD, 2),
        (sys::NULL_FD, 7),
        (stdout_end.as_raw_fd(), 8),
        (stderr_end.as_raw_fd(), 9),
    ];
    Ok(Job::new(spawner.spawn(command, moves)?, stdin, [stdout, stderr], status))
}

/// The script that runs one command.
///
/// The loop gives an interrupt something to break out of, so that the shell outlives it.
/// `set -euo pipefail` and an `ERR` trap end with the command: left on, they would fail later
/// commands or end the shell. `command` keeps a POSIX shell that lacks the last two alive.
pub fn script(command: &str) -> Vec<u8> {
    let quoted = quote(command.replace('\0', "").as_bytes());
    let quoted = String::from_utf8_lossy(&quoted);
    format!(
        "\\trap '[ -z \"${{FUNCNAME-}}\" ] || return 130; break 9999' INT; \
         for __unirun in 1; do \\command eval {quoted} <&7 >&8 2>&9 7<&- 8>&- 9>&-; done; \
         \\command printf '%s %s\\0' \"$?\" \"${{PWD-}}\"; \
         \\set +eu; \\command set +o pipefail; \\command trap - ERR\n"
    )
    .into_bytes()
}

/// The text as one word of a script.
pub fn quote(text: &[u8]) -> Vec<u8> {
    let parts: Vec<_> = text.split(|&byte| byte == b'\'').collect();
    [b"'", &*parts.join(&br"'\''"[..]), b"'"].concat()
}

/// The exit code and working directory, once the shell has reported them.
pub fn take_status(pipe: &mut OutputPipe) -> Option<(i32, PathBuf)> {
    if !pipe.capture.ends_with_nul() {
        return None;
    }
    let status = pipe.capture.take().head;
    // Traps that the agent set may have printed lines before it.
    let last_line =
        status.strip_suffix(b"\0").unwrap_or(&status).rsplit(|&byte| byte == b'\n').next()?;
    let mut fields = last_line.splitn(2, |&byte| byte == b' ');
    let exit_code = String::from_utf8_lossy(fields.next()?).parse().unwrap_or(-1);
    Some((exit_code, OsStr::from_bytes(fields.next().unwrap_or_default()).into()))
}
