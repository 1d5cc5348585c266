//! Waiting for the model, and the agent's `timeout`.

use super::wire::{Said, event};
use super::*;
use futures_util::FutureExt;

on_providers!([local, native, docker] {
    a_program_gains_no_computing_time_from_an_open_call,
    on_wall_clock_time_a_computing_program_is_stopped_during_a_call,
    a_background_process_is_suspended_while_react_waits,
});

/// Holds every call after the first for `seconds`.
fn slow_after_one_reply(seconds: f64) -> Model {
    Model::new(move |request| {
        Said("", None).to(request).after(if request.number == 0 { 0.0 } else { seconds })
    })
}

fn run_react_with_a_held_call(config: Value) -> (RunOutput, Project) {
    let model = Model::new(|request| request.obey().after(4.0 * request.turn() as f64));
    let project = Project::new(Provider::Local, config, &[task("t", json!(["echo 42 > answer"]))]);
    (project.run_with(&model, &[]).exits(0), project)
}

#[test]
fn a_call_held_past_the_timeout_costs_react_no_reward() {
    let (ran, _project) = run_react_with_a_held_call(json!({"timeout": 3}));
    assert_solved(&ran, "t");
    let seconds = |phase| ran.result("t")["seconds"][phase].as_f64().unwrap();
    assert!((4.0..=seconds("agent")).contains(&seconds("model")));
}

#[test]
fn timeout_includes_model_restores_wall_clock_time() {
    let (ran, _project) =
        run_react_with_a_held_call(json!({"timeout": 3, "timeout_includes_model": true}));
    assert_ends(&ran, "t", json!(0.0), json!("timeout"));
}

#[test]
fn a_call_held_past_the_timeout_costs_a_waiting_program_no_reward() {
    let row = program("t", "post(ask()); post(ask()); solve()");
    let project = Project::new(Provider::Local, json!({"timeout": 6}), &[row]);
    assert_solved(&project.run_with(&slow_after_one_reply(8.0), &[]), "t");
}

/// Computes in short-lived children, which CPU counters miss, while a thread holds a call open.
const COMPUTE_DURING_A_CALL: &str = r#"
import signal, threading
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
post(ask())
call = threading.Thread(target=post, args=[ask("held")])
call.start()
while call.is_alive():
    os.system("i=0; while [ $i -lt 9999 ]; do i=$((i+1)); done")
    if time.time() > float(os.environ.setdefault("END", str(time.time() + 12))):
        solve()"#;

fn a_program_gains_no_computing_time_from_an_open_call(provider: Provider) {
    assert_computing_times_out(provider, false);
}

fn on_wall_clock_time_a_computing_program_is_stopped_during_a_call(provider: Provider) {
    assert_computing_times_out(provider, true);
}

fn assert_computing_times_out(provider: Provider, includes_model: bool) {
    let config = json!({"timeout": 6, "require_agent_success": false, "timeout_includes_model": includes_model});
    let project = Project::new(provider, config, &[program("t", COMPUTE_DURING_A_CALL)]);
    let ran = project.run_with(&slow_after_one_reply(14.0), &[]);
    assert_ends(&ran, "t", json!(0.0), json!("timeout"));
}

/// The loop notes each second in which it runs, so a suspension leaves a gap.
fn a_background_process_is_suspended_while_react_waits(provider: Provider) {
    let start =
        "bash -c 'while :; do [ $SECONDS = \"$s\" ] || { s=$SECONDS; echo $s; }; done' > seen &
        until [ -s seen ]; do sleep 0.1; done";
    let check =
        "until [ $(tail -1 seen) -ge 8 ]; do sleep 0.1; done; grep -qx 5 seen || echo 42 > answer";
    let model = Model::new(|it| it.obey().after(if it.turn() == 1 { 8.0 } else { 0.0 }));
    let project =
        Project::new(provider, json!({"timeout": 6}), &[task("t", json!([start, check]))]);
    assert_solved(&project.run_with(&model, &[]), "t");
}

#[test]
fn a_loop_of_slow_bad_requests_ends_at_the_timeout() {
    let model = Model::new(|request| match request.body["odd"].as_bool() {
        Some(_) => Reply::status(400, "no such field").after(2.0),
        None => Said("", None).to(request),
    });
    let row = program("t", "post(ask())\nfor _ in range(10): post(ask(odd=True))\nsolve()");
    let project = Project::new(Provider::Local, json!({"timeout": 6}), &[row]);
    assert_ends(&project.run_with(&model, &[]), "t", json!(0.0), json!("timeout"));
}

#[test]
fn a_stream_that_stalls_is_a_model_error() {
    let model = Model::new(|_| Reply {
        rest: Some(std::future::pending().boxed()),
        ..Reply::status(200, event(json!({"choices": [{"delta": {"content": "a"}}]})))
    });
    let settings = json!({"agent": {"model": {"request_timeout": 1, "max_retries": 0}}});
    let project = Project::new(Provider::Local, settings, &[task("t", json!([]))]);
    assert_ends(&project.run_with(&model, &[]), "t", json!("model"), Value::Null);
}
