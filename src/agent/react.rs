//! The built-in agent: calls the model, runs its tool calls, and repeats.

use super::traits::{Agent, AgentContext};
use crate::base::outcome::{AgentResult, ErrorKind, Failure, StopReason};
use crate::base::typed::{AtLeast, Mapping, Seconds};
use crate::model::{Conversation, NextReply, looks_like_tool_call};
use crate::tools::{Effect, Observation, ToolList};
use async_trait::async_trait;
use serde::Deserialize;

const DEFAULT_TIMEOUT_BUDGET: u32 = 3;

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct React {
    /// Defaults to the editor, the shell and `submit`, or to no tools for a task with no workspace.
    tools: Option<ToolList>,
    /// Overrides the tools' own timeouts.
    action_timeout: Option<Seconds>,
    /// How many commands may time out before the episode ends.
    timeout_budget: Option<AtLeast<0>>,
}

#[derive(Default)]
struct Counts {
    calls: u32,
    timeouts: u32,
    errors: u32,
}

#[async_trait]
impl Agent for React {
    async fn run(&self, context: AgentContext<'_>) -> Result<AgentResult, Failure> {
        let session = context
            .model
            .ok_or_else(|| Failure::of(ErrorKind::Model, "no model endpoint is configured"))?;
        let default_tools = ToolList::default_for(context.sandbox.is_some());
        let tools = self.tools.as_ref().unwrap_or(&default_tools);
        let mut toolbox = tools.toolbox(self.action_timeout.map(|timeout| timeout.0));
        toolbox.check_sandbox(context.sandbox)?;
        let mut conversation = Conversation::new(session, context.prompt, &toolbox.schemas());
        let timeout_budget = self.timeout_budget.map_or(DEFAULT_TIMEOUT_BUDGET, |count| count.0);
        let mut counts = Counts::default();
        let mut output = String::new();
        let mut has_call_as_text = false;

        let stop_reason = loop {
            let mut reply = match conversation.next_reply().await? {
                NextReply::Reply(reply) => reply,
                NextReply::Stop(reason) => break reason,
            };
            output = std::mem::take(&mut reply.text);
            if !output.is_empty() {
                context.log.note(format_args!("model:\n{output}"))?;
            }
            let mut is_done = reply.calls.is_empty();
            has_call_as_text = is_done && looks_like_tool_call(&output, &toolbox.names());
            let mut is_out_of_time = false;
            for call in &reply.calls {
                let Observation { text, effect } =
                    toolbox.call(call, context.tool_context()).await?;
                conversation.push_tool_result(call, text);
                counts.calls += 1;
                match effect {
                    Effect::None => {}
                    Effect::Error => counts.errors += 1,
                    Effect::TimedOut => counts.timeouts += 1,
                    Effect::Done { answer } => {
                        is_done = true;
                        output = answer.unwrap_or(output);
                    }
                }
                is_out_of_time =
                    counts.timeouts > timeout_budget || context.budget.time_left().is_zero();
                if is_out_of_time {
                    break;
                }
            }
            if is_out_of_time {
                break StopReason::Timeout;
            }
            if is_done {
                break StopReason::Finished;
            }
        };

        let info = [
            ("steps", u64::from(context.budget.turns())),
            ("num_tool_calls", counts.calls.into()),
            ("timeouts", counts.timeouts.into()),
            ("errors", counts.errors.into()),
            ("total_tokens", session.context_tokens()),
        ];
        let mut info: Mapping =
            info.into_iter().map(|(key, count)| (key.into(), count.into())).collect();
        if has_call_as_text {
            info.insert("tool_call_as_text".into(), true.into());
        }
        Ok(AgentResult { stop_reason, output, info })
    }

    fn uses_model(&self) -> bool {
        true
    }

    fn needs_sandbox(&self) -> bool {
        self.tools.as_ref().is_some_and(ToolList::needs_sandbox)
    }
}
