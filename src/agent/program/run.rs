//! Runs an agent's program behind the proxy, and stores its output and logs.

use crate::agent::traits::AgentContext;
use crate::base::outcome::{AgentResult, ErrorKind, Failure, StopReason};
use crate::base::text;
use crate::files::{Destination, MemorySink, Selection};
use crate::model::proxy::{Proxy, ProxyReport};
use crate::model::{ModelConfig, NO_TURN_CAP, PROMPT_TOO_LONG, prompt_text};
use crate::sandbox::{Entry, Exec, ExecLimits, Files, Mount, Output, SandboxError, unless_refused};
use crate::tools::{Extensions, McpServer};
use serde_json::{Value, json};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// No timeout: the proxy enforces it, because only the proxy knows how much time was the agent's.
const LIMITS: ExecLimits =
    ExecLimits { timeout: Duration::from_secs(1 << 31), output_bytes: 8 << 20 };
const MAX_LOG_BYTES: u64 = 64 << 20;
const MAX_OUTPUT_CHARS: usize = 64_000;
const TAIL_CHARS: usize = 2000;
/// The exit codes of a shell that could not start a program.
const NOT_STARTED: [i32; 2] = [126, 127];

/// The details of an episode that are needed to launch a program.
pub struct LaunchContext<'a> {
    /// The proxy's URL, without `/v1`.
    pub origin: String,
    pub token: &'a str,
    pub model: &'a str,
    pub settings: Option<&'a ModelConfig>,
    pub max_turns: Option<u32>,
    /// Whether the program's logs hold a session from an earlier step, which it should continue.
    pub resumes: bool,
    /// The agent's own directory, outside the workspace.
    pub home: PathBuf,
    pub workspace: &'a Path,
    pub extensions: &'a Extensions,
    messages: &'a [Value],
}

#[derive(Default)]
pub struct Launch {
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    pub stdin: String,
    /// Files to create in the agent's directory.
    pub files: Files,
    /// The subdirectory that has the agent's logs. The default is `logs`.
    pub logs: Option<&'static str>,
}

pub struct ProgramOutput {
    pub output: Output,
    pub report: ProxyReport,
}

impl LaunchContext<'_> {
    pub fn base_url(&self) -> String {
        format!("{}/v1", self.origin)
    }

    pub fn path(&self, name: &str) -> String {
        self.home.join(name).display().to_string()
    }

    fn join_messages(&self, is_included: impl Fn(&Value) -> bool) -> String {
        prompt_text(self.messages.iter().filter(|message| is_included(message)))
    }

    pub fn prompt(&self) -> String {
        self.join_messages(|_| true)
    }

    /// Returns the text of the system messages, and the text of the other messages.
    pub fn split_prompt(&self) -> [String; 2] {
        let is_system =
            |message: &Value| matches!(message["role"].as_str(), Some("system" | "developer"));
        [self.join_messages(is_system), self.join_messages(|message| !is_system(message))]
    }

    /// Returns an `mcpServers` config, in which `extra` is added to each server's entry.
    pub fn mcp_config(&self, extra: &[(&str, Value)]) -> String {
        let entry = |server: &McpServer| {
            let mut entry = server.to_json();
            for (key, value) in extra {
                entry[key] = value.clone();
            }
            (server.name.clone(), entry)
        };
        let servers: Value = self.extensions.mcp_servers.iter().map(entry).collect();
        json!({"mcpServers": servers}).to_string()
    }

    fn variables(&self) -> Vec<(String, String)> {
        let max_turns = self.max_turns.map(|turns| ("UNIRUN_MAX_TURNS", turns.to_string()));
        let always = [
            ("OPENAI_BASE_URL", self.base_url()),
            ("OPENAI_API_BASE", self.base_url()),
            ("OPENAI_API_KEY", self.token.into()),
            ("OPENAI_MODEL", self.model.into()),
            ("ANTHROPIC_BASE_URL", self.origin.clone()),
            ("ANTHROPIC_API_KEY", self.token.into()),
            ("ANTHROPIC_MODEL", self.model.into()),
            ("UNIRUN_LOG_DIR", self.path("logs")),
            ("NO_PROXY", "127.0.0.1,localhost".into()),
            ("no_proxy", "127.0.0.1,localhost".into()),
        ];
        always.into_iter().chain(max_turns).map(|(name, value)| (name.into(), value)).collect()
    }
}

pub async fn run(
    context: &AgentContext<'_>,
    mounts: &[Mount],
    launch: impl FnOnce(&LaunchContext<'_>) -> Launch,
) -> Result<ProgramOutput, Failure> {
    let sandbox = context
        .sandbox
        .ok_or_else(|| Failure::of(ErrorKind::Sandbox, "this agent requires a sandbox"))?;
    let proxy = Proxy::new(context.model, context.budget, context.has_network);
    let (port, connections) = sandbox.open_tunnel().await?;
    let earlier_logs =
        context.memory.map(|it| it.program_logs.lock().unwrap().clone()).unwrap_or_default();
    let turns_left = context.budget.max_turns - context.budget.turns();
    let launch_context = LaunchContext {
        origin: format!("http://127.0.0.1:{port}"),
        token: &proxy.token,
        model: context.model.map_or("", |session| &session.endpoint.model),
        settings: context.model.map(|session| session.config),
        max_turns: Some(turns_left).filter(|turns| *turns < NO_TURN_CAP),
        resumes: !earlier_logs.is_empty(),
        home: sandbox.random_temp_path(),
        workspace: sandbox.workspace(),
        extensions: context.extensions,
        messages: context.prompt,
    };
    let Launch { argv, env, stdin, mut files, logs } = launch(&launch_context);
    files.insert("logs".into(), Entry::Dir);
    sandbox.upload(&files, Destination::dir(&launch_context.home).cleared()).await?;
    let logs = launch_context.home.join(logs.unwrap_or("logs"));
    if launch_context.resumes {
        sandbox.upload(&earlier_logs, Destination::dir(&logs).cleared()).await?;
    }
    let unmounted = if context.supports_mounts { &[] } else { mounts };
    let exec = Exec {
        argv: argv.into_iter().map(|argument| to_host_path(argument, unmounted)).collect(),
        env: launch_context
            .variables()
            .into_iter()
            .chain(env)
            .map(|(name, value)| (name, to_host_path(value, unmounted)))
            .collect(),
        stdin: stdin.into(),
        bounds: LIMITS,
        ..Exec::default()
    };

    let (output, report) = proxy.serve(connections, sandbox.exec_until(exec, &proxy.stop)).await;
    let output = match output {
        Ok(output) => output,
        // An outage is an error even if the agent also crashed its sandbox.
        Err(error) => return Err(report.err().unwrap_or(error.into())),
    };
    let dir = context.artifacts.join("agent");
    fs::create_dir_all(&dir)?;
    for (name, stream) in [("stdout.txt", &output.stdout), ("stderr.txt", &output.stderr)] {
        fs::write(dir.join(name), stream.text())?;
    }
    let downloaded = async {
        sandbox.close_tunnel().await?;
        unless_refused(
            sandbox.download(Selection::dir(&logs, MAX_LOG_BYTES), MemorySink::default()).await,
        )
    };
    let downloaded: Result<_, SandboxError> = downloaded.await;
    for (name, entry) in downloaded.iter().flatten().flatten() {
        if let Err(error) = save_log(&dir.join("logs").join(name), entry) {
            context.log.note(format_args!("can't save the agent's log {name:?}: {error}"))?;
        }
    }
    let report = report?;
    if let Some((memory, logs)) = context.memory.zip(downloaded?) {
        *memory.program_logs.lock().unwrap() = logs;
    }
    Ok(ProgramOutput { output, report })
}

/// Rewrites a path inside `agent.files` to its host path, for a provider that can't mount.
fn to_host_path(text: String, unmounted: &[Mount]) -> String {
    let moved = |mount: &Mount| {
        let rest = Path::new(&text).strip_prefix(mount.target()).ok()?;
        Some(mount.source.iter().chain(rest).collect::<PathBuf>().display().to_string())
    };
    unmounted.iter().find_map(moved).unwrap_or(text)
}

/// Skips symlinks, so that none can redirect a later file out of the directory.
fn save_log(path: &Path, entry: &Entry) -> std::io::Result<()> {
    let Entry::File { content, .. } = entry else { return Ok(()) };
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent)?;
    }
    fs::write(path, content)
}

impl ProgramOutput {
    /// Describes the exit code and the end of the output, for an error message.
    fn describe_exit(&self) -> String {
        let text = self.output.stdout.text() + &self.output.stderr.text();
        format!("exited with {}: {}", self.output.exit_code, text::tail(&text, 500))
    }

    pub fn ended_before_model_call(&self) -> Failure {
        let cause = format!("the agent never called the model, and {}", self.describe_exit());
        Failure::of(ErrorKind::Sandbox, cause)
    }

    pub fn could_not_start(&self, advice: &str) -> Failure {
        let cause = format!("the agent {} ({advice})", self.describe_exit().trim_end());
        Failure::of(ErrorKind::Sandbox, cause)
    }

    pub fn was_not_started(&self) -> bool {
        NOT_STARTED.contains(&self.output.exit_code) && self.report.rejection.is_none()
    }

    pub fn result(self, context: &AgentContext<'_>) -> Result<AgentResult, Failure> {
        let budget = context.budget;
        let output = &self.output;
        let stop_reason = match self.report.exhausted_limit {
            Some(reason) => reason,
            None if self.report.is_context_full => StopReason::TokenLimit,
            None if output.exit_code == 0 => StopReason::Finished,
            None if budget.turns() >= budget.max_turns => StopReason::MaxTurns,
            None => StopReason::Failed,
        };
        if budget.turns() == 0 && self.was_not_started() {
            let cause = format!("the agent's program did not start, and {}", self.describe_exit());
            return Err(Failure::of(ErrorKind::Sandbox, cause));
        }
        if budget.turns() == 0 && context.model.is_some() {
            let cause = match (stop_reason, &self.report.rejection) {
                (StopReason::Timeout, _) => Some("the time ran out before any model reply".into()),
                _ if self.report.is_context_full => Some(PROMPT_TOO_LONG.into()),
                (_, rejection) => rejection
                    .as_ref()
                    .map(|it| format!("the agent's first request was rejected: {it}")),
            };
            if let Some(cause) = cause {
                return Err(Failure::of(ErrorKind::Model, cause));
            }
            if stop_reason == StopReason::Failed {
                return Err(self.ended_before_model_call());
            }
        }
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|stream| stream.text());
        let mut result = AgentResult::new(stop_reason);
        result.info.extend([
            ("exit_code".into(), output.exit_code.into()),
            ("stdout_tail".into(), text::tail(&stdout, TAIL_CHARS).into()),
            ("stderr_tail".into(), text::tail(&stderr, TAIL_CHARS).into()),
        ]);
        if let Some(limit) = &output.limit_hit {
            result.info.insert("limit_hit".into(), limit.clone().into());
        }
        if let Some(rejection) = self.report.rejection {
            result.info.insert("refused_request".into(), rejection.into());
        }
        result.output = text::tail(&stdout, MAX_OUTPUT_CHARS);
        Ok(result)
    }
}
