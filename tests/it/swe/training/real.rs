//! Real rows from the public file to a score, on the images of `make_images`.

use super::toy::Set;
use crate::support::providers::import_from_docker;
use crate::support::{Value, json, public_records, wants_all_instances};
use crate::swe::text;

const IMAGE: &str = "unirun-test:moto-and-pipdeptree";
/// Each row's set, file, id and image.
const IN_CI: [(Set, &str, &str, &str); 2] = [
    (Set::Gym, "swe-gym", "getmoto__moto-7365", IMAGE),
    (Set::RebenchV2, "swe-rebench-v2", "tox-dev__pipdeptree-279", IMAGE),
];
/// This one also runs if `UNIRUN_ALL_INSTANCES` is set.
const OTHER: (Set, &str, &str, &str) =
    (Set::Smith, "swe-smith", "pandas-dev__pandas.95280573.pr_53652", "unirun-test:pandas");

fn find(file: &str, id: &str) -> Value {
    let rows =
        public_records(file).into_iter().map(|record| record.get("row").unwrap_or(&record).clone());
    rows.into_iter().find(|row| row["instance_id"] == id).unwrap()
}

#[test]
#[ignore = "needs the public rows and the test images"]
fn the_gold_patch_resolves_and_no_patch_fails_the_listed_tests() {
    let other = wants_all_instances().then_some(OTHER);
    for (set, file, id, image) in IN_CI.into_iter().chain(other) {
        import_from_docker(&[image]);
        let row = find(file, id);
        for (agent, reward, failures) in
            [("oracle", 1.0, &json!([])), ("noop", 0.0, &row["FAIL_TO_PASS"])]
        {
            let project = set.project_on(image, json!({}), row.clone());
            let result = project.run(&["--agent", agent]).result(id);
            let tests = &result["info"]["eval_report"]["test_status"];
            assert_eq!(result["reward"], reward, "{result}");
            assert_eq!(&tests["FAIL_TO_PASS"]["failure"], failures, "{result}");
            assert_eq!(tests["PASS_TO_PASS"]["failure"], json!([]), "{result}");
            println!("{agent} {} {}", text(&result["task_id"]), result["seconds"]);
        }
    }
}
