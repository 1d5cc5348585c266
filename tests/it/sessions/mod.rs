//! Sessions, `/v1/grade` and `/v1/tasks`: the routes with which a trainer drives.

mod access;
mod families;
mod faults;
mod fork;
mod grade;
mod lifecycle;
mod limits;
mod rows;
mod storage;

use crate::support::service::Answer;
use crate::support::*;
use std::io::Write;
use std::net::TcpStream;

const SOLVE: &str = "echo 42 > answer";

/// The task `t`, which wants 42 in the file `answer`.
fn row() -> Value {
    json!({"id": "t", "prompt": "Write 42.", "grader": grader(GRADER)})
}

/// A service whose dataset is `row()`.
fn serve(provider: Provider, config: Value, arguments: &[&str]) -> (Service, Project) {
    let project = Project::new(provider, config, &[row()]);
    (Service::start(&project, arguments), project)
}

fn serve_local() -> (Service, Project) {
    serve(Provider::Local, json!({}), &[])
}

fn post<'a>(service: &'a Service, path: &str, body: Value) -> Answer<'a> {
    service.request(&format!("POST /v1/{path}"), body.to_string())
}

/// Grades one item.
#[track_caller]
fn grade_item(service: &Service, item: Value) -> Value {
    post(service, "grade", json!({"items": [item]})).results().remove(0)
}

struct Session<'a> {
    service: &'a Service,
    id: String,
    /// The response that opened it.
    opened: Value,
}

impl<'a> Session<'a> {
    #[track_caller]
    fn open(service: &'a Service, row: impl Into<Value>) -> Self {
        Self::open_with(service, json!({"row": row.into()}))
    }

    #[track_caller]
    fn open_with(service: &'a Service, request: Value) -> Self {
        let opened = post(service, "sessions", request).json();
        Self { service, id: opened["id"].as_str().unwrap().into(), opened }
    }

    fn post(&self, action: &str, body: Value) -> Answer<'a> {
        post(self.service, &format!("sessions/{}/{action}", self.id), body)
    }

    /// Sends a request, and returns its connection without waiting for the response.
    fn begin(&self, action: &str, body: Value) -> TcpStream {
        let (service, body) = (self.service, body.to_string());
        let mut connection = TcpStream::connect(&service.url()["http://".len()..]).unwrap();
        let head = format!(
            "POST /v1/sessions/{}/{action} HTTP/1.1\r\nHost: test\r\nConnection: close\r\nAuthorization: Bearer {}\r\nContent-Length: {}",
            self.id,
            service.token,
            body.len()
        );
        connection.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
        connection
    }

    #[track_caller]
    fn call(&self, name: &str, arguments: Value) -> Value {
        self.post("call", json!({"name": name, "arguments": arguments})).json()
    }

    #[track_caller]
    fn shell(&self, command: &str) -> Value {
        self.call("shell", json!({"command": command}))
    }

    #[track_caller]
    fn exec(&self, command: &str) -> Value {
        self.post("exec", json!({"command": command})).json()
    }

    fn get(&self, path: &str) -> Answer<'a> {
        self.service.request(&format!("GET /v1/sessions/{}/files/{path}", self.id), "")
    }

    fn put(&self, path: &str, content: impl Into<reqwest::Body>) -> Answer<'a> {
        self.service.request(&format!("PUT /v1/sessions/{}/files/{path}", self.id), content)
    }

    #[track_caller]
    fn grade(&self) -> Value {
        self.service.request(&format!("POST /v1/sessions/{}/grade", self.id), "").json()
    }

    fn delete(&self) -> Answer<'a> {
        self.service.request(&format!("DELETE /v1/sessions/{}", self.id), "")
    }
}
