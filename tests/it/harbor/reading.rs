//! Which tasks are accepted and which are rejected, before any sandbox starts.

use super::*;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;
use unirun::internals::{Config, Flags, TaskConfig, resolve_row};

on_providers!([docker, native_image] {
    uni_agents_terminal_row_scores_one_for_its_solution_and_zero_for_nothing,
    a_task_with_windows_line_endings_runs,
    a_task_whose_verifier_needs_a_gpu_is_refused_where_there_is_none,
});

fn resolve(config: &Path, dataset: &Path, index: usize) -> TaskConfig {
    let flags = Flags { config: config.into(), ..Flags::default() };
    let config = Config::load(&flags, unirun::Registries::default()).unwrap();
    let row = unirun::internals::open_dataset(dataset).unwrap().nth(index).unwrap().unwrap();
    resolve_row(&config, row.body.parse().unwrap(), "id").unwrap().task
}

impl Suite {
    fn resolved(&self) -> TaskConfig {
        resolve(&self.0.path("config.yaml"), &self.0.path("tasks"), 0)
    }
}

/// Declares a test for each `task.toml` that is rejected, with the start of its error.
macro_rules! rejected_task_tomls {
    ($($name:ident: $toml:literal => $message:literal,)+) => {$(
        #[test]
        fn $name() {
            let ran = Suite::on(Provider::Docker, json!({})).add("t", $toml, &[], &[]).run(&[]).exits(2);
            assert_has!(ran.stderr, "1 bad row", concat!("tasks/t: task.toml: ", $message));
        }
    )+};
}

rejected_task_tomls! {
    part_of_a_gpu_is_rejected: "[environment]\ngpus = 0.5" => "`environment.gpus`",
    windows_is_rejected: "[environment]\nos = 'windows'" => "`environment.os`",
    a_server_with_no_url_is_rejected:
        "[[environment.mcp_servers]]\nname = 'a'\ncommand = 'a'" => "`environment.mcp_servers[0].url`",
    a_server_with_no_command_is_rejected:
        "[[environment.mcp_servers]]\nname = 'a'\ntransport = 'stdio'"
        => "`environment.mcp_servers[0].command`",
    a_url_with_no_scheme_is_rejected:
        "[[environment.mcp_servers]]\nname = 'a'\nurl = 'a:80/mcp'" => "`environment.mcp_servers[0].url`",
    an_unknown_transport_is_rejected:
        "[[environment.mcp_servers]]\nname = 'a'\ntransport = 'streamable_http'"
        => "`environment.mcp_servers[0].transport`: unknown value; did you mean `streamable-http`?",
    an_unlisted_host_variable_in_a_header_is_rejected:
        "[[environment.mcp_servers]]\nname = 'a'\nurl = 'http://a'\nheaders.A = 'Bearer ${OPENAI_API_KEY}'"
        => "`environment.mcp_servers[0].headers.A`: the task needs the host's `OPENAI_API_KEY`",
    a_header_with_a_line_break_is_rejected:
        "[[environment.mcp_servers]]\nname = 'a'\nurl = 'http://a'\nheaders.A = \"a\\nB: b\""
        => "`environment.mcp_servers[0].headers.A`: the value contains a line break",
    a_url_in_allowed_hosts_is_rejected:
        "[environment]\nnetwork_mode = 'allowlist'\nallowed_hosts = ['https://a.test']"
            => "`environment.allowed_hosts`: \"https://a.test\" is not a host",
    allowed_hosts_without_their_mode_are_rejected:
        "[agent]\nallowed_hosts = ['a']" => "`agent.allowed_hosts`: a list of hosts needs",
    a_collect_hook_in_an_unknown_service_is_rejected:
        "[[verifier.collect]]\ncommand = 'a'\nservice = 'db'" => "`verifier.collect[0].service`",
    an_artifact_path_with_dot_dot_is_rejected: "artifacts = ['/a/../b']" => "`artifacts[0].source`",
    an_invalid_size_is_rejected: "[environment]\nmemory = '2GB'" => "`environment.memory`",
    an_invalid_image_is_rejected:
        "[environment]\ndocker_image = 'a b'" => "`environment.docker_image`",
    an_unlisted_host_variable_is_rejected:
        "[verifier.env]\nA = '${OPENAI_API_KEY}'" => "`verifier.env.A`: the task needs the host's",
    invalid_toml_is_rejected_with_its_line: "\n[agent" => "line 2",
}

#[test]
fn a_preloaded_trajectory_is_rejected() {
    let suite = Suite::on(Provider::Docker, json!({}));
    suite.add("t", "", &[], &[("trajectory.json", "{}")]);
    assert_has!(suite.run(&[]).exits(2).stderr, "`trajectory.json`: preloaded");
}

#[test]
fn a_link_out_of_the_task_is_rejected() {
    let suite = Suite::on(Provider::Docker, json!({}));
    suite.add("t", "", &[], &[]);
    symlink(suite.0.path("config.yaml"), suite.0.path("tasks/t/tests/data")).unwrap();
    assert_has!(suite.run(&[]).exits(2).stderr, "tests/data is a link that leads out");
}

#[test]
fn a_blank_instruction_is_rejected() {
    let suite = Suite::on(Provider::Docker, json!({}));
    suite.add("t", "", &[], &[("instruction.md", "\r\n")]);
    assert_has!(suite.run_offline().exits(2).stderr, "instruction.md is blank");
}

fn error_for_row(keys: Value) -> String {
    let row = with(json!({"prompt": "a"}), keys);
    Project::new(Provider::Docker, json!({"name": "harbor"}), &[row]).run(&[]).exits(2).stderr
}

#[test]
fn a_row_cannot_name_a_host_directory() {
    assert_has!(
        error_for_row(json!({"metadata": {"task_path": "/etc"}})),
        "1: a row can't name a host directory"
    );
}

#[test]
fn a_row_cannot_list_host_variables() {
    assert_has!(
        error_for_row(json!({"host_env": ["OPENAI_API_KEY"]})),
        "1: `host_env`: a row can't set this"
    );
}

#[test]
fn a_row_cannot_name_a_dockerfile_path() {
    assert_has!(
        error_for_row(json!({"sandbox": {"dockerfile": "Dockerfile"}})),
        "`sandbox.dockerfile`: only the config file can name a path"
    );
}

#[test]
fn a_tasks_own_settings_override_the_defaults() {
    let suite = Suite::on(
        Provider::Docker,
        json!({
            "timeout": 5, "verify_timeout": 7, "timeout_multiplier": 2, "sandbox": {"cpus": 4},
        }),
    );
    let toml = "[agent]\ntimeout_sec = 900.0\n[metadata]\nlevel = 'hard'\n\
        [environment]\ndocker_image = 'a/b:1'\ncpus = 0.5\nmemory = '2G'\nallow_internet = false";
    let instruction = "<!-- harbor CANARY 1 -->\n# canary 2\n\n# Title\nA canary sings.\n";
    let files = [("instruction.md", instruction), ("environment/Dockerfile", "FROM unused")];
    let task = suite.add("t", toml, &[], &files).resolved();

    assert_eq!(task.settings.prompt.0[0]["content"], "# Title\nA canary sings.\n");
    assert_eq!(task.settings.metadata["level"], "hard");
    assert_eq!(task.settings.timeout(), Duration::from_secs(1800));
    assert_eq!(task.settings.verify_timeout(), Duration::from_secs(14));
    assert!(task.settings.max_turns() >= 1_000_000 && !task.settings.require_agent_success());
    let [spec, _] = task.specs().unwrap();
    assert_eq!((&*spec.image, spec.network.is_enabled()), ("a/b:1", false));
    assert_eq!((spec.limits.cpu_thousandths, spec.limits.memory_bytes), (500, 2 << 30));
}

#[test]
fn the_agent_and_a_separate_verifier_each_get_their_gpus() {
    let toml = "[environment]\ngpus = 1\n[verifier.environment]\ngpus = 2";
    for (config, expected) in [(json!({}), [1, 2]), (json!({"override_gpus": 0}), [0, 0])] {
        let task = Suite::on(Provider::Docker, config).add("t", toml, &[], &[]).resolved();
        assert_eq!(task.specs().unwrap().map(|spec| spec.limits.gpus), expected);
    }
}

fn a_task_whose_verifier_needs_a_gpu_is_refused_where_there_is_none(provider: Provider) {
    let suite = Suite::on(provider, json!({}));
    suite.add("t", "[verifier.environment]\ngpus = 2", &[], &[]);
    assert_has!(suite.run_offline().exits(2).stderr, "a task needs 2 GPUs");
}

#[test]
fn a_task_never_runs_on_a_provider_with_no_images() {
    let suite = Suite::on(Provider::Docker, json!({}));
    let local = ["--set", "sandbox.provider=local", "--set", "sandbox.sandbox_kwargs=null"];
    assert_has!(
        suite.add("t", "", &[], &[]).run(&local).exits(2).stderr,
        "this provider runs the host's programs"
    );
}

fn uni_agent(name: &str) -> PathBuf {
    let shared = std::env::var_os("UNIRUN_SHARED").expect("UNIRUN_SHARED is not set");
    Path::new(&shared).join("inputs/uni-agent").join(name)
}

#[test]
#[ignore = "needs the public data"]
fn uni_agents_terminal_row_resolves_over_both_of_its_configs() {
    for (config, image) in
        [("tasks.yaml", "debian:12-slim"), ("single.yaml", "mirror/debian:12-slim")]
    {
        let task = resolve(&uni_agent(config), &uni_agent("mixed.parquet"), 2);
        assert_eq!((&*task.family, &*task.agent.name), ("terminal_bench", "react"));
        assert_eq!(task.specs().unwrap()[0].image, image);
        assert_eq!(task.settings.sandbox.providers(), ["docker"]);
        assert_eq!(task.settings.sandbox.runtime_timeout.unwrap().0, Duration::from_secs(960));
        assert_eq!((task.settings.prompt.0.len(), task.settings.metadata.len()), (1, 9));
        assert_eq!(task.settings.max_turns() == 25, config == "tasks.yaml");
    }
}

fn uni_agents_terminal_row_scores_one_for_its_solution_and_zero_for_nothing(provider: Provider) {
    let (config, rows) = (uni_agent("single.yaml"), uni_agent("mixed.parquet"));
    let map = format!("sandbox.image_map.to={IMAGE}");
    for (agent, reward) in [("oracle", 1.0), ("noop", 0.0)] {
        let project = Project::empty_on(provider);
        let ran = project.unirun(&[
            "run",
            "--config",
            config.to_str().unwrap(),
            "--dataset",
            rows.to_str().unwrap(),
            "--skip-invalid",
            "--no-network",
            "--agent",
            agent,
            "--set",
            &map,
            "--set",
            &format!("sandbox.provider={}", provider.sandbox()["provider"]),
            "--out",
            "out",
        ]);
        assert_eq!(ran.exits(0).rewards(), [Some(reward)]);
    }
}

fn a_task_with_windows_line_endings_runs(provider: Provider) {
    let suite = Suite::on(provider, json!({}));
    let [instruction, test, solve] = ["# canary\nDo\nit.", CHECK, &format!("#!/bin/sh\n{SOLVE}\n")]
        .map(|text| format!("\u{feff}{}", text.replace('\n', "\r\n")));
    let files = [
        ("instruction.md", &*instruction),
        ("tests/test.sh", &test),
        ("solution/solve.sh", &solve),
    ];
    suite.add("t", "", &[], &files);
    assert_eq!(suite.resolved().settings.prompt.0[0]["content"], "Do\nit.");
    assert_rewards(&suite.run(&["--no-network", "--agent", "oracle"]).exits(0), &[("t", 1.0)]);
}
