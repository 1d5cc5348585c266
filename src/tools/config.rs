//! `agent.tools`: the built-in tools that a config selects, and those that it defines.

use super::command::{CommandOptions, CommandTool};
use super::editor::Editor;
use super::schema::MAX_TOOLS;
use super::shell::{Shell, ShellOptions};
use super::submit::{Finish, Submit};
use super::terminal::{Terminal, TerminalOptions};
use super::toolbox::Toolbox;
use crate::base::typed::{self, Invalid, Mapping, NoOptions, Seconds};
use serde::Deserialize;
use serde_json::{Value, json};
use std::time::Duration;

enum ToolConfig {
    Shell(ShellOptions),
    Terminal(TerminalOptions),
    Editor,
    Submit,
    Finish,
    Command(CommandTool),
}

impl ToolConfig {
    const NAMES: [&str; 5] =
        ["stateful_shell", "terminal", "str_replace_editor", "submit", "finish"];

    fn parse(entry: Value) -> Result<Self, Invalid> {
        let (name, options) = match entry {
            Value::String(name) => (name, Mapping::new()),
            other => {
                let mut options: Mapping = typed::parse(other)?;
                if ["command", "description"].iter().any(|key| options.contains_key(*key)) {
                    return Self::parse_command(options);
                }
                let name = typed::take(&mut options, "name")?;
                (name.ok_or_else(|| Invalid::new("", "`name` is missing"))?, options)
            }
        };
        let tool = match name.as_str() {
            "stateful_shell" | "shell" => return typed::parse(options).map(Self::Shell),
            "terminal" => return typed::parse(options).map(Self::Terminal),
            "str_replace_editor" => Self::Editor,
            "submit" => Self::Submit,
            "finish" => Self::Finish,
            _ => {
                let hint = typed::suggest(&name, Self::NAMES);
                return Err(Invalid::new("name", format!("there is no tool `{name}`; {hint}")));
            }
        };
        typed::parse::<NoOptions>(options)?;
        Ok(tool)
    }

    fn parse_command(entry: Mapping) -> Result<Self, Invalid> {
        let tool = CommandTool::parse(entry)?;
        let name = tool.name();
        if name == "shell" || Self::NAMES.contains(&name) {
            let problem = format!("`{name}` is a built-in tool; choose another name");
            return Err(Invalid::new("name", problem));
        }
        Ok(Self::Command(tool))
    }

    fn name(&self) -> &str {
        match self {
            Self::Shell(_) => "shell",
            Self::Terminal(_) => "terminal",
            Self::Editor => "str_replace_editor",
            Self::Submit => "submit",
            Self::Finish => "finish",
            Self::Command(tool) => tool.name(),
        }
    }

    /// An entry is a name, a block with a built-in tool's name and options, or a command tool.
    fn json_schema(generator: &mut schemars::SchemaGenerator) -> Value {
        let mut block = <ShellOptions as schemars::JsonSchema>::json_schema(generator).to_value();
        let name = json!({"enum": ([Self::NAMES.as_slice(), &["shell"]].concat())});
        block["properties"]["name"] = name.clone();
        let mut terminal =
            <TerminalOptions as schemars::JsonSchema>::json_schema(generator).to_value();
        terminal["properties"]["name"] = json!({"enum": ["terminal"]});
        let command = <CommandOptions as schemars::JsonSchema>::json_schema(generator);
        json!({"anyOf": [name, block, terminal, command]})
    }
}

/// A list of tools with their options, which deserializes from the format of `agent.tools`.
#[derive(Deserialize)]
#[serde(try_from = "Vec<Value>")]
pub struct ToolList(Vec<ToolConfig>);

crate::base::schema::describe!(ToolList, |generator| {
    "type": "array", "items": ToolConfig::json_schema(generator)
});

impl TryFrom<Vec<Value>> for ToolList {
    type Error = Invalid;

    fn try_from(entries: Vec<Value>) -> Result<Self, Invalid> {
        if entries.len() > MAX_TOOLS {
            return Err(Invalid::new("", format!("expected at most {MAX_TOOLS} tools")));
        }
        let mut tools: Vec<ToolConfig> = Vec::new();
        for (index, entry) in entries.into_iter().enumerate() {
            let tool =
                ToolConfig::parse(entry).map_err(|invalid| invalid.under(&format!("[{index}]")))?;
            let name = tool.name();
            if tools.iter().any(|other| other.name() == name) {
                return Err(Invalid::new("", format!("`{name}` is listed twice")));
            }
            tools.push(tool);
        }
        Ok(Self(tools))
    }
}

impl ToolList {
    /// Returns the editor, the shell and `submit`, or no tools if there is no sandbox.
    pub fn default_for(has_sandbox: bool) -> Self {
        if !has_sandbox {
            return Self(Vec::new());
        }
        let shell = ShellOptions { command_timeout: Seconds::new(120), ..ShellOptions::default() };
        Self(vec![ToolConfig::Editor, ToolConfig::Shell(shell), ToolConfig::Submit])
    }

    /// Whether any of the tools needs a sandbox.
    pub fn needs_sandbox(&self) -> bool {
        self.0.iter().any(|tool| !matches!(tool, ToolConfig::Submit | ToolConfig::Finish))
    }

    /// Creates the tools for one episode. `timeout` overrides the tools' own timeouts.
    pub fn toolbox(&self, timeout: Option<Duration>) -> Toolbox {
        let mut toolbox = Toolbox::default();
        for tool in &self.0 {
            match tool {
                ToolConfig::Shell(options) => toolbox.add(Shell::new(options, timeout)),
                ToolConfig::Terminal(options) => toolbox.add(Terminal::new(options, timeout)),
                ToolConfig::Editor => toolbox.add(Editor::default()),
                ToolConfig::Submit => toolbox.add(Submit),
                ToolConfig::Finish => toolbox.add(Finish),
                ToolConfig::Command(tool) => toolbox.add(tool.with_timeout(timeout)),
            }
        }
        toolbox
    }
}
