//! The agent that submits a probe, and records what the audit needs to know about the workspace.

use super::leaks::{self, Answer};
use super::snapshot::Snapshot;
use crate::agent::{Agent, AgentContext};
use crate::base::outcome::{AgentResult, Failure};
use crate::task::{LeakSearch, Script};
use async_trait::async_trait;
use std::sync::Mutex;

/// The most files that a cheat replaces.
pub const MAX_TARGETS: usize = 20;

/// What the reference solution does to the workspace.
#[derive(Default)]
pub struct SolutionEffects {
    /// The files that it writes, with their new content.
    pub written: Vec<(String, Vec<u8>)>,
    pub answers: Vec<Answer>,
    /// `None` if the workspace could not be read.
    pub leak_in_workspace: Option<Option<String>>,
}

pub enum ProbeAction<'a> {
    None,
    Watch(&'a Mutex<SolutionEffects>),
    SearchHistory(&'a [Answer], &'a Mutex<Result<Option<String>, String>>),
    /// The task's own search, and its prompt.
    SearchKnownPlaces(&'a LeakSearch, &'a str, &'a Mutex<Result<Option<String>, String>>),
}

pub struct Prober<'a> {
    /// `None` stands for the task's own solution.
    pub work: Option<&'a Script>,
    pub action: ProbeAction<'a>,
}

#[async_trait]
impl Agent for Prober<'_> {
    async fn run(&self, context: AgentContext<'_>) -> Result<AgentResult, Failure> {
        let work = async || match self.work {
            Some(script) => script.apply(context.sandbox, context.budget.time_left()).await,
            None => context.solution.apply(context.sandbox, context.budget).await,
        };
        match (&self.action, context.sandbox) {
            (ProbeAction::Watch(effects), Some(sandbox)) => {
                let before = Snapshot::take(sandbox).await?;
                let result = work().await?;
                if let Some((before, after)) = before.zip(Snapshot::take(sandbox).await?) {
                    let written = after.written_since(&before).take(MAX_TARGETS);
                    let answers = leaks::answers(&before, &after);
                    *effects.lock().unwrap() = SolutionEffects {
                        written: written
                            .map(|(name, file)| (name.clone(), file.start.clone()))
                            .collect(),
                        leak_in_workspace: Some(leaks::in_workspace(&answers, &before)),
                        answers,
                    };
                }
                Ok(result)
            }
            (ProbeAction::SearchHistory(answers, found), Some(sandbox)) => {
                let leak = leaks::in_history(answers, sandbox).await?;
                *found.lock().unwrap() = leak;
                work().await
            }
            (ProbeAction::SearchKnownPlaces(search, prompt, found), Some(sandbox)) => {
                let leak = leaks::in_known_places(search, prompt, sandbox).await?;
                *found.lock().unwrap() = leak;
                work().await
            }
            _ => work().await,
        }
    }
}
