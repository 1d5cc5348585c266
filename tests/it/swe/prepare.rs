use super::{as_release_4, data_file, toy};
use crate::support::{Project, RunOutput, Value, json, public_records, with};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Redirect;
use axum::routing::get;

const COMMIT: &str = "c104f840cc67f8b6eec6f759ebc8b2693d585d4a";

fn prepare(project: &Project, kind: &str, source: &str, more: &[&str]) -> RunOutput {
    project.unirun(&[&["prepare", kind, source, "--out", "made/swe.jsonl"], more].concat())
}

fn written_rows(project: &Project) -> Vec<Value> {
    let text = std::fs::read_to_string(project.path("made/swe.jsonl")).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Returns the number of rows that the generated config finds, all of which must be valid.
fn count_valid_rows(project: &Project) -> Value {
    let ran = project.unirun(&["inspect-dataset", "--config", "made/swe.yaml", "--json"]).exits(0);
    serde_json::from_str::<Value>(&ran.stdout).unwrap()["valid"].take()
}

fn prepared(kind: &str) -> Project {
    let project = Project::empty();
    project.write_rows(&[toy::row("a__b-1", &[]), toy::row("a__b-2", &[])]);
    prepare(&project, kind, "rows.jsonl", &[]).exits(0);
    project
}

const KINDS: [&str; 3] = ["swe-bench", "swe-bench-multilingual", "swe-rebench"];

#[test]
fn each_benchmark_gets_rows_and_a_config() {
    for kind in KINDS {
        assert_eq!(count_valid_rows(&prepared(kind)), 2, "{kind}");
    }
}

#[test]
fn an_existing_config_is_kept() {
    for kind in KINDS {
        let project = prepared(kind);
        project.write("made/swe.yaml", "mine");
        assert_has!(prepare(&project, kind, "rows.jsonl", &[]).exits(0).stdout, "Kept the config");
        assert_eq!(std::fs::read(project.path("made/swe.yaml")).unwrap(), b"mine");
    }
}

fn project_with_a_bad_row() -> Project {
    let project = Project::empty();
    project
        .write_rows(&[toy::row("a", &[]), with(toy::row("b", &[]), json!({"base_commit": "x"}))]);
    project
}

#[test]
fn a_bad_row_is_an_error_and_nothing_is_written() {
    let project = project_with_a_bad_row();
    let ran = prepare(&project, "swe-bench", "rows.jsonl", &[]).exits(2);
    assert_has!(ran.stderr, "rows.jsonl:2", "`base_commit`");
    assert!(!project.path("made/swe.jsonl").exists());
}

#[test]
fn skip_invalid_skips_a_bad_row() {
    let project = project_with_a_bad_row();
    prepare(&project, "swe-bench", "rows.jsonl", &["--skip-invalid"]).exits(0);
    assert_eq!(count_valid_rows(&project), 1);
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
    let task = &written_rows(&project)[0]["extra_info"]["tools_kwargs"]["task"];
    assert_eq!(task["metadata"]["eval_script"], toy::script());
}

/// Runs `prepare` against a mock Hub, which has `acme/toy@v2` and requires the token `hf_token`.
fn download(project: &Project, source: &str, split: &str, token: &str) -> RunOutput {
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
}

#[test]
fn a_private_dataset_needs_a_token() {
    assert_has!(
        download(&Project::empty(), "acme/toy@v2", "test", "").exits(2).stderr,
        "401",
        "HF_TOKEN"
    );
}

#[test]
fn an_unknown_dataset_is_an_error() {
    assert_has!(
        download(&Project::empty(), "acme/other", "test", "hf_token").exits(2).stderr,
        "404"
    );
}

#[test]
fn an_unknown_split_is_an_error_that_lists_the_files() {
    let ran = download(&Project::empty(), "acme/toy@v2", "train", "hf_token").exits(2);
    assert_has!(ran.stderr, "no split `train`", "dev-0");
}

#[test]
fn hf_token_takes_precedence_over_the_token_file() {
    let project = Project::empty();
    project.write("hf/token", "hf_token\n");
    assert_has!(download(&project, "acme/toy@v2", "test", "hf_stale").exits(2).stderr, "401");
}

#[test]
fn a_split_is_downloaded_at_one_commit_with_the_stored_token() {
    let project = Project::empty();
    project.write("hf/token", "hf_token\n");
    assert_has!(download(&project, "acme/toy@v2", "test", "").exits(0).stdout, COMMIT);
    let rows = written_rows(&project);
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
        let (project, file, rows) = (Project::empty(), data_file(name), public_records(name));
        project.write_rows(&rows.iter().cloned().map(as_release_4).collect::<Vec<_>>());
        let scripts: &[&str] = if kind == "swe-bench" { &[] } else { &["--scripts-from", &file] };
        for (source, more) in [(&*file, &[][..]), ("rows.jsonl", scripts)] {
            prepare(&project, kind, source, more).exits(0);
            assert_eq!(count_valid_rows(&project), count);
            for (written, row) in written_rows(&project).iter().zip(&rows) {
                assert_eq!(
                    written["extra_info"]["tools_kwargs"]["task"]["sandbox"]["image"],
                    row["image"]
                );
            }
        }
    }
}
