//! The built-in agent: calls the model, runs its tool calls, and repeats.

use super::tool_loop::ToolLoop;
use super::traits::{Agent, AgentContext};
use crate::base::outcome::{AgentResult, ErrorKind, Failure, StopReason};
use crate::base::typed::{AtLeast, Seconds};
use crate::model::{Budget, Conversation, NO_TURN_CAP, NextReply, looks_like_tool_call};
use crate::tools::{Effect, Feature, Observation, ToolList};
use crate::user::SimulatedUser;
use async_trait::async_trait;
use serde::Deserialize;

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

#[async_trait]
impl Agent for React {
    async fn run(&self, context: AgentContext<'_>) -> Result<AgentResult, Failure> {
        let session = context
            .model
            .ok_or_else(|| Failure::of(ErrorKind::Model, "no model endpoint is configured"))?;
        let mut tools = self.tool_loop(context.sandbox.is_some());
        let prompt = tools.start(&context).await?;
        let mut conversation = Conversation::new(session, &prompt, &tools.toolbox.schemas());
        if let Some(saved) = context.memory.and_then(|it| it.conversation.lock().unwrap().take()) {
            conversation.continue_from(saved, &prompt);
        }
        let user_budget = Budget::without_time_limit(NO_TURN_CAP);
        let mut user = context.user.map(|(settings, model)| {
            let AgentContext { prompt, log, artifacts, .. } = context;
            SimulatedUser::new(model, settings, prompt, &user_budget, log, artifacts)
        });
        let mut output = String::new();
        let mut has_call_as_text = false;

        let stop_reason = 'turns: loop {
            let mut reply = match conversation.next_reply().await? {
                NextReply::Reply(reply) => reply,
                NextReply::Stop(reason) => break reason,
            };
            output = std::mem::take(&mut reply.text);
            if !output.is_empty() {
                context.log.note(format_args!("model:\n{output}"))?;
            }
            let mut is_done = reply.calls.is_empty();
            has_call_as_text = is_done && looks_like_tool_call(&output, &tools.toolbox.names());
            for call in &reply.calls {
                let Observation { text, effect, images } = tools.call(call, &context).await?;
                conversation.push_tool_result_with_images(call, text, images);
                if let Effect::Done { answer } = effect {
                    is_done = true;
                    output = answer.unwrap_or(output);
                }
                if let Some(reason) = tools.limit_reached(context.budget) {
                    break 'turns reason;
                }
            }
            if reply.calls.is_empty()
                && let Some(user) = &mut user
                && let Some(answer) = context.budget.paused(user.answer(&output)).await?
            {
                conversation.push_user_message(&answer);
            } else if is_done {
                break StopReason::Finished;
            }
        };

        tools.toolbox.close().await;
        if let Some(memory) = context.memory {
            *memory.conversation.lock().unwrap() = Some(conversation.save());
        }
        let mut info = tools.info(context.budget);
        info.insert("total_tokens".into(), session.context_tokens().into());
        if let Some(user) = &user {
            info.insert("user_turns".into(), user.turns.into());
        }
        if has_call_as_text {
            info.insert("tool_call_as_text".into(), true.into());
        }
        Ok(AgentResult { stop_reason, output, info })
    }

    fn tool_loop(&self, has_sandbox: bool) -> ToolLoop {
        let timeout = self.action_timeout.map(|timeout| timeout.0);
        let timeout_budget = self.timeout_budget.map(|count| count.0);
        ToolLoop::new(self.tools.as_ref(), timeout, timeout_budget, has_sandbox)
    }

    fn can_resume(&self) -> bool {
        true
    }

    fn uses_model(&self) -> bool {
        true
    }

    fn supports(&self, _: Feature) -> bool {
        true
    }

    fn talks_to_user(&self) -> bool {
        true
    }

    fn needs_sandbox(&self) -> bool {
        self.tools.as_ref().is_some_and(ToolList::needs_sandbox)
    }
}
