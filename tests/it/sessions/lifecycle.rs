use super::*;
use crate::support::project::printed;

on_providers!([local, native, native_image, docker, docker_writable, kubernetes] {
    a_session_is_graded_on_what_its_calls_left,
});

fn a_session_is_graded_on_what_its_calls_left(provider: Provider) {
    let (service, _project) = serve(provider, json!({}), &[]);
    let [right, wrong] = [(); 2].map(|()| Session::open(&service, "t"));
    assert_eq!(right.opened["messages"], json!([{"role": "user", "content": "Write 42."}]));
    let tools = right.opened["tools"].as_array().unwrap();
    let names: Vec<_> = tools.iter().map(|tool| &tool["function"]["name"]).collect();
    assert_eq!(names, ["str_replace_editor", "shell", "submit"]);

    right.shell("N=42");
    let observation = format!("Observation:\n{}", printed("42"));
    let expected = json!({"observation": observation, "done": false, "is_error": false});
    assert_eq!(right.shell("echo $N | tee answer"), expected);
    assert_eq!(wrong.exec("echo 7 > answer; cat answer")["stdout"], "7\n");
    assert_eq!(right.call("submit", json!({}))["done"], true);
    let results = [right.grade(), wrong.grade()];
    assert_eq!(column(&results, "reward"), json!([1.0, 0.0]));
    assert_eq!(column(&results, "stop_reason"), json!(["finished", "finished"]));
    assert_eq!(column(&results, "session_id"), json!([right.id, wrong.id]));
    assert_eq!((&results[0]["task_id"], &results[0]["turns"]), (&json!("t"), &json!(3)));
    assert_eq!(service.health()["sessions"], 0);
}

#[test]
fn opening_is_idempotent_and_does_not_wait_for_the_sandbox() {
    let project = Project::local(&[row()]);
    let setup = format!("until [ -e {} ]; do sleep 0.02; done", project.path("go").display());
    let service = Service::start(&project, &["--capacity", "1"]);
    let request = json!({"row": {"id": "t", "setup": setup}, "session_id": "step-1:a"});
    let session = Session::open_with(&service, request.clone());
    assert_eq!(session.id, "step-1:a");
    project.write("go", "");
    session.shell(SOLVE);
    assert_eq!(Session::open_with(&service, request.clone()).opened, session.opened);
    for other in [json!({"row": "t"}), json!({"tag": "other"})] {
        post(&service, "sessions", with(request.clone(), other)).fails(409, "conflict");
    }
    assert_eq!(session.grade()["reward"], 1.0);
    assert_eq!(Session::open_with(&service, request).grade()["reward"], 0.0);
}

#[test]
fn an_unknown_graded_or_deleted_session_says_which_it_is() {
    let (service, project) = serve_local();
    let unknown = Session { service: &service, id: "nobody".into(), opened: Value::Null };
    unknown.post("grade", json!({})).fails(404, "unknown_session");
    unknown.delete().fails(404, "unknown_session");

    let graded = Session::open(&service, "t");
    graded.shell(SOLVE);
    let result = graded.grade();
    assert_eq!(graded.post("grade", json!({})).fails(410, "graded")["result"], result);
    graded.post("call", json!({"name": "submit"})).fails(410, "graded");
    graded.delete().has_status(204);

    let deleted = Session::open(&service, "t");
    deleted.shell(SOLVE);
    deleted.delete().has_status(204);
    assert_eq!(deleted.post("grade", json!({})).fails(410, "deleted").get("result"), None);
    assert_eq!(std::fs::read_dir(project.path("out/default/episodes")).unwrap().count(), 1);
}

#[test]
fn a_bad_tool_call_is_an_observation() {
    let (service, _project) = serve_local();
    let session = Session::open(&service, "t");
    let deep = format!("{}{}", "[".repeat(5000), "]".repeat(5000));
    for (name, arguments, why) in [
        ("grade", "{}", "unknown tool `grade`"),
        ("shell", "null", "`command`"),
        ("shell", "[1]", "not a JSON object"),
        ("shell", r#""{\"command\": ""#, "not valid JSON"),
        ("shell", r#"{"command": "\ud800"}"#, "not valid JSON"),
        ("shell", &deep, "not valid JSON"),
    ] {
        let body = format!(r#"{{"name": "{name}", "arguments": {arguments}}}"#);
        let called =
            service.request(&format!("POST /v1/sessions/{}/call", session.id), body).json();
        assert_eq!((&called["is_error"], &called["done"]), (&json!(true), &json!(false)));
        assert_has!(called["observation"], why);
    }
    session.call("shell", json!(json!({"command": SOLVE}).to_string()));
    let result = session.grade();
    assert_eq!((&result["reward"], &result["agent_info"]["errors"]), (&json!(1.0), &json!(6)));
}

#[test]
fn a_bad_request_is_rejected_and_the_session_goes_on() {
    let (service, _project) = serve_local();
    let session = Session::open(&service, "t");
    for (action, body, why) in [
        ("call", json!({"tool": "shell"}), "TOOL"),
        ("call", json!(["shell", {}]), "TOOL"),
        ("exec", json!({"cmd": "true"}), "`cmd`: unknown key"),
        ("exec", json!({"command": []}), "`command`: expected shell text"),
        ("exec", json!({"command": "true", "timeout": 0}), "`timeout`"),
        ("fork", json!({"count": 0}), "`count`"),
        ("grade", json!({"answer": 4}), "`answer`: expected text"),
    ] {
        assert_has!(session.post(action, body).fails(400, "bad_request"), why);
    }
    for (layer, why) in [
        (json!({"row": "other"}), "no task `other`"),
        (json!({"row": null}), "`row` is missing"),
        (json!({"session_id": "../a"}), "part of a URL"),
        (json!({"idle_timeout": -1}), "`idle_timeout`"),
    ] {
        assert_has!(
            post(&service, "sessions", with(json!({"row": "t"}), layer)).has_status(400),
            why
        );
    }
    service.request("GET /v1/sessions", "").fails(405, "wrong_method");
    service.request("GET /v2", "").fails(404, "no_route");
    session.shell(SOLVE);
    assert_eq!(session.grade()["reward"], 1.0);
}

#[test]
fn every_route_needs_the_token() {
    let (mut service, _project) = serve_local();
    let session = format!("/v1/sessions/{}", Session::open(&service, "t").id);
    service.token = "wrong".into();
    let of_session = [
        "POST /call",
        "POST /exec",
        "POST /fork",
        "POST /grade",
        "GET /files/a",
        "PUT /files/a",
        "DELETE ",
    ];
    let of_session = of_session.map(|route| route.replace(' ', &format!(" {session}")));
    let others = ["GET /v1/tasks", "POST /v1/grade", "POST /v1/sessions"].map(String::from);
    for route in of_session.iter().chain(&others) {
        service.request(route, "{}").fails(401, "unauthorized");
    }
}

#[test]
fn nothing_changes_the_workspace_once_the_model_has_submitted() {
    let (service, _project) = serve_local();
    let session = Session::open(&service, "t");
    session.put("answer", "7").has_status(204);
    session.call("submit", json!({}));
    let late = session.shell(SOLVE);
    assert_eq!((&late["done"], &late["is_error"]), (&json!(true), &json!(true)));
    session.post("exec", json!({"command": SOLVE})).fails(409, "done");
    session.put("answer", "42").fails(409, "done");
    session.post("fork", json!({})).fails(409, "done");
    assert_eq!(session.get("answer").bytes(), b"7");
    assert_eq!(session.grade()["reward"], 0.0);
}

#[test]
fn a_session_ignores_a_configured_agent_other_than_react() {
    let solved = with(row(), json!({"solution": {"command": SOLVE}}));
    let project = Project::new(Provider::Local, json!({"agent": "oracle"}), &[solved]);
    let service = Service::start(&project, &[]);
    let unsolved = with(row(), json!({"id": "other"}));
    for row in [json!("t"), unsolved] {
        let session = Session::open(&service, row.clone());
        assert_eq!(session.shell("ls")["is_error"], false);
        assert_eq!(session.grade()["reward"], 0.0);
        assert_eq!(grade_item(&service, json!({"row": row}))["reward"], 0.0);
    }
}

#[test]
fn every_route_of_the_openapi_description_exists() {
    let (mut service, _project) = serve_local();
    let token = std::mem::take(&mut service.token);
    let description = service.request("GET /openapi.json", "").json();
    service.token = token;
    let paths = description["paths"].as_object().unwrap();
    assert_eq!(paths.len(), 11);
    for (path, operations) in paths {
        for (method, operation) in operations.as_object().unwrap() {
            let answer = service.request(&format!("{} {path}", method.to_uppercase()), "");
            assert!(operation["responses"][answer.response.status().as_str()].is_object());
            assert!(!answer.text().unwrap().contains("no_route"), "{method} {path}");
        }
    }
}
