//! Detects a full context from token counts, independently of the server's error messages.

use crate::base::episode_outcome::Usage;
use regex::Regex;
use serde_json::Value;
use std::sync::LazyLock;

/// Code and logs have about this many bytes in a token.
const BYTES_PER_TOKEN: u64 = 3;
const SMALLEST_CONTEXT: u64 = 1024;
/// A lower count is a placeholder: a chat template and one exchange need more.
const SMALLEST_PROMPT: u64 = 32;

/// The sizes of an episode's last answered request.
#[derive(Debug, Clone, Copy, Default)]
pub struct ContextUsage {
    request_bytes: u64,
    prompt_tokens: u64,
    reply_tokens: u64,
    /// For the last reply and the one before it. A template may drop reasoning from the next
    /// prompt.
    reasoning_tokens: [u64; 2],
    /// The prompt had more tokens than the one before it.
    has_grown: bool,
}

impl ContextUsage {
    pub fn total_tokens(&self) -> u64 {
        self.prompt_tokens.saturating_add(self.reply_tokens)
    }

    /// `None` if the server gave no counts.
    pub fn next(&self, request_bytes: usize, usage: Usage, has_reasoning: bool) -> Option<Self> {
        let (prompt_tokens, reply_tokens) = usage.input_tokens.zip(usage.output_tokens)?;
        let uncounted = if has_reasoning { reply_tokens } else { 0 };
        let reasoning = usage.reasoning_tokens.filter(|count| *count > 0).unwrap_or(uncounted);
        Some(Self {
            request_bytes: request_bytes as u64,
            prompt_tokens,
            reply_tokens,
            reasoning_tokens: [reasoning, self.reasoning_tokens[0]],
            has_grown: self.prompt_tokens > 0 && prompt_tokens > self.prompt_tokens,
        })
    }

    /// Whether the counts of the `next` request suggest that the server dropped part of it.
    pub fn suggests_truncation(&self, next: &Self) -> bool {
        let tokens = next.prompt_tokens;
        let has_fallen = tokens.saturating_add(self.reasoning_tokens[1]) < self.prompt_tokens;
        let has_stalled = self.has_grown && tokens == self.prompt_tokens;
        let is_at_usual_limit = tokens >= SMALLEST_CONTEXT
            && tokens.is_power_of_two()
            && next.request_bytes / BYTES_PER_TOKEN > tokens;
        next.request_bytes > self.request_bytes
            && tokens >= SMALLEST_PROMPT
            && (has_fallen || has_stalled || is_at_usual_limit)
    }

    /// Whether a request that has grown to `request_bytes` fills nine tenths of `context_size`.
    pub fn is_near(&self, request_bytes: usize, context_size: u64) -> bool {
        let Some(growth) = (request_bytes as u64).checked_sub(self.request_bytes) else {
            return false;
        };
        let added = self.reply_tokens.max(growth / BYTES_PER_TOKEN);
        // If the last prompt exceeded this size, it is not this model's context size.
        (1..=context_size).contains(&self.prompt_tokens)
            && self.prompt_tokens.saturating_add(added) >= context_size / 10 * 9
    }
}

/// The numbers in an error message that could be a context size.
pub fn sizes_in(message: &str) -> impl Iterator<Item = u64> {
    static NUMBER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?-u)\b(\d{1,3}(,\d{3})+|\d+)\b").unwrap());
    let numbers =
        NUMBER.find_iter(message).filter_map(|it| it.as_str().replace(',', "").parse().ok());
    numbers.filter(|size| *size >= SMALLEST_CONTEXT)
}

/// The model's context size in a response to `GET /models`.
pub fn listed_size(listing: &Value, model: &str) -> Option<u64> {
    let entry = listing["data"].as_array()?.iter().find(|entry| entry["id"] == model)?;
    let keys = [
        "/max_model_len",
        "/context_length",
        "/context_window",
        "/max_context_length",
        "/max_input_tokens",
        "/meta/n_ctx",
    ];
    keys.into_iter().find_map(|key| entry.pointer(key)?.as_u64())
}
