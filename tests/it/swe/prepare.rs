use super::{as_release_4, data, data_file, toy};
use crate::support::{Project, RunOutput, Value, json, with};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Redirect;
use axum::routing::get;

const COMMIT: &str = "c104f840cc67f8b6eec6f759ebc8b2693d585d4a";

fn prepare(project: &Project, kind: &str, source: &str, more: &[&str]) -> RunOutput {
    project.unirun(&[&["prepare", kind, source, "--out", "made/swe.jsonl"], more].concat())
}

fn made(project: &Project) -> Vec<Value> {
    let text = std::fs::read_to_string(project.path("made/swe.jsonl")).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// How many rows the config beside them has, all of which are valid.
fn inspected(project: &Project) -> Value {
    let ran = project.unirun(&["inspect-dataset", "--config", "made/swe.yaml", "--json"]).exits(0);
    serde_json::from_str::<Value>(&ran.stdout).unwrap()["valid"].take()
}

#[test]
fn each_benchmark_gets_rows_and_a_config_that_is_then_kept() {
    for kind in ["swe-bench", "swe-bench-multilingual", "swe-rebench"] {
        let project = Project::empty();
        project.write_rows(&[toy::row("a__b-1", &[]), toy::row("a__b-2", &[])]);
        prepare(&project, kind, "rows.jsonl", &[]).exits(0);
        assert_eq!(inspected(&project), 2);
        project.write("made/swe.yaml", "mine");
        assert_has!(prepare(&project, kind, "rows.jsonl", &[]).exits(0).stdout, "Kept the config");
        assert_eq!(std::fs::read(project.path("made/swe.yaml")).unwrap(), b"mine");
    }
}

#[test]
fn a_bad_row_stops_it_unless_skipped() {
    let project = Project::empty();
    project
        .write_rows(&[toy::row("a", &[]), with(toy::row("b", &[]), json!({"base_commit": "x"}))]);
    let refused = prepare(&project, "swe-bench", "rows.jsonl", &[]).exits(2);
    assert_has!(refused.stderr, "rows.jsonl:2", "`base_commit`");
    assert!(!project.path("made/swe.jsonl").exists());
    prepare(&project, "swe-bench", "rows.jsonl", &["--skip-invalid"]).exits(0);
    assert_eq!(inspected(&project), 1);
}

#[test]
fn uni_agents_multilingual_rows_get_their_scripts() {
    let project = Project::empty();
    let task =
        json!({"name": "swe_bench_multilingual", "metadata": as_release_4(toy::row("a", &[]))});
    project.write("old.jsonl", json!({"extra_info": {"tools_kwargs": {"task": task}}}).to_string());
    project.write_rows(&[toy::row("a", &[])]);
    prepare(&project, "swe-bench-multilingual", "old.jsonl", &["--scripts-from", "rows.jsonl"])
        .exits(0);
    let task = &made(&project)[0]["extra_info"]["tools_kwargs"]["task"];
    assert_eq!(task["metadata"]["eval_script"], toy::script());
}

#[test]
fn a_name_is_fetched_from_the_hub_at_one_revision() {
    let files = [
        "README.md",
        "data/dev-0.jsonl",
        "data/test-1.jsonl",
        "data/test-0.jsonl",
        "data/tests.jsonl",
    ];
    let listing = json!({"sha": COMMIT, "siblings": files.map(|name| json!({"rfilename": name}))});
    let describe = move |headers: HeaderMap| async move {
        let is_known = headers.get("authorization").is_some_and(|it| it == "Bearer hf_token");
        is_known.then(|| listing.to_string()).ok_or(StatusCode::UNAUTHORIZED)
    };
    let name = |path: axum::extract::Path<String>| path.0;
    let routes = axum::Router::new()
        .route("/api/datasets/acme/toy/revision/v2", get(describe))
        .route(
            &format!("/datasets/acme/toy/resolve/{COMMIT}/data/{{name}}"),
            get(async move |path| Redirect::temporary(&format!("/store/{}", name(path)))),
        )
        .route("/store/{name}", get(async move |path| toy::row(&name(path), &[]).to_string()));
    let server = tokio::runtime::Runtime::new().unwrap();
    let listener = server.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    server.spawn(axum::serve(listener, routes).into_future());

    let project = Project::empty();
    let fetch = |source, split, token| {
        let mut command = project.command(&[
            "prepare",
            "swe-bench",
            source,
            "--out",
            "made/swe.jsonl",
            "--split",
            split,
        ]);
        command.envs([("HF_ENDPOINT", &*endpoint), ("HF_TOKEN", token), ("NO_PROXY", "*")]);
        command.env("HF_HOME", project.path("hf")).env_remove("HF_TOKEN_PATH");
        project.ran(command.output().unwrap())
    };
    assert_has!(fetch("acme/toy@v2", "test", "").exits(2).stderr, "401", "HF_TOKEN");
    assert_has!(fetch("acme/other", "test", "hf_token").exits(2).stderr, "404");
    assert_has!(
        fetch("acme/toy@v2", "train", "hf_token").exits(2).stderr,
        "no split `train`",
        "dev-0"
    );
    project.write("hf/token", "hf_token\n");
    assert_has!(fetch("acme/toy@v2", "test", "hf_stale").exits(2).stderr, "401");
    assert_has!(fetch("acme/toy@v2", "test", "").exits(0).stdout, COMMIT);
    let rows = made(&project);
    let ids: Vec<_> = rows
        .iter()
        .map(|row| &row["extra_info"]["tools_kwargs"]["task"]["metadata"]["instance_id"])
        .collect();
    assert_eq!(ids, ["test-0.jsonl", "test-1.jsonl"]);
    assert_eq!(
        (&rows[0]["data_source"], &rows[0]["extra_info"]["revision"]),
        (&json!("acme/toy"), &json!(COMMIT))
    );
}

#[test]
#[ignore = "needs the public rows"]
fn every_public_row_prepares_in_both_forms() {
    for (kind, name, count) in [
        ("swe-bench", "swe-bench-verified", 500),
        ("swe-bench", "swe-bench-lite", 300),
        ("swe-bench-multilingual", "swe-bench-multilingual", 300),
    ] {
        let (project, file, rows) = (Project::empty(), data_file(name), data(name));
        project.write_rows(&rows.iter().cloned().map(as_release_4).collect::<Vec<_>>());
        let scripts: &[&str] = if kind == "swe-bench" { &[] } else { &["--scripts-from", &file] };
        for (source, more) in [(&*file, &[][..]), ("rows.jsonl", scripts)] {
            prepare(&project, kind, source, more).exits(0);
            assert_eq!(inspected(&project), count);
            for (made, row) in made(&project).iter().zip(&rows) {
                assert_eq!(
                    made["extra_info"]["tools_kwargs"]["task"]["sandbox"]["image"],
                    row["image"]
                );
            }
        }
    }
}
