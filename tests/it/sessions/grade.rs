//! `POST /v1/grade`.

use super::*;

const PATCH: &str = "--- a/answer\n+++ b/answer\n@@ -1 +1 @@\n-7\n+42\n";

on_providers!([local, native, native_image, docker, kubernetes] { each_item_gets_its_reward });
on_providers!([docker_writable] { a_patch_in_an_image_that_cannot_apply_one_is_an_error });

fn each_item_gets_its_reward(provider: Provider) {
    let (service, _project) = serve(provider, json!({}), &[]);
    let broken = json!({"id": "t", "grader": grader("#!/bin/sh\nexit 1")});
    let items = json!([
        {"row": "t", "files": {"answer": "42"}},
        {"row": "t", "files": {"answer": "41"}},
        {"row": "t", "answer": "\0"},
        {"row": broken, "files": {"answer": "42"}},
    ]);
    let results = post(&service, "grade", json!({"items": items})).results();
    assert_eq!(column(&results, "prompt_index"), json!([0, 1, 2, 3]));
    assert_eq!(column(&results, "reward"), json!([1.0, 0.5, 0.0, null]));
    assert_eq!(
        (&results[3]["valid"], &results[3]["error"]["kind"]),
        (&json!(false), &json!("grader"))
    );
}

#[test]
fn a_patch_applies_to_a_workspace_that_is_no_repository() {
    let (service, _project) = serve(Provider::Local, json!({"files": {"answer": "7\n"}}), &[]);
    assert_eq!(grade_item(&service, json!({"row": "t", "patch": PATCH}))["reward"], 1.0);
    let rejected = grade_item(&service, json!({"row": "t", "patch": "not a patch"}));
    assert_eq!((&rejected["reward"], &rejected["stop_reason"]), (&json!(0.0), &json!("failed")));
    assert_has!(rejected["agent_info"]["rejected"], "the patch does not apply");
}

#[test]
fn a_path_outside_the_workspace_scores_zero_and_spares_the_batch() {
    let (service, _project) = serve(Provider::Local, json!({}), &[]);
    let result = grade_item(&service, json!({"row": "t", "files": {"../up": ""}}));
    assert_eq!((&result["reward"], &result["stop_reason"]), (&json!(0.0), &json!("failed")));
    assert_has!(result["agent_info"]["rejected"], "`files.../up`: the path contains `..`");
}

fn a_patch_in_an_image_that_cannot_apply_one_is_an_error(provider: Provider) {
    let config = json!({"files": {"answer": "7\n"}, "setup": "rm -f /usr/bin/git /usr/bin/patch"});
    let (service, _project) = serve(provider, config, &[]);
    let result = grade_item(&service, json!({"row": "t", "patch": PATCH}));
    assert_has!(result["error"]["message"], "a patch needs git or patch");
}

#[test]
fn one_bad_item_rejects_the_request() {
    let (service, project) = serve(Provider::Local, json!({}), &["--capacity", "2"]);
    let request = |items: &[Value]| post(&service, "grade", json!({"items": items}));
    let good = json!({"row": "t"});
    for (item, why) in [
        (json!({"row": "other"}), "items[1]: the dataset has no task `other`"),
        (json!({"row": "t", "answr": ""}), "did you mean `answer`"),
        (json!({"answer": ""}), "`row` is missing"),
    ] {
        assert_has!(request(&[good.clone(), item]).fails(400, "bad_request"), why);
    }
    assert_has!(request(&[]).has_status(400), "`items`: the list is empty");
    request(&vec![good; 3]).fails(413, "too_large");
    assert_eq!(std::fs::read_dir(project.path("out")).unwrap().count(), 0);
}
