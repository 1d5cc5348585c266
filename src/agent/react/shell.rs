//! The `shell` tool.

use super::signature::{Kind, Parameter, Signature};
use crate::base::typed::{AtLeast, Count, Seconds, Variables};
use crate::sandbox::{Bounds, Output, Sandbox, SandboxError};
use serde::Deserialize;
use std::time::Duration;

/// Of each stream. With the notes around it, one stream fits in an observation.
const OUTPUT_BYTES: u64 = 99_000;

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
    options: &ShellOptions,
    command: &str,
    timeout: Duration,
) -> Result<(String, bool), SandboxError> {
    let mut env = vec![
        ("COLUMNS".into(), options.width.0.to_string()),
        ("LINES".into(), options.height.0.to_string()),
        ("TERM".into(), "dumb".into()),
    ];
    env.extend(options.env_vars.0.clone());
    let output =
        sandbox.shell(command, &env, Bounds { timeout, output_bytes: OUTPUT_BYTES }).await?;
    Ok((describe(&output, timeout), output.timed_out))
}

fn plain(text: &str) -> String {
    console::strip_ansi_codes(text).replace('\r', "").trim_end().into()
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
