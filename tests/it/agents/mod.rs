//! Agents on all three APIs, built in or behind the proxy.

mod apis;
mod blame;
mod clock;
mod command;
mod command_tools;
mod context;
pub mod images;
pub mod presets;
mod providers;
mod proxy;
mod replay;
mod terminus;
mod trajectory;
mod user;
pub mod wire;

use crate::support::model::cases;
use crate::support::*;

/// Defines `post(body, path)`, which returns the status and the text of the proxy's response.
const CLIENT: &str = r#"
import json, os, sys, time, urllib.error, urllib.request
KEY = os.environ["OPENAI_API_KEY"]
def send(body, path="chat/completions", headers={}):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/" + path
    return urllib.request.urlopen(urllib.request.Request(url, data, {"Authorization": "Bearer " + KEY, **headers}))
def post(*args, **options):
    try:
        return 200, send(*args, **options).read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
def ask(text="hi", **fields):
    return {"model": "own", "messages": [{"role": "user", "content": text}], **fields}
def solve():
    open("answer", "w").write("42")
"#;

/// A row whose agent is this Python program.
fn program(id: &str, code: &str) -> Value {
    let command = ["python3", "-c", &format!("{CLIENT}{code}")];
    with(task(id, json!([])), json!({"agent": {"name": "command", "command": command}}))
}

/// Asserts on the reward or the kind of error, and on the stop reason.
#[track_caller]
fn assert_ends(ran: &RunOutput, id: &str, outcome: Value, stop_reason: Value) {
    let result = ran.result(id);
    let found = result.get("reward").unwrap_or(&result["error"]["kind"]);
    assert_eq!((found, &result["stop_reason"]), (&outcome, &stop_reason), "{result:#}");
}

#[track_caller]
fn assert_solved(ran: &RunOutput, id: &str) {
    assert_ends(ran, id, json!(1.0), json!("finished"));
}
