//! An agent that runs a fixed shell command, and then lets the model continue from its output.
//! Without `--base-url` and `--model`, it stops after the command.
//!
//! cargo run --example custom_agent -- run --config examples/custom_agent.yaml

use serde::Deserialize;
use serde_json::json;
use unirun::agent::{Agent, AgentContext, AgentEntry};
use unirun::base::outcome::{AgentResult, Failure, StopReason};
use unirun::model::{Conversation, NextReply, ToolCall};
use unirun::tools::{Effect, ToolList};

/// The fields are the keys of the `agent` block.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CommandFirst {
    first_command: String,
}

#[unirun::async_trait]
impl Agent for CommandFirst {
    async fn run(&self, context: AgentContext<'_>) -> Result<AgentResult, Failure> {
        let mut toolbox = ToolList::default_for(true).toolbox(None);
        toolbox.check_sandbox(context.sandbox)?;

        let call = ToolCall::new("shell", json!({"command": self.first_command}));
        let first = toolbox.call(&call, context.tool_context()).await?;
        let Some(model) = context.model else {
            return Ok(AgentResult::new(StopReason::Finished));
        };

        let mut conversation = Conversation::new(model, context.prompt, &toolbox.schemas());
        conversation.push_user_message(&format!("I ran `{}`.\n{}", self.first_command, first.text));
        loop {
            // `next_reply` enforces the limits on turns, time and tokens.
            let reply = match conversation.next_reply().await? {
                NextReply::Reply(reply) => reply,
                NextReply::Stop(reason) => return Ok(AgentResult::new(reason)),
            };
            let mut is_done = reply.calls.is_empty();
            for call in &reply.calls {
                let observation = toolbox.call(call, context.tool_context()).await?;
                is_done |= matches!(observation.effect, Effect::Done { .. });
                conversation.push_tool_result_with_images(
                    call,
                    observation.text,
                    observation.images,
                );
            }
            if is_done {
                let mut result = AgentResult::new(StopReason::Finished);
                result.output = reply.text;
                return Ok(result);
            }
        }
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
}

fn main() -> std::process::ExitCode {
    let agent = AgentEntry::of::<CommandFirst>();
    unirun::cli::main(unirun::Registries::default().with_agent("command_first", agent))
}
