//! The layers of a config, and the limits on what a row may set.

use crate::support::*;
use unirun::Registries;
use unirun::internals::{Config, Flags, resolve_row};

fn nested(task: Value) -> Value {
    json!({"data_source": "x", "extra_info": {"tools_kwargs": {"task": with(json!({"name": "file_tasks"}), task)}}})
}

#[test]
fn later_layers_override_earlier_ones_except_for_the_endpoint() {
    let model = Model::new(|_| Reply::text("done"));
    let config = json!({"grader": grader(GRADER), "prompt": "from the file", "agent": {
        "tools": ["submit", "finish"],
        "model": {"temperature": 0.1, "top_p": 0.1, "top_k": 1, "max_tokens_per_turn": 9, "model_name": "file"},
    }});
    let elsewhere = Model::obedient();
    let endpoint = json!({"base_url": elsewhere.url, "api_key": "row", "model_name": "row"});
    let agent = json!({"tools": [{"name": "finish", "option": null}], "sampling_params_override": {"top_k": 3}, "model": endpoint});
    let row = with(nested(json!({"agent": agent, "prompt": "inner"})), json!({"prompt": "outer"}));
    let project = Project::new(Provider::Local, config, &[row]);

    let sets =
        ["agent.model.top_p=0.2", "agent.model.top_k=2", "agent.model.max_tokens_per_turn=null"]
            .map(|set| ["--set", set]);
    let ran = project.run_with(&model, sets.as_flattened()).exits(0);
    assert_has!(
        ran.stderr,
        "rows.jsonl:1: `agent.model.base_url` is ignored",
        "the row's own `agent.model.top_k` wins over --set"
    );
    let mut sent = model.requests()[0].body.clone();
    assert_eq!(sent["tools"].take().as_array().unwrap().len(), 1);
    let messages = json!([{"role": "user", "content": "outer"}]);
    assert_eq!(
        sent,
        json!({"model": "m", "temperature": 0.1, "top_p": 0.2, "top_k": 3, "tools": null, "messages": messages})
    );
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn an_endpoint_in_a_row_does_not_replace_base_url() {
    let model = Model::obedient();
    let endpoint = json!({"base_url": model.url, "api_key": "row", "model_name": "row"});
    let row = with(task("t", json!([])), json!({"agent": {"model": endpoint}}));
    let project = Project::local(&[row]);
    let ran = project.ran(project.run_command(None, &[]).output().unwrap()).exits(2);
    assert_has!(ran.stderr, "--base-url");
    assert!(model.requests().is_empty());
}

/// Checks that a valid row with `layer` merged over it is rejected, at its line, with `problem`.
#[track_caller]
fn assert_row_rejected(layer: Value, problem: &str) {
    let project = Project::local(&[task("good", json!([])), with(task("bad", json!([])), layer)]);
    let stderr = project.run(&[]).exits(2).stderr;
    let line = stderr.lines().find(|line| line.starts_with("  rows.jsonl:2: "));
    assert_has!(line.expect(&stderr), problem);
    let ran = project.run(&["--skip-invalid"]).exits(0);
    assert_eq!(task_ids(&ran), ["good"]);
}

#[test]
fn a_misspelled_column_is_rejected() {
    assert_row_rejected(
        json!({"max_turn": 3}),
        "`max_turn`: unknown key; did you mean `max_turns`?",
    );
}

#[test]
fn a_misspelled_agent_key_is_rejected() {
    assert_row_rejected(
        nested(json!({"agent": {"max_step": 5}})),
        "`agent.max_step`: unknown key; did you mean `max_steps`?",
    );
}

#[test]
fn a_misspelled_key_in_a_nested_row_is_rejected() {
    assert_row_rejected(nested(json!({"promt": "x"})), "did you mean `prompt`?");
}

#[test]
fn a_misspelled_grader_key_is_rejected() {
    assert_row_rejected(
        json!({"grader": {"entry_point": "x"}}),
        "`grader.entry_point`: unknown key; did you mean `entrypoint`?",
    );
}

#[test]
fn a_missing_grader_entrypoint_is_rejected() {
    assert_row_rejected(
        json!({"grader": {"entrypoint": "grade.py"}}),
        "not among the grader's files",
    );
}

#[test]
fn a_boolean_turn_limit_is_rejected() {
    assert_row_rejected(json!({"max_turns": true}), "`max_turns`: expected a whole number");
}

#[test]
fn a_zero_timeout_is_rejected() {
    assert_row_rejected(json!({"timeout": 0}), "`timeout`: expected a number of seconds");
}

#[test]
fn an_alias_that_conflicts_with_its_key_is_rejected() {
    assert_row_rejected(json!({"max_turns": 3, "agent": {"max_steps": 4}}), "keep one");
}

#[test]
fn a_blank_prompt_is_rejected() {
    assert_row_rejected(json!({"prompt": " "}), "`prompt`: the prompt is missing or blank");
}

#[test]
fn a_file_outside_the_workspace_is_rejected() {
    assert_row_rejected(json!({"files": {"../x": ""}}), "must stay inside");
}

#[test]
fn an_absolute_grader_path_is_rejected() {
    assert_row_rejected(
        json!({"grader": {"files": {"/x": ""}}}),
        "`grader.files./x`: the path is absolute",
    );
}

#[test]
fn a_file_below_another_file_is_rejected() {
    assert_row_rejected(
        json!({"files": {"a": "", "a/b": ""}}),
        "is a file or link, not a directory",
    );
}

#[test]
fn a_duplicate_path_is_rejected() {
    assert_row_rejected(json!({"files": {"a": ""}, "binary_files": {"./a": ""}}), "given twice");
}

#[test]
fn invalid_base64_is_rejected() {
    assert_row_rejected(json!({"binary_files": {"a": "!"}}), "not base64");
}

#[test]
fn a_family_without_a_config_entry_is_rejected() {
    assert_row_rejected(
        nested(json!({"name": "swe"})),
        "no entry for `swe` (available: file_tasks)",
    );
}

#[test]
fn the_older_nested_format_is_rejected() {
    assert_row_rejected(json!({"tools_kwargs": {"env": {}}}), "older format");
}

#[test]
fn a_duplicate_id_is_rejected() {
    assert_row_rejected(json!({"id": "good"}), "the id `good` is also at rows.jsonl:1");
}

fn task_ids(ran: &RunOutput) -> Vec<String> {
    ran.results().iter().map(|result| result["task_id"].as_str().unwrap().into()).collect()
}

fn project_with_bad_rows() -> Project {
    let bad = (0..17).map(|index| with(task(&index.to_string(), json!([])), json!({"timeout": 0})));
    Project::local(&[task("good", json!([]))].into_iter().chain(bad).collect::<Vec<_>>())
}

#[test]
fn all_bad_rows_are_reported_before_any_episode_starts() {
    let project = project_with_bad_rows();
    let model = Model::obedient();
    let ran = project.run_with(&model, &[]).exits(2);
    for line in 2..=18 {
        assert_has!(ran.stderr, format!("\n  rows.jsonl:{line}: `timeout`"));
    }
    assert!(model.requests().is_empty());
    assert!(!project.path("out").exists());
}

#[test]
fn skip_invalid_runs_the_valid_rows() {
    let project = project_with_bad_rows();
    let ran = project.run(&["--skip-invalid"]).exits(0);
    assert_eq!(task_ids(&ran), ["good"]);
    assert_eq!(ran.result("good")["reward"], 0.0);
}

/// Checks that neither a flat nor a nested row may set `layer`.
#[track_caller]
fn assert_operator_only(layer: Value) {
    let row = with(with(task("t", json!([])), json!({"solution": {"command": "true"}})), layer);
    for row in [row.clone(), nested(row)] {
        let ran = Project::local(&[row]).run(&[]).exits(2);
        assert_has!(ran.stderr, "rows.jsonl:1: ", "a row can't");
    }
}

#[test]
fn a_row_cannot_choose_the_provider() {
    assert_operator_only(json!({"sandbox": {"provider": "docker"}}));
}

#[test]
fn a_row_cannot_add_mounts() {
    assert_operator_only(json!({"sandbox": {"mounts": [{"source": "/etc"}]}}));
}

#[test]
fn a_row_cannot_set_provider_options() {
    assert_operator_only(json!({"sandbox": {"sandbox_kwargs": {"run_args": ["--privileged"]}}}));
}

#[test]
fn a_row_cannot_set_the_image_map() {
    assert_operator_only(json!({"sandbox": {"image_map": {"from": "a", "to": "b"}}}));
}

#[test]
fn a_row_cannot_set_the_log_directory() {
    assert_operator_only(json!({"log_dir": "/tmp"}));
}

#[test]
fn a_row_cannot_set_model_retries() {
    assert_operator_only(json!({"agent": {"model": {"max_retries": 1000}}}));
}

#[test]
fn a_row_cannot_choose_the_oracle() {
    assert_operator_only(json!({"agent": {"name": "oracle"}}));
}

#[test]
fn a_row_cannot_choose_the_oracle_through_an_alias() {
    assert_operator_only(json!({"run_gold_patch": true}));
}

#[track_caller]
fn assert_config_rejected(config: &str, problem: &str) {
    let project = Project::local(&[task("t", json!([]))]);
    project.write("config.yaml", config);
    assert_has!(project.run(&[]).exits(2).stderr, problem);
}

#[test]
fn an_unknown_sandbox_key_is_reported_at_its_line() {
    assert_config_rejected(
        "name: file_tasks\nsandbox:\n  provider: local\n  memory: 512\n",
        "config.yaml:4: `sandbox.memory`: unknown key; did you mean `memory_mb`?",
    );
}

#[test]
fn an_unknown_provider_is_reported_at_its_line() {
    assert_config_rejected(
        "sandbox: {provider: dokcer}\n",
        "config.yaml:1: `sandbox.provider`: there is no sandbox provider `dokcer`; did you mean `docker`?",
    );
}

#[test]
fn a_run_option_at_the_top_level_is_reported_at_its_line() {
    assert_config_rejected(
        "\nconcurrency: 4\n",
        "config.yaml:2: `concurrency`: this key belongs under `run:`",
    );
}

#[test]
fn an_unknown_run_option_is_reported_at_its_line() {
    assert_config_rejected(
        "run:\n  sample: 4\n",
        "config.yaml:2: `run.sample`: unknown key; did you mean `samples`?",
    );
}

#[test]
fn an_error_in_a_list_of_tasks_is_reported_at_its_line() {
    assert_config_rejected(
        "tasks:\n  - name: file_tasks\n    agent:\n      tools: [shel]\n",
        "config.yaml:4: `agent.tools`",
    );
}

#[test]
fn a_duplicate_key_is_reported_at_its_line() {
    assert_config_rejected("max_turns: 1\nmax_turns: 2\n", "line 2");
}

#[test]
fn a_run_block_inside_an_entry_is_reported_at_its_line() {
    assert_config_rejected(
        "- name: file_tasks\n  run: {samples: 2}\n",
        "config.yaml:2: `run`: this block applies to the whole file",
    );
}

#[test]
fn an_invalid_family_key_is_reported_at_its_line() {
    assert_config_rejected(
        "run: {dataset: rows.jsonl}\nchecks: 3\n",
        "config.yaml:2: `checks`: expected a list",
    );
}

#[test]
fn an_error_in_set_is_attributed_to_the_flag() {
    let project = Project::local(&[task("t", json!([]))]);
    project.write("config.yaml", "");
    assert_has!(
        project.run(&["--set", "sandbox.cpu=1"]).exits(2).stderr,
        "--set `sandbox.cpu`: unknown key; did you mean `cpus`?"
    );
}

/// Runs a flat row, a nested row, and a row whose `name` is only a column.
fn run_each_row_shape(model: &Model) -> (Project, RunOutput) {
    let project = Project::empty();
    let entry = json!({
        "name": "file_tasks", "sandbox": {"provider": "local"}, "grader": grader(GRADER), "agent": {"action_timeout": 5},
        "prompt_template": [{"role": "user", "content": "{{{topic}}}"}],
    });
    project.write("config.yaml", json!([{"name": "unused", "whatever": 1}, entry]).to_string());
    project.write_rows(&[
        json!({"id": 7.0, "topic": "flat"}),
        nested(json!({"metadata": {"instance_id": "inner", "topic": "nested"}})),
        json!({"name": "only a column", "metadata": {"topic": "third"}, "agent": "noop"}),
    ]);
    let ran = project.run_with(model, &["--dataset", "rows.jsonl", "--concurrency", "1"]).exits(0);
    (project, ran)
}

#[test]
fn a_task_id_is_the_id_or_the_instance_id_or_the_row_number() {
    let (_project, ran) = run_each_row_shape(&Model::new(|_| Reply::text("done")));
    assert_eq!(task_ids(&ran), ["7", "inner", "2"]);
}

#[test]
fn a_prompt_template_is_filled_from_columns_or_metadata() {
    let model = Model::new(|_| Reply::text("done"));
    run_each_row_shape(&model);
    let mut prompts: Vec<_> =
        model.requests().iter().map(|request| request.prompt().to_string()).collect();
    prompts.sort();
    assert_eq!(prompts, ["{flat}", "{nested}"]);
}

fn project_with_five_tasks() -> Project {
    Project::local(&["a/1", "a/2", "a/3", "b[1]", "c"].map(|id| task(id, json!([]))))
}

fn selected(arguments: &[&str]) -> Vec<String> {
    let project = project_with_five_tasks();
    task_ids(&project.run(&[arguments, &["--agent", "noop"]].concat()).exits(0))
}

#[test]
fn tasks_are_selected_and_excluded_by_glob() {
    assert_eq!(
        selected(&["--task", "a*", "--task", "b[1]", "--exclude", "*2"]),
        ["a/1", "a/3", "b[1]"]
    );
}

#[test]
fn limit_selects_the_first_tasks() {
    assert_eq!(selected(&["--limit", "2"]), ["a/1", "a/2"]);
}

#[test]
fn the_shuffle_seed_determines_the_selection() {
    let shuffled = |seed| selected(&["--limit", "2", "--shuffle", seed]);
    let first = shuffled("1");
    assert_eq!(shuffled("1"), first);
    assert!(shuffled("2") != first || shuffled("3") != first);
}

#[test]
fn a_glob_that_matches_nothing_suggests_the_nearest_id() {
    let ran = project_with_five_tasks().run(&["--task", "cz"]).exits(2);
    assert_has!(ran.stderr, "leave none of the 5 tasks; the nearest id is `c`");
}

fn hosted_sandbox() -> Value {
    json!({"sandbox": {"provider": "modal", "sandbox_kwargs": {"app_name": "theirs"}}})
}

/// Checks that `entry` is rejected with a hint, and runs once `--set` names another provider.
#[track_caller]
fn assert_needs_another_provider(entry: Value) {
    let project = Project::local(&[with(task("t", json!(["echo 42 > answer"])), hosted_sandbox())]);
    project.write("config.yaml", json!([with(entry, json!({"name": "file_tasks"}))]).to_string());
    let rejected = project.run(&["--dataset", "rows.jsonl"]).exits(2);
    assert_has!(rejected.stderr, "config.yaml:1", "`--set sandbox.provider=docker`");
    let ran = project.run(&["--dataset", "rows.jsonl", "--set", "sandbox.provider=local"]).exits(0);
    assert_has!(ran.stderr, "rows.jsonl:1: `sandbox.provider` is ignored");
    assert_eq!(ran.result("t")["reward"], 1.0);
}

#[test]
fn a_hosted_provider_must_be_replaced_with_set() {
    assert_needs_another_provider(hosted_sandbox());
}

#[test]
fn a_hosted_harbor_env_must_be_replaced_with_set() {
    assert_needs_another_provider(json!({"harbor_env": "e2b"}));
}

/// Loads a config whose provider is `provider`, with `local` also registered as `modal`.
fn config_with_modal_registered(provider: &str) -> Config {
    let project = Project::empty();
    project.write("config.yaml", json!({"sandbox": {"provider": provider}}).to_string());
    let registries = Registries::default();
    let local = unirun::internals::provider_entry("local");
    let flags = Flags { config: project.path("config.yaml"), ..Flags::default() };
    Config::load(&flags, registries.with_provider("modal", local)).unwrap()
}

fn row_on_modal() -> Value {
    with(task("t", json!([])), json!({"sandbox": {"provider": "modal"}}))
}

#[test]
fn a_registered_provider_is_not_ignored_as_a_hosted_service() {
    let resolved =
        resolve_row(&config_with_modal_registered("modal"), row_on_modal(), "0").unwrap();
    assert_eq!(resolved.task.settings.sandbox.provider.0, ["modal"]);
    assert_eq!(resolved.warnings, [""; 0]);
}

#[test]
fn a_row_cannot_choose_a_registered_hosted_provider() {
    let error =
        resolve_row(&config_with_modal_registered("local"), row_on_modal(), "0").err().unwrap();
    assert_has!(error, "`sandbox.provider`: a row can't set this");
}
