//! The `shell` tool.

use super::signature::{Kind, Parameter, Signature};
use crate::base::text::regex;
use crate::base::typed::{AtLeast, Count, Seconds, Variables};
use crate::guest::protocol::STARTUP_VARIABLE;
use crate::sandbox::{ExecLimits, Output, Sandbox, SandboxError};
use serde::Deserialize;
use std::path::Path;
use std::time::Duration;

/// Of each stream. With the notes around it, one stream fits in an observation.
const OUTPUT_BYTES: u64 = 99_000;

/// SWE images keep their repository here, and enter its environment only in `.bashrc`.
const TESTBED: &str = "/testbed";
/// Many a `.bashrc` returns early in a shell with no terminal, so conda's prefixes are tried too.
const ENTER_TESTBED: &str = r#"__unirun=$PWD
if [ -n "${BASH-}" ] && [ -z "${BASH_ENV-}" ] && [ -r ~/.bashrc ]; then . ~/.bashrc; fi
set +eu
cd "$__unirun"
for __unirun in /opt/miniconda3 /opt/conda; do
    if [ -d "$__unirun/envs/testbed" ] && [ "${CONDA_DEFAULT_ENV:-base}" = base ]; then
        export CONDA_DEFAULT_ENV=testbed CONDA_PREFIX="$__unirun/envs/testbed"
        export PATH="$CONDA_PREFIX/bin:$PATH"
    fi
done"#;

pub const SIGNATURE: Signature = Signature {
    name: "shell",
    description: "Run a command in a bash shell that lasts for the whole task, so the directory and \
                  variables carry over. Commands get no input; start servers with `&`.",
    parameters: &[Parameter {
        name: "command",
        kind: Kind::Text,
        required: true,
        description: "The command to run.",
    }],
};

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ShellOptions {
    pub command_timeout: Seconds,
    pub env_vars: Variables,
    pub width: Count,
    pub height: Count,
}

impl Default for ShellOptions {
    fn default() -> Self {
        Self {
            command_timeout: Seconds::new(180),
            env_vars: Variables::default(),
            width: AtLeast(120),
            height: AtLeast(40),
        }
    }
}

/// What the model is told, and whether the command timed out.
pub async fn run(
    sandbox: &Sandbox,
    workspace: &Path,
    options: &ShellOptions,
    command: &str,
    timeout: Duration,
) -> Result<(String, bool), SandboxError> {
    let mut env = vec![
        ("COLUMNS".into(), options.width.0.to_string()),
        ("LINES".into(), options.height.0.to_string()),
        ("TERM".into(), "dumb".into()),
    ];
    if workspace == Path::new(TESTBED) {
        env.push((STARTUP_VARIABLE.into(), ENTER_TESTBED.into()));
    }
    env.extend(options.env_vars.0.clone());
    let output =
        sandbox.shell(command, &env, ExecLimits { timeout, output_bytes: OUTPUT_BYTES }).await?;
    Ok((describe(&output, timeout), output.timed_out))
}

/// Without escape codes. Text that redraws a line starts a new one, so that nothing is lost or joined.
fn plain(text: &str) -> String {
    let with_returns = regex!(r"\x1b\[[0-9;]*[ADFGHfu]|\x1b8").replace_all(text, "\r");
    let mut shown = String::with_capacity(text.len());
    let mut is_redrawn = false;
    for character in console::strip_ansi_codes(&with_returns).chars() {
        let is_line_empty = shown.is_empty() || shown.ends_with('\n');
        match character {
            '\r' => is_redrawn = true,
            '\x08' if is_line_empty => {}
            '\x08' => drop(shown.pop()),
            _ => {
                if is_redrawn && !is_line_empty && character != '\n' {
                    shown.push('\n');
                }
                is_redrawn = false;
                shown.push(character);
            }
        }
    }
    shown.trim_end().into()
}

fn describe(output: &Output, timeout: Duration) -> String {
    let (stdout, stderr) = (plain(&output.stdout.text()), plain(&output.stderr.text()));
    let (heading, part) = match output.timed_out {
        false => (format!("[exit code: {}]", output.exit_code), ""),
        true => {
            let seconds = timeout.as_millis() as f64 / 1000.0;
            let heading = format!(
                "The command timed out after {seconds} seconds and was stopped. \
                 Input can't be supplied to a command; run long jobs in the background."
            );
            (heading, "partial ")
        }
    };
    let mut text = format!(
        "{heading}\n[{part}stdout]\n{}",
        if stdout.is_empty() { "(empty)" } else { &stdout }
    );
    if !stderr.is_empty() {
        text += &format!("\n[{part}stderr]\n{stderr}");
    }
    if let Some(limit) = &output.limit_hit {
        text += &format!("\n[killed for passing {limit}]");
    }
    if output.shell_ended {
        text += "\n[the shell ended; the next command starts a new one, with its variables reset]";
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redrawn_text_is_not_joined() {
        for (printed, shown) in [
            ("10\r20\r30\n", "10\n20\n30"),
            ("\r10\r\x1b[K20", "10\n20"),
            ("10\x1b[2K\x1b[1G20", "10\n20"),
            ("10\x08\x0820", "20"),
            ("a\r\n\r\n\x1b[31mb\x1b[0m\r\r\nc", "a\n\nb\nc"),
        ] {
            assert_eq!(plain(printed), shown, "{printed:?}");
        }
    }
}
