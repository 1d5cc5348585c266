//! Expiry, lost clients and sandboxes, and signals.

use super::*;
use rustix::process::Signal;
use std::io::Read;

on_providers!([local, native, native_image, docker] {
    an_idle_session_expires_as_an_error,
    a_killed_service_leaves_no_sandbox,
    deleting_a_session_stops_its_command,
});

fn start_sleeper(session: &Session) -> String {
    let marker = marker();
    session.shell(&format!("{SOLVE}; sleep {marker} &"));
    eventually("it sleeps", || sleepers(&marker) == 1);
    marker
}

fn read_all(mut connection: TcpStream) -> String {
    let mut response = String::new();
    connection.read_to_string(&mut response).unwrap();
    response
}

fn an_idle_session_expires_as_an_error(provider: Provider) {
    let (service, project) = serve(provider, json!({}), &["--retries", "2"]);
    let session = Session::open_with(&service, json!({"row": "t", "idle_timeout": 3}));
    // A call that takes longer than the timeout is not idle time.
    session.exec("sleep 3.5");
    let marker = start_sleeper(&session);
    eventually("it expires", || service.health()["sessions"] == 0 && sleepers(&marker) == 0);
    session.post("call", json!({"name": "submit"})).fails(410, "expired");
    let result = session.post("grade", json!({})).fails(410, "expired")["result"].take();
    assert_eq!((&result["valid"], result.get("reward")), (&json!(false), None));
    assert_has!(result["error"]["message"], "no request came for 3 s");
    let summary = project.unirun(&["report", "out/default", "--json"]).json();
    assert_eq!((&summary["scored"], &summary["errors"]), (&json!(0), &json!(1)));
}

fn a_killed_service_leaves_no_sandbox(provider: Provider) {
    let (mut service, project) = serve(provider, json!({}), &[]);
    let session = Session::open(&service, "t");
    let (marker, id) = (start_sleeper(&session), session.id);
    service.signal(Signal::KILL);
    service.exit_code();
    eventually("nothing is left", || {
        sleepers(&marker) == 0 && (provider != Provider::Docker || project.containers().is_empty())
    });
    let restarted = Service::start(&project, &[]);
    post(&restarted, &format!("sessions/{id}/grade"), json!({})).fails(404, "unknown_session");
    assert_eq!(Session::open(&restarted, "t").grade()["reward"], 0.0);
    assert_eq!(project.unirun(&["report", "out/default", "--json"]).json()["scored"], 1);
}

fn deleting_a_session_stops_its_command(provider: Provider) {
    let (service, _project) = serve(provider, json!({}), &[]);
    let (session, marker) = (Session::open(&service, "t"), marker());
    let running = session.begin("exec", json!({"command": format!("sleep {marker}")}));
    eventually("it sleeps", || sleepers(&marker) == 1);
    session.delete().has_status(204);
    assert_has!(read_all(running), "410", "deleted");
    eventually("it is gone", || sleepers(&marker) == 0);
}

#[test]
fn concurrent_calls_run_one_at_a_time() {
    let (service, _project) = serve_local();
    let session = Session::open(&service, "t");
    let increment = "n=$(cat answer || echo 36); sleep 0.05; echo $((n + 1)) > answer";
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| session.shell(increment));
            scope.spawn(|| session.exec(increment));
        }
    });
    assert_eq!(session.grade()["reward"], 1.0);
}

#[test]
fn too_many_queued_requests_are_refused() {
    let (service, project) = serve_local();
    let session = Session::open(&service, "t");
    let [begun, go] = ["begun", "go"].map(|name| project.path(name).display().to_string());
    let wait = format!("touch {begun}; until [ -e {go} ]; do sleep 0.02; done");
    let first = session.begin("exec", json!({"command": wait}));
    eventually("it runs", || project.path("begun").exists());
    let queued: Vec<_> = (0..65).map(|_| session.begin("exec", json!({"command": ""}))).collect();
    queued.iter().for_each(|connection| connection.set_nonblocking(true).unwrap());
    eventually("one is refused", || queued.iter().any(|it| it.peek(&mut [0]).is_ok()));
    queued.iter().for_each(|connection| connection.set_nonblocking(false).unwrap());
    project.write("go", "");
    let responses: Vec<_> = [first].into_iter().chain(queued).map(read_all).collect();
    let count = |part| responses.iter().filter(|it| it.contains(part)).count();
    assert_eq!((count("200 OK"), count("\"busy\"")), (65, 1));
}

#[test]
fn a_call_and_a_grade_finish_although_their_client_is_gone() {
    let (service, project) = serve_local();
    let wait = |name: &str| {
        let path = project.path(name).display().to_string();
        format!("touch {path}.begun; until [ -e {path} ]; do sleep 0.02; done")
    };
    let slow_grader = grader(&GRADER.replace("case ", &format!("{}\ncase ", wait("grade"))));
    let session = Session::open(&service, json!({"id": "t", "grader": slow_grader}));
    let call =
        json!({"name": "shell", "arguments": {"command": format!("{}; {SOLVE}", wait("call"))}});
    for (action, body) in [("call", call), ("grade", json!({}))] {
        let connection = session.begin(action, body);
        eventually("it runs", || project.path(&format!("{action}.begun")).exists());
        drop(connection);
        project.write(action, "");
    }
    assert_eq!(session.post("grade", json!({})).fails(410, "graded")["result"]["reward"], 1.0);
}

#[test]
fn a_sandbox_that_does_not_start_is_an_error_with_no_reward() {
    let (service, _project) = serve_local();
    let session = Session::open(&service, json!({"id": "t", "setup": "echo broken >&2; false"}));
    assert_has!(
        session.post("call", json!({"name": "submit"})).fails(424, "episode_error"),
        "broken"
    );
    let result = session.grade();
    assert_eq!((&result["error"]["kind"], result.get("reward")), (&json!("sandbox"), None));
    assert_eq!(service.health()["sessions"], 0);
}

#[test]
fn the_start_and_the_grading_are_retried() {
    let (service, project) = serve(Provider::Local, json!({}), &["--retries", "2"]);
    let [setups, fixed] = ["setups", "fixed"].map(|name| project.path(name).display().to_string());
    let flaky = grader(&GRADER.replace("case ", &format!("test -e {fixed} || exit 1\ncase ")));
    let row = json!({"id": "t", "setup": format!("! mkdir {setups}"), "grader": flaky});
    let session = Session::open(&service, row);
    assert_eq!(session.shell(SOLVE)["is_error"], false);
    let grading = session.begin("grade", json!({}));
    let error = project.path(&format!("out/default/episodes/t.{}/0/result.json", session.id));
    eventually("grading fails", || error.exists());
    project.write("fixed", "");
    assert_has!(read_all(grading), "\"reward\":1.0", "\"attempts\":2");
}

#[test]
#[ignore = "needs Docker"]
fn a_lost_sandbox_is_an_error_and_is_not_replaced() {
    let (service, project) = serve(Provider::Docker, json!({}), &["--retries", "2"]);
    let session = Session::open(&service, "t");
    session.shell(SOLVE);
    for container in project.containers() {
        providers::docker(&["kill", &container]);
    }
    session.post("exec", json!({"command": "true"})).fails(424, "episode_error");
    assert_eq!(session.grade()["error"]["kind"], "sandbox");
}

#[test]
fn sigterm_lets_open_sessions_finish() {
    let (mut service, _project) = serve_local();
    let session = Session::open(&service, "t");
    service.signal(Signal::TERM);
    eventually("it drains", || service.health()["status"] == "draining");
    post(&service, "sessions", json!({"row": "t"})).fails(503, "draining");
    session.shell(SOLVE);
    assert_eq!(session.grade()["reward"], 1.0);
    assert_eq!(service.exit_code(), Some(0));
}

#[test]
fn ctrl_c_cancels_open_sessions() {
    let (mut service, project) = serve_local();
    let marker = start_sleeper(&Session::open(&service, "t"));
    service.signal(Signal::INT);
    assert_eq!((service.exit_code(), sleepers(&marker)), (Some(130), 0));
    assert_eq!(std::fs::read_dir(project.path("out/default/episodes")).unwrap().count(), 0);
}
