use super::{joined_sequence, obey_with_ids};
use crate::support::project::{KEY, read_json};
use crate::support::*;
use rustix::process::Signal;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

const NO_DATASET: &str = "--set=run.dataset=null";

fn right() -> Value {
    task("right", json!(["echo 42 > answer"]))
}

fn broken() -> Value {
    with(task("broken", json!([])), json!({"grader": grader("#!/bin/sh\nexit 1")}))
}

fn endpoint(model: &Model) -> Value {
    json!({"base_url": model.url, "model": "policy"})
}

/// A service whose own model is `model`, with no dataset.
fn serving(project: &Project, model: &Model, arguments: &[&str]) -> Service {
    let own = [NO_DATASET, "--base-url", &model.url, "--model", "m"];
    Service::start(project, &[&own, arguments].concat())
}

fn found(project: &Project, pattern: &str) -> Vec<PathBuf> {
    glob::glob(project.path(pattern).to_str().unwrap()).unwrap().flatten().collect()
}

/// A task that ends once the file `go` is in the project.
fn held(project: &Project) -> Value {
    let wait = format!("until [ -e {} ]; do sleep 0.02; done", project.path("go").display());
    task("held", json!([format!("{wait}; echo 42 > answer")]))
}

on_providers!([local, native, docker] { each_sample_gets_one_result, a_disconnect_cancels_its_episodes });

fn each_sample_gets_one_result(provider: Provider) {
    let (project, model) = (Project::new(provider, json!({}), &[]), Model::new(obey_with_ids));
    let mut service = serving(&project, &model, &["--concurrency", "2"]);
    let rows = [right(), task("wrong", json!(["true"])), broken()];
    let results = service.post(json!({"rows": rows, "samples": 2})).results();
    assert_eq!(column(&results, "valid"), json!([true, true, true, true, false, false]));
    assert_eq!(column(&results, "sample_index"), json!([0, 1, 0, 1, 0, 1]));
    assert_eq!(column(&results[..4], "reward"), json!([1.0, 1.0, 0.0, 0.0]));
    assert_eq!(results[0]["task_id"], "right");
    assert_eq!(results[0]["sequences"], json!([joined_sequence()]));
    assert_eq!(results[4]["error"]["kind"], "grader");
    assert_eq!((results[4].get("reward"), results[4].get("sequences")), (None, None));
    let health = service.health();
    assert_eq!((&health["scored"], &health["errors"]), (&json!(4), &json!(2)));

    let manifest = read_json(&project.path("out/default/run.json"));
    assert_eq!(manifest["providers"]["file_tasks"], provider.sandbox()["provider"]);
    service.signal(Signal::TERM);
    assert_eq!(service.exit_code(), Some(0));
}

fn a_disconnect_cancels_its_episodes(provider: Provider) {
    let (project, model) = (Project::new(provider, json!({}), &[]), Model::obedient());
    let (service, marker) = (serving(&project, &model, &["--concurrency", "2"]), marker());
    let stuck = task("stuck", json!([format!("sleep {marker}")]));
    let answer = service.post(json!({"rows": [stuck], "samples": 20}));
    eventually("two agents sleep", || sleepers(&marker) == 2);
    drop(answer);
    eventually("nothing is left", || {
        let health = service.health();
        (sleepers(&marker), &health["running"], &health["waiting"]) == (0, &json!(0), &json!(0))
            && found(&project, "out/*/episodes/*").is_empty()
    });
    assert_eq!(model.requests().len(), 2);
    assert_eq!(service.post(json!({"rows": [right()]})).results()[0]["reward"], 1.0);
}

#[test]
fn a_request_needs_the_token() {
    let (project, model) = (Project::local(&[]), Model::obedient());
    let service = serving(&project, &model, &[]);
    let (request, token) = (json!({"rows": [right()]}), service.token.clone());
    service.post_with(&[], &request).has_status(401);
    for wrong in ["Bearer", "Bearer nonsense", &token, &format!("Bearer {}", &token[1..])] {
        service.post_with(&[("authorization", wrong)], &request).has_status(401);
    }
    assert!(model.requests().is_empty());
    assert_eq!(service.post(&request).results()[0]["reward"], 1.0);
}

#[test]
fn the_token_is_private_never_logged_and_removed_on_exit() {
    let (project, model) = (Project::local(&[]), Model::obedient());
    let mut service = serving(&project, &model, &["--verbose"]);
    let token = service.token.clone();
    service.post_with(&[("authorization", &token)], json!({"rows": [right()]})).has_status(401);
    service.post(json!({"rows": [right()]})).results();
    let file = PathBuf::from(service.address["token_file"].as_str().unwrap());
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    service.signal(Signal::TERM);
    service.exit_code();
    let log = fs::read_to_string(project.path("serve.log")).unwrap();
    assert!(!format!("{log}{}", service.address).contains(&token) && !file.exists());
}

#[test]
fn no_auth_is_refused_beyond_loopback() {
    let project = Project::local(&[]);
    let open = ["serve", "--config", "config.yaml", "--no-auth", "--listen", "0.0.0.0:0"];
    assert_has!(project.unirun(&open).exits(2).stderr, "--no-auth would let anyone");
}

#[test]
fn a_blank_token_is_refused() {
    let project = Project::local(&[]);
    let mut blank = project.command(&["serve", "--config", "config.yaml", NO_DATASET]);
    blank.args(["--listen", "127.0.0.1:0"]).env("UNIRUN_TOKEN", " ");
    assert_has!(project.ran(blank.output().unwrap()).exits(2).stderr, "UNIRUN_TOKEN must be");
}

#[test]
fn with_no_auth_a_request_from_a_web_page_is_rejected() {
    let (project, model) = (Project::local(&[]), Model::obedient());
    let (service, request) =
        (serving(&project, &model, &["--no-auth"]), json!({"rows": [right()]}));
    service.post_with(&[("origin", "null")], &request).has_status(400);
    assert_eq!(service.post_with(&[], &request).results()[0]["reward"], 1.0);
}

#[test]
fn a_requests_endpoint_gets_max_tokens_and_nothing_of_the_operators() {
    let model = json!({"max_tokens_per_turn": 7, "headers": {"x-team-key": "the-team's-secret"}});
    let project = Project::new(Provider::Local, json!({"agent": {"model": model}}), &[]);
    let (own, trainer) = (Model::obedient(), Model::obedient());
    let service = serving(&project, &own, &[]);
    for named in [
        json!({"base_url": trainer.url}),
        with(endpoint(&trainer), json!({"api_key": "session-key"})),
    ] {
        let request = json!({"rows": [right()], "endpoint": named});
        assert_eq!(service.post(request).results()[0]["reward"], 1.0);
    }
    let seen = trainer.requests();
    let named =
        |at: usize| (seen[at].headers["authorization"].to_str().unwrap(), &seen[at].body["model"]);
    assert_eq!(
        [named(0), named(2)],
        [("Bearer EMPTY", &json!("m")), ("Bearer session-key", &json!("policy"))]
    );
    for request in seen {
        assert!(!request.headers.contains_key("x-team-key") && !request.text.contains(KEY));
        assert_eq!(request.body["max_tokens"], 7);
        assert_eq!(request.body.get("max_completion_tokens"), None);
    }
    assert!(own.requests().is_empty());

    service.post(json!({"rows": [right()]})).results();
    let headers = &own.requests()[0].headers;
    assert_eq!(headers["authorization"], format!("Bearer {KEY}"));
    assert_eq!(headers["x-team-key"], "the-team's-secret");
    for file in found(&project, "out/**/*").iter().filter(|path| path.is_file()) {
        let text = String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned();
        assert!(
            ![KEY, "session-key", "team's-secret"].iter().any(|it| text.contains(it)),
            "{file:?}"
        );
    }
}

#[test]
fn a_streaming_agents_tokens_come_from_the_requests_endpoint() {
    let command = json!(["python3", "-c", include_str!("ask.py"), "chat", "streamed"]);
    let model = json!({"token_ids": true, "max_tokens_per_turn": 7});
    let config = json!({"agent": {"name": "command", "command": command, "model": model}});
    let project = Project::new(Provider::Local, config, &[]);
    let trainer = Model::new(|_| super::with_ids(Reply::text("42"), &[1], &[2]));
    let service = Service::start(&project, &[NO_DATASET]);
    let include = ["sequences", "calls"];
    let request = json!({"rows": [right()], "endpoint": endpoint(&trainer), "include": include});
    let result = &service.post(request).results()[0];
    assert_eq!(result["reward"], 1.0, "{result}");
    assert_eq!(result["sequences"][0]["response_ids"], json!([2]));
    assert_eq!(result["calls"][0]["request"], trainer.requests()[0].body);
    assert_eq!(result["calls"][0]["request"]["max_tokens"], 7);
}

#[test]
fn an_episode_that_called_a_requests_endpoint_is_not_tried_again() {
    let failing_once = || {
        Model::new(|request| match request.number {
            0 => Reply::status(422, "no"),
            _ => request.obey(),
        })
    };
    let (project, own, trainer) = (Project::local(&[]), failing_once(), failing_once());
    let service = serving(&project, &own, &["--retries", "1"]);
    let results =
        service.post(json!({"rows": [right()], "endpoint": endpoint(&trainer)})).results();
    assert_eq!((&results[0]["error"]["kind"], trainer.requests().len()), (&json!("model"), 1));
    assert_eq!(service.post(json!({"rows": [right()]})).results()[0]["reward"], 1.0);
}

#[test]
fn an_endpoint_that_refuses_its_key_fails_only_its_own_request() {
    let (project, model) = (Project::local(&[]), Model::obedient());
    let (service, refusing) =
        (serving(&project, &model, &[]), Model::new(|_| Reply::status(401, "who?")));
    let other = service.post(json!({"rows": [held(&project)]}));
    let request = json!({"rows": [right()], "samples": 2, "endpoint": endpoint(&refusing)});
    for result in service.post(request).results() {
        assert_eq!((&result["valid"], &result["error"]["kind"]), (&json!(false), &json!("model")));
        assert_has!(result["error"]["message"], "401");
    }
    project.write("go", "");
    assert_eq!(other.results()[0]["reward"], 1.0);
}

#[test]
#[ignore = "needs Docker"]
fn waiting_for_the_model_does_not_count_against_a_harbor_rollouts_timeout() {
    let project = Project::new(Provider::Docker, json!({"name": "harbor"}), &[]);
    project.write("tasks/t/task.toml", "[agent]\ntimeout_sec = 5");
    project.write("tasks/t/instruction.md", json!(["true", "true"]).to_string());
    project.write("tasks/t/tests/test.sh", "echo 1 > /logs/verifier/reward.txt");
    let model = Model::new(|request| request.obey().after(3.0));
    let service = Service::start(&project, &["--dataset", "tasks", "--no-network"]);
    let results = service.post(json!({"rows": ["t"], "endpoint": endpoint(&model)})).results();
    assert_eq!(results[0]["stop_reason"], "finished");
}

#[test]
fn a_provider_that_was_down_is_tried_again() {
    let (project, model) = (Project::local(&[]), Model::obedient());
    project.write("attempts", "in the way");
    let service = serving(&project, &model, &["--keep", "none"]);
    let request_rollouts = || service.post(json!({"rows": [right()]})).results().remove(0);
    assert_eq!(request_rollouts()["error"]["kind"], "sandbox");
    fs::remove_file(project.path("attempts")).unwrap();
    eventually("it works", || request_rollouts()["reward"] == 1.0);
}

#[test]
fn a_bad_request_runs_nothing_and_says_why() {
    let (project, model) = (Project::local(&[]), Model::obedient());
    let service = Service::start(&project, &[NO_DATASET]);
    let good = json!({"rows": [right()], "endpoint": endpoint(&model)});
    let second_row = |layer| json!({"rows": [right(), with(right(), layer)]});
    for (layer, why) in [
        (json!({"rows": []}), "`rows`: the list is empty"),
        (json!({"sample": 2}), "did you mean `samples`"),
        (json!({"samples": 0}), "samples"),
        (json!({"tag": "../up"}), "`tag`: a tag is a directory name"),
        (json!({"session_id": "x".repeat(300)}), "session_id"),
        (json!({"include": ["everything"]}), "include"),
        (json!({"endpoint": null}), "the request has no `endpoint`"),
        (json!({"endpoint": {"model": null}}), "`model` is required"),
        (json!({"endpoint": {"base_url": "nowhere"}}), "the base URL should look like"),
        (json!({"rows": ["right"]}), "the service has no --dataset"),
        (
            second_row(json!({"sandbox": {"provider": "native"}})),
            "rows[1]: `sandbox.provider`: a row can't",
        ),
        (second_row(json!({"log_dir": "elsewhere"})), "rows[1]: `log_dir`: a row can't"),
        (second_row(json!({"agent": {"name": "oracle"}})), "knows the answer"),
    ] {
        assert_has!(service.post(with(good.clone(), layer)).has_status(400), why);
    }
    assert!(model.requests().is_empty() && found(&project, "out/*").is_empty());
    assert_eq!(service.health()["waiting"], 0);
}

/// A service with no dataset and no model of its own, and a valid request for it.
fn service_and_request(project: &Project, model: &Model) -> (Service, Value) {
    (
        Service::start(project, &[NO_DATASET]),
        json!({"rows": [right()], "endpoint": endpoint(model)}),
    )
}

#[test]
fn a_body_that_is_no_json_object_is_rejected() {
    let project = Project::local(&[]);
    let service = Service::start(&project, &[NO_DATASET]);
    for body in ["", "[]", "{\"rows\": [", &"{\"rows\":".repeat(1000)] {
        assert_has!(service.post(body).has_status(400), "not a JSON object");
    }
}

#[test]
fn a_request_over_the_capacity_is_rejected() {
    let (project, model) = (Project::local(&[]), Model::obedient());
    let (service, request) = service_and_request(&project, &model);
    service.post(with(request, json!({"samples": 1_000_000_000}))).has_status(413);
    assert!(model.requests().is_empty() && found(&project, "out/*").is_empty());
    assert_eq!(service.health()["waiting"], 0);
}

#[test]
fn a_rows_endpoint_is_ignored_with_a_warning() {
    let (project, model) = (Project::local(&[]), Model::obedient());
    let (service, request) = service_and_request(&project, &model);
    let redirected = with(right(), json!({"agent": {"model": {"base_url": "nowhere"}}}));
    let results = service.post(with(request, json!({"rows": [redirected]}))).results();
    assert_eq!(results[0]["reward"], 1.0);
    assert_has!(results[0]["warnings"], "a row never chooses the endpoint");
}

#[test]
fn a_body_may_start_with_a_byte_order_mark() {
    let (project, model) = (Project::local(&[]), Model::obedient());
    let (service, request) = service_and_request(&project, &model);
    assert_eq!(service.post(format!("\u{feff}{request}")).results()[0]["reward"], 1.0);
}

#[test]
fn a_result_without_token_ids_says_why_it_has_no_sequences() {
    let (project, model) = (Project::local(&[]), Model::obedient());
    let (service, request) = service_and_request(&project, &model);
    assert_has!(service.post(request).results()[0]["sequences_error"], "no prompt ids");
}

#[test]
fn a_row_may_be_the_id_of_a_task_in_the_operators_dataset() {
    let (project, model) = (Project::local(&[right()]), Model::obedient());
    let service = Service::start(&project, &[]);
    let request = |id| json!({"rows": [id], "endpoint": endpoint(&model)});
    assert_eq!(service.post(request("right")).results()[0]["reward"], 1.0);
    assert_has!(service.post(request("left")).has_status(400), "the dataset has no task `left`");
}

#[test]
fn results_come_as_they_end_and_a_full_service_pushes_back() {
    let (project, model) = (Project::local(&[]), Model::obedient());
    let service = serving(&project, &model, &["--capacity", "2"]);
    let mut answer = service.post(json!({"rows": [held(&project), right()]}));
    assert_eq!(answer.next()["task_id"], "right");

    let pair = json!({"rows": [right()], "samples": 2});
    let refused = service.post(&pair);
    assert_eq!(refused.response.headers()["retry-after"], "1");
    refused.has_status(429);
    assert_has!(
        service.post(json!({"rows": [right()], "samples": 3})).has_status(413),
        "--capacity"
    );
    project.write("go", "");
    assert_eq!(answer.results()[0]["task_id"], "held");
    assert_eq!(service.post(&pair).results().len(), 2);
}

#[test]
fn a_small_request_does_not_wait_for_a_large_one() {
    let (project, model) = (Project::local(&[]), Model::obedient());
    let service = serving(&project, &model, &["--concurrency", "1", "--spare-sandboxes", "0"]);
    let large = service.post(json!({"rows": [held(&project)], "samples": 10}));
    eventually("the first has begun", || model.requests().len() == 1);
    let small = service.post(json!({"rows": [right()]}));
    let item = json!({"row": right(), "files": {"answer": "42"}});
    let graded = service.request("POST /v1/grade", json!({"items": [item]}).to_string());
    assert_eq!(graded.results()[0]["reward"], 1.0);
    project.write("go", "");
    assert_eq!((small.results().len(), large.results().len()), (1, 10));
    let firsts = model.requests().into_iter().filter(|request| request.turn() == 0);
    let position = firsts.map(|it| it.prompt() == right()["prompt"]).position(|is_small| is_small);
    assert!(position <= Some(2), "{position:?}");
}

#[test]
fn sigterm_finishes_accepted_requests_and_accepts_no_more() {
    let (project, model) = (Project::local(&[]), Model::obedient());
    let mut service = serving(&project, &model, &["--concurrency", "1"]);
    assert_eq!(service.health()["code"], 200);
    let answer = service.post(json!({"rows": [held(&project)], "samples": 5}));
    service.signal(Signal::TERM);
    eventually("it drains", || service.health()["status"] == "draining");
    assert_eq!(service.health()["code"], 503);
    service.post(json!({"rows": [right()]})).has_status(503);
    project.write("go", "");
    assert_eq!(column(&answer.results(), "reward"), json!([1.0, 1.0, 1.0, 1.0, 1.0]));
    assert_eq!(service.exit_code(), Some(0));
}

#[test]
fn ctrl_c_aborts_open_responses() {
    let (project, model, marker) = (Project::local(&[]), Model::obedient(), marker());
    let mut service = serving(&project, &model, &[]);
    let answer = service.post(json!({"rows": [task("stuck", json!([format!("sleep {marker}")]))]}));
    eventually("the agent sleeps", || sleepers(&marker) == 1);
    service.signal(Signal::INT);
    assert!(answer.text().is_err());
    assert_eq!((service.exit_code(), sleepers(&marker)), (Some(130), 0));
}

#[test]
fn keep_decides_what_is_stored() {
    for (keep, kept) in [("all", [true, true]), ("errors", [false, true]), ("none", [false, false])]
    {
        let (project, model) = (Project::local(&[]), Model::new(obey_with_ids));
        let service = serving(&project, &model, &["--keep", keep]);
        let results = service.post(json!({"rows": [right(), broken()], "tag": "step-1"})).results();
        assert_eq!(results[0]["sequences"], json!([joined_sequence()]));
        let dirs = results.iter().map(|result| result["folder"].as_str().map(PathBuf::from));
        assert_eq!(dirs.clone().map(|it| it.is_some()).collect::<Vec<_>>(), kept);
        let mut dirs: Vec<_> = dirs.flatten().collect();
        dirs.sort();
        assert_eq!(found(&project, "*/*/episodes/*/*"), dirs);
        assert!(dirs.iter().all(|it| it.starts_with(project.path("out/step-1"))));
        assert!(dirs.iter().all(|it| it.join("result.json").exists()));
    }
}

#[test]
fn a_session_id_names_the_episodes_directory() {
    let (project, model) = (Project::local(&[]), Model::obedient());
    let service = serving(&project, &model, &[]);
    let request_rollouts = |id: &str, samples: usize| {
        service.post(json!({"rows": [right()], "session_id": id, "samples": samples})).results()
    };
    let first = &request_rollouts("session-7", 1)[0];
    assert_eq!(first["session_id"], "session-7");
    assert!(project.path("out/default/episodes/right.session-7/0/episode.log").exists());
    assert_ne!(request_rollouts("session-7", 1)[0]["folder"], first["folder"]);
    assert_eq!(column(&request_rollouts("s", 2), "session_id"), json!(["s-0-0", "s-0-1"]));
}

#[test]
fn a_session_id_cannot_leave_the_run_directory() {
    let (project, model) = (Project::local(&[]), Model::obedient());
    let request = json!({"rows": [right()], "session_id": "/../../../up\n\0"});
    let odd = &serving(&project, &model, &[]).post(request).results()[0];
    let dir = Path::new(odd["folder"].as_str().unwrap()).canonicalize().unwrap();
    assert_eq!(dir.ancestors().nth(2).unwrap(), project.path("out/default/episodes"));
}

#[test]
fn each_row_of_each_request_is_a_group_of_its_own() {
    let project = Project::local(&[]);
    let model = Model::new(|request| {
        let answer = ["42", "0", "42", "42"][request.number / 2];
        let call = json!({"command": format!("echo {answer} > answer")}).to_string();
        let reply =
            if request.turn() == 0 { Reply::call("shell", &call) } else { Reply::text("done") };
        super::with_ids(reply, &[1], &[2])
    });
    let request = json!({"rows": [right()], "samples": 2, "tag": "step-1"});
    // The second request is to another process.
    for _ in 0..2 {
        serving(&project, &model, &["--concurrency", "1"]).post(&request).results();
    }
    let lines = json_lines(&project.unirun(&["export", "out"]).exits(0).stdout);
    let firsts = lines.iter().filter(|line| line["sequence_index"] == 0);
    let mut advantages: Vec<_> = firsts.map(|line| line["advantage"].as_f64().unwrap()).collect();
    advantages.sort_by(f64::total_cmp);
    assert_eq!(advantages, [-1.0, 0.0, 0.0, 1.0]);
    let stored = fs::read_to_string(project.path("out/step-1/results.jsonl")).unwrap();
    assert_eq!(json_lines(&stored).len(), 4);
}

#[test]
fn a_tag_that_was_made_under_other_settings_is_rejected() {
    let (project, model) = (Project::local(&[]), Model::obedient());
    let request = json!({"rows": [right()], "tag": "step-1"});
    serving(&project, &model, &[]).post(&request).results();
    let changed = serving(&project, &model, &["--set", "max_turns=1"]);
    assert_has!(changed.post(&request).has_status(409), "other settings", "max_turns");
}

#[test]
fn a_tag_can_be_read_while_it_grows() {
    let (project, model) = (Project::local(&[]), Model::obedient());
    let service = serving(&project, &model, &[]);
    let request_rollouts = |tag, id| {
        service
            .post(json!({"rows": [right(), broken()], "samples": 2, "tag": tag, "session_id": id}))
            .results()
    };
    let counts = || {
        let summary = project.unirun(&["report", "out/a", "--json"]).exits(0).json();
        json!([summary["scored"], summary["errors"], summary["zero_variance_groups"]])
    };
    request_rollouts("a", "first");
    assert_eq!(counts(), json!([2, 2, 1]));
    request_rollouts("b", "second");
    assert_eq!(counts(), json!([2, 2, 1]));
    request_rollouts("a", "third");
    assert_eq!(counts(), json!([4, 4, 2]));
    assert_has!(
        project.unirun(&["show", "out/a", "right.third"]).exits(0).stdout,
        "echo 42 > answer"
    );
}

#[test]
fn requests_leave_no_descriptor_behind() {
    let project = Project::new(Provider::Local, json!({"name": "answer"}), &[]);
    let (service, model) =
        (Service::start(&project, &[NO_DATASET]), Model::new(|_| Reply::text("4")));
    let request_rollouts = |tag: usize| {
        let row = json!({"prompt": "2 + 2", "answer": "4"});
        let request = json!({"rows": [row], "tag": tag.to_string(), "endpoint": endpoint(&model)});
        assert_eq!(service.post(request).results()[0]["reward"], 1.0);
    };
    request_rollouts(0);
    let before = service.open_files();
    (1..50).for_each(request_rollouts);
    eventually("they are closed", || service.open_files() <= before + 2);
}

#[test]
fn a_repeated_prompt_does_not_narrow_the_interval() {
    let (project, model) = (Project::local(&[]), Model::obedient());
    let service = serving(&project, &model, &[]);
    let interval_after_a_request = || {
        service.post(json!({"rows": [right(), with(right(), json!({"id": "other"}))]})).results();
        project.unirun(&["report", "out/default", "--json"]).exits(0).json()["mean_reward_interval"]
            .take()
    };
    let first = interval_after_a_request();
    assert_eq!((first[1].as_f64(), &first), (Some(1.0), &interval_after_a_request()));
}
