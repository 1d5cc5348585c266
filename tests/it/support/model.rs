//! A scripted model on loopback.

use axum::body::{Body, Bytes};
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

#[derive(Clone)]
pub struct Request {
    /// The path below `/v1/`, with its query.
    pub path: String,
    pub text: String,
    pub body: Value,
    pub headers: HeaderMap,
    pub at: Instant,
    /// How many requests came before it.
    pub number: usize,
}

impl Request {
    pub fn messages(&self) -> &Vec<Value> {
        self.body["messages"].as_array().unwrap()
    }

    /// The zero-based turn number.
    pub fn turn(&self) -> usize {
        self.messages().iter().filter(|message| message["role"] == "assistant").count()
    }

    pub fn prompt(&self) -> &str {
        self.messages()[0]["content"].as_str().unwrap()
    }

    /// Replies with the next step that the prompt lists, or with `submit` after the last one.
    pub fn obey(&self) -> Reply {
        match &serde_json::from_str::<Value>(self.prompt()).unwrap()[self.turn()] {
            Value::Null => Reply::call("submit", "{}"),
            Value::String(command) => {
                Reply::call("shell", &json!({"command": command}).to_string())
            }
            call => Reply::call(
                call[0].as_str().unwrap(),
                &call[1].as_str().map_or(call[1].to_string(), String::from),
            ),
        }
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, &'static str)>,
    pub body: String,
    pub delay: Duration,
    /// The rest of the body, sent when it is ready. An error breaks the connection.
    pub rest: Option<BoxFuture<'static, std::io::Result<String>>>,
}

impl Reply {
    pub fn status(status: u16, body: impl ToString) -> Self {
        Self {
            status,
            headers: Vec::new(),
            body: body.to_string(),
            delay: Duration::ZERO,
            rest: None,
        }
    }

    pub fn message(message: Value, finish_reason: &str) -> Self {
        let usage = json!({"prompt_tokens": 100, "completion_tokens": 10});
        Self::status(
            200,
            json!({"choices": [{"message": message, "finish_reason": finish_reason}], "usage": usage}),
        )
    }

    pub fn text(text: &str) -> Self {
        Self::message(json!({"role": "assistant", "content": text}), "stop")
    }

    pub fn call(name: &str, arguments: &str) -> Self {
        let call = json!({"id": "c", "type": "function", "function": {"name": name, "arguments": arguments}});
        Self::message(
            json!({"role": "assistant", "content": null, "tool_calls": [call]}),
            "tool_calls",
        )
    }

    pub fn never() -> Self {
        Self::status(200, "").after(86_400.0)
    }

    pub fn after(self, seconds: f64) -> Self {
        Self { delay: Duration::from_secs_f64(seconds), ..self }
    }

    async fn send(self) -> Response {
        tokio::time::sleep(self.delay).await;
        let headers = axum::response::AppendHeaders(self.headers);
        let body = match self.rest {
            None => Body::from(self.body),
            Some(rest) => {
                Body::from_stream(stream::iter([Ok(self.body)]).chain(stream::once(rest)))
            }
        };
        (StatusCode::from_u16(self.status).unwrap(), headers, body).into_response()
    }
}

pub struct Model {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
    _server: tokio::runtime::Runtime,
}

impl Model {
    pub fn obedient() -> Self {
        Self::new(Request::obey)
    }

    pub fn new(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let (script, seen) = (Arc::new(script), requests.clone());
        let answer = move |uri: Uri, headers: HeaderMap, body: Bytes| {
            let text = String::from_utf8(body.into()).unwrap();
            let mut seen = seen.lock().unwrap();
            let body = serde_json::from_str(&text).unwrap();
            let path = uri.to_string().trim_start_matches("/v1/").into();
            let request =
                Request { path, text, body, headers, at: Instant::now(), number: seen.len() };
            let reply = script(&request);
            seen.push(request);
            reply.send()
        };
        let listing = json!({"data": [{"id": "m", "max_model_len": 8192}]}).to_string();
        let routes = axum::Router::new().route("/v1/models", axum::routing::get(listing));
        let served = ["chat/completions", "responses", "messages", "messages/count_tokens"];
        let routes = served.iter().fold(routes, |routes, path| {
            routes.route(&format!("/v1/{path}"), axum::routing::post(answer.clone()))
        });
        let server = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = server.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        server
            .spawn(axum::serve(listener, routes.layer(DefaultBodyLimit::disable())).into_future());
        Self { url, requests, _server: server }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

/// Makes a module named after the function, with one test for each named list of arguments.
macro_rules! cases {
    ($function:ident { $($case:ident: $arguments:tt),+ $(,)? }) => {
        mod $function {
            use super::*;
            $(
                #[test]
                fn $case() {
                    $function $arguments;
                }
            )+
        }
    };
}
pub(crate) use cases;
