//! Runs an agent's program behind the proxy, and keeps what it wrote.

use crate::agent::traits::AgentContext;
use crate::base::outcome::{AgentResult, ErrorKind, Failure, StopReason};
use crate::base::text;
use crate::files::{Destination, MemorySink, Selection};
use crate::model::proxy::{Proxy, Report};
use crate::model::{ModelConfig, NO_TURN_CAP, PROMPT_TOO_LONG, content_text};
use crate::sandbox::{Entry, Exec, ExecLimits, Files, Mount, Output, SandboxError, unless_refused};
use serde_json::Value;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The proxy keeps the time, as only it knows which part was the agent's.
const BOUNDS: ExecLimits =
    ExecLimits { timeout: Duration::from_secs(1 << 31), output_bytes: 8 << 20 };
const MAX_LOG_BYTES: u64 = 64 << 20;
const MAX_OUTPUT_CHARS: usize = 64_000;
const TAIL_CHARS: usize = 2000;
/// With which a shell says that it could not start a program.
const NOT_STARTED: [i32; 2] = [126, 127];

/// What a program is told of its episode.
pub struct Scene<'a> {
    /// The proxy, without `/v1`.
    pub origin: String,
    pub token: &'a str,
    pub model: &'a str,
    pub settings: Option<&'a ModelConfig>,
    pub max_turns: Option<u32>,
    /// A folder of the agent's own, outside the workspace.
    pub home: PathBuf,
    pub workspace: &'a Path,
    messages: &'a [Value],
}

#[derive(Default)]
pub struct Launch {
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    pub stdin: String,
    /// For the agent's folder.
    pub files: Files,
    /// Where in that folder its logs are, if not in `logs`.
    pub logs: Option<&'static str>,
}

pub struct Ran {
    pub output: Output,
    pub report: Report,
}

impl Scene<'_> {
    pub fn base_url(&self) -> String {
        format!("{}/v1", self.origin)
    }

    pub fn path(&self, name: &str) -> String {
        self.home.join(name).display().to_string()
    }

    /// The text of the prompt's messages that have one of `roles`, or that have none of them.
    fn text(&self, roles: &[&str], has: bool) -> String {
        let is_chosen = |it: &&Value| roles.iter().any(|role| it["role"] == *role) == has;
        let texts = self.messages.iter().filter(is_chosen).map(|it| content_text(&it["content"]));
        texts.collect::<Vec<_>>().join("\n\n")
    }

    pub fn prompt(&self) -> String {
        self.text(&[], false)
    }

    /// The system messages, and the others.
    pub fn split_prompt(&self) -> [String; 2] {
        [true, false].map(|has| self.text(&["system", "developer"], has))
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
    launch: impl FnOnce(&Scene<'_>) -> Launch,
) -> Result<Ran, Failure> {
    let sandbox =
        context.sandbox.ok_or_else(|| Failure::of(ErrorKind::Sandbox, "there is none"))?;
    let proxy = Proxy::new(context.model, context.budget, context.has_network);
    let (port, connections) = sandbox.open_tunnel().await?;
    let scene = Scene {
        origin: format!("http://127.0.0.1:{port}"),
        token: &proxy.token,
        model: context.model.map_or("", |session| &session.endpoint.model),
        settings: context.model.map(|session| session.config),
        max_turns: Some(context.budget.max_turns).filter(|turns| *turns < NO_TURN_CAP),
        home: sandbox.random_temp_path(),
        workspace: sandbox.workspace(),
        messages: context.prompt,
    };
    let Launch { argv, env, stdin, mut files, logs } = launch(&scene);
    files.insert("logs".into(), Entry::Dir);
    sandbox.upload(&files, Destination::dir(&scene.home).cleared()).await?;
    let unshown = if context.supports_mounts { &[] } else { mounts };
    let exec = Exec {
        argv: argv.into_iter().map(|word| locate(word, unshown)).collect(),
        env: scene
            .variables()
            .into_iter()
            .chain(env)
            .map(|it| (it.0, locate(it.1, unshown)))
            .collect(),
        stdin: stdin.into(),
        bounds: BOUNDS,
        ..Exec::default()
    };

    let (output, report) = proxy.serve(connections, sandbox.exec_until(exec, &proxy.stop)).await;
    let output = match output {
        Ok(output) => output,
        // An outage is an error even if the agent also brought its sandbox down.
        Err(error) => return Err(report.err().unwrap_or(error.into())),
    };
    let dir = context.artifacts.join("agent");
    fs::create_dir_all(&dir)?;
    for (name, stream) in [("stdout.txt", &output.stdout), ("stderr.txt", &output.stderr)] {
        fs::write(dir.join(name), stream.text())?;
    }
    let logs = scene.home.join(logs.unwrap_or("logs"));
    let kept = async {
        sandbox.close_tunnel().await?;
        unless_refused(
            sandbox.download(Selection::dir(&logs, MAX_LOG_BYTES), MemorySink::default()).await,
        )
    };
    let kept: Result<_, SandboxError> = kept.await;
    for (name, entry) in kept.iter().flatten().flatten() {
        if let Err(error) = keep(&dir.join("logs").join(name), entry) {
            context.log.note(format_args!("the agent's log {name:?} is not kept: {error}"))?;
        }
    }
    let report = report?;
    kept?;
    Ok(Ran { output, report })
}

/// Where nothing can be mounted, a path into the agent's files becomes the host's own.
fn locate(word: String, unshown: &[Mount]) -> String {
    let moved = |mount: &Mount| {
        let rest = Path::new(&word).strip_prefix(mount.target()).ok()?;
        Some(mount.source.iter().chain(rest).collect::<PathBuf>().display().to_string())
    };
    unshown.iter().find_map(moved).unwrap_or(word)
}

/// Links are left out, so that none can lead a later file out of the folder.
fn keep(path: &Path, entry: &Entry) -> std::io::Result<()> {
    let Entry::File { content, .. } = entry else { return Ok(()) };
    path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, content))
}

impl Ran {
    /// What a program that the model had no part in said at its end.
    fn stderr(&self) -> String {
        let said = self.output.stdout.text() + &self.output.stderr.text();
        format!("exited with {}: {}", self.output.exit_code, text::tail(&said, 500))
    }

    pub fn ended_before_model_call(&self) -> Failure {
        let cause = format!("the agent never called the model, and {}", self.stderr());
        Failure::of(ErrorKind::Sandbox, cause)
    }

    pub fn was_not_started(&self) -> bool {
        NOT_STARTED.contains(&self.output.exit_code) && self.report.refusal.is_none()
    }

    pub fn result(self, context: &AgentContext<'_>) -> Result<AgentResult, Failure> {
        let (budget, output) = (context.budget, &self.output);
        let stop_reason = match self.report.spent {
            Some(reason) => reason,
            None if self.report.is_context_full => StopReason::TokenLimit,
            None if output.exit_code == 0 => StopReason::Finished,
            None if budget.turns() >= budget.max_turns => StopReason::MaxTurns,
            None => StopReason::Failed,
        };
        if budget.turns() == 0 && self.was_not_started() {
            let cause = format!("the agent's program did not start, and {}", self.stderr());
            return Err(Failure::of(ErrorKind::Sandbox, cause));
        }
        if budget.turns() == 0 && context.model.is_some() {
            let cause = match (stop_reason, &self.report.refusal) {
                (StopReason::Timeout, _) => Some("the time ran out before any model reply".into()),
                _ if self.report.is_context_full => Some(PROMPT_TOO_LONG.into()),
                (_, refusal) => refusal
                    .as_ref()
                    .map(|it| format!("the agent's first request was refused: {it}")),
            };
            cause.map_or(Ok(()), |cause| Err(Failure::of(ErrorKind::Model, cause)))?;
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
        result.info.extend(output.limit_hit.clone().map(|it| ("limit_hit".into(), it.into())));
        result.info.extend(self.report.refusal.map(|it| ("refused_request".into(), it.into())));
        result.output = text::tail(&stdout, MAX_OUTPUT_CHARS);
        Ok(result)
    }
}
