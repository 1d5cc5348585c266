//! The `terminal` tool: keystrokes in, and the screen out.

mod keys;
mod screen;
mod session;

pub use screen::View;
pub use session::{DEFAULT_WAIT, Dimension, TerminalOptions, TerminalSession, wait_time};

use super::schema::ToolSchema;
use super::traits::{Effect, Observation, Tool, ToolContext};
use crate::base::outcome::Failure;
use crate::sandbox::{Sandbox, SandboxError};
use async_trait::async_trait;
use serde_json::{Value, json};
use std::time::{Duration, Instant};

const MAX_VIEW_BYTES: u64 = 30_000;

const DESCRIPTION: &str = "Type into a terminal that lasts for the whole task, wait, and see its \
    output. It starts at a shell prompt, and runs interactive and full-screen programs. A program \
    keeps running after the wait: call again with no keystrokes to see more.";
const KEYSTROKES: &str = "Text to type exactly; end a command with a newline. Or the name of one \
    key, alone: C-c, C-d, M-x, Enter, Escape, Tab, BSpace, Up, Down, Left, Right, Home, End, \
    PageUp, PageDown, Delete, F1 to F12.";
const UNTIL: &str = "Stop waiting as soon as the screen shows this text. Choose text that is not on \
    the screen yet, and not in the keystrokes.";

pub struct Terminal {
    options: TerminalOptions,
    max_wait: Duration,
    session: Option<TerminalSession>,
}

impl Terminal {
    /// `timeout` limits each wait.
    pub fn new(options: &TerminalOptions, timeout: Option<Duration>) -> Self {
        Self { options: options.clone(), max_wait: timeout.unwrap_or(Duration::MAX), session: None }
    }
}

#[async_trait]
impl Tool for Terminal {
    fn schema(&self) -> ToolSchema {
        let properties = json!({
            "keystrokes": {"type": "string", "description": KEYSTROKES},
            "duration": {
                "type": "number",
                "description": "Seconds to wait after typing: 1 by default, 60 at most.",
            },
            "until": {
                "type": "string",
                "description": UNTIL,
            },
        });
        ToolSchema {
            name: "terminal".into(),
            description: DESCRIPTION.into(),
            parameters: json!({"type": "object", "properties": properties, "required": []}),
        }
    }

    fn check_sandbox(&self, sandbox: Option<&Sandbox>) -> Result<(), Failure> {
        TerminalSession::check_sandbox(sandbox)
    }

    fn forget_processes(&mut self) {
        self.session = None;
    }

    async fn call(
        &mut self,
        arguments: &Value,
        context: ToolContext<'_>,
    ) -> Result<Observation, SandboxError> {
        let duration = wait_time(&arguments["duration"]).unwrap_or(DEFAULT_WAIT);
        let started = Instant::now();
        let time_left = || context.time_limit.saturating_sub(started.elapsed());
        let mut parts = Vec::new();
        if let Some(session) = &mut self.session {
            session.check_shell().await?;
        }
        if let Some(ended) = self.session.take_if(|session| session.exit_code().is_some()) {
            parts.push(format_view(ended.take_view()));
            parts.push("[the shell had exited, so this call started a new one]".into());
        }
        let session = match &mut self.session {
            Some(session) => session,
            None => {
                let sandbox = context.require_sandbox()?;
                let opened =
                    TerminalSession::open(sandbox, &self.options, MAX_VIEW_BYTES, time_left());
                let session = self.session.insert(opened.await?);
                // The first command's output is then shown whole, even if it scrolls.
                session.take_view();
                session
            }
        };

        let keystrokes = arguments["keystrokes"].as_str().unwrap_or_default();
        let was_typed = session.send_keys(keystrokes, time_left()).await;
        let until = arguments["until"].as_str().map(str::trim_end).filter(|text| !text.is_empty());
        let is_ready = |screen: &screen::Screen| until.is_some_and(|it| screen.text().contains(it));
        session.wait(duration.min(self.max_wait).min(time_left()), is_ready).await?;

        parts.push(format_view(session.take_view()));
        if !was_typed {
            parts.push("[no program read the keystrokes, so their end was dropped]".into());
        }
        if let Some(code) = session.exit_code() {
            parts.push(format!("[the shell exited with {code}; the next call starts a new one]"));
            self.session = None;
        }
        Ok(Observation::new(parts.join("\n"), Effect::None))
    }
}

fn format_view(view: View) -> String {
    match view {
        View::NewOutput(text) => format!("[new output]\n{text}"),
        View::Screen { text, cursor: (row, column) } => {
            format!("[screen, with the cursor in row {row}, column {column}]\n{text}")
        }
    }
}
