//! A shell on a terminal in the sandbox, and its screen in the runner.

use super::keys;
use super::screen::{Screen, View};
use crate::base::outcome::{ErrorKind, Failure};
use crate::base::typed::{self, Count, Variables};
use crate::sandbox::{Process, ProcessInput, ProcessOutput, Sandbox, SandboxError, TerminalSpec};
use futures_util::FutureExt;
use serde::Deserialize;
use std::num::NonZeroU16;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

pub const DEFAULT_WAIT: Duration = Duration::from_secs(1);
pub const MAX_WAIT: Duration = Duration::from_secs(60);
/// How long a new shell gets to show its prompt.
const PROMPT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the terminal gets to take a long input.
const TYPING_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the last output may take after the shell's exit. A background job can prevent its end.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(500);
const CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// Output is rendered in small parts, because a few bytes can repeat a character 65,535 times.
const RENDER_BYTES: usize = 256;
/// After this much rendering, the renderer pauses for as long. A program that floods its terminal
/// is slowed down, instead of the runner.
const RENDER_SLICE: Duration = Duration::from_millis(5);
const DIMENSIONS: std::ops::RangeInclusive<u32> = 10..=500;

/// A terminal's width or height, in cells.
#[derive(Clone, Copy, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "Count")]
pub struct Dimension(NonZeroU16);

impl Dimension {
    pub const DEFAULT_WIDTH: Self = Self(NonZeroU16::new(160).unwrap());
    pub const DEFAULT_HEIGHT: Self = Self(NonZeroU16::new(40).unwrap());
}

impl TryFrom<Count> for Dimension {
    type Error = String;

    fn try_from(count: Count) -> Result<Self, String> {
        let cells = NonZeroU16::new(count.0 as u16).filter(|_| DIMENSIONS.contains(&count.0));
        let (min, max) = DIMENSIONS.into_inner();
        cells.map(Self).ok_or_else(|| format!("must be from {min} to {max}, not {}", count.0))
    }
}

#[derive(Clone, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TerminalOptions {
    pub width: Dimension,
    pub height: Dimension,
    pub env_vars: Variables,
    /// Whether the shell is a login shell, which runs `/etc/profile`.
    pub login: bool,
}

impl Default for TerminalOptions {
    fn default() -> Self {
        Self {
            width: Dimension::DEFAULT_WIDTH,
            height: Dimension::DEFAULT_HEIGHT,
            env_vars: Variables::default(),
            login: false,
        }
    }
}

/// Converts a model's number of seconds to a wait of at most `MAX_WAIT`.
pub fn wait_time(seconds: &serde_json::Value) -> Option<Duration> {
    let seconds = typed::number(seconds)?.clamp(0.0, MAX_WAIT.as_secs_f64());
    Duration::try_from_secs_f64(seconds).ok()
}

/// Dropping a session leaves its processes running, so that a server is there for the grader.
pub struct TerminalSession {
    shell: Process,
    shared: Arc<Shared>,
    renderer: AbortOnDropHandle<()>,
    exit_code: Option<i32>,
}

struct Shared {
    screen: Mutex<Screen>,
    input: tokio::sync::Mutex<ProcessInput>,
}

impl TerminalSession {
    /// Fails if the sandbox can't have a terminal.
    pub fn check_sandbox(sandbox: Option<&Sandbox>) -> Result<(), Failure> {
        if !sandbox.is_some_and(Sandbox::has_terminals) {
            let cause = "a terminal needs bash or sh in the image, and /dev/ptmx in the sandbox";
            return Err(Failure::of(ErrorKind::Sandbox, cause));
        }
        Ok(())
    }

    /// Starts the shell, and waits for its prompt.
    pub async fn open(
        sandbox: &Sandbox,
        options: &TerminalOptions,
        max_view_bytes: u64,
        time_limit: Duration,
    ) -> Result<Self, SandboxError> {
        let (rows, columns) = (options.height.0, options.width.0);
        // A history file could end up in the submission.
        let mut env =
            vec![("TERM".into(), "xterm-256color".into()), ("HISTFILE".into(), "".into())];
        env.extend(options.env_vars.0.clone());
        let spec = TerminalSpec {
            rows: rows.get().into(),
            columns: columns.get().into(),
            is_login: options.login,
            env,
        };
        let mut shell = sandbox.open_terminal(spec).await?;
        let streams = shell.stdin.take().zip(shell.stdout.take());
        let (input, output) = streams.expect("a new process has its streams");
        let screen = Screen::new(rows, columns, max_view_bytes).into();
        let shared = Arc::new(Shared { screen, input: input.into() });
        let renderer = AbortOnDropHandle::new(tokio::spawn(render(output, shared.clone())));
        let mut session = Self { shell, shared, renderer, exit_code: None };
        session.wait(PROMPT_TIMEOUT.min(time_limit), |screen| !screen.text().is_empty()).await?;
        Ok(session)
    }

    pub fn screen(&self) -> MutexGuard<'_, Screen> {
        self.shared.screen.lock().unwrap()
    }

    pub fn take_view(&self) -> View {
        self.screen().take_view()
    }

    /// The shell's exit code, once `wait` has seen it exit.
    pub fn exit_code(&self) -> Option<i32> {
        self.exit_code
    }

    /// Returns false if the end of the input was dropped, because no program read the rest in time.
    pub async fn send_keys(&self, keystrokes: &str, time_limit: Duration) -> bool {
        let bytes = keys::encode(keystrokes, self.screen().uses_application_cursor_keys());
        let mut input = self.shared.input.lock().await;
        // A write fails only if the shell or the sandbox is gone, which `wait` reports.
        timeout(TYPING_TIMEOUT.min(time_limit), input.write_all(&bytes)).await.is_ok()
    }

    /// Ends any suspension of the sandbox, and notices if the shell has exited.
    pub async fn check_shell(&mut self) -> Result<(), SandboxError> {
        self.wait(Duration::ZERO, |_| true).await
    }

    /// Waits for `duration`, or until the shell exits or the screen satisfies `is_ready`.
    pub async fn wait(
        &mut self,
        duration: Duration,
        is_ready: impl Fn(&Screen) -> bool,
    ) -> Result<(), SandboxError> {
        if self.exit_code.is_some() {
            return Ok(());
        }
        let ready = async {
            while !is_ready(&self.screen()) {
                sleep(CHECK_INTERVAL).await;
            }
        };
        self.exit_code = tokio::select! {
            // Waiting for the shell also ends a suspension, so it must always start.
            biased;
            exit_code = self.shell.wait() => Some(exit_code?),
            _ = timeout(duration, ready) => return Ok(()),
        };
        let _ = timeout(DRAIN_TIMEOUT, &mut self.renderer).await;
        Ok(())
    }
}

/// Renders the output as it arrives, also between calls, so that no program blocks on it.
async fn render(mut output: ProcessOutput, shared: Arc<Shared>) {
    let mut buffer = [0; RENDER_BYTES];
    let mut worked = Duration::ZERO;
    while let Ok(count @ 1..) = output.read(&mut buffer).await {
        let started = Instant::now();
        let answers = shared.screen.lock().unwrap().feed(&buffer[..count]);
        // A program that does not read its input gets no answers.
        if !answers.is_empty()
            && let Ok(mut input) = shared.input.try_lock()
        {
            let _ = input.write_all(answers.as_bytes()).now_or_never();
        }
        worked += started.elapsed();
        if worked >= RENDER_SLICE {
            sleep(std::mem::take(&mut worked)).await;
        }
    }
}
