//! The simulated user.

use super::wire::{Said, results};
use super::*;
use crate::support::model::Request;
use crate::support::project::KEY;

const ROLE: &str = "Your secret role: you want the number 42.";
const USER_KEY: &str = "sk-the-users-own";

/// Asks until it is told the number, writes that down, and says so.
fn asker(request: &Request) -> Reply {
    match (request.text.contains("It is 42."), results(request)) {
        (false, _) => Said("Which number?", None),
        (true, 0) => Said("Writing.", Some(("shell", json!({"command": "echo 42 > answer"})))),
        (true, _) => Said("Done.", None),
    }
    .to(request)
}

fn teller(request: &Request) -> Reply {
    let is_done = request.text.contains("Done.");
    Reply::text(if is_done { "Thanks! [END]" } else { "<think>my secret role</think>It is 42." })
}

fn project(config: Value) -> Project {
    let prompt = json!([{"role": "system", "content": "The policy."}, {"role": "user", "content": "Note my number."}]);
    let row = with(task("t", json!([])), json!({"prompt": prompt, "user": {"prompt": ROLE}}));
    Project::new(Provider::Local, config, &[row])
}

fn run(project: &Project, model: &Model, user: &Model, arguments: &[&str]) -> RunOutput {
    let mut command =
        project.run_command(Some(model), &["--user-base-url", &user.url, "--user-model", "u"]);
    project.ran(command.args(arguments).env("USER_API_KEY", USER_KEY).output().unwrap())
}

cases!(the_user_answers_until_it_ends_the_conversation {
    chat: ("chat"),
    responses: ("responses"),
    messages: ("messages"),
});

fn the_user_answers_until_it_ends_the_conversation(api: &str) {
    let project = project(json!({"agent": {"model": {"api": api}}}));
    let ran = run(&project, &Model::new(asker), &Model::new(teller), &[]);
    assert_solved(&ran, "t");
    let result = ran.result("t");
    assert_eq!((&result["turns"], &result["agent_info"]["user_turns"]), (&json!(3), &json!(2)));
}

#[test]
fn each_side_sees_only_its_own_prompt_and_key() {
    let (project, model, user) = (project(json!({})), Model::new(asker), Model::new(teller));
    let ran = run(&project, &model, &user, &[]).exits(0);
    let [to_agent, to_user] = [&model, &user].map(|it| it.requests().pop().unwrap());
    assert!(!to_agent.text.contains("secret role") && !to_user.text.contains("The policy."));
    assert_has!(to_user.prompt(), ROLE, "Note my number.");
    assert_eq!(to_agent.headers["authorization"], format!("Bearer {KEY}"));
    assert_eq!(to_user.headers["authorization"], format!("Bearer {USER_KEY}"));
    let stored = |name: &str| std::fs::read_to_string(ran.episode("t").join(name)).unwrap();
    assert!(stored("artifacts/user.jsonl").contains(ROLE) && !stored("trace.jsonl").contains(ROLE));
}

#[test]
fn the_episode_finishes_when_the_user_has_no_turns_left() {
    let (project, user) = (project(json!({})), Model::new(|_| Reply::text("Guess.")));
    let ran = run(&project, &Model::new(asker), &user, &["--set", "user.max_turns=2"]);
    assert_ends(&ran, "t", json!(0.0), json!("finished"));
    assert_eq!(user.requests().len(), 2);
}

#[test]
fn an_empty_reply_ends_the_conversation() {
    let (project, user) = (project(json!({})), Model::new(teller));
    let ran = run(&project, &Model::new(|_| Reply::text(" ")), &user, &[]);
    assert_ends(&ran, "t", json!(0.0), json!("finished"));
    assert!(user.requests().is_empty());
}

cases!(the_users_time_is_not_the_agents { own_time: (false), wall_time: (true) });

fn the_users_time_is_not_the_agents(includes_model: bool) {
    let project = project(json!({"timeout": 6, "timeout_includes_model": includes_model}));
    let user = Model::new(|it| teller(it).after(if it.number == 0 { 7.0 } else { 0.0 }));
    assert_solved(&run(&project, &Model::new(asker), &user, &[]), "t");
}

cases!(a_failure_of_the_user_is_an_error {
    wrong_key: (|| Reply::status(401, "")),
    bad_request: (|| Reply::status(400, "")),
    empty_reply: (|| Reply::text("<think>hm</think>")),
});

fn a_failure_of_the_user_is_an_error(reply: fn() -> Reply) {
    let project = project(json!({}));
    let ran = run(&project, &Model::new(asker), &Model::new(move |_| reply()), &[]).exits(3);
    assert_ends(&ran, "t", json!("user"), Value::Null);
}

#[test]
fn the_episode_is_run_again_after_the_users_error() {
    let user = Model::new(|it| if it.number < 2 { Reply::status(400, "") } else { teller(it) });
    let project = project(json!({"run": {"retries": 1}}));
    assert_solved(&run(&project, &Model::new(asker), &user, &[]), "t");
}

#[test]
fn a_message_that_the_users_server_refuses_is_withheld() {
    let user = Model::new(|request| {
        if request.text.contains("Which number?") {
            return Reply::status(400, "filtered");
        }
        teller(request)
    });
    let project = project(json!({}));
    assert_solved(&run(&project, &Model::new(asker), &user, &[]), "t");
    assert_has!(user.requests().last().unwrap().text, "could not be delivered");
}

#[test]
fn a_user_needs_an_endpoint() {
    assert_has!(project(json!({})).run(&[]).exits(2).stderr, "--user-base-url");
}

#[test]
fn an_agent_that_cannot_talk_to_a_user_refuses_the_task() {
    let (project, model) = (project(json!({})), Model::new(asker));
    let ran = run(&project, &model, &Model::new(teller), &["--agent", "terminus_2"]).exits(2);
    assert_has!(ran.stderr, "`terminus_2` agent can't talk to a user");
    assert!(model.requests().is_empty());
}

#[test]
fn an_agent_with_no_model_needs_no_user() {
    assert_eq!(project(json!({})).run(&["--agent", "noop"]).exits(0).reward("t"), Some(0.0));
}

#[test]
fn regrading_needs_no_user() {
    let project = project(json!({}));
    run(&project, &Model::new(asker), &Model::new(teller), &[]).exits(0);
    project.unirun(&["regrade", "out", "--out", "again"]).exits(0);
}

#[test]
fn a_resume_with_another_user_model_is_refused() {
    let (project, model, user) = (project(json!({})), Model::new(asker), Model::new(teller));
    run(&project, &model, &user, &[]).exits(0);
    let other = ["--user-base-url", &user.url, "--user-model", "other"];
    assert_has!(project.run_with(&model, &other).exits(2).stderr, "user");
}

#[test]
fn a_column_named_user_is_still_data() {
    let row = with(task("t", json!(["echo 42 > answer"])), json!({"user": "alice"}));
    assert_solved(&Project::local(&[row]).run(&[]), "t");
}

#[test]
fn a_session_refuses_a_task_with_a_user() {
    let project = project(json!({}));
    let service = Service::start(&project, &[]);
    let refusal = service.request("POST /v1/sessions", json!({"row": "t"}).to_string());
    assert_has!(refusal.text().unwrap(), "a session can't talk to a user");
}
