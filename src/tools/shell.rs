//! The `shell` tool.

use super::schema::ToolSchema;
use super::traits::{Effect, Observation, Tool, ToolContext};
use crate::base::outcome::{ErrorKind, Failure};
use crate::base::text::regex;
use crate::base::typed::{AtLeast, Count, Seconds, Variables};
use crate::guest::protocol::STARTUP_VARIABLE;
use crate::sandbox::{ExecLimits, Output, Sandbox, SandboxError};
use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Value, json};
use std::path::Path;
use std::time::Duration;

/// The limit for each stream. One full stream and its headings fit in an observation.
pub(super) const OUTPUT_BYTES: u64 = 99_000;

/// SWE images keep their repository here, and activate its environment only in `.bashrc`.
const TESTBED: &str = "/testbed";
/// A `.bashrc` often returns early without a terminal, so this also tries conda's usual prefixes.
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

const DESCRIPTION: &str = "Run a command in a bash shell that lasts for the whole task, so the \
    directory and variables carry over. Commands get no input; start servers with `&`.";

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

pub struct Shell {
    timeout: Duration,
    env: Vec<(String, String)>,
}

impl Shell {
    /// `timeout` overrides `command_timeout`.
    pub fn new(options: &ShellOptions, timeout: Option<Duration>) -> Self {
        let mut env = vec![
            ("COLUMNS".into(), options.width.0.to_string()),
            ("LINES".into(), options.height.0.to_string()),
            ("TERM".into(), "dumb".into()),
        ];
        env.extend(options.env_vars.0.clone());
        Self { timeout: timeout.unwrap_or(options.command_timeout.0), env }
    }
}

#[async_trait]
impl Tool for Shell {
    fn schema(&self) -> ToolSchema {
        ToolSchema {
            name: "shell".into(),
            description: DESCRIPTION.into(),
            parameters: json!({
                "type": "object",
                "properties": {"command": {"type": "string", "description": "The command to run."}},
                "required": ["command"],
            }),
        }
    }

    fn check_sandbox(&self, sandbox: Option<&Sandbox>) -> Result<(), Failure> {
        if !sandbox.is_some_and(Sandbox::has_shell) {
            return Err(Failure::of(ErrorKind::Sandbox, "the image has neither bash nor sh"));
        }
        Ok(())
    }

    async fn call(
        &mut self,
        arguments: &Value,
        context: ToolContext<'_>,
    ) -> Result<Observation, SandboxError> {
        let command = arguments["command"].as_str().unwrap_or_default();
        let mut env = Vec::new();
        if context.workspace == Path::new(TESTBED) {
            env.push((STARTUP_VARIABLE.into(), ENTER_TESTBED.into()));
        }
        env.extend(self.env.clone());
        let timeout = self.timeout.min(context.time_limit);
        let limits = ExecLimits { timeout, output_bytes: OUTPUT_BYTES };
        let output = context.require_sandbox()?.shell(command, &env, limits).await?;
        let effect = if output.timed_out { Effect::TimedOut } else { Effect::None };
        Ok(Observation::new(format_output(&output, timeout), effect))
    }
}

/// Removes escape codes. A redrawn line becomes a new line, so that no text is lost or joined.
fn strip_terminal_codes(text: &str) -> String {
    let with_returns = regex!(r"\x1b\[[0-9;]*[ADFGHfu]|\x1b8").replace_all(text, "\r");
    let mut shown = String::with_capacity(text.len());
    let mut is_redrawn = false;
    for character in console::strip_ansi_codes(&with_returns).chars() {
        let is_line_empty = shown.is_empty() || shown.ends_with('\n');
        match character {
            '\r' => is_redrawn = true,
            '\x08' if is_line_empty => {}
            '\x08' => {
                shown.pop();
            }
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

pub(super) fn format_output(output: &Output, timeout: Duration) -> String {
    let stdout = strip_terminal_codes(&output.stdout.text());
    let stderr = strip_terminal_codes(&output.stderr.text());
    let heading = if output.timed_out {
        let seconds = timeout.as_millis() as f64 / 1000.0;
        format!(
            "The command timed out after {seconds} seconds and was stopped. \
             Input can't be supplied to a command; run long jobs in the background."
        )
    } else {
        format!("[exit code: {}]", output.exit_code)
    };
    let part = if output.timed_out { "partial " } else { "" };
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
            assert_eq!(strip_terminal_codes(printed), shown, "{printed:?}");
        }
    }
}
