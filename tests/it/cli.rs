//! Snapshots of `--help` and of common errors. `INSTA_UPDATE=always cargo test cli::` updates them.

use crate::support::*;

/// Runs `unirun` with a fixed environment, and compares its exit code and output with a snapshot.
#[track_caller]
fn assert_snapshot(name: &str, project: &Project, command_line: &str) {
    let mut command = project.command(&command_line.split_whitespace().collect::<Vec<_>>());
    command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", project.path("home"));
    // The help wraps at the terminal's width, or at `COLUMNS` when no stream is a terminal.
    command.env("COLUMNS", "100");
    let RunOutput { code, stdout, stderr, .. } = project.ran(command.output().unwrap());

    let dir = project.path("").canonicalize().unwrap();
    let output = format!(
        "$ unirun {command_line}\nexit code: {code}\n--- stdout\n{stdout}--- stderr\n{stderr}"
    );
    let output = output.replace(dir.to_str().unwrap(), "[DIR]");
    insta::with_settings!({
        filters => vec![(r"\d{4}-\d\d-\d\dT[\d:.-]+Z?", "[TIME]")],
        omit_expression => true,
        prepend_module_to_snapshot => false,
    }, {
        insta::assert_snapshot!(name, output);
    });
}

mod help {
    use super::*;

    macro_rules! help_tests {
        ($($name:ident: $command:literal,)+) => {$(
            #[test]
            fn $name() {
                let name = concat!("help_", stringify!($name));
                let command_line = concat!($command, " --help").trim_start();
                assert_snapshot(name, &Project::empty(), command_line);
            }
        )+};
    }

    help_tests! {
        top_level: "",
        run: "run",
        inspect_dataset: "inspect-dataset",
        verify_grader: "verify-grader",
        regrade: "regrade",
        prepare: "prepare",
        prepare_humaneval: "prepare humaneval",
        prepare_mbpp: "prepare mbpp",
        prepare_swe_bench: "prepare swe-bench",
        prepare_swe_bench_multilingual: "prepare swe-bench-multilingual",
        prepare_swe_rebench: "prepare swe-rebench",
        prepare_code: "prepare code",
        prepare_swe_smith: "prepare swe-smith",
        select: "select",
        serve: "serve",
        export: "export",
        report: "report",
        show: "show",
        compare: "compare",
        init: "init",
        doctor: "doctor",
        schema: "schema",
        completions: "completions",
        install_agent: "install-agent",
        images: "images",
        images_pull: "images pull",
        images_import: "images import",
        images_list: "images list",
        images_prune: "images prune",
        clean: "clean",
    }
}

mod errors {
    use super::*;

    const CONFIG: &str = "sandbox: {provider: local}\nrun: {dataset: rows.jsonl}\n";
    const RUN_NOOP: &str = "run --config config.yaml --out out --agent noop";

    /// A valid config, and a dataset with the tasks `a` and `b`.
    fn project() -> Project {
        let project = Project::empty();
        project.write("config.yaml", CONFIG);
        project.write_rows(&[task("a", json!([])), task("b", json!([]))]);
        project
    }

    fn project_with_file(name: &str, content: &str) -> Project {
        let project = project();
        project.write(name, content);
        project
    }

    /// A project with a finished run in `out`.
    fn project_with_run() -> Project {
        let project = project();
        project.unirun(&RUN_NOOP.split(' ').collect::<Vec<_>>()).exits(0);
        project
    }

    macro_rules! error_tests {
        ($($name:ident: $project:expr, $command_line:expr;)+) => {$(
            #[test]
            fn $name() {
                assert_snapshot(concat!("error_", stringify!($name)), &$project, &$command_line);
            }
        )+};
    }

    error_tests! {
        unknown_subcommand: project(), "rnu";
        unknown_flag: project(), "run --config config.yaml --sample 2";
        invalid_flag_value: project(), "run --config config.yaml --samples 0";
        no_config_flag: project(), "run";
        missing_config: project(), "run --config missing.yaml";
        invalid_yaml: project_with_file("config.yaml", "sandbox: {provider: local\n"), RUN_NOOP;
        unknown_config_key:
            project_with_file("config.yaml", &format!("{CONFIG}max_turn: 3\n")), RUN_NOOP;
        set_without_value: project(), format!("{RUN_NOOP} --set max_turns");
        set_with_wrong_type: project(), format!("{RUN_NOOP} --set sandbox.memory_mb=lots");
        missing_dataset: project(), format!("{RUN_NOOP} --dataset missing.jsonl");
        row_is_not_json: project_with_file("rows.jsonl", "{\"id\": \n"), RUN_NOOP;
        row_without_grader:
            project_with_file("rows.jsonl", r#"{"id": "a", "prompt": "Hello"}"#), RUN_NOOP;
        unknown_family:
            project_with_file("rows.jsonl", r#"{"id": "a", "name": "file_task"}"#), RUN_NOOP;
        unknown_agent: project(), "run --config config.yaml --agent raect";
        unknown_provider: project(), format!("{RUN_NOOP} --set sandbox.provider=dokcer");
        unknown_task: project(), format!("{RUN_NOOP} --task c");
        no_endpoint: project(), "run --config config.yaml --out out";
        oracle_without_solution: project(), "run --config config.yaml --out out --agent oracle";
        resume_with_changed_setting: project_with_run(), format!("{RUN_NOOP} --set timeout=7");
        hold_with_two_tasks: project(), format!("{RUN_NOOP} --hold");
        verify_grader_without_task: project(), "verify-grader --config config.yaml";
        regrade_without_run: project(), "regrade missing --out out";
        report_without_run: project(), "report missing";
        show_unknown_sample: project_with_run(), "show out a --sample 5";
        init_over_existing_config: project_with_file("unirun.yaml", ""), "init";
    }
}
