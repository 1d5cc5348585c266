//! The tools of an episode: which there are, and how a call becomes an observation.

use super::editor::{self, Editor};
use super::shell::{self, ShellOptions};
use super::signature::{Kind, Parameter, Signature};
use crate::agent::traits::AgentContext;
use crate::base::outcome::{ErrorKind, Failure};
use crate::base::text;
use crate::base::typed::{self, Invalid, Mapping, NoOptions, Seconds};
use crate::model::ToolCall;
use crate::sandbox::SandboxError;
use serde::Deserialize;
use serde_json::Value;

const MAX_OBSERVATION_CHARS: usize = 100_000;
/// The log is for reading; the trace has everything.
const MAX_LOGGED_CHARS: usize = 4000;

const SUBMIT: Signature = Signature {
    name: "submit",
    description: "Hand in your work. Call it once the task is complete.",
    parameters: &[],
};

const FINISH: Signature = Signature {
    name: "finish",
    description: "End the task with your final answer.",
    parameters: &[Parameter {
        name: "answer",
        kind: Kind::Text,
        required: true,
        description: "The final answer.",
    }],
};

enum Tool {
    Shell(ShellOptions),
    Editor,
    Submit,
    Finish,
}

impl Tool {
    const NAMES: [&str; 4] = ["stateful_shell", "str_replace_editor", "submit", "finish"];

    fn parse(written: Value) -> Result<Self, Invalid> {
        let (name, options) = match written {
            Value::String(name) => (name, Mapping::new()),
            other => {
                let mut options = typed::parse(other)?;
                let name = typed::take(&mut options, "name")?;
                (name.ok_or_else(|| Invalid::new("", "`name` is missing"))?, options)
            }
        };
        let tool = match name.as_str() {
            "stateful_shell" | "shell" => return typed::parse(options).map(Tool::Shell),
            "str_replace_editor" => Tool::Editor,
            "submit" => Tool::Submit,
            "finish" => Tool::Finish,
            _ => {
                let advice = typed::suggest(&name, Self::NAMES);
                return Err(Invalid::new("name", format!("there is no tool `{name}`; {advice}")));
            }
        };
        typed::parse::<NoOptions>(options).map(|_| tool)
    }

    fn signature(&self) -> &'static Signature {
        match self {
            Tool::Shell(_) => &shell::SIGNATURE,
            Tool::Editor => &editor::SIGNATURE,
            Tool::Submit => &SUBMIT,
            Tool::Finish => &FINISH,
        }
    }
}

#[derive(Deserialize)]
#[serde(try_from = "Vec<Value>")]
pub struct ToolList(Vec<Tool>);

impl Tool {
    /// A name, or a block with the name and the options. Only the shell has any.
    fn schema(generator: &mut schemars::SchemaGenerator) -> Value {
        let mut block = <ShellOptions as schemars::JsonSchema>::json_schema(generator).to_value();
        let name = serde_json::json!({"enum": ([Self::NAMES.as_slice(), &["shell"]].concat())});
        block["properties"]["name"] = name.clone();
        serde_json::json!({"anyOf": [name, block]})
    }
}

crate::base::schema::describe!(ToolList, |generator| {"type": "array", "items": Tool::schema(generator)});

impl TryFrom<Vec<Value>> for ToolList {
    type Error = Invalid;

    fn try_from(written: Vec<Value>) -> Result<Self, Invalid> {
        let mut tools: Vec<Tool> = Vec::new();
        for (index, written) in written.into_iter().enumerate() {
            let tool =
                Tool::parse(written).map_err(|invalid| invalid.under(&format!("[{index}]")))?;
            let name = tool.signature().name;
            if tools.iter().any(|other| other.signature().name == name) {
                return Err(Invalid::new("", format!("`{name}` is listed twice")));
            }
            tools.push(tool);
        }
        Ok(Self(tools))
    }
}

impl ToolList {
    pub fn default_for(has_sandbox: bool) -> Self {
        let shell = ShellOptions { command_timeout: Seconds::new(120), ..ShellOptions::default() };
        Self(if has_sandbox {
            vec![Tool::Editor, Tool::Shell(shell), Tool::Submit]
        } else {
            Vec::new()
        })
    }

    pub fn needs_sandbox(&self) -> bool {
        self.0.iter().any(|tool| matches!(tool, Tool::Shell(_) | Tool::Editor))
    }
}

pub struct Observation {
    pub text: String,
    pub effect: Effect,
}

pub enum Effect {
    None,
    Error,
    TimedOut,
    Done { answer: Option<String> },
}

pub struct Toolbox<'a> {
    tools: &'a [Tool],
    action_timeout: Option<Seconds>,
    context: &'a AgentContext<'a>,
    editor: Editor,
}

impl<'a> Toolbox<'a> {
    pub fn new(
        tools: &'a ToolList,
        action_timeout: Option<Seconds>,
        context: &'a AgentContext<'a>,
    ) -> Result<Self, Failure> {
        let wants_shell = tools.0.iter().any(|tool| matches!(tool, Tool::Shell(_)));
        if wants_shell && !context.sandbox.is_some_and(|sandbox| sandbox.has_shell()) {
            return Err(Failure::of(ErrorKind::Sandbox, "the image has neither bash nor sh"));
        }
        Ok(Self { tools: &tools.0, action_timeout, context, editor: Editor::default() })
    }

    pub fn schemas(&self) -> Vec<Value> {
        self.tools.iter().map(|tool| tool.signature().schema()).collect()
    }

    pub async fn run(&mut self, call: &ToolCall) -> Result<Observation, Failure> {
        let log = self.context.log;
        let arguments = call
            .arguments()
            .as_ref()
            .map_or_else(String::clone, |it| Value::from(it.clone()).to_string());
        log.note(format_args!(
            "{} {}",
            text::excerpt(&call.name, 100),
            text::excerpt(&arguments, MAX_LOGGED_CHARS)
        ))?;
        let (said, effect) = match self.check(call) {
            Err(cause) => (format!("Invalid action: {cause}"), Effect::Error),
            Ok((tool, arguments)) => match self.use_tool(tool, &arguments).await {
                Err(SandboxError::Refused { message, .. }) => {
                    (format!("Error: {message}"), Effect::Error)
                }
                used => used?,
            },
        };
        log.note(format_args!("observation:\n{}", text::excerpt(&said, MAX_LOGGED_CHARS)))?;
        let text = match text::split_chars(&said, MAX_OBSERVATION_CHARS) {
            (all, "") => format!("Observation:\n{all}"),
            (head, rest) => {
                format!(
                    "Observation:\n{head}\n<response clipped> {} characters dropped",
                    rest.chars().count()
                )
            }
        };
        Ok(Observation { text, effect })
    }

    fn check(&self, call: &ToolCall) -> Result<(&'a Tool, Value), String> {
        let tool =
            self.tools.iter().find(|tool| tool.signature().name == call.name).ok_or_else(|| {
                let names: Vec<_> = self.tools.iter().map(|tool| tool.signature().name).collect();
                format!("unknown tool `{}`. Allowed tools: {}.", call.name, names.join(", "))
            })?;
        Ok((tool, tool.signature().check(&call.arguments())?))
    }

    async fn use_tool(
        &mut self,
        tool: &Tool,
        arguments: &Value,
    ) -> Result<(String, Effect), SandboxError> {
        let text_of = |name| arguments[name].as_str().unwrap_or_default();
        let sandbox =
            self.context.sandbox.ok_or_else(|| SandboxError::Lost("none was started".into()));
        Ok(match tool {
            Tool::Shell(options) => {
                let limit = self.action_timeout.unwrap_or(options.command_timeout).0;
                let limit = limit.min(self.context.budget.time_left());
                let (text, timed_out) = shell::run(
                    sandbox?,
                    self.context.workspace,
                    options,
                    text_of("command"),
                    limit,
                )
                .await?;
                (text, if timed_out { Effect::TimedOut } else { Effect::None })
            }
            Tool::Editor => {
                (self.editor.run(sandbox?, self.context.workspace, arguments).await?, Effect::None)
            }
            Tool::Submit => ("Submitted.".into(), Effect::Done { answer: None }),
            Tool::Finish => {
                (text_of("answer").into(), Effect::Done { answer: Some(text_of("answer").into()) })
            }
        })
    }
}
