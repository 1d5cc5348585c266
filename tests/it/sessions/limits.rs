//! Turns, time and capacity.

use super::*;
use std::time::Duration;

on_providers!([native] { computing_between_calls_is_not_free });

#[test]
fn each_call_is_a_turn() {
    let (service, _project) = serve(Provider::Local, json!({"max_turns": 2}), &[]);
    let [submits, goes_on] = [(); 2].map(|()| Session::open(&service, "t"));
    for session in [&submits, &goes_on] {
        session.exec("true");
        assert_eq!(session.shell(SOLVE)["done"], false);
    }
    assert_eq!(submits.call("submit", json!({}))["done"], true);
    assert_eq!(goes_on.shell("true")["done"], true);
    let results = [submits.grade(), goes_on.grade()];
    assert_eq!(column(&results, "stop_reason"), json!(["finished", "max_turns"]));
    assert_eq!(column(&results, "reward"), json!([1.0, 0.0]));
}

#[test]
fn a_sample_that_the_trainer_cut_off_did_not_finish() {
    let (service, _project) = serve_local();
    let [cut, submitted] = [(); 2].map(|()| Session::open(&service, "t"));
    cut.shell(SOLVE);
    submitted.shell(SOLVE);
    submitted.call("submit", json!({}));
    let results = [cut, submitted].map(|it| it.post("grade", json!({"truncated": true})).json());
    assert_eq!(column(&results, "stop_reason"), json!(["token_limit", "finished"]));
    assert_eq!(column(&results, "reward"), json!([0.0, 1.0]));
}

#[test]
fn only_time_inside_calls_counts() {
    let config = json!({"timeout": 3, "timeout_includes_model": true});
    let (service, _project) = serve(Provider::Local, config, &[]);
    let [idle, calling, running] = [(); 3].map(|()| Session::open(&service, "t"));
    for session in [&idle, &calling, &running] {
        session.shell(SOLVE);
    }
    assert_eq!(calling.shell("sleep 600")["done"], true);
    let request = json!({"command": "sleep 600", "timeout": 600});
    assert_eq!(running.post("exec", request).json()["timed_out"], true);
    let results = [idle.grade(), calling.grade(), running.grade()];
    assert_eq!(column(&results, "stop_reason"), json!(["finished", "timeout", "timeout"]));
    assert_eq!(column(&results, "reward"), json!([1.0, 0.0, 0.0]));
    assert!(results[0]["seconds"]["model"].as_f64() > Some(3.0));
}

fn computing_between_calls_is_not_free(provider: Provider) {
    let (service, _project) = serve(provider, json!({"timeout": 20}), &[]);
    let session = Session::open(&service, "t");
    session.shell("sh -c 'while :; do :; done' & echo $! > pid");
    std::thread::sleep(Duration::from_secs(4));
    let ticks = session.exec("cut -d' ' -f14 /proc/$(cat pid)/stat")["stdout"].take();
    assert!(ticks.as_str().unwrap().trim().parse::<u32>().unwrap() < 200, "{ticks}");
}

#[test]
fn too_many_commands_that_time_out_end_the_episode() {
    let agent = json!({"action_timeout": 0.1, "timeout_budget": 1});
    let (service, _project) = serve(Provider::Local, json!({"agent": agent}), &[]);
    let session = Session::open(&service, "t");
    assert_eq!(column(&[(); 2].map(|()| session.shell("sleep 600")), "done"), json!([false, true]));
    assert_eq!(session.grade()["stop_reason"], "timeout");
}

#[test]
fn a_batch_may_be_larger_than_the_concurrency_but_not_than_the_capacity() {
    let arguments = ["--concurrency", "1", "--spare-sandboxes", "0", "--capacity", "12"];
    let (service, _project) = serve(Provider::Local, json!({}), &arguments);
    let sessions = [(); 12].map(|()| Session::open(&service, "t"));
    for session in sessions.iter().step_by(2) {
        session.shell(SOLVE);
    }
    let refused = post(&service, "sessions", json!({"row": "t"}));
    assert_eq!(refused.response.headers()["retry-after"], "1");
    refused.fails(429, "full");
    post(&service, "grade", json!({"items": [{"row": "t"}]})).fails(429, "full");
    let health = service.health();
    assert_eq!((&health["sessions"], &health["waiting"]), (&json!(12), &json!(0)));
    for (index, session) in sessions.iter().enumerate() {
        assert_eq!(session.grade()["reward"], [1.0, 0.0][index % 2]);
        Session::open(&service, "t");
    }
}
