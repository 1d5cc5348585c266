//! A running `unirun serve`, and a client for it.

use super::{Project, Value, json, json_lines};
use rustix::process::{Pid, Signal, kill_process};
use std::io::{BufRead, BufReader};
use std::process::Child;
use tokio::runtime::Runtime;

pub struct Service {
    child: Child,
    /// The line that it prints when it listens.
    pub address: Value,
    pub token: String,
    client: reqwest::Client,
    runtime: Runtime,
}

pub struct Answer<'a> {
    pub response: reqwest::Response,
    runtime: &'a Runtime,
}

impl Service {
    /// Starts the service, which stores episodes under `out`, and logs to `serve.log`.
    pub fn start(project: &Project, arguments: &[&str]) -> Self {
        let mut command = project.command(&["serve", "--config", "config.yaml", "--out", "out"]);
        command.args(["--listen", "127.0.0.1:0"]).args(arguments).env_remove("UNIRUN_TOKEN");
        let log = std::fs::File::create(project.path("serve.log")).unwrap();
        let mut child = command.env("TMPDIR", project.path("")).stderr(log).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let address: Value = serde_json::from_str(&line).unwrap_or_else(|_| {
            panic!("{}", std::fs::read_to_string(project.path("serve.log")).unwrap())
        });
        let token = address["token_file"].as_str().map(|it| std::fs::read_to_string(it).unwrap());
        unirun::internals::use_ring_for_tls();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let runtime = Runtime::new().unwrap();
        Self { child, address, token: token.unwrap_or_default(), client, runtime }
    }

    pub fn url(&self) -> &str {
        self.address["url"].as_str().unwrap()
    }

    fn send(&self, request: reqwest::RequestBuilder) -> Answer<'_> {
        let response = self.runtime.block_on(async { request.send().await }).unwrap();
        Answer { response, runtime: &self.runtime }
    }

    pub fn post_with(&self, headers: &[(&str, &str)], body: impl ToString) -> Answer<'_> {
        let request = self.client.post(format!("{}/v1/rollouts", self.url()));
        let request = headers.iter().fold(request, |it, (name, value)| it.header(*name, *value));
        self.send(request.body(body.to_string()))
    }

    pub fn post(&self, body: impl ToString) -> Answer<'_> {
        self.post_with(&[("authorization", &format!("Bearer {}", self.token))], body)
    }

    /// `route` is a method and a path, such as `GET /v1/tasks`.
    pub fn request(&self, route: &str, body: impl Into<reqwest::Body>) -> Answer<'_> {
        let (method, path) = route.split_once(' ').unwrap();
        let request = self.client.request(method.parse().unwrap(), format!("{}{path}", self.url()));
        self.send(request.bearer_auth(&self.token).body(body))
    }

    /// Returns the health report, with the HTTP status under `code`.
    pub fn health(&self) -> Value {
        let answer = self.send(self.client.get(format!("{}/health", self.url())));
        let code = json!({"code": answer.response.status().as_u16()});
        crate::support::with(serde_json::from_str(&answer.text().unwrap()).unwrap(), code)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn open_files(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.child.id())).unwrap().count()
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        self.child.wait().unwrap().code()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            self.signal(Signal::INT);
            self.exit_code();
        }
    }
}

impl Answer<'_> {
    pub fn text(self) -> reqwest::Result<String> {
        self.runtime.block_on(self.response.text())
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.has_status(200)).unwrap()
    }

    pub fn bytes(self) -> Vec<u8> {
        assert_eq!(self.response.status(), 200);
        self.runtime.block_on(self.response.bytes()).unwrap().into()
    }

    /// Asserts the HTTP status and the error's code, and returns the body.
    #[track_caller]
    pub fn fails(self, status: u16, code: &str) -> Value {
        let body: Value = serde_json::from_str(&self.has_status(status)).unwrap();
        assert_eq!(body["error"]["code"], code, "{body}");
        body
    }

    /// The next result, without waiting for the rest.
    pub fn next(&mut self) -> Value {
        let mut line = Vec::new();
        while !line.ends_with(b"\n") {
            line.extend(self.runtime.block_on(self.response.chunk()).unwrap().unwrap());
        }
        serde_json::from_slice(&line).unwrap()
    }

    /// All results, in the request's order.
    #[track_caller]
    pub fn results(self) -> Vec<Value> {
        let mut lines = json_lines(&self.has_status(200));
        lines.sort_by_key(|line| (line["prompt_index"].as_u64(), line["sample_index"].as_u64()));
        lines
    }

    /// Asserts the HTTP status, and returns the body.
    #[track_caller]
    pub fn has_status(self, status: u16) -> String {
        let (found, text) = (self.response.status(), self.text().unwrap());
        assert_eq!(found, status, "{text}");
        text
    }
}
