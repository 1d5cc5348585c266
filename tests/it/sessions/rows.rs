//! `GET /v1/tasks`, and overrides for a task of the dataset.

use super::*;

#[test]
fn tasks_are_listed_with_their_prompts_and_labels() {
    let second = with(row(), json!({"id": 7, "level": "easy", "private": "x"}));
    let project = Project::local(&[row(), second]);
    let service = Service::start(&project, &[]);
    let list = |query: &str| service.request(&format!("GET /v1/tasks{query}"), "");
    let prompt = json!([{"role": "user", "content": "Write 42."}]);
    let task =
        json!({"id": "7", "family": "file_tasks", "prompt": prompt, "labels": {"level": "easy"}});
    assert_eq!(list("?offset=1&limit=5").json(), json!({"total": 2, "tasks": [task]}));
    let ids = |query| column(list(query).json()["tasks"].as_array().unwrap(), "id");
    assert_eq!(
        [ids(""), ids("?limit=1"), ids("?offset=3")],
        [json!(["t", "7"]), json!(["t"]), json!([])]
    );
    list("?limit=-1").fails(400, "bad_request");
}

#[test]
fn a_row_with_a_known_id_overrides_keys_of_that_task() {
    let task = json!({"grader": grader(GRADER), "files": {"a": "1"}, "agent": {"max_steps": 9}});
    let flat = with(task.clone(), json!({"id": "flat", "prompt": "Write 42."}));
    let nested = json!({"id": "nested", "prompt": "Write 42.", "tools_kwargs": {"task": task}});
    let project = Project::local(&[flat, nested]);
    let service = Service::start(&project, &[]);
    for id in ["flat", "nested"] {
        let row = json!({"id": id, "prompt": "Other.", "max_turns": 1, "files": {"b": "2"}, "grader": null});
        let session = Session::open(&service, row);
        assert_eq!(session.opened["messages"][0]["content"], "Other.");
        assert_eq!(session.exec("cat a b")["stdout"], "12");
        assert_eq!(session.shell("true")["done"], true);
        assert_eq!(session.grade()["task_id"], id);
    }
    let model = Model::obedient();
    let rows = [json!({"id": "flat", "prompt": json!([SOLVE]).to_string()})];
    let request = json!({"rows": rows, "endpoint": {"base_url": model.url, "model": "m"}});
    assert_eq!(service.post(request).results()[0]["reward"], 1.0);
}

#[test]
fn overrides_have_the_restrictions_of_a_row() {
    let (service, _project) = serve_local();
    for (row, why) in [
        (json!({"id": "t", "sandbox": {"provider": "native"}}), "`sandbox.provider`: a row can't"),
        (json!({"id": "t", "max_turn": 1}), "did you mean `max_turns`"),
        (json!({"id": "typo", "max_turns": 1}), "the dataset has no task `typo`"),
    ] {
        assert_has!(post(&service, "sessions", json!({"row": row})).has_status(400), why);
    }
}
