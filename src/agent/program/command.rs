//! The `command` agent: any program.

use super::files::AgentFiles;
use super::run::{self, Launch};
use crate::agent::traits::{Agent, AgentContext, AgentEntry};
use crate::base::outcome::{AgentResult, Failure};
use crate::base::typed::Variables;
use crate::sandbox::Mount;
use async_trait::async_trait;
use serde::Deserialize;

pub fn entry() -> AgentEntry {
    AgentEntry::described::<Command>()
        .with_operator_keys(&["files", "env"])
        .with_path_keys(&["files"])
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Command {
    command: Argv,
    #[serde(default)]
    files: AgentFiles,
    #[serde(default)]
    env: Variables,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(try_from = "Vec<String>")]
struct Argv(Vec<String>);

impl TryFrom<Vec<String>> for Argv {
    type Error = &'static str;

    fn try_from(argv: Vec<String>) -> Result<Self, Self::Error> {
        if argv.is_empty() || argv.iter().any(|argument| argument.contains('\0')) {
            return Err("expected a program and its arguments, with no NUL bytes");
        }
        Ok(Self(argv))
    }
}

#[async_trait]
impl Agent for Command {
    async fn run(&self, context: AgentContext<'_>) -> Result<AgentResult, Failure> {
        let program_output = run::run(&context, &self.files.0, |launch| Launch {
            argv: self.command.0.clone(),
            env: self.env.0.clone(),
            stdin: launch.prompt(),
            ..Launch::default()
        });
        program_output.await?.result(&context)
    }

    fn uses_model(&self) -> bool {
        true
    }

    fn is_model_optional(&self) -> bool {
        true
    }

    fn needs_sandbox(&self) -> bool {
        true
    }

    fn mounts(&self) -> Vec<Mount> {
        self.files.0.clone()
    }
}
