//! Real instances from the public file to a score, on the images of `make_images`.

use super::{as_release_4, text};
use crate::support::providers::import_from_docker;
use crate::support::{Project, Provider, Value, json, public_records, wants_all_instances};

on_providers!([docker_writable, native_image] {
    the_gold_patch_resolves_and_no_patch_fails,
});

const IN_CI: [&str; 2] = ["django__django-16485", "pallets__flask-4992"];
/// These also run if `UNIRUN_ALL_INSTANCES` is set.
const OTHERS: [&str; 6] = [
    "django__django-16527",
    "django__django-16595",
    "pytest-dev__pytest-10051",
    "pytest-dev__pytest-10081",
    "sympy__sympy-24066",
    "sympy__sympy-24443",
];

fn the_gold_patch_resolves_and_no_patch_fails(provider: Provider) {
    let others = OTHERS.into_iter().filter(|_| wants_all_instances());
    let public = [public_records("swe-bench-verified"), public_records("swe-bench-lite")].concat();
    let find = |id| public.iter().find(|row| row["instance_id"] == id).unwrap().clone();
    let rows: Vec<_> = IN_CI.into_iter().chain(others).map(find).collect();
    let release_4: Vec<_> = rows.iter().cloned().map(as_release_4).collect();

    let mut runs = vec![("oracle", &rows), ("noop", &rows)];
    if provider == Provider::NativeImage {
        let image = |row: &Value| text(&row["image"]).replace("swebench/", "unirun-test/");
        import_from_docker(&rows.iter().map(image).collect::<Vec<_>>());
    } else {
        // The generated script is the same on every provider.
        runs.push(("oracle", &release_4));
    }
    for (agent, rows) in runs {
        let project = Project::empty_on(provider);
        project.write_rows(rows);
        project.unirun(&["prepare", "swe-bench", "rows.jsonl", "--out", "config.jsonl"]).exits(0);
        let sandbox = json!({
            "provider": provider.sandbox()["provider"],
            "image_map": {"from": "swebench/**", "to": "unirun-test/**"},
            "sandbox_kwargs": {"pull_policy": "never"},
        });
        let arguments = ["--agent", agent, "--no-network", "--set", &format!("sandbox={sandbox}")];
        let results =
            project.ran(project.run_command(None, &arguments).output().unwrap()).exits(0).results();
        assert_eq!(results.len(), rows.len());
        for result in results {
            let tests = &result["info"]["eval_report"]["test_status"];
            let failures = ["FAIL_TO_PASS", "PASS_TO_PASS"]
                .map(|list| tests[list]["failure"].as_array().map(Vec::len));
            let expected = if agent == "oracle" { (1.0, 0) } else { (0.0, 1) };
            assert_eq!(
                (&result["reward"], failures),
                (&json!(expected.0), [Some(expected.1), Some(0)]),
                "{result}"
            );
            println!("{agent} {} {}", text(&result["task_id"]), result["seconds"]);
        }
    }
}
