//! Images that the editor shows to the model.

use super::wire::{Said, history, results};
use super::*;
use crate::support::model::Request;

/// A PNG file of one pixel, in base64.
pub const PIXEL: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==";

/// Runs `first`, views `a.png` this many times, and writes the answer.
fn viewer(first: &'static str, views: usize) -> impl Fn(&Request) -> Reply + Send + Sync {
    move |request| {
        let call = match results(request) {
            0 => ("shell", json!({"command": first})),
            count if count <= views => {
                ("str_replace_editor", json!({"command": "view", "path": "/workspace/a.png"}))
            }
            count if count == views + 1 => ("shell", json!({"command": "echo 42 > answer"})),
            _ => ("submit", json!({})),
        };
        Said("on it", Some(call)).to(request)
    }
}

fn run(model: &Model, settings: Value) -> (RunOutput, Project) {
    let row = with(task("t", json!([])), json!({"binary_files": {"a.png": PIXEL}}));
    let project = Project::new(Provider::Local, json!({"agent": {"model": settings}}), &[row]);
    (project.run_with(model, &[]), project)
}

fn data_url() -> String {
    format!("data:image/png;base64,{PIXEL}")
}

cases!(the_image_is_sent_and_exported {
    chat: ("chat", "/content/1/image_url/url", &data_url()),
    responses: ("responses", "/content/1/image_url", &data_url()),
    messages: ("messages", "/content/0/content/1/source/data", PIXEL),
});

fn the_image_is_sent_and_exported(api: &str, place: &str, expected: &str) {
    let model = Model::new(viewer("true", 1));
    let (ran, project) = run(&model, json!({"api": api}));
    assert_solved(&ran, "t");
    let requests = model.requests();
    let last = history(&requests[2]).last().unwrap();
    assert_eq!((&last["role"], last.pointer(place)), (&json!("user"), Some(&json!(expected))));
    assert_eq!(requests[3].text.matches(PIXEL).count(), 1);

    let stored = |name: &str| std::fs::read_to_string(ran.episode("t").join(name)).unwrap();
    assert_eq!(stored("trace.jsonl").matches(PIXEL).count(), 1);
    assert_has!(stored("trajectory.json"), "a.png is an image");
    assert!(!stored("trajectory.json").contains(PIXEL));
    assert_has!(project.unirun(&["export", "out", "--format", "chat"]).exits(0).stdout, data_url());
}

cases!(a_server_that_refuses_images_costs_no_reward {
    bad_request: ("chat", 400, "this is not a multimodal model"),
    not_found: ("chat", 404, "no endpoint of this model supports image input"),
    too_large: ("messages", 413, "the request is too large"),
    server_error: ("responses", 500, "image input is not supported"),
});

fn a_server_that_refuses_images_costs_no_reward(api: &str, status: u16, message: &'static str) {
    let view = viewer("true", 1);
    let model = Model::new(move |request| {
        if request.text.contains(PIXEL) {
            return Reply::status(status, json!({"error": {"message": message}}));
        }
        view(request)
    });
    assert_solved(&run(&model, json!({"api": api, "max_retries": 0})).0, "t");
    assert_has!(model.requests().last().unwrap().text, "not shown: the model's server refused");
}

#[test]
fn an_outage_after_an_image_is_still_an_error() {
    let view = viewer("true", 1);
    let model = Model::new(move |it| if it.number < 2 { view(it) } else { Reply::status(500, "") });
    assert_ends(&run(&model, json!({"max_retries": 0})).0, "t", json!("model"), Value::Null);
}

#[test]
fn images_can_be_turned_off() {
    let model = Model::new(viewer("true", 1));
    assert_solved(&run(&model, json!({"images": false})).0, "t");
    assert!(model.requests().iter().all(|request| !request.text.contains(PIXEL)));
    assert_has!(model.requests()[2].text, "not shown");
}

#[test]
fn a_large_image_is_not_sent() {
    let model = Model::new(viewer(
        "{ cat a.png; head -c 4000000 /dev/zero; cat a.png; } > b; mv b a.png",
        1,
    ));
    assert_solved(&run(&model, json!({})).0, "t");
    assert_has!(model.requests()[2].text, "too large to show");
    assert!(model.requests()[2].text.len() < 10_000);
}

#[test]
fn a_conversation_holds_a_limited_amount_of_images() {
    let model = Model::new(viewer(
        "{ cat a.png; head -c 3000000 /dev/zero; cat a.png; } > b; mv b a.png",
        5,
    ));
    assert_solved(&run(&model, json!({})).0, "t");
    let last = model.requests().pop().unwrap().text;
    assert_eq!((last.matches("data:image/png").count(), last.matches("not shown").count()), (4, 1));
}
