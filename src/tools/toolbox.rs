//! Validates a tool call, runs it and formats the observation.

use super::mcp::{self, McpServer};
use super::schema::ToolSchema;
use super::traits::{Effect, Observation, Tool, ToolContext};
use crate::base::outcome::Failure;
use crate::base::text;
use crate::base::typed::Mapping;
use crate::model::ToolCall;
use crate::sandbox::{Sandbox, SandboxError};
use serde_json::Value;
use std::sync::Arc;
use std::time::Duration;

const MAX_OBSERVATION_CHARS: usize = 100_000;
/// The log is a summary for people. The trace has the full text.
const MAX_LOGGED_CHARS: usize = 4000;

/// The tools of one episode, with their state. The default has no tools.
#[derive(Default)]
pub struct Toolbox {
    tools: Vec<(ToolSchema, Box<dyn Tool>)>,
    servers: Vec<Arc<mcp::Client>>,
}

impl Toolbox {
    /// Adds a tool, replacing any tool of the same name.
    pub fn add(&mut self, tool: impl Tool) {
        let schema = tool.schema();
        self.tools.retain(|(other, _)| other.name != schema.name);
        self.tools.push((schema, Box::new(tool)));
    }

    /// Connects to MCP servers, and adds their tools under names that are not in use. `timeout`
    /// overrides the default for a call.
    pub async fn add_servers(
        &mut self,
        servers: &[McpServer],
        timeout: Option<Duration>,
        context: ToolContext<'_>,
    ) -> Result<(), Failure> {
        let connected = mcp::connect_all(servers, context).await?;
        for tool in mcp::name_tools(&connected, &self.names(), timeout) {
            self.add(tool);
        }
        self.servers.extend(connected.into_iter().map(|(client, _)| client));
        Ok(())
    }

    /// Disconnects from the MCP servers. Dropping the toolbox instead kills those that it started.
    pub async fn close(&mut self) {
        futures_util::future::join_all(self.servers.iter().map(|client| client.close())).await;
    }

    /// Fails if a tool can't work in this sandbox. Call it before the first model request.
    pub fn check_sandbox(&self, sandbox: Option<&Sandbox>) -> Result<(), Failure> {
        self.tools.iter().try_for_each(|(_, tool)| tool.check_sandbox(sandbox))
    }

    pub(crate) fn forget_processes(&mut self) {
        for (_, tool) in &mut self.tools {
            tool.forget_processes();
        }
    }

    /// Returns the tools in the Chat Completions format, in the order in which they were added.
    pub fn schemas(&self) -> Vec<Value> {
        self.tools.iter().map(|(schema, _)| schema.to_function()).collect()
    }

    pub(crate) fn names(&self) -> Vec<&str> {
        self.tools.iter().map(|(schema, _)| schema.name.as_str()).collect()
    }

    /// Validates, runs and logs one call, and returns the observation to send to the model.
    ///
    /// An invalid call is an observation with [`Effect::Error`]. A `Failure` means that the
    /// sandbox or the log failed.
    pub async fn call(
        &mut self,
        call: &ToolCall,
        context: ToolContext<'_>,
    ) -> Result<Observation, Failure> {
        let arguments = call.arguments();
        let logged_arguments = match &arguments {
            Ok(arguments) => Value::from(arguments.clone()).to_string(),
            Err(problem) => problem.clone(),
        };
        context.log.note(format_args!(
            "{} {}",
            text::excerpt(&call.name, 100),
            text::excerpt(&logged_arguments, MAX_LOGGED_CHARS)
        ))?;
        let error = |text| Observation::new(text, Effect::Error);
        let Observation { text, effect, images } = match self.validate(&call.name, arguments) {
            Err(problem) => error(format!("Invalid action: {problem}")),
            Ok((tool, arguments)) => match tool.call(&arguments, context).await {
                Err(SandboxError::Refused { message, .. }) => error(format!("Error: {message}")),
                result => result?,
            },
        };
        context
            .log
            .note(format_args!("observation:\n{}", text::excerpt(&text, MAX_LOGGED_CHARS)))?;
        Ok(Observation { text: format_observation(&text), effect, images })
    }

    /// Finds the tool and converts the arguments. The error is for the model.
    fn validate(
        &mut self,
        name: &str,
        arguments: Result<Mapping, String>,
    ) -> Result<(&mut dyn Tool, Value), String> {
        let Some(index) = self.tools.iter().position(|(schema, _)| schema.name == name) else {
            let allowed = self.names().join(", ");
            return Err(format!("unknown tool `{name}`. Allowed tools: {allowed}."));
        };
        let (schema, tool) = &mut self.tools[index];
        match arguments.and_then(|arguments| schema.validate(arguments)) {
            Ok(arguments) => Ok((tool.as_mut(), arguments)),
            Err(problem) => {
                let names = schema.parameter_names();
                let allowed = if names.is_empty() { "none".into() } else { names.join(", ") };
                Err(format!("{problem}. Allowed parameters of {name}: {allowed}."))
            }
        }
    }
}

fn format_observation(output: &str) -> String {
    match text::split_chars(output, MAX_OBSERVATION_CHARS) {
        (all, "") => format!("Observation:\n{all}"),
        (head, rest) => {
            let dropped = rest.chars().count();
            format!("Observation:\n{head}\n<response clipped> {dropped} characters dropped")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::log::EpisodeLog;
    use serde_json::json;

    /// A stateful tool whose name is chosen at run time.
    struct Adder {
        name: String,
        total: i64,
    }

    #[async_trait::async_trait]
    impl Tool for Adder {
        fn schema(&self) -> ToolSchema {
            let parameters = json!({"properties": {"n": {"type": "integer"}}, "required": ["n"]});
            ToolSchema { name: self.name.clone(), description: String::new(), parameters }
        }

        async fn call(
            &mut self,
            arguments: &Value,
            _: ToolContext<'_>,
        ) -> Result<Observation, SandboxError> {
            self.total += arguments["n"].as_i64().unwrap();
            Ok(Observation::new(self.total.to_string(), Effect::None))
        }
    }

    fn toolbox() -> Toolbox {
        let mut toolbox = Toolbox::default();
        toolbox.add(Adder { name: "add".into(), total: 0 });
        toolbox
    }

    async fn call(toolbox: &mut Toolbox, arguments: &str) -> Observation {
        let dir = tempfile::tempdir().unwrap();
        let log = EpisodeLog::open(&dir.path().join("log")).unwrap();
        let context = ToolContext {
            sandbox: None,
            workspace: dir.path(),
            log: &log,
            time_limit: Duration::MAX,
        };
        let call = ToolCall { id: "c".into(), name: "add".into(), written: arguments.into() };
        toolbox.call(&call, context).await.unwrap()
    }

    #[tokio::test]
    async fn a_toolbox_keeps_its_state_when_it_moves_to_another_task() {
        let mut toolbox = toolbox();
        call(&mut toolbox, r#"{"n": 2}"#).await;
        let second = tokio::spawn(async move { call(&mut toolbox, r#"{"n": "3"}"#).await });
        assert_eq!(second.await.unwrap().text, "Observation:\n5");
    }

    #[tokio::test]
    async fn an_invalid_call_is_an_observation() {
        let text =
            "Observation:\nInvalid action: unknown parameter `m`. Allowed parameters of add: n.";
        let expected = Observation::new(text.into(), Effect::Error);
        assert_eq!(call(&mut toolbox(), r#"{"m": 2}"#).await, expected);
    }

    #[test]
    fn a_tool_replaces_one_of_the_same_name() {
        let mut toolbox = toolbox();
        toolbox.add(Adder { name: "add".into(), total: 1 });
        assert_eq!(toolbox.names(), ["add"]);
    }
}
