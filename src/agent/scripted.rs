//! The `oracle` and `noop` agents, which use no model and give the bounds of a task's reward.

use super::traits::{Agent, AgentContext};
use crate::base::outcome::{AgentResult, Failure, StopReason};
use async_trait::async_trait;
use serde::Deserialize;

/// Applies the task's reference solution.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Oracle {}

#[async_trait]
impl Agent for Oracle {
    async fn run(&self, context: AgentContext<'_>) -> Result<AgentResult, Failure> {
        context.solution.apply(context.sandbox, context.budget).await
    }

    fn needs_solution(&self) -> bool {
        true
    }
}

/// Does nothing.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Noop {}

#[async_trait]
impl Agent for Noop {
    async fn run(&self, _: AgentContext<'_>) -> Result<AgentResult, Failure> {
        Ok(AgentResult::new(StopReason::Finished))
    }
}
