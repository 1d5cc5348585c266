//! A run loses no result and leaks no sandbox, whatever fails.

mod changes;
mod cost;
pub mod daemon;
mod damaged;
mod excess;
mod faults;
mod killed;
mod machines;
mod released;
mod retries;
mod setup_warnings;
mod shards;

use crate::support::*;

fn solving(id: &str) -> Value {
    task(id, json!(["echo 42 > answer"]))
}

/// Tasks named by their numbers.
fn numbered(count: usize) -> Vec<Value> {
    (0..count).map(|number| solving(&number.to_string())).collect()
}

/// An error that the model client does not retry.
fn refusal() -> Reply {
    Reply::status(422, "out of order")
}
