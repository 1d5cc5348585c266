//! Warns once if the model server does not parse tool calls, which would look like low rewards.

use crate::results::EpisodeResult;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// After this many episodes with tool calls as text, the warning does not wait for the others.
const EARLY_WARNING_EPISODES: usize = 8;

#[derive(Default)]
pub struct ToolCallMonitor {
    as_text: AtomicUsize,
    has_seen_real_call: AtomicBool,
    has_warned: AtomicBool,
}

impl ToolCallMonitor {
    pub fn observe(&self, result: &EpisodeResult) {
        if result.agent_info.get("num_tool_calls").is_some_and(|count| count != 0) {
            self.has_seen_real_call.store(true, Relaxed);
        }
        let is_text = result.agent_info.get("tool_call_as_text").is_some_and(|flag| flag == true);
        if is_text && self.as_text.fetch_add(1, Relaxed) + 1 >= EARLY_WARNING_EPISODES {
            self.conclude();
        }
    }

    /// Call it when a run or a request has ended.
    pub fn conclude(&self) {
        let is_suspect = self.as_text.load(Relaxed) > 0 && !self.has_seen_real_call.load(Relaxed);
        if is_suspect && !self.has_warned.swap(true, Relaxed) {
            tracing::warn!(
                "every tool call so far arrived as plain text, so no tool has run; turn on the model \
                 server's tool-call parser (vLLM: --enable-auto-tool-choice --tool-call-parser \
                 NAME; SGLang: --tool-call-parser NAME; llama.cpp: --jinja)"
            );
        }
    }
}
