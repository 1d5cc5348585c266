//! Why a reply ended, from the names that servers use for it.

use crate::base::text;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Finish {
    /// The model ended it.
    Complete,
    /// The model ended it with tool calls.
    ToolCalls,
    /// A token limit ended it.
    Truncated,
    /// The server could not parse the model's tool call.
    Malformed,
    /// The server aborted or filtered it.
    Interrupted,
}

/// Parts of the names for an abort or a filter.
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

    /// An unknown name is an interruption: taking it for the model's own end could score an outage.
    pub fn of(reason: &str) -> Self {
        Self::parse(reason).unwrap_or(Self::Interrupted)
    }
}

/// The error is for a reason that is the server's doing.
pub fn finish_for(reason: &str) -> Result<Finish, String> {
    match Finish::of(reason) {
        Finish::Interrupted => Err(format!("finish reason `{}`", text::excerpt(reason, 100))),
        finish => Ok(finish),
    }
}
