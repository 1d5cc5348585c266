//! A task's own tool: a command in the sandbox that reads the call's arguments from standard input.

use super::schema::{self, ToolSchema};
use super::shell::{OUTPUT_BYTES, format_output};
use super::traits::{Effect, Observation, Tool, ToolContext, timeout_message};
use crate::base::outcome::{ErrorKind, Failure};
use crate::base::typed::{self, Invalid, Mapping, Seconds};
use crate::sandbox::{Exec, ExecLimits, Sandbox, SandboxError, ShellText};
use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Value, json};
use std::time::Duration;

const DEFAULT_TIMEOUT: Seconds = Seconds::new(120);

/// An entry of `agent.tools` that has a `command`.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CommandOptions {
    /// The name that the model calls the tool by.
    name: String,
    /// What the tool does, for the model.
    description: String,
    /// The JSON Schema of the arguments. By default there are none.
    parameters: Option<Mapping>,
    /// Shell text, or a program and its arguments.
    command: Command,
    command_timeout: Option<Seconds>,
}

#[derive(Clone, Deserialize)]
#[serde(try_from = "Value")]
enum Command {
    Shell(ShellText),
    Program(Vec<String>),
}

crate::base::schema::describe!(Command, |_| {"type": ["string", "array"], "items": {"type": "string"}});

impl TryFrom<Value> for Command {
    type Error = String;

    fn try_from(written: Value) -> Result<Self, String> {
        match written {
            Value::String(text) if !text.trim().is_empty() => text.try_into().map(Self::Shell),
            Value::Array(words) if !words.is_empty() => {
                let argv: Vec<String> = typed::parse(words).map_err(|it| it.to_string())?;
                if argv.iter().any(|word| word.contains('\0')) {
                    return Err("an argument contains a NUL".into());
                }
                Ok(Self::Program(argv))
            }
            _ => Err("expected shell text, or a list of a program and its arguments".into()),
        }
    }
}

#[derive(Clone)]
pub struct CommandTool {
    schema: ToolSchema,
    command: Command,
    timeout: Duration,
}

impl CommandTool {
    pub fn parse(entry: Mapping) -> Result<Self, Invalid> {
        let CommandOptions { name, description, parameters, command, command_timeout } =
            typed::parse(entry)?;
        if name != schema::to_valid_name(&name) {
            let limit = schema::MAX_NAME_BYTES;
            let problem = format!("expected 1 to {limit} ASCII letters, digits, `_` and `-`");
            return Err(Invalid::new("name", problem));
        }
        let parameters =
            read_parameters(parameters.unwrap_or_default()).map_err(|it| it.under("parameters"))?;
        let timeout = command_timeout.unwrap_or(DEFAULT_TIMEOUT).0;
        Ok(Self { schema: ToolSchema { name, description, parameters }, command, timeout })
    }

    pub fn name(&self) -> &str {
        &self.schema.name
    }

    /// `timeout` overrides `command_timeout`.
    pub fn with_timeout(&self, timeout: Option<Duration>) -> Self {
        Self { timeout: timeout.unwrap_or(self.timeout), ..self.clone() }
    }
}

/// Rejects a schema that a model server would reject, or that no call could satisfy.
fn read_parameters(mut written: Mapping) -> Result<Value, Invalid> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Outline {
        properties: std::collections::BTreeMap<String, Mapping>,
        required: Vec<String>,
    }

    if written.is_empty() {
        return Ok(json!({"type": "object", "properties": {}}));
    }
    if written.contains_key("properties") {
        written.entry("type").or_insert("object".into());
    }
    if written.get("type").is_none_or(|kind| kind != "object") {
        let example = "{type: object, properties: {city: {type: string}}, required: [city]}";
        let problem = format!("expected the JSON Schema of an object, such as {example}");
        return Err(Invalid::new("", problem));
    }
    let Outline { properties, required } = typed::parse(written.clone())?;
    if let Some(name) = required.iter().find(|name| !properties.contains_key(*name)) {
        return Err(Invalid::new("required", format!("{name:?} is not in `properties`")));
    }
    Ok(written.into())
}

#[async_trait]
impl Tool for CommandTool {
    fn schema(&self) -> ToolSchema {
        self.schema.clone()
    }

    fn check_sandbox(&self, sandbox: Option<&Sandbox>) -> Result<(), Failure> {
        if matches!(self.command, Command::Shell(_)) && !sandbox.is_some_and(Sandbox::has_shell) {
            let problem = format!("the tool `{}` needs `sh`, which the image lacks", self.name());
            return Err(Failure::of(ErrorKind::Sandbox, problem));
        }
        Ok(())
    }

    async fn call(
        &mut self,
        arguments: &Value,
        context: ToolContext<'_>,
    ) -> Result<Observation, SandboxError> {
        let timeout = self.timeout.min(context.time_limit);
        let exec = Exec {
            argv: match &self.command {
                Command::Shell(text) => text.argv(),
                Command::Program(argv) => argv.clone(),
            },
            stdin: format!("{arguments}\n").into(),
            bounds: ExecLimits { timeout, output_bytes: OUTPUT_BYTES },
            ..Exec::default()
        };
        let output = context.require_sandbox()?.exec(exec).await?;
        let (text, effect) = if output.timed_out {
            (timeout_message(timeout), Effect::TimedOut)
        } else if output.exit_code == 0 {
            (output.stdout.text().trim_end().into(), Effect::None)
        } else {
            (format_output(&output, timeout), Effect::Error)
        };
        Ok(Observation::new(text, effect))
    }
}
