//! Finish reasons, parsed from the names that servers use.

use crate::base::text;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Finish {
    /// The model finished the reply.
    Complete,
    /// The model finished the reply with tool calls.
    ToolCalls,
    /// The reply reached a token limit.
    Truncated,
    /// The server could not parse the model's tool call.
    Malformed,
    /// The server aborted or filtered the reply.
    Interrupted,
}

/// Substrings of the finish reasons for an abort or a filter.
const INTERRUPTIONS: [&str; 10] = [
    "abort",
    "cancel",
    "error",
    "insufficient",
    "filter",
    "refusal",
    "safety",
    "recitation",
    "prohibited",
    "blocklist",
];

impl Finish {
    /// `None` for an unknown name.
    pub fn parse(reason: &str) -> Option<Self> {
        let reason = reason.trim().to_lowercase();
        Some(match reason.as_str() {
            "stop" | "stop_sequence" | "stop_word" | "eos" | "eos_token" | "end" | "end_turn"
            | "complete" | "completed" | "finished" | "normal" | "pause_turn" | "compaction" => {
                Self::Complete
            }
            "tool_calls" | "tool_call" | "tool_use" | "function_call" => Self::ToolCalls,
            "length"
            | "model_length"
            | "max_tokens"
            | "max_output_tokens"
            | "model_context_window_exceeded"
            | "repetition" => Self::Truncated,
            _ if reason.contains("malformed") || reason.contains("unexpected_tool_call") => {
                Self::Malformed
            }
            _ if INTERRUPTIONS.iter().any(|part| reason.contains(part)) => Self::Interrupted,
            _ => return None,
        })
    }

    /// Treats an unknown name as an interruption, so that an outage is never scored.
    pub fn of(reason: &str) -> Self {
        Self::parse(reason).unwrap_or(Self::Interrupted)
    }
}

/// Parses a finish reason, and fails if the server interrupted the reply.
pub fn finish_for(reason: &str) -> Result<Finish, String> {
    match Finish::of(reason) {
        Finish::Interrupted => Err(format!("finish reason `{}`", text::excerpt(reason, 100))),
        finish => Ok(finish),
    }
}
