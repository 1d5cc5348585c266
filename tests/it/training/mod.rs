//! `serve`, `export`, the trainers' hooks, and a real model server.

mod export;
mod grouping;
mod hooks;
mod identity;
mod llama;
mod outages;
mod serve;
mod server_data;

use crate::support::model::Request;
use crate::support::{Reply, Value, column, json, json_lines, with};

/// A file that `.ci/setup` installs for these tests.
fn tool(name: &str) -> String {
    let tools = std::env::var("UNIRUN_TOOLS").expect("UNIRUN_TOOLS names the tools directory");
    format!("{tools}/training/{name}")
}

/// The reply as vLLM gives it with `return_token_ids`. Each logprob is minus its id.
fn with_ids(reply: Reply, prompt: &[u32], ids: &[u32]) -> Reply {
    let mut body: Value = serde_json::from_str(&reply.body).unwrap();
    let logprobs: Vec<_> = ids.iter().map(|&id| json!({"logprob": -f64::from(id)})).collect();
    body["choices"][0]["token_ids"] = json!(ids);
    body["choices"][0]["logprobs"] = json!({"content": logprobs});
    let usage = json!({"prompt_tokens": prompt.len(), "completion_tokens": ids.len()});
    Reply::status(200, with(body, json!({"prompt_token_ids": prompt, "usage": usage})))
}

/// A scripted model with two turns, whose tokens join into one sequence.
fn obey_with_ids(request: &Request) -> Reply {
    match request.turn() {
        0 => with_ids(request.obey(), &[1, 2], &[3, 4]),
        _ => with_ids(request.obey(), &[1, 2, 3, 4, 5], &[6]),
    }
}

fn joined_sequence() -> Value {
    json!({
        "prompt_ids": [1, 2],
        "response_ids": [3, 4, 5, 6],
        "response_mask": [1, 1, 0, 1],
        "response_logprobs": [-3.0, -4.0, 0.0, -6.0],
    })
}
