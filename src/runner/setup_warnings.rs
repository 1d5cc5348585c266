//! Warns once about signs of a set-up problem, which would otherwise pass for low rewards.

use crate::results::EpisodeResult;
use crate::sandbox::{Capacity, SandboxConfig};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// After this many episodes with tool calls as text, the warning does not wait for the others.
const EARLY_WARNING_EPISODES: usize = 8;

/// Notices a model server that does not parse tool calls.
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

/// Only limits that the task or the config sets count, not the defaults.
pub(super) fn check_capacity(asked: &SandboxConfig, machine: Capacity) {
    static CPUS: Once = Once::new();
    static MEMORY: Once = Once::new();
    if let Some(cpus) = asked.cpus.filter(|cpus| *cpus > machine.cpus as f64) {
        CPUS.call_once(|| {
            tracing::warn!(
                "a task asks for {cpus} CPUs, and the machine that runs its sandbox has {}; it may \
                 time out where it would pass on a larger machine",
                machine.cpus
            )
        });
    }
    let available_mb = machine.memory_bytes >> 20;
    if let Some(memory_mb) = asked.memory_mb.filter(|size| u64::from(size.0) > available_mb) {
        MEMORY.call_once(|| {
            tracing::warn!(
                "a task asks for {} MB of memory, and the machine that runs its sandbox has \
                 {available_mb} MB; episodes that use more than that will be errors",
                memory_mb.0
            )
        });
    }
}
