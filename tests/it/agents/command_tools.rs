//! Tools that a config or a row defines with a command.

use super::*;

fn tool(name: &str, command: Value) -> Value {
    let parameters = json!({"properties": {"n": {"type": "integer"}, "text": {"type": "string"}}});
    json!({"name": name, "description": "Does it.", "parameters": parameters, "command": command})
}

/// Runs a row that defines the tool `own`, and calls it with these arguments.
fn call(definition: Value, arguments: Value) -> (Value, String) {
    let agent = json!({"tools": [definition, "submit"]});
    let project =
        Project::local(&[with(task("t", json!([["own", arguments]])), json!({"agent": agent}))]);
    let ran = project.run(&[]).exits(0);
    (ran.result("t"), ran.observations("t").remove(0))
}

#[test]
fn the_command_reads_the_arguments_as_one_line_of_json() {
    let text = "$(touch x) '\"\n";
    let (_, seen) = call(tool("own", json!(["cat"])), json!({"n": "7", "text": text}));
    assert_eq!(seen, json!({"n": 7, "text": text}).to_string());
}

#[test]
fn what_the_command_writes_in_the_workspace_is_graded() {
    let command =
        json!("read -r line; echo \"${line//[^0-9]/}\" > answer; echo saved; echo hm >&2");
    let (result, seen) = call(tool("own", command), json!({"n": 42}));
    assert_eq!((&result["reward"], &*seen), (&json!(1.0), "saved"));
}

cases!(a_failure_is_an_observation {
    exit_code: (
        json!("echo no >&2; exit 3"),
        json!({}),
        "[exit code: 3]\n[stdout]\n(empty)\n[stderr]\nno"
    ),
    missing_program: (json!(["/no/such"]), json!({}), "Error: can't start /no/such"),
    wrong_type: (json!("true"), json!({"n": "x"}), "Invalid action: `n` must be an integer"),
});

fn a_failure_is_an_observation(command: Value, arguments: Value, expected: &str) {
    let (result, seen) = call(tool("own", command), arguments);
    assert_has!(seen, expected);
    assert_eq!((&result["reward"], &result["agent_info"]["errors"]), (&json!(0.0), &json!(1)));
}

#[test]
fn a_command_that_hangs_times_out() {
    let definition = with(tool("own", json!("sleep 600")), json!({"command_timeout": 0.2}));
    let (result, seen) = call(definition, json!({}));
    assert_eq!(seen, "The tool timed out after 0.2 seconds.");
    assert_eq!(result["agent_info"]["timeouts"], 1);
}

#[test]
fn long_output_is_clipped() {
    let (_, seen) = call(tool("own", json!("seq 300000")), json!({}));
    assert!(seen.len() < 100_000 && seen.ends_with("300000"));
    assert_has!(seen, "<response clipped>");
}

#[test]
fn a_task_with_no_workspace_gets_a_sandbox_for_its_tools() {
    let lookup = json!({"name": "lookup", "description": "Finds it.", "command": "echo 42"});
    let config = json!({"name": "answer", "agent": {"tools": [lookup]}});
    let project = Project::new(Provider::Local, config, &[json!({"prompt": "?", "answer": "42"})]);
    let model = Model::new(|request| match request.messages().get(2) {
        None => Reply::call("lookup", "{}"),
        Some(result) => Reply::text(result["content"].as_str().unwrap().lines().last().unwrap()),
    });
    assert_eq!(project.run_with(&model, &[]).exits(0).rewards(), [Some(1.0)]);
    let parameters = json!({"type": "object", "properties": {}});
    let function = json!({"name": "lookup", "description": "Finds it.", "parameters": parameters});
    assert_eq!(
        model.requests()[0].body["tools"],
        json!([{"type": "function", "function": function}])
    );
}

#[test]
fn a_session_has_the_tools_that_its_row_defines() {
    let project = Project::local(&[task("t", json!([]))]);
    let service = Service::start(&project, &[]);
    let post = |path: &str, body: Value| {
        service.request(&format!("POST /v1/sessions{path}"), body.to_string()).json()
    };
    let tools = [tool("own", json!("tr -cd 0-9 | tee answer"))];
    let row = json!({"id": "t", "agent": {"tools": tools}});
    let opened = post("", json!({"row": row, "session_id": "s"}));
    assert_eq!(opened["tools"][0]["function"]["name"], "own");
    let called = post("/s/call", json!({"name": "own", "arguments": {"n": 42}}));
    assert_eq!(called["observation"], "Observation:\n42");
    assert_eq!(post("/s/grade", json!({}))["reward"], 1.0);
}

cases!(a_bad_definition_is_rejected {
    name_with_a_space: (json!({"name": "look up"}), "`[0].name`: expected 1 to 64"),
    built_in_name: (json!({"name": "submit"}), "`submit` is a built-in tool"),
    repeated_name: (json!({"name": "other"}), "`other` is listed twice"),
    no_command: (json!({"command": null}), "`command` is missing"),
    empty_command: (json!({"command": []}), "`[0].command`: expected shell text"),
    no_description: (json!({"description": null}), "`description` is missing"),
    misspelled_key: (json!({"paramters": {}}), "did you mean `parameters`?"),
    bare_properties: (
        json!({"parameters": {"properties": null, "n": {}}}),
        "the JSON Schema of an object"
    ),
    bare_type: (
        json!({"parameters": {"properties": {"n": "integer"}}}),
        "`[0].parameters.properties.n`: expected a mapping"
    ),
    undefined_parameter: (
        json!({"parameters": {"required": ["m"]}}),
        "\"m\" is not in `properties`"
    ),
});

fn a_bad_definition_is_rejected(change: Value, message: &str) {
    let tools = [with(tool("own", json!("true")), change), tool("other", json!("true"))];
    let row = with(task("t", json!([])), json!({"agent": {"tools": tools}}));
    assert_has!(Project::local(&[row]).run(&[]).exits(2).stderr, "rows.jsonl", message);
}
