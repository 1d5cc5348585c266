//! How a trainer's gateway tells the episodes of a request apart.

use crate::support::*;
use std::collections::BTreeSet;

fn serve(project: &Project) -> Service {
    Service::start(project, &["--model", "m"])
}

fn project() -> Project {
    let config =
        json!({"agent": {"model": {"extra_body": {"seed": 1, "metadata": {"team": "a"}}}}});
    Project::new(Provider::Local, config, &[task("right", json!(["echo 42 > answer"]))])
}

#[test]
fn each_episode_has_its_own_id_in_the_url_the_key_the_headers_and_the_body() {
    let (project, model) = (project(), Model::obedient());
    let endpoint = json!({
        "base_url": format!("{}?episode={{session_id}}", model.url),
        "api_key": "key-{session_id}",
        "headers": {"X-Route": "r/{session_id}"},
        "extra_body": {"seed": 2, "metadata": {"session_id": "{session_id}"}},
    });
    let request =
        json!({"rows": ["right"], "samples": 2, "session_id": "a b", "endpoint": endpoint});
    assert_eq!(column(&serve(&project).post(request).results(), "reward"), json!([1.0, 1.0]));
    let mut ids = BTreeSet::new();
    for request in model.requests() {
        let id = request.body["metadata"]["session_id"].as_str().unwrap().to_string();
        let encoded = id.replace(' ', "%20");
        assert_eq!(request.path, format!("chat/completions?episode={encoded}"));
        assert_eq!(request.headers["authorization"], format!("Bearer key-{id}"));
        assert_eq!(request.headers["x-route"], format!("r/{id}"));
        assert_eq!(request.headers["x-session-id"], encoded);
        assert_eq!(
            (&request.body["seed"], &request.body["metadata"]["team"]),
            (&json!(2), &json!("a"))
        );
        ids.insert(id);
    }
    assert_eq!(Vec::from_iter(ids), ["a b-0-0", "a b-0-1"]);
}

#[test]
fn by_default_the_samples_of_a_group_have_different_keys() {
    let (project, model) = (project(), Model::obedient());
    let endpoint = json!({"base_url": model.url});
    let request = json!({"rows": ["right"], "samples": 2, "session_id": "s", "endpoint": endpoint});
    serve(&project).post(request).results();
    let keys = model.requests().into_iter().map(|it| it.headers["authorization"].clone());
    assert_eq!(Vec::from_iter(BTreeSet::from_iter(keys)), ["Bearer s-0-0", "Bearer s-0-1"]);
}

#[test]
fn episodes_that_would_share_a_gateways_session_are_refused() {
    let (project, model) = (project(), Model::obedient());
    let service = serve(&project);
    let request = |samples, endpoint: &Value| {
        service.post(json!({"rows": ["right"], "samples": samples, "session_id": "sid", "endpoint": endpoint}))
    };
    let by_key = json!({"base_url": model.url, "api_key": "sid"});
    let by_url = json!({"base_url": format!("{}?session=sid", model.url)});
    for endpoint in [by_key, by_url] {
        assert_has!(request(2, &endpoint).fails(400, "bad_request"), "write `{session_id}`");
        assert_eq!(request(1, &endpoint).results()[0]["reward"], 1.0);
    }
}

#[test]
fn bad_headers_and_body_fields_are_refused() {
    let (project, model) = (project(), Model::obedient());
    let service = serve(&project);
    for (layer, why) in [
        (json!({"headers": {"x": "a\r\nb: c"}}), "`headers`: invalid name or value"),
        (json!({"extra_body": {"n": 2}}), "`n` can't be set"),
    ] {
        let endpoint = with(json!({"base_url": model.url}), layer);
        assert_has!(
            service.post(json!({"rows": ["right"], "endpoint": endpoint})).has_status(400),
            why
        );
    }
    assert!(model.requests().is_empty());
}
