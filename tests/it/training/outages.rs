//! How the service treats outages and bad settings.

use super::column;
use crate::support::Service;
use crate::support::*;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

fn start(project: &Project, arguments: &[&str]) -> Service {
    Service::start(project, &[&["--set=run.dataset=null"], arguments].concat())
}

fn request(model: &Model, samples: usize) -> Value {
    let row = task("right", json!(["echo 42 > answer"]));
    json!({"rows": [row], "samples": samples, "endpoint": {"base_url": model.url, "model": "m"}})
}

fn log(project: &Project) -> String {
    std::fs::read_to_string(project.path("serve.log")).unwrap()
}

/// Refuses every call while the flag is set, with an error that the client does not retry.
fn switchable() -> (Model, Arc<AtomicBool>) {
    let is_down = Arc::new(AtomicBool::new(false));
    let flag = is_down.clone();
    let answer = move |request: &model::Request| {
        if flag.load(SeqCst) { Reply::status(422, "out of order") } else { request.obey() }
    };
    (Model::new(answer), is_down)
}

#[test]
fn a_rollout_outlasts_an_outage_longer_than_the_ordinary_retries() {
    let model = Model::new(|request| match request.number {
        1..=20 => Reply { headers: vec![("retry-after", "0")], ..Reply::status(503, "updating") },
        _ => request.obey(),
    });
    let project = Project::local(&[]);
    let results = start(&project, &[]).post(request(&model, 1)).results();
    assert_eq!((&results[0]["reward"], model.requests().len()), (&json!(1.0), 22));
}

#[test]
fn a_configured_max_retries_is_not_exceeded() {
    let model = Model::new(|_| Reply::status(503, "updating"));
    let config = json!({"agent": {"model": {"max_retries": 1}}});
    let project = Project::new(Provider::Local, config, &[]);
    let results = start(&project, &[]).post(request(&model, 1)).results();
    assert_eq!((&results[0]["error"]["kind"], model.requests().len()), (&json!("model"), 2));
}

#[test]
fn an_outage_of_the_services_model_pauses_it_and_costs_no_rollout() {
    let began = OnceLock::new();
    let model = Model::new(move |request| {
        let is_down = request.number >= 10
            && began.get_or_init(Instant::now).elapsed() < Duration::from_secs(6);
        if is_down { Reply::status(422, "out of order") } else { request.obey() }
    });
    let project = Project::local(&[]);
    let own = ["--base-url", &model.url, "--model", "m", "--retries", "3", "--concurrency", "2"];
    let request = with(request(&model, 60), json!({"endpoint": null}));
    let results = start(&project, &own).post(request).results();
    assert_eq!(column(&results, "reward"), json!(vec![1.0; 60]));
    assert!(results.iter().filter(|result| result.get("earlier").is_some()).count() < 30);
    assert_has!(log(&project), "the same kind of error: model error", "the pause has ended");
}

#[test]
fn a_paused_endpoint_holds_up_no_other() {
    let (project, healthy, (flaky, is_down)) =
        (Project::local(&[]), Model::obedient(), switchable());
    let service = start(&project, &["--concurrency", "1"]);
    service.post(request(&flaky, 1)).results();
    is_down.store(true, SeqCst);
    let paused = service.post(request(&flaky, 100));
    eventually("it pauses", || log(&project).contains("pausing for up to 3600 s"));

    assert_eq!(
        column(&service.post(request(&healthy, 3)).results(), "reward"),
        json!(vec![1.0; 3])
    );
    is_down.store(false, SeqCst);
    let valid = paused.results().iter().filter(|result| result["valid"] == true).count();
    assert!(valid > 70, "{valid}");
}

#[test]
fn a_lasting_outage_fails_the_waiting_rollouts_and_not_later_ones() {
    let (project, (flaky, is_down)) = (Project::local(&[]), switchable());
    let service = start(&project, &["--concurrency", "1", "--max-pause", "1"]);
    is_down.store(true, SeqCst);
    let results = service.post(request(&flaky, 50)).results();
    assert!(results.iter().all(|result| result["error"]["kind"] == "model"));
    let not_started = results.iter().filter(|it| it.to_string().contains("not started")).count();
    assert!(not_started > 30);
    assert_eq!(not_started + flaky.requests().len(), 50);

    is_down.store(false, SeqCst);
    assert_eq!(service.post(request(&flaky, 1)).results()[0]["reward"], 1.0);
}

#[test]
fn an_agent_that_is_not_in_the_sandbox_is_a_config_error() {
    let config = json!({"agent": {"name": "codex"}});
    let (project, model) = (Project::new(Provider::Local, config, &[]), Model::obedient());
    let results = start(&project, &["--retries", "2"]).post(request(&model, 1)).results();
    assert_eq!((&results[0]["error"]["kind"], results[0].get("earlier")), (&json!("config"), None));
}

#[test]
fn a_tag_of_the_last_release_takes_more_rollouts_with_a_warning() {
    let (project, model) = (Project::empty(), Model::obedient());
    let mut copy = std::process::Command::new("cp");
    copy.arg("-rT").arg(bundled("tests/fixtures/be79ab9")).arg(project.path(""));
    assert!(copy.status().unwrap().success());
    std::fs::rename(project.path("served"), project.path("out")).unwrap();
    let service = Service::start(&project, &["--base-url", &model.url, "--model", "m"]);
    let results = service.post(json!({"rows": ["scored"], "tag": "step-1"})).results();
    assert_eq!(results[0]["reward"], 1.0);
    assert_has!(log(&project), "scored under other reward rules");
    assert_eq!(project.unirun(&["report", "out/step-1", "--json"]).exits(0).json()["scored"], 2);
}
