//! The tools that end an episode: `submit` and `finish`.

use super::schema::ToolSchema;
use super::traits::{Effect, Observation, Tool, ToolContext};
use crate::sandbox::SandboxError;
use async_trait::async_trait;
use serde_json::{Value, json};

pub struct Submit;

#[async_trait]
impl Tool for Submit {
    fn schema(&self) -> ToolSchema {
        ToolSchema {
            name: "submit".into(),
            description: "Hand in your work. Call it once the task is complete.".into(),
            parameters: json!({"type": "object", "properties": {}, "required": []}),
        }
    }

    async fn call(&mut self, _: &Value, _: ToolContext<'_>) -> Result<Observation, SandboxError> {
        Ok(Observation::new("Submitted.".into(), Effect::Done { answer: None }))
    }
}

pub struct Finish;

#[async_trait]
impl Tool for Finish {
    fn schema(&self) -> ToolSchema {
        ToolSchema {
            name: "finish".into(),
            description: "End the task with your final answer.".into(),
            parameters: json!({
                "type": "object",
                "properties": {"answer": {"type": "string", "description": "The final answer."}},
                "required": ["answer"],
            }),
        }
    }

    async fn call(
        &mut self,
        arguments: &Value,
        _: ToolContext<'_>,
    ) -> Result<Observation, SandboxError> {
        let answer = arguments["answer"].as_str().unwrap_or_default();
        Ok(Observation::new(answer.into(), Effect::Done { answer: Some(answer.into()) }))
    }
}
