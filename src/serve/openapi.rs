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
const FILES: &[Code] = &[Code::NoFile, Code::Refused, Code::NoSandbox, Code::Done];

pub fn document() -> Value {
    let mut api = Api::default();
    let bytes = json!({BYTES: {"schema": {"type": "string", "format": "binary"}}});
    let line = api.response::<ResultLine<'_>>();
    // OpenAPI 3.1 can't give the schema of each line of a stream.
    let lines = json!({
        "description": "A `ResultLine` for each episode, as it finishes.", "content": {NDJSON: {}}
    });
    let no_content = json!({"description": "Done."});

    let response = api.response::<TaskList>();
    api.add("get /v1/tasks", "list_tasks", ("200", response), &[&[Code::Conflict]])["parameters"] =
        query_parameters::<Page>();

    let body = api.body::<RolloutsRequest>();
    api.add("post /v1/rollouts", "run_rollouts", ("200", lines.clone()), &[NEW_EPISODES])["requestBody"] =
        body;

    let body = api.body::<GradeRequest>();
    api.add("post /v1/grade", "grade_items", ("200", lines), &[NEW_EPISODES])["requestBody"] = body;

    let (body, mut response) = (api.body::<OpenRequest>(), api.response::<OpenResponse>());
    for name in ["call", "exec", "read_file", "write_file", "fork", "grade", "delete"] {
        response["links"][name] =
            json!({"operationId": name, "parameters": {"id": "$response.body#/id"}});
    }
    api.add("post /v1/sessions", "open_session", ("200", response), &[NEW_EPISODES, WAITING])["requestBody"] =
        body;

    let (body, response) = (api.body::<CallRequest>(), api.response::<CallResponse>());
    api.add("post /v1/sessions/{id}/call", "call", ("200", response), &[IN_SESSION])["requestBody"] =
        body;

    let (body, response) = (api.body::<ExecRequest>(), api.response::<ExecResponse>());
    let errors = [IN_SESSION, &[Code::NoSandbox, Code::Done]];
    api.add("post /v1/sessions/{id}/exec", "exec", ("200", response), &errors)["requestBody"] =
        body;

    let response = json!({"description": "The file's content.", "content": bytes});
    api.add(
        "get /v1/sessions/{id}/files/{path}",
        "read_file",
        ("200", response),
        &[IN_SESSION, FILES],
    );
    let written = ("204", no_content.clone());
    api.add("put /v1/sessions/{id}/files/{path}", "write_file", written, &[IN_SESSION, FILES])["requestBody"] =
        json!({"content": bytes});

    let (body, response) = (api.body::<ForkRequest>(), api.response::<ForkResponse>());
    let errors = [IN_SESSION, NEW_EPISODES, &[Code::CannotFork, Code::Done]];
    api.add("post /v1/sessions/{id}/fork", "fork", ("200", response), &errors)["requestBody"] =
        body;

    let body = api.body::<GradeSessionRequest>();
    api.add("post /v1/sessions/{id}/grade", "grade", ("200", line), &[IN_SESSION])["requestBody"] =
        body;

    api.add("delete /v1/sessions/{id}", "delete", ("204", no_content), &[&[Code::UnknownSession]]);

    let health = api.response::<Health>();
    api.paths["/health"]["get"] = json!({"operationId": "health", "security": [], "responses": {"200": health, "503": health}});
    api.finish()
}

#[derive(Default)]
struct Api {
    paths: Value,
    schemas: Mapping,
}

impl Api {
    /// Adds an operation that needs the token. `route` is its method and path.
    fn add(
        &mut self,
        route: &str,
        name: &str,
        (status, response): (&str, Value),
        errors: &[&[Code]],
    ) -> &mut Value {
        let (method, path) = route.split_once(' ').expect("a route has a method");
        let mut responses = json!({status: response});
        let errors = [&[Code::BadRequest, Code::Unauthorized], &errors.concat()[..]].concat();
        for status in errors.iter().map(|code| code.status()) {
            let mut codes = Vec::new();
            for code in errors.iter().filter(|code| code.status() == status) {
                if !codes.contains(code) {
                    codes.push(*code);
                }
            }
            let mut response = self.response::<ErrorBody>();
            response["description"] =
                format!("An error with one of the codes {}.", json!(codes)).into();
            responses[status.as_str()] = response;
        }
        let names = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let parameter = |name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string", "minLength": 1}});
        let operation = &mut self.paths[path][method];
        *operation = json!({
            "operationId": name, "parameters": names.map(parameter).collect::<Value>(), "responses": responses
        });
        operation
    }

    /// A body with no required field may be left out.
    fn body<T: JsonSchema>(&mut self) -> Value {
        let reference = self.component::<T>(Contract::Deserialize);
        let is_required = self.schemas[&*T::schema_name()].get("required").is_some();
        json!({"required": is_required, "content": {JSON: {"schema": reference}}})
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

fn query_parameters<T: JsonSchema>() -> Value {
    let schema = schema_of::<T>(Contract::Deserialize);
    let fields = schema["properties"].as_object().into_iter().flatten();
    fields.map(|(name, schema)| json!({"name": name, "in": "query", "schema": schema})).collect()
}
