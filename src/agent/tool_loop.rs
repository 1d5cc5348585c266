//! The rules for an episode's tool calls, which `react` and sessions share.

use super::traits::AgentContext;
use crate::base::outcome::{Failure, StopReason};
use crate::base::typed::Mapping;
use crate::model::{Budget, ToolCall};
use crate::tools::{Effect, Observation, ToolList, Toolbox};
use serde_json::Value;
use std::time::Duration;

const DEFAULT_TIMEOUT_BUDGET: u32 = 3;

/// An episode's tools, and the counts of their calls.
pub struct ToolLoop {
    pub toolbox: Toolbox,
    pub counts: CallCounts,
    /// Overrides the tools' own timeouts.
    timeout: Option<Duration>,
    /// How many commands may time out before the episode ends.
    timeout_budget: u32,
}

#[derive(Default, Clone, Copy)]
pub struct CallCounts {
    calls: u32,
    timeouts: u32,
    errors: u32,
}

impl ToolLoop {
    /// `None` stands for the default. `timeout` overrides the tools' own timeouts.
    pub fn new(
        tools: Option<&ToolList>,
        timeout: Option<Duration>,
        timeout_budget: Option<u32>,
        has_sandbox: bool,
    ) -> Self {
        let default_tools = ToolList::default_for(has_sandbox);
        Self {
            toolbox: tools.unwrap_or(&default_tools).toolbox(timeout),
            counts: CallCounts::default(),
            timeout,
            timeout_budget: timeout_budget.unwrap_or(DEFAULT_TIMEOUT_BUDGET),
        }
    }

    /// Checks the sandbox, and adds the tools of the task's MCP servers. Returns the prompt, with a
    /// list of the task's skills.
    pub async fn start(&mut self, context: &AgentContext<'_>) -> Result<Vec<Value>, Failure> {
        let (extensions, tool_context) = (context.extensions, context.tool_context());
        self.toolbox.check_sandbox(context.sandbox)?;
        self.toolbox.add_servers(&extensions.mcp_servers, self.timeout, tool_context).await?;
        extensions.add_skills_to_prompt(context.prompt, tool_context).await
    }

    /// Runs and counts one call.
    pub async fn call(
        &mut self,
        call: &ToolCall,
        context: &AgentContext<'_>,
    ) -> Result<Observation, Failure> {
        let observation = self.toolbox.call(call, context.tool_context()).await?;
        self.counts.calls += 1;
        match observation.effect {
            Effect::Error => self.counts.errors += 1,
            Effect::TimedOut => self.counts.timeouts += 1,
            Effect::None | Effect::Done { .. } => {}
        }
        Ok(observation)
    }

    /// Why no further call may run, if a limit on time has been reached.
    pub fn limit_reached(&self, budget: &Budget) -> Option<StopReason> {
        let is_out_of_time =
            self.counts.timeouts > self.timeout_budget || budget.time_left().is_zero();
        is_out_of_time.then_some(StopReason::Timeout)
    }

    /// The counts, for a result's `agent_info`.
    pub fn info(&self, budget: &Budget) -> Mapping {
        let counts = [
            ("steps", budget.step_turns()),
            ("num_tool_calls", self.counts.calls),
            ("timeouts", self.counts.timeouts),
            ("errors", self.counts.errors),
        ];
        counts.into_iter().map(|(key, count)| (key.into(), count.into())).collect()
    }
}
