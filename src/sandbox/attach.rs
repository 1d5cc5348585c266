//! Builds the command that opens an interactive shell in a running sandbox.

use super::error::{SandboxError, unless_refused};
use super::handle::Sandbox;
use crate::guest::protocol::{Exec, ExecLimits};
use std::time::Duration;

/// Writes a script to the file `$1` that restores the current environment and then runs `$2`.
const WRITE_SCRIPT: &str = r#"{ export -p && printf '%s\n' "$2"; } > "$1""#;
/// The agent may have written the start-up files, so none is read.
const START_SHELL: &str = r#"export TERM="${TERM:-xterm}"
command -v bash > /dev/null && exec bash --norc
exec sh"#;

pub(super) async fn command(
    sandbox: &Sandbox,
    argv: Option<Vec<String>>,
) -> Result<Option<String>, SandboxError> {
    let Some(mut argv) = argv.filter(|_| sandbox.has_shell()) else {
        return Ok(None);
    };
    let script = sandbox.random_temp_path().display().to_string();
    let workspace = sandbox.workspace().to_string_lossy();
    let steps = format!("cd {}\n{START_SHELL}", shlex::try_quote(&workspace).unwrap_or_default());
    let write = Exec {
        argv: ["sh", "-c", WRITE_SCRIPT, "sh", &script, &steps].map(String::from).into(),
        cwd: Some("/".into()),
        bounds: ExecLimits { timeout: Duration::from_secs(30), output_bytes: 0 },
        ..Exec::default()
    };
    // If the script can't be written, for example on a full disk, open a plain shell.
    let written = unless_refused(sandbox.exec(write).await)?.filter(|output| output.exit_code == 0);
    argv.push("sh".into());
    argv.extend(written.map(|_| script));
    Ok(shlex::try_join(argv.iter().map(String::as_str)).ok())
}
