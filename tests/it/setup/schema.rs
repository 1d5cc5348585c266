//! `schema`, checked with Python's jsonschema and against unirun's own validation.

use super::pages;
use crate::support::*;
use std::process::Command;
use std::sync::Arc;
use unirun::Registries;
use unirun::agent::{Agent, AgentContext, AgentEntry};
use unirun::base::outcome::{AgentResult, Failure, StopReason};
use unirun::base::typed::Invalid;
use unirun::internals::parse_yaml;
use unirun::internals::{Config, Flags, resolve_row};
use unirun::sandbox::{Host, ProviderConfig, ProviderEntry};
use unirun::task::{Family, Task, TaskSettings};

const VALIDATE: &str = "
import json, sys, jsonschema
schema, configs = json.load(open(sys.argv[1]))
jsonschema.Draft7Validator.check_schema(schema)
errors = jsonschema.Draft7Validator(schema).iter_errors
best = [jsonschema.exceptions.best_match(errors(config)) for config in configs]
print(json.dumps([error and error.message for error in best]))
";

/// The validation error of each config, if any.
fn validation_errors(schema: &Value, configs: &[Value]) -> Vec<Option<String>> {
    let project = Project::empty();
    project.write("cases.json", json!([schema, configs]).to_string());
    let python = format!("{}/jsonschema/bin/python", std::env::var("UNIRUN_TOOLS").unwrap());
    let ran = Command::new(python).args(["-c", VALIDATE]).arg(project.path("cases.json")).output();
    serde_json::from_value(project.ran(ran.unwrap()).exits(0).json()).unwrap()
}

fn printed_schema() -> Value {
    Project::empty().unirun(&["schema"]).exits(0).json()
}

fn assert_accepts(schema: &Value, configs: &[Value]) {
    for (config, error) in configs.iter().zip(validation_errors(schema, configs)) {
        assert_eq!(error, None, "{config}");
    }
}

fn read_all(patterns: &[&str]) -> Vec<Value> {
    let paths = patterns.iter().flat_map(|pattern| glob::glob(pattern).unwrap());
    paths
        .map(|path| parse_yaml(&std::fs::read_to_string(path.unwrap()).unwrap()).unwrap())
        .collect()
}

fn parsed(texts: &[&str]) -> Vec<Value> {
    texts.iter().map(|text| parse_yaml(text).unwrap()).collect()
}

#[test]
#[ignore = "needs jsonschema and the sample inputs"]
fn the_schema_accepts_every_bundled_and_documented_config() {
    let project = Project::empty();
    project.unirun(&["init"]).exits(0);
    let schema = project::read_json(&project.path("unirun.schema.json"));
    assert_eq!(schema, printed_schema());
    let starter = project.path("unirun.yaml").display().to_string();
    let mut configs = read_all(&["configs/*.yaml", &shared("inputs/*/*.yaml"), &starter]);
    assert!(configs.len() >= 14);
    for page in pages::all() {
        // The others are Kubernetes manifests and Compose files.
        let is_config =
            |text: &&str| !text.contains("apiVersion:") && !text.starts_with("services:");
        let blocks = page.blocks("yaml").into_iter().filter(is_config);
        configs.extend(parsed(&blocks.collect::<Vec<_>>()));
    }
    assert_accepts(&schema, &configs);
}

/// Whether unirun accepts a config, with a minimal row.
fn unirun_accepts(config: &Value) -> bool {
    let project = Project::empty();
    project.write("config.yaml", config.to_string());
    project.write("score.py", "");
    project.write("Dockerfile", "FROM python");
    let flags = Flags { config: project.path("config.yaml"), ..Flags::default() };
    let row = match config["name"].as_str() {
        Some("answer") => json!({"prompt": "p", "answer": "a"}),
        _ => {
            json!({"prompt": "p", "grader": {"command": ["true"]}, "solution": {"command": "true"}})
        }
    };
    Config::load(&flags, Registries::default())
        .is_ok_and(|config| resolve_row(&config, row, "0").is_ok())
}

#[test]
#[ignore = "needs jsonschema"]
fn the_schema_and_unirun_accept_the_same_valid_configs() {
    let good = parsed(&[
        "",
        "{sandbox: null, agent: null, run: null, max_turns: null, grading: null}",
        "{agent: oracle, eval_timeout: '30', max_turns: 3.0, harbor_env: docker, run_gold_patch: true}",
        "agent: {max_steps: 3, run_timeout: 0.5, sampling_params_override: {top_k: 4}, name: null}",
        "agent: {tools: [submit, {name: shell, env_vars: {A: 1, B: null}}, {name: finish}]}",
        "agent: {model: {base_url: u, headers: {X: y}, api: null, price: {input: '1', output: 2}}}",
        "sandbox: {provider: [native, docker], sandbox_kwargs: {pull_policy: never}, env: null}",
        "sandbox: {dockerfile: Dockerfile, image_map: {from: a, to: b}, mounts: [{source: /opt}]}",
        "{grader: {score: exit_code}, prompt: [{role: user, content: x}], files: {a: b, c: null}}",
        "{name: answer, scorer: 'score.py:score'}",
        "{name: answer, scorer: token_f1}",
        "agent: {name: command, command: [sh], files: {a: score.py}, env: {A: b}}",
        "agent: {name: claude_code, program: claude, extra_env: {A: b}, step_limit: 3}",
        "{tasks: [{name: file_tasks}, {name: swe_bench, setup: x}], run: {task: a, exclude: [b]}}",
    ]);
    assert_accepts(&printed_schema(), &good);
    for config in &good {
        assert!(unirun_accepts(config), "{config}");
    }
}

#[test]
#[ignore = "needs jsonschema"]
fn the_schema_and_unirun_reject_the_same_invalid_configs() {
    let bad = parsed(&[
        "max_turn: 3",
        "max_turns: 0",
        "max_turns: many",
        "name: file_task",
        "concurrency: 4",
        "run: {sample: 4}",
        "grading: inplace",
        "grader: {scor: json}",
        "scorer: exact",
        "{name: answer, scorer: exakt}",
        "agent: reakt",
        "agent: {name: command, command: sh}",
        "agent: {name: codex, extra_arg: []}",
        "agent: {name: oracle, tools: [submit]}",
        "agent: {tools: [shel]}",
        "agent: {tools: [{name: shell, timeout: 3}]}",
        "agent: {model: {temprature: 1}}",
        "sandbox: {provider: dokcer}",
        "sandbox: {memory: 512}",
        "sandbox: {sandbox_kwargs: {pull_polcy: never}}",
        "sandbox: {provider: local, sandbox_kwargs: {pull_policy: never}}",
        "{tasks: [{name: file_tasks}], max_turns: 3}",
        "[{name: file_tasks, run: {}}]",
        "[{name: file_tasks, max_turn: 3}]",
        "[]",
    ]);
    let schema = printed_schema();
    for (config, error) in bad.iter().zip(validation_errors(&schema, &bad)) {
        assert!(error.is_some() && !unirun_accepts(config), "{config}: {error:?}");
    }
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct CustomFamily {
    word: String,
}

impl Family for CustomFamily {
    fn build(self, _: &mut TaskSettings) -> Result<Box<dyn Task>, Invalid> {
        Err(Invalid::new("word", self.word))
    }
}

/// A schema with the names that the examples register, and a described family, `typed`.
fn custom_schema() -> Value {
    let mut registries = Registries::default().with_described_family::<CustomFamily>("typed");
    for name in ["reverse", "sort", "prints"] {
        registries = registries.with_family::<CustomFamily>(name);
    }
    registries = registries.with_agent("command_first", AgentEntry::of::<CustomAgent>());
    registries.with_provider("wrapper", ProviderEntry::of::<CustomProvider>()).schema().to_value()
}

#[derive(serde::Deserialize)]
struct CustomAgent {
    first_command: String,
}

#[unirun::async_trait]
impl Agent for CustomAgent {
    async fn run(&self, _: AgentContext<'_>) -> Result<AgentResult, Failure> {
        let output = self.first_command.clone();
        Ok(AgentResult { output, ..AgentResult::new(StopReason::Finished) })
    }
}

#[derive(serde::Deserialize)]
struct CustomProvider {}

#[unirun::async_trait]
impl ProviderConfig for CustomProvider {
    async fn open(&self, _: &Host) -> anyhow::Result<Arc<dyn unirun::sandbox::Provider>> {
        anyhow::bail!("only the schema of this provider is used")
    }
}

fn custom_schema_accepts(config: &str) -> bool {
    validation_errors(&custom_schema(), &parsed(&[config]))[0].is_none()
}

#[test]
#[ignore = "needs jsonschema"]
fn the_schema_accepts_the_configs_of_the_examples() {
    assert_accepts(&custom_schema(), &read_all(&["examples/*.yaml"]));
}

#[test]
#[ignore = "needs jsonschema"]
fn the_schema_checks_only_the_key_names_of_a_custom_family() {
    assert!(custom_schema_accepts("{name: sort, word: 1}"));
    assert!(!custom_schema_accepts("{name: sort, wrod: a}"));
}

#[test]
#[ignore = "needs jsonschema"]
fn the_schema_checks_the_types_of_a_described_family() {
    assert!(custom_schema_accepts("{name: typed, word: a}"));
    assert!(!custom_schema_accepts("{name: typed, word: 1}"));
}
