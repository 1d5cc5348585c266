//! Dataset formats, task directories and loaders.

use crate::support::*;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Stdio;

fn project() -> Project {
    let project = Project::empty();
    project.write(
        "config.yaml",
        "\u{feff}# saved on Windows\r\nname: answer\r\n\r\nagent: oracle\r\n",
    );
    project
}

fn rows() -> [Value; 2] {
    [
        json!({"id": "a", "prompt": "Say é; \"so\",\nthen", "answer": "1", "max_turns": 3}),
        json!({"id": "b", "prompt": "[x]", "answer": "2"}),
    ]
}

fn inspect(project: &Project, arguments: &[&str]) -> RunOutput {
    project.unirun(&[&["inspect-dataset", "--config", "config.yaml", "--json"], arguments].concat())
}

fn rewards_by_id(ran: &RunOutput) -> Value {
    let entry =
        |result: Value| (result["task_id"].as_str().unwrap().to_string(), result["reward"].clone());
    ran.results().into_iter().map(entry).collect()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// The first row's prompt as a CSV cell.
const QUOTED_PROMPT: &str = "\"Say é; \"\"so\"\",\nthen\"";

fn json_lines() -> String {
    let [a, b] = rows();
    format!("{a}\n{b}\n")
}

/// Checks that `dataset` gives the same tasks as `rows()` in plain JSON Lines.
#[track_caller]
fn assert_same_tasks(project: &Project, dataset: &str) {
    project.write("clean.jsonl", json_lines());
    for show in [&[][..], &["--show", "a"], &["--show", "b"]] {
        let describe = |dataset| {
            let ran = inspect(project, &[&["--dataset", dataset], show].concat()).exits(0);
            ran.stdout.replace("3.0", "3")
        };
        assert_eq!(describe(dataset), describe("clean.jsonl"));
    }
}

#[track_caller]
fn assert_readable(name: &str, content: impl AsRef<[u8]>) {
    let project = project();
    project.write(name, content);
    assert_same_tasks(&project, name);
}

#[test]
fn jsonl_may_have_a_bom_crlf_and_blank_lines() {
    let [a, b] = rows();
    assert_readable("windows.jsonl", format!("\u{feff}{a}\r\n\r\n  \r\n{b}"));
}

#[test]
fn gzip_may_have_several_members() {
    let [a, b] = rows();
    assert_readable("packed.jsonl.gz", [gzip(&format!("{a}\n")), gzip(&b.to_string())].concat());
}

#[test]
fn a_json_file_may_hold_a_list() {
    assert_readable("list.json", format!("\u{feff}{:#}", json!(rows())));
}

#[test]
fn a_json_file_may_hold_lines() {
    assert_readable("lines.json", json_lines());
}

#[test]
fn a_jsonl_file_may_hold_a_list() {
    assert_readable("list.jsonl", json!(rows()).to_string());
}

#[test]
fn plain_csv_is_read() {
    assert_readable(
        "plain.csv",
        format!("id,prompt,answer,max_turns\na,{QUOTED_PROMPT},1,3\nb,[x],2,\n"),
    );
}

#[test]
fn spreadsheet_csv_with_a_title_and_semicolons_is_read() {
    assert_readable("excel.CSV", format!("\u{feff}My tasks, 2027;;;\n;;;\nID; Prompt ;Answer;Max turns\na;{QUOTED_PROMPT};1;3.0\n;;;\nb;[x];2\n").replace('\n', "\r\n"));
}

#[test]
fn gzipped_tsv_with_an_index_column_is_read() {
    assert_readable(
        "frame.tsv.gz",
        gzip(&format!(
            "\tid\tprompt\tanswer\tmax_turns\n0\ta\t{QUOTED_PROMPT}\t1\t3\n1\tb\t[x]\t2\t\n"
        )),
    );
}

#[test]
fn a_glob_reads_its_files_in_order() {
    let project = project();
    let [a, b] = rows();
    project.write("parts/1.jsonl", a.to_string());
    project.write("parts/2.json", b.to_string());
    assert_same_tasks(&project, "parts/*");
}

#[test]
fn rows_are_read_from_stdin() {
    let project = project();
    let mut runner =
        project.run_command(None, &["--dataset", "-"]).stdin(Stdio::piped()).spawn().unwrap();
    runner.stdin.take().unwrap().write_all(json_lines().as_bytes()).unwrap();
    let ran = project.ran(runner.wait_with_output().unwrap()).exits(0);
    assert_eq!(rewards_by_id(&ran), json!({"a": 1.0, "b": 1.0}));
}

#[track_caller]
fn assert_file_rejected(name: &str, content: impl AsRef<[u8]>, cause: &str) {
    let project = project();
    project.write(name, content);
    assert_has!(project.run(&["--dataset", name]).exits(2).stderr, cause);
}

#[test]
fn a_truncated_line_is_rejected() {
    assert_file_rejected(
        "torn.jsonl",
        format!("{}\n\n{{\"prompt\": \"x", rows()[0]),
        "torn.jsonl:3: not JSON",
    );
}

#[test]
fn a_line_that_is_not_utf8_is_rejected() {
    assert_file_rejected(
        "latin.jsonl",
        b"{\"prompt\": \"\xe9\"}",
        "latin.jsonl:1: the line is not UTF-8",
    );
}

#[test]
fn a_deeply_nested_row_is_rejected() {
    assert_file_rejected(
        "deep.jsonl",
        format!("{{\"metadata\": {}", "[".repeat(100_000)),
        "nested over 127 deep",
    );
}

#[test]
fn a_truncated_json_list_is_rejected() {
    assert_file_rejected(
        "cut.json",
        format!("[\n{},\n", rows()[0]),
        "cut.json:3: the list never ends",
    );
}

#[test]
fn an_unclosed_csv_quote_is_rejected() {
    assert_file_rejected(
        "quote.csv",
        "prompt,answer\r\n\r\nx,1\r\ny,\"2\r\nz,3\r\n",
        "quote.csv:4: a quote is never closed",
    );
}

#[test]
fn an_extra_csv_cell_is_rejected() {
    assert_file_rejected(
        "comma.csv",
        "prompt,answer\nx, or y,1\n",
        "comma.csv:2: cell 3 has no column",
    );
}

#[test]
fn a_duplicate_csv_column_is_rejected() {
    assert_file_rejected(
        "twice.csv",
        "prompt,answer,answer\nx,1,2\n",
        "two columns are named `answer`",
    );
}

#[test]
fn an_invalid_parquet_file_is_rejected() {
    assert_file_rejected("fake.parquet", "prompt", "can't read fake.parquet");
}

#[test]
fn a_truncated_gzip_file_is_rejected() {
    let packed = gzip(&format!("{}\n", rows()[0]));
    assert_file_rejected("cut.jsonl.gz", &packed[..packed.len() - 12], "cut.jsonl.gz");
}

#[test]
fn a_glob_without_matches_is_rejected() {
    assert_has!(project().run(&["--dataset", "none/*.jsonl"]).exits(2).stderr, "no file matches");
}

/// A dataset with the task `one`, whose grader checks the files in its workspace.
fn project_with_varied_files() -> Project {
    let project = Project::local(&[]);
    let check = "#!/bin/sh\nset -ex\n. \"$UNIRUN_GRADER/shared.sh\"\n[ $origin = task ]; ./tool; [ $(readlink link) = /etc/hostname ]; [ -d empty ]\n\
                 [ ! -e a.log ]; [ ! -e build ]; [ -e kept.log ]; [ -e .hidden ]; [ $(wc -c < bytes) = 2 ]; [ $(cat answer) = 42 ]";
    for (name, content) in [
        (".gitignore", "tasks\n"),
        ("tasks/.gitignore", "*.log\nscratch\n"),
        ("tasks/scratch/prompt.md", "ignored"),
        ("tasks/README.md", "not a task"),
        ("tasks/grader/grade.sh", check),
        ("tasks/grader/shared.sh", "origin=dataset"),
        ("tasks/one/grader/shared.sh", "origin=task"),
        ("tasks/one/prompt.md", "\u{feff}Do it.\r\nNow.\r\n"),
        ("tasks/one/task.yaml", "grader: {score: exit_code}\ntopic: folders"),
        ("tasks/one/workspace/.gitignore", "build/\n!kept.log"),
        ("tasks/one/workspace/tool", "#!/bin/sh"),
        ("tasks/one/solution/answer", "42"),
    ] {
        project.write(name, content);
    }
    let workspace = |name| format!("tasks/one/workspace/{name}");
    for name in ["a.log", "kept.log", "build/x", ".hidden", "bytes"] {
        project.write(&workspace(name), b"\xff\0");
    }
    std::fs::create_dir(project.path(&workspace("empty"))).unwrap();
    std::fs::set_permissions(project.path(&workspace("tool")), PermissionsExt::from_mode(0o775))
        .unwrap();
    symlink("/etc/hostname", project.path(&workspace("link"))).unwrap();

    project
}

#[test]
fn a_task_directory_keeps_modes_and_links_and_honours_gitignore() {
    let project = project_with_varied_files();
    let ran = project.run(&["--dataset", "tasks", "--agent", "oracle"]).exits(0);
    assert_eq!(rewards_by_id(&ran), json!({"one": 1.0}));
}

#[test]
fn prompt_md_and_task_yaml_become_the_tasks_settings() {
    let project = project_with_varied_files();
    let shown = inspect(&project, &["--dataset", "tasks", "--show", "one"]).exits(0).json();
    assert_eq!(
        [&shown["prompt"]["value"], &shown["metadata.topic"]["value"]],
        ["Do it.\nNow.", "folders"]
    );
}

#[test]
fn a_misspelled_task_file_is_rejected() {
    let project = dir_project(&[("a/task.yml", "")]);
    assert_has!(inspect(&project, &[]).exits(2).stdout, "did you mean `task.yaml`?");
}

#[test]
fn a_workspace_linked_from_outside_the_dataset_is_rejected() {
    let project = dir_project(&[("a/prompt.md", "Read the host.")]);
    project.write("outside/secret", "");
    symlink(project.path("outside"), project.path("tasks/a/workspace")).unwrap();
    assert_has!(inspect(&project, &[]).exits(2).stdout, "leads out of the dataset");
}

fn project_with_loader() -> Project {
    let project = project();
    project.write("rows.jsonl", json_lines());
    project.write("code/mine.py", "print('noise')\n\
        def load_training_dataset(path, *, default_loader, keep, suffix):\n\
        \x20   return [row | {'id': row['id'] + suffix} for row in default_loader(path)[:keep]]\n\
        def plain(path, **options):\n    assert 'default_loader' not in options\n    yield {'id': path, 'prompt': 'x', 'answer': 'y'}\n\
        def failing(path, **options):\n    yield from plain(path)\n    raise KeyError('no such split')");
    project.write("code/config.yaml", "name: answer\nagent: oracle\nrun: {loader: mine.py, loader_kwargs: {keep: 1, suffix: '-file'}}");
    project
}

fn run_loader(project: &Project, arguments: &[&str]) -> RunOutput {
    project.unirun(&[&["run", "--config", "code/config.yaml", "--out", "out"], arguments].concat())
}

fn loaded_ids(arguments: &[&str]) -> Vec<Value> {
    let project = project_with_loader();
    let results = run_loader(&project, arguments).exits(0).results();
    results.iter().map(|result| result["task_id"].clone()).collect()
}

#[test]
fn loader_kwargs_are_merged_over_the_configs() {
    assert_eq!(
        loaded_ids(&["--dataset", "rows.jsonl", "--loader-kwargs", "{keep: 2}"]),
        ["a-file", "b-file"]
    );
}

#[test]
fn a_named_loader_function_gets_the_dataset_name() {
    assert_eq!(
        loaded_ids(&["--dataset", "org/name", "--loader", "code/mine.py:plain"]),
        ["org/name"]
    );
}

#[test]
fn a_command_can_be_a_loader() {
    assert_eq!(loaded_ids(&["--dataset", "rows.jsonl", "--loader", "tail -n 1"]), ["b"]);
}

#[test]
fn a_failing_loader_stops_the_run_even_with_skip_invalid() {
    let arguments =
        ["--dataset", "rows.jsonl", "--loader", "code/mine.py:failing", "--skip-invalid"];
    let ran = run_loader(&project_with_loader(), &arguments).exits(2);
    assert_has!(ran.stderr, "KeyError: 'no such split'", "failed (exit status: 1)");
}

#[test]
fn a_missing_loader_function_is_reported() {
    let ran = run_loader(&project_with_loader(), &["--loader", "code/mine.py:absent"]).exits(2);
    assert_has!(ran.stderr, "has no function `absent`");
}

#[test]
fn grader_scripts_may_have_a_bom_and_crlf() {
    let project = Project::new(Provider::Local, json!({"run": {"dataset": "tasks"}}), &[]);
    let script =
        "\u{feff}#!/bin/sh\r\nif [ $(cat answer) = 42 ]\r\nthen exit 0\r\nfi\r\nexit 1\r\n";
    for (id, settings) in [("direct", ""), ("through-sh", ", command: [sh, grade.sh]")] {
        project.write(&format!("tasks/{id}/prompt.md"), r#"["echo 42 > answer"]"#);
        project.write(&format!("tasks/{id}/grader/grade.sh"), script);
        let settings = format!("grader: {{score: exit_code{settings}}}");
        project.write(&format!("tasks/{id}/task.yaml"), settings);
    }
    let ran = project.run(&[]).exits(0);
    assert_eq!(rewards_by_id(&ran), json!({"direct": 1.0, "through-sh": 1.0}));
}

#[test]
fn showing_an_invalid_task_reports_its_error() {
    let project = dir_project(&[
        ("a/prompt.md", "[]"),
        ("b/prompt.md", "[]"),
        ("b/task.yaml", "max_turns: many"),
    ]);
    let shown = project.unirun(&["inspect-dataset", "--config=config.yaml", "--show=b"]);
    assert_has!(shown.exits(2).stderr, "tasks/b: `max_turns`");
}

fn dir_project(files: &[(&str, &str)]) -> Project {
    let project = Project::new(Provider::Local, json!({"run": {"dataset": "tasks"}}), &[]);
    project.write("tasks/grader/grade.sh", "#!/bin/sh\necho '{\"reward\": 1}'");
    for (name, content) in files {
        project.write(&format!("tasks/{name}"), content);
    }
    project
}

#[test]
fn nested_tasks_are_found_and_other_dirs_are_skipped() {
    let project = dir_project(&[
        ("easy/one/prompt.md", "[]"),
        ("hard/grader/grade.sh", "#!/bin/sh\necho '{\"reward\": 0.5}'"),
        ("hard/one/prompt.md", "[]"),
        ("top/prompt.md", "[]"),
        ("top/workspace/sample/prompt.md", "not a task"),
        ("docs/notes.md", ""),
    ]);
    symlink("..", project.path("tasks/docs/loop")).unwrap();
    let ran = project.run(&[]).exits(0);
    let ids: Vec<_> = ran.results().iter().map(|result| result["task_id"].clone()).collect();
    assert_eq!(ids, ["easy/one", "hard/one", "top"]);
    assert_eq!(rewards_by_id(&ran), json!({"easy/one": 1.0, "hard/one": 0.5, "top": 1.0}));
    assert_has!(ran.stderr, "hold no task: docs");
}

#[test]
fn an_incomplete_task_is_rejected_and_not_skipped() {
    for part in ["workspace/a", "grader/grade.sh", "instruction.md", "Prompt.md", "tests/test.sh"] {
        let project = dir_project(&[("a/prompt.md", "[]"), (&format!("group/b/{part}"), "")]);
        assert_has!(project.run(&[]).exits(2).stderr, "1 bad row", "tasks/group/b: ");
    }
}

#[test]
fn an_unknown_key_in_task_yaml_is_reported_once() {
    let settings =
        "prompt: '[]'\nname: file_tasks\nmax_turns: 2\ncharts: [postgres]\nmetadata: {a: b}";
    let project = dir_project(&[("a/task.yaml", settings), ("b/task.yaml", settings)]);
    let stderr = project.run(&[]).exits(0).stderr;
    assert_has!(stderr, "tasks/a/task.yaml: `charts` is not a setting");
    assert_eq!(stderr.matches("is not a setting").count(), 1);
}

#[test]
fn a_label_is_found_under_any_spelling_of_its_header() {
    let project = project();
    project
        .write("rows.csv", "Prompt,Answer,Category,DIFFICULTY,Data Source\nx,1,sums,easy,mine\n");
    let ran = project.run(&["--dataset", "rows.csv"]).exits(0);
    let labels = json!({"category": "sums", "difficulty": "easy", "data_source": "mine"});
    assert_eq!(ran.result("0")["labels"], labels);
}

#[test]
fn an_ambiguous_comma_is_rejected_in_csv_with_semicolons() {
    let project = project();
    project.write("rows.csv", "prompt;answer;scorer\nx;1,250;numeric\n");
    assert_has!(
        project.run(&["--dataset", "rows.csv"]).exits(2).stderr,
        "rows.csv:2",
        "decimal comma"
    );
}

#[test]
fn a_thousands_separator_is_accepted_in_csv_with_commas() {
    let project = project();
    project.write("rows.csv", "prompt,answer,scorer\nx,\"1,250\",numeric\n");
    let ran = project.run(&["--dataset", "rows.csv"]).exits(0);
    assert_eq!(rewards_by_id(&ran), json!({"0": 1.0}));
}
