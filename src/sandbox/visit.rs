//! Lets a person into a running sandbox.

use super::handle::{Sandbox, SandboxError, unless_refused};
use crate::guest::protocol::{Exec, ExecLimits};
use std::time::Duration;

/// Writes to the file `$1` a script that takes on its own variables, and then does `$2`.
const WRITE_SCRIPT: &str = r#"{ export -p && printf '%s\n' "$2"; } > "$1""#;
/// The agent may have written the start-up files, so none is read.
const START_SHELL: &str = r#"export TERM="${TERM:-xterm}"
command -v bash > /dev/null && exec bash --norc
exec sh"#;

impl Sandbox {
    /// A command line for the runner's machine that opens a shell as the agent had it. `None` if
    /// the provider has no way in, or the image no shell.
    ///
    /// The variables may hold secrets, so they wait in a file inside and are not part of it.
    pub async fn attach_command(&self) -> Result<Option<String>, SandboxError> {
        let Some(mut argv) = self.attach_argv().filter(|_| self.has_shell()) else {
            return Ok(None);
        };
        let script = self.random_temp_path().display().to_string();
        let workspace = self.workspace().to_string_lossy();
        let steps =
            format!("cd {}\n{START_SHELL}", shlex::try_quote(&workspace).unwrap_or_default());
        let write = Exec {
            argv: ["sh", "-c", WRITE_SCRIPT, "sh", &script, &steps].map(String::from).into(),
            cwd: Some("/".into()),
            bounds: ExecLimits { timeout: Duration::from_secs(30), output_bytes: 0 },
            ..Exec::default()
        };
        // A sandbox whose disk is full is still worth a look.
        let written = unless_refused(self.exec(write).await)?.filter(|ran| ran.exit_code == 0);
        argv.push("sh".into());
        argv.extend(written.map(|_| script));
        Ok(shlex::try_join(argv.iter().map(String::as_str)).ok())
    }
}
