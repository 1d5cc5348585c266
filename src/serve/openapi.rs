//! The service's OpenAPI description. Its schemas come from the types of the requests and responses.

use super::error::{Code, ErrorBody};
use super::grade::GradeRequest;
use super::job::ResultLine;
use super::rollouts::RolloutsRequest;
use super::service::Health;
use super::session::{
    CallRequest, CallResponse, ExecRequest, ExecResponse, ForkRequest, ForkResponse,
    GradeSessionRequest, OpenRequest, OpenResponse,
};
use super::tasks::{Page, TaskList};
use crate::base::typed::Mapping;
use schemars::JsonSchema;
use schemars::generate::{Contract, SchemaSettings};
use serde_json::{Value, json};

const JSON: &str = "application/json";
const BYTES: &str = "application/octet-stream";
const NDJSON: &str = "application/x-ndjson";

/// The errors of a request for new episodes.
const NEW_EPISODES: &[Code] = &[Code::Conflict, Code::TooLarge, Code::Full, Code::Draining];
/// The errors of a request to a session.
const IN_SESSION: &[Code] = &[
    Code::UnknownSession,
    Code::Graded,
    Code::Expired,
    Code::Deleted,
    Code::TooLarge,
    Code::EpisodeError,
    Code::Busy,
];
/// The errors of opening a session that waits for its sandbox.
const WAITING: &[Code] = &[Code::EpisodeError, Code::Deleted];
const FORKS: &[Code] = &[Code::CannotFork, Code::Done, Code::Conflict, Code::Full, Code::Draining];
const FILES: &[Code] = &[Code::NoFile, Code::Refused, Code::NoSandbox, Code::Done];

pub fn document() -> Value {
    let mut api = Api::default();
    let bytes = json!({BYTES: {"schema": {"type": "string", "format": "binary"}}});
    // OpenAPI 3.1 can't give the schema of each line of a stream.
    let lines = json!({
        "description": "A `ResultLine` for each episode, as it finishes.", "content": {NDJSON: {}}
    });
    let no_content = json!({"description": "Done."});

    api.add("get /v1/tasks", "list_tasks")
        .query::<Page>()
        .returns::<TaskList>()
        .errors(&[Code::Conflict]);
    api.add("post /v1/rollouts", "run_rollouts")
        .body::<RolloutsRequest>()
        .set("responses/200", lines.clone())
        .errors(NEW_EPISODES);
    api.add("post /v1/grade", "grade_items")
        .body::<GradeRequest>()
        .set("responses/200", lines)
        .errors(NEW_EPISODES);
    api.add("post /v1/sessions", "open_session")
        .body::<OpenRequest>()
        .returns::<OpenResponse>()
        .set("responses/200/links", session_links())
        .errors(&[NEW_EPISODES, WAITING].concat());
    api.add("post /v1/sessions/{id}/call", "call")
        .body::<CallRequest>()
        .returns::<CallResponse>()
        .errors(IN_SESSION);
    api.add("post /v1/sessions/{id}/exec", "exec")
        .body::<ExecRequest>()
        .returns::<ExecResponse>()
        .errors(&[IN_SESSION, &[Code::NoSandbox, Code::Done]].concat());
    api.add("get /v1/sessions/{id}/files/{path}", "read_file")
        .set("responses/200", json!({"description": "The file's content.", "content": bytes}))
        .errors(&[IN_SESSION, FILES].concat());
    api.add("put /v1/sessions/{id}/files/{path}", "write_file")
        .set("requestBody/content", bytes)
        .set("responses/204", no_content.clone())
        .errors(&[IN_SESSION, FILES].concat());
    api.add("post /v1/sessions/{id}/fork", "fork")
        .body::<ForkRequest>()
        .returns::<ForkResponse>()
        .errors(&[IN_SESSION, FORKS].concat());
    api.add("post /v1/sessions/{id}/grade", "grade")
        .body::<GradeSessionRequest>()
        .returns::<ResultLine<'_>>()
        .errors(IN_SESSION);
    api.add("delete /v1/sessions/{id}", "delete")
        .set("responses/204", no_content)
        .errors(&[Code::UnknownSession]);
    let draining = api.response::<Health>();
    api.add("get /health", "health")
        .returns::<Health>()
        .set("responses/503", draining)
        .set("security", json!([]));
    api.finish()
}

/// Tells tools that the operations on a session take the `id` that opening it returns.
fn session_links() -> Value {
    let names = ["call", "exec", "read_file", "write_file", "fork", "grade", "delete"];
    let link = |name| json!({"operationId": name, "parameters": {"id": "$response.body#/id"}});
    names.into_iter().map(|name| (name, link(name))).collect()
}

struct Operation<'a> {
    api: &'a mut Api,
    method: &'a str,
    path: &'a str,
}

impl Operation<'_> {
    /// `keys` are separated by slashes.
    fn set(self, keys: &str, value: Value) -> Self {
        let operation = &mut self.api.paths[self.path][self.method];
        *keys.split('/').fold(operation, |parent, key| &mut parent[key]) = value;
        self
    }

    fn query<T: JsonSchema>(self) -> Self {
        let schema = schema_of::<T>(Contract::Deserialize);
        let fields = schema["properties"].as_object().into_iter().flatten();
        let parameter = |(name, schema)| json!({"name": name, "in": "query", "schema": schema});
        self.set("parameters", fields.map(parameter).collect())
    }

    /// A body with no required field may be left out.
    fn body<T: JsonSchema>(self) -> Self {
        let reference = self.api.component::<T>(Contract::Deserialize);
        let is_required = self.api.schemas[&*T::schema_name()].get("required").is_some();
        let body = json!({"required": is_required, "content": {JSON: {"schema": reference}}});
        self.set("requestBody", body)
    }

    fn returns<T: JsonSchema>(self) -> Self {
        let response = self.api.response::<T>();
        self.set("responses/200", response)
    }

    /// Also adds the errors of every route that needs the token.
    fn errors(mut self, codes: &[Code]) {
        let codes = [&[Code::BadRequest, Code::Unauthorized], codes].concat();
        for status in codes.iter().map(|code| code.status()) {
            let alike: Vec<_> = codes.iter().filter(|code| code.status() == status).collect();
            let mut response = self.api.response::<ErrorBody>();
            response["description"] = format!("An error whose code is in {}.", json!(alike)).into();
            self = self.set(&format!("responses/{}", status.as_str()), response);
        }
    }
}

#[derive(Default)]
struct Api {
    paths: Value,
    schemas: Mapping,
}

impl Api {
    /// `route` is a method and a path.
    fn add<'a>(&'a mut self, route: &'a str, name: &str) -> Operation<'a> {
        let (method, path) = route.split_once(' ').expect("a route has a method");
        let names = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let text = json!({"type": "string", "minLength": 1});
        let parameter =
            |name| json!({"name": name, "in": "path", "required": true, "schema": text});
        Operation { api: self, method, path }
            .set("operationId", name.into())
            .set("parameters", names.map(parameter).collect())
    }

    fn response<T: JsonSchema>(&mut self) -> Value {
        let reference = self.component::<T>(Contract::Serialize);
        json!({"description": "Success.", "content": {JSON: {"schema": reference}}})
    }

    fn component<T: JsonSchema>(&mut self, contract: Contract) -> Value {
        let name = T::schema_name();
        self.schemas.entry(&*name).or_insert_with(|| schema_of::<T>(contract));
        json!({"$ref": format!("#/components/schemas/{name}")})
    }

    fn finish(self) -> Value {
        json!({
            "openapi": "3.1.0",
            "info": {"title": "unirun", "version": env!("CARGO_PKG_VERSION")},
            "security": [{"token": []}],
            "paths": self.paths,
            "components": {
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
                "schemas": self.schemas,
            },
        })
    }
}

fn schema_of<T: JsonSchema>(contract: Contract) -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.contract = contract;
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    settings.into_generator().into_root_schema_for::<T>().to_value()
}
