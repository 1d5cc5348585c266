//! Every way of bringing rows gives the same tasks.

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

fn gzip(text: &str) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(text.as_bytes()).unwrap();
    packer.finish().unwrap()
}

#[test]
fn every_format_reads_the_same_however_it_was_saved() {
    let (project, [a, b]) = (project(), rows());
    let lines = format!("{a}\n{b}\n");
    let cell = "\"Say é; \"\"so\"\",\nthen\"";
    project.write("clean.jsonl", &lines);
    project.write("windows.jsonl", format!("\u{feff}{a}\r\n\r\n  \r\n{b}"));
    project.write("packed.jsonl.gz", [gzip(&format!("{a}\n")), gzip(&b.to_string())].concat());
    project.write("list.json", format!("\u{feff}{:#}", json!([a, b])));
    project.write("lines.json", &lines);
    project.write("list.jsonl", json!([a, b]).to_string());
    project.write("plain.csv", format!("id,prompt,answer,max_turns\na,{cell},1,3\nb,[x],2,\n"));
    project.write("excel.CSV", format!("\u{feff}My tasks, 2027;;;\n;;;\nID; Prompt ;Answer;Max turns\na;{cell};1;3.0\n;;;\nb;[x];2\n").replace('\n', "\r\n"));
    project.write(
        "frame.tsv.gz",
        gzip(&format!("\tid\tprompt\tanswer\tmax_turns\n0\ta\t{cell}\t1\t3\n1\tb\t[x]\t2\t\n")),
    );
    project.write("parts/1.jsonl", a.to_string());
    project.write("parts/2.json", b.to_string());

    let seen = |dataset| {
        [&[][..], &["--show", "a"], &["--show", "b"]].map(|more| {
            inspect(&project, &[&["--dataset", dataset], more].concat())
                .exits(0)
                .stdout
                .replace("3.0", "3")
        })
    };
    let clean = seen("clean.jsonl");
    for dataset in [
        "windows.jsonl",
        "packed.jsonl.gz",
        "list.json",
        "lines.json",
        "list.jsonl",
        "plain.csv",
        "excel.CSV",
        "frame.tsv.gz",
        "parts/*",
    ] {
        assert_eq!(seen(dataset), clean, "{dataset}");
    }

    let mut runner =
        project.run_command(None, &["--dataset", "-"]).stdin(Stdio::piped()).spawn().unwrap();
    runner.stdin.take().unwrap().write_all(lines.as_bytes()).unwrap();
    assert_eq!(project.ran(runner.wait_with_output().unwrap()).exits(0).rewards(), [Some(1.0); 2]);
}

#[test]
fn a_damaged_file_is_refused_with_its_line_and_cause() {
    let (project, [a, _]) = (project(), rows());
    let deep = format!("{{\"metadata\": {}", "[".repeat(100_000));
    let packed = gzip(&format!("{a}\n"));
    let cases: [(&str, Vec<u8>, &str); 9] = [
        ("torn.jsonl", format!("{a}\n\n{{\"prompt\": \"x").into(), "torn.jsonl:3: not JSON"),
        ("latin.jsonl", b"{\"prompt\": \"\xe9\"}".into(), "latin.jsonl:1: the line is not UTF-8"),
        ("deep.jsonl", deep.into(), "nested over 127 deep"),
        ("cut.json", format!("[\n{a},\n").into(), "cut.json:3: the list never ends"),
        ("cut.jsonl.gz", packed[..packed.len() - 12].into(), "cut.jsonl.gz"),
        (
            "quote.csv",
            "prompt,answer\r\n\r\nx,1\r\ny,\"2\r\nz,3\r\n".into(),
            "quote.csv:4: a quote is never closed",
        ),
        ("comma.csv", "prompt,answer\nx, or y,1\n".into(), "comma.csv:2: cell 3 has no column"),
        ("twice.csv", "prompt,answer,answer\nx,1,2\n".into(), "two columns are named `answer`"),
        ("fake.parquet", "prompt".into(), "can't read fake.parquet"),
    ];
    for (name, content, cause) in cases {
        project.write(name, content);
        assert_has!(project.run(&["--dataset", name]).exits(2).stderr, cause);
    }
    assert_has!(project.run(&["--dataset", "none/*.jsonl"]).exits(2).stderr, "no file matches");
}

#[test]
fn a_dir_of_tasks_keeps_modes_and_links_and_honours_gitignore() {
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
    ["a.log", "kept.log", "build/x", ".hidden", "bytes"]
        .into_iter()
        .for_each(|name| project.write(&workspace(name), b"\xff\0"));
    std::fs::create_dir(project.path(&workspace("empty"))).unwrap();
    std::fs::set_permissions(project.path(&workspace("tool")), PermissionsExt::from_mode(0o775))
        .unwrap();
    symlink("/etc/hostname", project.path(&workspace("link"))).unwrap();

    assert_eq!(
        project.run(&["--dataset", "tasks", "--agent", "oracle"]).exits(0).rewards(),
        [Some(1.0)]
    );
    let shown = inspect(&project, &["--dataset", "tasks", "--show", "one"]).exits(0).json();
    assert_eq!(
        [&shown["prompt"]["value"], &shown["metadata.topic"]["value"]],
        ["Do it.\nNow.", "folders"]
    );

    project.write("tasks/two/task.yml", "");
    project.write("tasks/three/prompt.md", "Read the host.");
    symlink("/etc", project.path("tasks/three/workspace")).unwrap();
    assert_has!(
        inspect(&project, &["--dataset", "tasks"]).exits(2).stdout,
        "did you mean `task.yaml`?",
        "leads out of the dataset"
    );
}

#[test]
fn loaders_get_their_options_and_their_errors_surface() {
    let (project, [a, b]) = (project(), rows());
    project.write("rows.jsonl", format!("{a}\n{b}"));
    project.write("code/mine.py", "print('noise')\n\
        def load_training_dataset(path, *, default_loader, keep, suffix):\n\
        \x20   return [row | {'id': row['id'] + suffix} for row in default_loader(path)[:keep]]\n\
        def plain(path, **options):\n    assert 'default_loader' not in options\n    yield {'id': path, 'prompt': 'x', 'answer': 'y'}\n\
        def failing(path, **options):\n    yield from plain(path)\n    raise KeyError('no such split')");
    project.write("code/config.yaml", "name: answer\nagent: oracle\nrun: {loader: mine.py, loader_kwargs: {keep: 1, suffix: '-file'}}");
    let run = |arguments: &[&str]| {
        let _ = std::fs::remove_dir_all(project.path("out"));
        project
            .unirun(&[&["run", "--config", "code/config.yaml", "--out", "out"], arguments].concat())
    };
    let ids = |ran: RunOutput| {
        ran.exits(0).results().iter().map(|result| result["task_id"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(
        ids(run(&["--dataset", "rows.jsonl", "--loader-kwargs", "{keep: 2}"])),
        ["a-file", "b-file"]
    );
    assert_eq!(
        ids(run(&["--dataset", "org/name", "--loader", "code/mine.py:plain"])),
        ["org/name"]
    );
    assert_eq!(ids(run(&["--dataset", "rows.jsonl", "--loader", "tail -n 1"])), ["b"]);
    let failed =
        run(&["--dataset", "rows.jsonl", "--loader", "code/mine.py:failing", "--skip-invalid"])
            .exits(2);
    assert_has!(failed.stderr, "KeyError: 'no such split'", "failed (exit status: 1)");
    assert_has!(
        run(&["--loader", "code/mine.py:absent"]).exits(2).stderr,
        "has no function `absent`"
    );
}

#[test]
fn scripts_that_were_saved_on_windows_grade_as_clean_ones_do() {
    let project = Project::new(Provider::Local, json!({"run": {"dataset": "tasks"}}), &[]);
    let script =
        "\u{feff}#!/bin/sh\r\nif [ $(cat answer) = 42 ]\r\nthen exit 0\r\nfi\r\nexit 1\r\n";
    for (id, settings) in [("direct", ""), ("through-sh", ", command: [sh, grade.sh]")] {
        project.write(&format!("tasks/{id}/prompt.md"), r#"["echo 42 > answer"]"#);
        project.write(&format!("tasks/{id}/grader/grade.sh"), script);
        let settings = format!("grader: {{score: exit_code{settings}}}");
        project.write(&format!("tasks/{id}/task.yaml"), settings);
    }
    assert_eq!(project.run(&[]).exits(0).rewards(), [Some(1.0); 2]);

    project.write("tasks/through-sh/task.yaml", "max_turns: many");
    let shown = project.unirun(&["inspect-dataset", "--config=config.yaml", "--show=through-sh"]);
    assert_has!(shown.exits(2).stderr, "tasks/through-sh: `max_turns`");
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
    assert_eq!(ran.rewards(), [1.0, 0.5, 1.0].map(Some));
    assert_has!(ran.stderr, "hold no task: docs");
}

#[test]
fn an_incomplete_task_is_refused_and_not_skipped() {
    for part in ["workspace/a", "grader/grade.sh", "instruction.md", "Prompt.md", "tests/test.sh"] {
        let project = dir_project(&[("a/prompt.md", "[]"), (&format!("group/b/{part}"), "")]);
        assert_has!(project.run(&[]).exits(2).stderr, "1 bad row", "tasks/group/b: ");
    }
}

#[test]
fn an_unknown_key_of_task_yaml_is_named_once() {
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
fn an_answer_with_an_ambiguous_comma_is_refused_among_semicolons() {
    let project = project();
    project.write("rows.csv", "prompt;answer;scorer\nx;1,250;numeric\n");
    assert_has!(
        project.run(&["--dataset", "rows.csv"]).exits(2).stderr,
        "rows.csv:2",
        "decimal comma"
    );
    project.write("rows.csv", "prompt,answer,scorer\nx,\"1,250\",numeric\n");
    assert_eq!(project.run(&["--dataset", "rows.csv"]).exits(0).rewards(), [Some(1.0)]);
}
