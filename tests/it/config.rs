//! The layers of a config, and what a row may not do.

use crate::support::*;

fn nested(task: Value) -> Value {
    json!({"data_source": "x", "extra_info": {"tools_kwargs": {"task": with(json!({"name": "file_tasks"}), task)}}})
}

#[test]
fn later_layers_win_and_the_endpoint_is_the_operators() {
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

    let no_url = project.ran(project.run_command(None, &[]).output().unwrap()).exits(2);
    assert_has!(no_url.stderr, "--base-url");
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
fn every_bad_row_is_named_before_anything_starts() {
    let cases = [
        (json!({"max_turn": 3}), "`max_turn`: unknown key; did you mean `max_turns`?"),
        (
            nested(json!({"agent": {"max_step": 5}})),
            "`agent.max_step`: unknown key; did you mean `max_steps`?",
        ),
        (nested(json!({"promt": "x"})), "did you mean `prompt`?"),
        (
            json!({"grader": {"entry_point": "x"}}),
            "`grader.entry_point`: unknown key; did you mean `entrypoint`?",
        ),
        (json!({"grader": {"entrypoint": "grade.py"}}), "not among the grader's files"),
        (json!({"max_turns": true}), "`max_turns`: expected a whole number"),
        (json!({"timeout": 0}), "`timeout`: expected a number of seconds"),
        (json!({"max_turns": 3, "agent": {"max_steps": 4}}), "keep one"),
        (json!({"prompt": " "}), "`prompt`: it is missing or blank"),
        (json!({"files": {"../x": ""}}), "must stay inside"),
        (json!({"grader": {"files": {"/x": ""}}}), "`grader.files./x`: the path is absolute"),
        (json!({"files": {"a": "", "a/b": ""}}), "can't hold it"),
        (json!({"files": {"a": ""}, "binary_files": {"./a": ""}}), "given twice"),
        (json!({"binary_files": {"a": "!"}}), "not base64"),
        (nested(json!({"name": "swe"})), "no entry for `swe` (available: file_tasks)"),
        (json!({"tools_kwargs": {"env": {}}}), "older format"),
        (json!({"id": "good"}), "the id `good` is also at rows.jsonl:1"),
    ];
    let rows = cases
        .iter()
        .enumerate()
        .map(|(index, (row, _))| with(task(&index.to_string(), json!([])), row.clone()));
    let project =
        Project::local(&[task("good", json!([]))].into_iter().chain(rows).collect::<Vec<_>>());
    let model = Model::obedient();
    let ran = project.run_with(&model, &[]).exits(2);
    for (index, (_, problem)) in cases.iter().enumerate() {
        let line = ran
            .stderr
            .lines()
            .find(|line| line.starts_with(&format!("  rows.jsonl:{}: ", index + 2)));
        assert_has!(line.unwrap_or(&ran.stderr), *problem);
    }
    assert!(model.requests().is_empty() && !project.path("out").exists());
    assert_eq!(project.run(&["--skip-invalid"]).exits(0).rewards(), [Some(0.0)]);
}

#[test]
fn a_row_has_no_say_over_the_operators_machine() {
    let cases = [
        json!({"sandbox": {"provider": "docker"}}),
        json!({"sandbox": {"mounts": [{"source": "/etc"}]}}),
        json!({"sandbox": {"sandbox_kwargs": {"run_args": ["--privileged"]}}}),
        json!({"sandbox": {"image_map": {"from": "a", "to": "b"}}}),
        json!({"log_dir": "/tmp"}),
        json!({"agent": {"model": {"max_retries": 1000}}}),
        json!({"agent": {"name": "oracle"}}),
        json!({"run_gold_patch": true}),
    ];
    for case in cases {
        let row = with(with(task("t", json!([])), json!({"solution": {"command": "true"}})), case);
        for row in [row.clone(), nested(row)] {
            assert_has!(
                Project::local(&[row]).run(&[]).exits(2).stderr,
                "rows.jsonl:1: ",
                "a row can't"
            );
        }
    }
}

#[test]
fn a_fault_in_the_config_names_its_line() {
    let project = Project::local(&[task("t", json!([]))]);
    for (text, problem) in [
        (
            "name: file_tasks\nsandbox:\n  provider: local\n  memory: 512\n",
            "config.yaml:4: `sandbox.memory`: unknown key; did you mean `memory_mb`?",
        ),
        (
            "sandbox: {provider: dokcer}\n",
            "config.yaml:1: `sandbox.provider`: there is no sandbox provider `dokcer`; did you mean `docker`?",
        ),
        ("\nconcurrency: 4\n", "config.yaml:2: `concurrency`: it belongs under `run:`"),
        (
            "run:\n  sample: 4\n",
            "config.yaml:2: `run.sample`: unknown key; did you mean `samples`?",
        ),
        (
            "tasks:\n  - name: file_tasks\n    agent:\n      tools: [shel]\n",
            "config.yaml:4: `agent.tools`",
        ),
        ("max_turns: 1\nmax_turns: 2\n", "line 2"),
        (
            "- name: file_tasks\n  run: {samples: 2}\n",
            "config.yaml:2: `run`: it is for the whole file",
        ),
        ("run: {dataset: rows.jsonl}\nchecks: 3\n", "config.yaml:2: `checks`: expected a list"),
    ] {
        project.write("config.yaml", text);
        assert_has!(project.run(&[]).exits(2).stderr, problem);
    }
    project.write("config.yaml", "");
    assert_has!(
        project.run(&["--set", "sandbox.cpu=1"]).exits(2).stderr,
        "--set `sandbox.cpu`: unknown key; did you mean `cpus`?"
    );
}

#[test]
fn ids_metadata_and_templates_come_from_the_row() {
    let model = Model::new(|_| Reply::text("done"));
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
    let ran = project.run_with(&model, &["--dataset", "rows.jsonl", "--concurrency", "1"]).exits(0);
    assert_eq!(
        ran.results().iter().map(|result| &result["task_id"]).collect::<Vec<_>>(),
        ["7", "inner", "2"]
    );
    let mut prompts: Vec<_> =
        model.requests().iter().map(|request| request.prompt().to_string()).collect();
    prompts.sort();
    assert_eq!(prompts, ["{flat}", "{nested}"]);
}

#[test]
fn tasks_are_chosen_by_glob_limit_and_seed() {
    let rows: Vec<_> = ["a/1", "a/2", "a/3", "b[1]", "c"].map(|id| task(id, json!([]))).into();
    let chosen = |arguments: &[&str]| {
        let project = Project::local(&rows);
        let results = project.run(&[arguments, &["--agent", "noop"]].concat()).exits(0).results();
        results
            .iter()
            .map(|result| result["task_id"].as_str().unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(chosen(&["--task", "a*", "--task", "b[1]", "--exclude", "*2"]), "a/1 a/3 b[1]");
    assert_eq!(chosen(&["--limit", "2"]), "a/1 a/2");
    let shuffled = ["1", "1", "2", "3"].map(|seed| chosen(&["--limit", "2", "--shuffle", seed]));
    assert!(shuffled[0] == shuffled[1] && shuffled.iter().any(|choice| *choice != shuffled[0]));
    assert_has!(
        Project::local(&rows).run(&["--task", "cz"]).exits(2).stderr,
        "leave none of the 5 tasks; the nearest id is `c`"
    );
}

#[test]
fn a_hosted_provider_is_answered_with_the_flag_that_runs_the_config() {
    let hosted = json!({"provider": "modal", "sandbox_kwargs": {"app_name": "theirs"}});
    let row = with(task("t", json!(["echo 42 > answer"])), json!({"sandbox": hosted}));
    for entry in [json!({"sandbox": hosted}), json!({"harbor_env": "e2b"})] {
        let project = Project::local(std::slice::from_ref(&row));
        project
            .write("config.yaml", json!([with(entry, json!({"name": "file_tasks"}))]).to_string());
        let refused = project.run(&["--dataset", "rows.jsonl"]).exits(2);
        assert_has!(refused.stderr, "config.yaml:1", "`--set sandbox.provider=docker`");
        let ran = project.run(&["--dataset", "rows.jsonl", "--set", "sandbox.provider=local"]);
        assert_has!(ran.stderr, "rows.jsonl:1: `sandbox.provider` is ignored");
        assert_eq!(ran.exits(0).rewards(), [Some(1.0)]);
    }
}
