//! The requests to an open session, and their replies.

use crate::base::schema::describe;
use crate::base::typed::{Count, Invalid, Seconds, Variables};
use crate::model::ToolCall;
use crate::serve::error::ApiError;
use crate::serve::request;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use std::path::PathBuf;
use tokio::sync::oneshot;

/// Dropping it tells the request that the session has ended.
pub type Reply<T> = oneshot::Sender<Result<T, ApiError>>;

pub enum Command {
    /// The reply has the prompt and the tools.
    Describe(Reply<(Vec<Value>, Vec<Value>)>),
    Call(CallRequest, Reply<CallResponse>),
    Exec(ExecRequest, Reply<ExecResponse>),
    Read(PathBuf, Reply<Vec<u8>>),
    Write(PathBuf, Bytes, Reply<()>),
    Fork(ForkRequest, Reply<ForkResponse>),
    /// The reply only says that grading has begun.
    Grade(GradeSessionRequest, Reply<()>),
}

impl Command {
    pub fn reject(self, error: ApiError) {
        match self {
            Self::Describe(reply) => drop(reply.send(Err(error))),
            Self::Call(_, reply) => drop(reply.send(Err(error))),
            Self::Exec(_, reply) => drop(reply.send(Err(error))),
            Self::Read(_, reply) => drop(reply.send(Err(error))),
            Self::Fork(_, reply) => drop(reply.send(Err(error))),
            Self::Write(_, _, reply) | Self::Grade(_, reply) => drop(reply.send(Err(error))),
        }
    }
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallRequest {
    name: String,
    /// An object, or the JSON text that the model wrote.
    #[schemars(with = "Option<Value>")]
    arguments: Option<Box<RawValue>>,
}

impl CallRequest {
    /// Leaves the arguments unparsed. The model wrote them, so it is told what is wrong with them.
    pub fn parse(body: &[u8]) -> Result<Self, Invalid> {
        let body = request::json_text(body);
        match serde_json::from_slice(body) {
            Ok(call) if body.trim_ascii_start().starts_with(b"{") => Ok(call),
            Err(error) if !error.is_data() => Err(request::not_json(error)),
            _ => Err(Invalid::new("", r#"expected {"name": "TOOL", "arguments": {...}}"#)),
        }
    }

    pub fn into_call(self, id: String) -> ToolCall {
        let raw = self.arguments.as_deref().map_or("", RawValue::get);
        let written = serde_json::from_str::<String>(raw).unwrap_or_else(|_| raw.into());
        ToolCall::from_json(&id.into(), &self.name.into(), &written.into())
    }
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct CallResponse {
    /// The tool's result, for the model.
    pub observation: String,
    /// Whether the episode is over, so that only grading is left.
    pub done: bool,
    /// Whether the call was invalid, or was not run.
    pub is_error: bool,
}

impl CallResponse {
    pub fn after_the_end() -> Self {
        let observation = "Observation:\nThe episode has ended.".into();
        Self { observation, done: true, is_error: true }
    }
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExecRequest {
    pub command: CommandLine,
    /// Defaults to the workspace, which a relative path also starts from.
    pub cwd: Option<PathBuf>,
    pub env: Option<Variables>,
    pub stdin: Option<String>,
    /// Defaults to the time that the episode has left, and never exceeds that.
    pub timeout: Option<Seconds>,
}

#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub enum CommandLine {
    Shell(String),
    Argv(Vec<String>),
}

describe!(CommandLine, |_| {
    "description": "Shell text, or a program and its arguments.",
    "type": ["string", "array"], "items": {"type": "string"}, "minItems": 1
});

impl TryFrom<Value> for CommandLine {
    type Error = &'static str;

    fn try_from(written: Value) -> Result<Self, Self::Error> {
        if let Value::String(text) = written {
            return Ok(Self::Shell(text));
        }
        let argv = serde_json::from_value::<Vec<String>>(written).ok();
        let argv = argv.filter(|argv| !argv.is_empty());
        argv.map(Self::Argv).ok_or("expected shell text, or a list of a program and its arguments")
    }
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct ExecResponse {
    /// 128 plus the number of a fatal signal, and 127 or 126 if the command could not be started.
    pub exit_code: i32,
    pub stdout: String,
    pub stderr: String,
    pub timed_out: bool,
    /// Whether the middle of a stream was left out.
    pub truncated: bool,
}

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ForkRequest {
    /// The number of new sessions; 1 by default.
    pub count: Option<Count>,
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct ForkResponse {
    pub ids: Vec<String>,
}

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GradeSessionRequest {
    /// The model's final reply. An answer that it gave to the `finish` tool takes precedence.
    pub answer: Option<String>,
    /// Whether the trainer cut the sample off at its token limit, so that the model did not finish.
    pub truncated: Option<bool>,
}
