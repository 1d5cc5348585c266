//! What is accepted and what is refused, before any sandbox starts.

use super::*;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;
use unirun::config::{Config, Flags, TaskConfig};

fn resolve(config: &Path, dataset: &Path, index: usize) -> TaskConfig {
    let flags = Flags { config: config.into(), ..Flags::default() };
    let config = Config::load(&flags, unirun::Registries::default()).unwrap();
    let row = unirun::dataset::open(dataset).unwrap().nth(index).unwrap().unwrap();
    config.resolve(row.body.parse().unwrap(), "id").unwrap().task
}

impl Suite {
    fn resolved(&self) -> TaskConfig {
        resolve(&self.0.path("config.yaml"), &self.0.path("tasks"), 0)
    }
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    let cases = [
        ("[[steps]]\nname = 'a'", "`steps`: multi-step"),
        ("[environment]\ngpus = 1", "`environment.gpus`: GPUs"),
        ("[environment]\nos = 'windows'", "`environment.os`"),
        ("[environment]\nskills_dir = '/s'", "`environment.skills_dir`"),
        ("[[environment.mcp_servers]]\nname = 'a'", "`environment.mcp_servers`: MCP"),
        ("[environment]\nnetwork_mode = 'allowlist'", "`environment.network_mode`: network allow"),
        ("[agent]\nallowed_hosts = ['a']", "`agent.allowed_hosts`"),
        ("[verifier]\nnetwork_mode = 'no-network'", "`verifier.network_mode`: changes of network"),
        ("[verifier.environment]\ngpus = 2", "`verifier.environment.gpus`"),
        ("[[verifier.collect]]\ncommand = 'a'\nservice = 'db'", "`verifier.collect[0].service`"),
        ("artifacts = ['/a/../b']", "`artifacts[0].source`"),
        ("[environment]\nmemory = '2GB'", "`environment.memory`"),
        ("[environment]\ndocker_image = 'a b'", "`environment.docker_image`"),
        ("[verifier.env]\nA = '${OPENAI_API_KEY}'", "`verifier.env.A`: it asks for the host's"),
        ("\n[agent", "line 2"),
    ];
    let suite = Suite::new(json!({}));
    for (index, (toml, _)) in cases.iter().enumerate() {
        suite.add(&format!("case{index}"), toml, &[], &[]);
    }
    suite.add("compose", "", &[], &[("environment/docker-compose.yaml", "services: {}")]);
    suite.add("history", "", &[], &[("trajectory.json", "{}")]);
    suite.add("link", "", &[], &[]);
    symlink(suite.0.path("config.yaml"), suite.0.path("tasks/link/tests/data")).unwrap();

    let ran = suite.run(&[]).exits(2);
    for (index, (_, named)) in cases.iter().enumerate() {
        assert_has!(ran.stderr, format!("tasks/case{index}: task.toml: {named}"));
    }
    assert_has!(
        ran.stderr,
        "18 bad rows",
        "`environment/docker-compose.yaml`: Compose",
        "trajectory.json: preloaded",
        "tests/data is a link that leads out"
    );
}

#[test]
fn a_row_chooses_no_host_dir_or_variable() {
    let rows = [
        json!({"prompt": "a", "metadata": {"task_path": "/etc"}}),
        json!({"prompt": "a", "host_env": ["OPENAI_API_KEY"]}),
        json!({"prompt": "a", "sandbox": {"dockerfile": "Dockerfile"}}),
    ];
    let project = Project::new(Provider::Docker, json!({"name": "harbor"}), &rows);
    assert_has!(
        project.run(&[]).exits(2).stderr,
        "1: a row can't name a folder of the host",
        "2: `host_env`: a row can't set this",
        "3: `sandbox.dockerfile`: only the config file can name a path"
    );
}

#[test]
fn a_tasks_own_settings_beat_the_defaults_and_turns_have_no_cap() {
    let suite = Suite::new(json!({
        "timeout": 5, "verify_timeout": 7, "timeout_multiplier": 2, "sandbox": {"cpus": 4},
    }));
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
    assert_eq!((&*spec.image, spec.network), ("a/b:1", false));
    assert_eq!((spec.limits.cpu_thousandths, spec.limits.memory_bytes), (500, 2 << 30));
}

#[test]
fn a_task_never_runs_on_a_provider_with_no_images() {
    let suite = Suite::new(json!({}));
    let local = ["--set", "sandbox.provider=local", "--set", "sandbox.sandbox_kwargs=null"];
    assert_has!(
        suite.add("t", "", &[], &[]).run(&local).exits(2).stderr,
        "it runs the host's programs"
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

#[test]
#[ignore = "needs Docker and the public data"]
fn uni_agents_terminal_row_scores_one_for_its_solution_and_zero_for_nothing() {
    let (config, rows) = (uni_agent("single.yaml"), uni_agent("mixed.parquet"));
    let map = format!("sandbox.image_map.to={IMAGE}");
    for (agent, reward) in [("oracle", 1.0), ("noop", 0.0)] {
        let project = Project::empty();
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
            "--out",
            "out",
        ]);
        assert_eq!(ran.exits(0).rewards(), [Some(reward)]);
    }
}

#[test]
#[ignore = "needs Docker"]
fn a_task_that_was_saved_on_windows_is_the_same_task() {
    let suite = Suite::new(json!({}));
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
    suite.add("t", "", &[], &[("instruction.md", "\r\n")]);
    assert_has!(suite.run_offline().exits(2).stderr, "instruction.md is blank");
}
