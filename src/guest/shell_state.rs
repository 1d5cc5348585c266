//! Carries the persistent shell's directory, exported variables and functions over to a new shell.
//!
//! The shell prints them as a script that only another shell reads, so no value is parsed here.

use super::protocol::ShellState;
use super::shell::quote;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

/// How long the shell gets to answer `QUERY`.
pub const TIMEOUT: Duration = Duration::from_secs(10);
pub const MAX_BYTES: usize = 1 << 20;

/// Prints a NUL, the directory, a NUL, the script and a NUL, using only built-in commands. The
/// functions come last, so that none replaces a command of the script.
pub const QUERY: &str = "\\command trap - CHLD DEBUG; \\set +xv; \\command printf '\\0'; \
    if \\command test \"${PWD-}\" -ef .; then \\command printf '%s\\n' \"$PWD\"; \
    else \\command pwd -P; fi; \
    \\command printf '\\0umask '; \\command umask; \\command export -p; \
    case ${BASH_VERSION-} in ?*) \\command shopt -p; \\command declare -f;; esac; \
    \\command printf '\\0'\n";
const NULS: usize = 3;

/// The shell's answer to `QUERY`, as it arrives.
#[derive(Default)]
pub struct Answer {
    bytes: Vec<u8>,
    nuls: usize,
}

impl Answer {
    pub fn push(&mut self, bytes: &[u8]) {
        self.nuls += bytes.iter().filter(|&&byte| byte == 0).count();
        if self.bytes.len() <= MAX_BYTES {
            self.bytes.extend(bytes);
        }
    }

    pub fn is_complete(&self) -> bool {
        self.nuls >= NULS
    }

    pub fn into_state(self) -> io::Result<ShellState> {
        if self.bytes.len() > MAX_BYTES {
            let megabytes = MAX_BYTES >> 20;
            let message = format!("the shell's variables and functions exceed {megabytes} MB");
            return Err(io::Error::new(ErrorKind::FileTooLarge, message));
        }
        // Traps that the agent set may have printed before the first NUL.
        let mut fields = self.bytes.split(|&byte| byte == 0).skip(1);
        let cwd = fields.next().and_then(|line| line.strip_suffix(b"\n"));
        Ok(ShellState {
            cwd: cwd.map(|cwd| OsStr::from_bytes(cwd).into()),
            script: fields.next().map(Vec::from),
        })
    }
}

/// Whether a shell can list a variable of this name. It only passes on any other.
pub fn is_listed(name: &str) -> bool {
    !name.starts_with(|first: char| first.is_ascii_digit())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
}

/// The line that makes a new shell run a saved script, silently.
pub fn restoring_line(script: &[u8]) -> Vec<u8> {
    let end = b" <&7 >&2 7<&- 8>&- 9>&-; PWD=$__unirun\n";
    [b"__unirun=$PWD; command eval ", &*quote(script), end].concat()
}

/// Makes the state export these variables in place of its own.
pub fn override_variables(state: &mut ShellState, variables: &[(String, String)]) {
    let Some(script) = &mut state.script else { return };
    for (name, value) in variables {
        script.extend(format!("\\command export {name}=").bytes());
        script.extend(quote(value.as_bytes()));
        script.push(b'\n');
    }
}
