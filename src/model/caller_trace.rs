//! The trace of an episode whose replies come from a caller, who samples them itself.
//!
//! It has the form of Chat Completions calls, so that whatever reads traces reads this one too.

use super::api::Api;
use super::budget::Budget;
use super::message::{Message, Role, ToolCall};
use super::trace::{self, StoredResponse};
use serde_json::{Value, json};
use std::io;
use std::path::Path;

/// The end of every request: that of the list of messages, and that of the body.
const REQUEST_END: &str = "]}";

/// Holds only what is not in the file yet, so its size does not depend on the conversation's.
#[derive(Clone)]
pub struct CallerTrace {
    /// The size of the last request, without `REQUEST_END`.
    stored_bytes: usize,
    /// What the next request adds.
    unstored: String,
}

impl CallerTrace {
    /// `prompt`, which is not empty, and `tools` are in the Chat Completions format.
    pub fn new(prompt: &[Value], tools: &[Value]) -> Self {
        let mut unstored = json!({"tools": tools, "messages": prompt}).to_string();
        unstored.truncate(unstored.len() - REQUEST_END.len());
        Self { stored_bytes: 0, unstored }
    }

    /// Records a reply that is one tool call. It costs a turn.
    pub fn record_call(&mut self, path: &Path, budget: &Budget, call: &ToolCall) -> io::Result<()> {
        let reply =
            Message { role: Role::Assistant, calls: vec![call.clone()], ..Message::default() };
        self.record(path, budget, &reply, "tool_calls")
    }

    /// Records a reply with no tool call. It costs a turn.
    pub fn record_answer(&mut self, path: &Path, budget: &Budget, text: &str) -> io::Result<()> {
        let reply = Message { role: Role::Assistant, text: text.into(), ..Message::default() };
        self.record(path, budget, &reply, "stop")
    }

    /// Adds the result of the last call. As with a model, it is stored with the next reply.
    pub fn push_tool_result(&mut self, call: &ToolCall, text: &str) {
        let (text, answers) = (text.into(), call.id.clone());
        self.push(&Message { role: Role::Tool, text, answers, ..Message::default() }.to_chat());
    }

    fn push(&mut self, message: &Value) {
        self.unstored += &format!(",{message}");
    }

    fn record(
        &mut self,
        path: &Path,
        budget: &Budget,
        reply: &Message,
        finish_reason: &str,
    ) -> io::Result<()> {
        let body =
            json!({"choices": [{"message": reply.to_chat(), "finish_reason": finish_reason}]});
        let added = std::mem::take(&mut self.unstored);
        let kept_bytes = self.stored_bytes;
        self.stored_bytes += added.len();
        budget.spend_turn();
        let exchange = trace::Exchange {
            turn: budget.turns(),
            path: Api::Chat.path().into(),
            seconds: 0.0,
            request: trace::Delta::after(kept_bytes, added + REQUEST_END),
            result: StoredResponse::success(body.to_string()),
        };
        self.push(&body["choices"][0]["message"]);
        trace::append(path, &exchange)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::transcript;
    use proptest::prelude::*;
    use std::time::Duration;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_trace_reads_back_as_one_conversation(steps in prop::collection::vec((".{0,9}", ".{0,9}"), 0..5), answer in ".{0,9}") {
            let dir = tempfile::tempdir().unwrap();
            let (path, budget) = (dir.path().join("trace"), Budget::start(9, Duration::ZERO));
            let mut expected = vec![json!({"role": "user", "content": "é"})];
            let mut trace = CallerTrace::new(&expected, &[]);
            for (number, (command, output)) in steps.iter().enumerate() {
                let call = ToolCall { id: number.to_string(), ..ToolCall::new("shell", json!({"command": command})) };
                trace.record_call(&path, &budget, &call).unwrap();
                trace.push_tool_result(&call, output);
                expected.push(Message { role: Role::Assistant, calls: vec![call], ..Message::default() }.to_chat());
                expected.push(json!({"role": "tool", "content": output, "tool_call_id": number.to_string()}));
            }
            trace.record_answer(&path, &budget, &answer).unwrap();
            let threads = transcript::threads(&path).unwrap().unwrap();
            prop_assert_eq!(threads.len(), 1);
            prop_assert_eq!((&threads[0].items, &threads[0].reply.text), (&expected, &answer));
            prop_assert_eq!(budget.turns() as usize, steps.len() + 1);
        }
    }
}
