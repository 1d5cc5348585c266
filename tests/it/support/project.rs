//! A temporary directory with a config and a dataset, in which the binary runs.

use super::{Model, Provider, with};
use serde_json::{Value, json};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

pub const KEY: &str = "sk-the-operators-secret";

pub struct Project {
    dir: tempfile::TempDir,
    pub image_store: PathBuf,
}

impl Project {
    pub fn empty() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self { image_store: dir.path().join("image-store"), dir }
    }

    /// An empty project in which the provider has the test images.
    pub fn empty_on(provider: Provider) -> Self {
        let mut project = Self::empty();
        if provider == Provider::NativeImage {
            project.image_store = super::providers::image_store();
        }
        project
    }

    /// Writes `config.yaml`, with `config` merged over the provider's settings, and `rows.jsonl`.
    pub fn new(provider: Provider, config: Value, rows: &[Value]) -> Self {
        let project = Self::empty_on(provider);
        let mut sandbox = provider.sandbox();
        sandbox["labels"] = json!({"unirun-test": project.path("").display().to_string()});
        let base = json!({"sandbox": sandbox, "run": {"dataset": "rows.jsonl", "attempt_dir": "attempts", "retries": 0}});
        project.write("config.yaml", with(base, config).to_string());
        project.write_rows(rows);
        project
    }

    pub fn local(rows: &[Value]) -> Self {
        Self::new(Provider::Local, json!({}), rows)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn write_rows(&self, rows: &[Value]) {
        self.write("rows.jsonl", rows.iter().map(|row| format!("{row}\n")).collect::<String>());
    }

    /// The ids of this project's containers, in any state.
    pub fn containers(&self) -> Vec<String> {
        let filter = format!("label=unirun-test={}", self.path("").display());
        super::providers::docker(&["ps", "-aq", "--filter", &filter])
            .lines()
            .map(String::from)
            .collect()
    }

    /// This project's pods, in any state and namespace.
    pub fn pods(&self) -> Vec<Value> {
        let mut pods = super::providers::kubernetes_objects("pods");
        let own = self.path("").display().to_string();
        pods.retain(|pod| pod["metadata"]["annotations"]["unirun-test"] == own);
        pods
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        // Under emulation, tests share it so that each image is probed only once.
        let state = std::env::var_os("UNIRUN_TEST_STATE").unwrap_or(self.path("state").into());
        let mut command = Command::new(super::providers::binary());
        command
            .args(arguments)
            .current_dir(self.path(""))
            .env("OPENAI_API_KEY", KEY)
            .env("XDG_STATE_HOME", state)
            .env("UNIRUN_IMAGE_STORE", &self.image_store)
            .env_remove("OPENAI_BASE_URL");
        // Never use the developer's own cluster.
        command
            .env("KUBECONFIG", super::providers::kubeconfig())
            .env_remove("KUBERNETES_SERVICE_HOST");
        // A version manager's shims are slow, and need the real home directory.
        command.env("PATH", "/usr/local/bin:/usr/bin:/bin");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// `unirun run` on the config, into `out`.
    pub fn run_command(&self, model: Option<&Model>, arguments: &[&str]) -> Command {
        let mut command = self.command(&["run", "--config", "config.yaml", "--out", "out"]);
        command
            .args(model.iter().flat_map(|model| ["--base-url", &model.url, "--model", "m"]))
            .args(arguments);
        command
    }

    pub fn unirun(&self, arguments: &[&str]) -> RunOutput {
        self.ran(self.command(arguments).output().unwrap())
    }

    pub fn run_with(&self, model: &Model, arguments: &[&str]) -> RunOutput {
        self.ran(self.run_command(Some(model), arguments).output().unwrap())
    }

    /// Runs with `Model::obedient`.
    pub fn run(&self, arguments: &[&str]) -> RunOutput {
        self.run_with(&Model::obedient(), arguments)
    }

    pub fn ran(&self, output: Output) -> RunOutput {
        RunOutput {
            code: output.status.code().unwrap_or(-1),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
            out: self.path("out"),
        }
    }
}

#[derive(Debug)]
pub struct RunOutput {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    pub out: PathBuf,
}

pub fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

impl RunOutput {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    pub fn results(&self) -> Vec<Value> {
        let text = fs::read_to_string(self.out.join("results.jsonl")).unwrap();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn result(&self, id: &str) -> Value {
        read_json(&self.episode(id).join("result.json"))
    }

    /// The reward of a task's first sample, or `None` for an error.
    pub fn reward(&self, id: &str) -> Option<f64> {
        self.result(id).get("reward").map(|reward| reward.as_f64().unwrap())
    }

    /// All rewards in the dataset's order, with `None` for an error.
    pub fn rewards(&self) -> Vec<Option<f64>> {
        self.results()
            .iter()
            .map(|result| result.get("reward").map(|reward| reward.as_f64().unwrap()))
            .collect()
    }

    /// Standard output, as JSON.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    pub fn summary(&self) -> Value {
        read_json(&self.out.join("summary.json"))
    }

    pub fn episode(&self, id: &str) -> PathBuf {
        unirun::internals::episode_dir(&self.out, id, 0)
    }

    /// The tool results that the model received, in order.
    pub fn observations(&self, id: &str) -> Vec<String> {
        let last = unirun::internals::read_trace(&self.episode(id).join("trace.jsonl"))
            .unwrap()
            .last()
            .unwrap()
            .unwrap();
        let request: Value = serde_json::from_str(&last.request).unwrap();
        let answers = request["messages"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|message| message["role"] == "tool");
        answers
            .map(|message| {
                message["content"].as_str().unwrap().strip_prefix("Observation:\n").unwrap().into()
            })
            .collect()
    }
}

/// The observation of a successful command with this output.
pub fn printed(stdout: &str) -> String {
    format!("[exit code: 0]\n[stdout]\n{stdout}")
}

/// `prefix`, followed by the runner's command, with its directory and variables.
pub fn wrapped(prefix: &[&str], runner: &Command) -> Command {
    let mut command = Command::new(prefix[0]);
    command.args(&prefix[1..]).arg(runner.get_program()).args(runner.get_args());
    command.current_dir(runner.get_current_dir().unwrap());
    command.envs(runner.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command
}

/// Runs the runner where it can't see any cgroup, so that its sandboxes' limits are polled.
pub fn without_cgroups(runner: Command) -> Command {
    let hide = r#"mount -t tmpfs hidden /sys/fs/cgroup && exec "$@""#;
    if rustix::process::geteuid().is_root() {
        return wrapped(&["unshare", "--mount", "sh", "-c", hide, "-"], &runner);
    }
    let prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", hide, "-"];
    wrapped(&[&prefix[..], &["unshare", "--map-user=1234", "--map-group=1234"]].concat(), &runner)
}
