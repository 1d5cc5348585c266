//! An agent that hands in work that was done elsewhere: an answer, files or a patch.

use super::traits::{Agent, AgentContext};
use crate::base::outcome::{AgentResult, Failure, StopReason};
use crate::files::Destination;
use crate::model::CallerTrace;
use crate::sandbox::{Sandbox, SandboxError};
use crate::task::file_set::FileSet;
use crate::task::swe;
use async_trait::async_trait;
use std::collections::BTreeMap;

/// The files are written first, and then the patch is applied.
#[derive(Default)]
pub struct Submission {
    pub answer: Option<String>,
    /// Not checked yet: a model may have chosen the paths, so a bad one is scored.
    pub files: BTreeMap<String, String>,
    pub patch: Option<String>,
}

impl Submission {
    pub fn changes_workspace(&self) -> bool {
        !self.files.is_empty() || self.patch.is_some()
    }

    /// The inner error says why the work can't be put in the workspace.
    async fn apply(&self, sandbox: &Sandbox) -> Result<Result<(), String>, Failure> {
        let files = match (FileSet { files: self.files.clone(), ..FileSet::default() }).check() {
            Ok(files) => files,
            Err(invalid) => return Ok(Err(invalid.to_string())),
        };
        match sandbox.upload(&files, Destination::dir(sandbox.workspace())).await {
            Err(SandboxError::Refused { message, .. }) => {
                return Ok(Err(format!("the files can't be written: {message}")));
            }
            uploaded => uploaded?,
        }
        let Some(patch) = self.patch.as_ref().filter(|patch| !patch.trim().is_empty()) else {
            return Ok(Ok(()));
        };
        let applied = swe::apply_patch(sandbox, patch).await?;
        Ok(applied.map_err(|why| format!("the patch does not apply: {why}")))
    }
}

#[async_trait]
impl Agent for Submission {
    async fn run(&self, context: AgentContext<'_>) -> Result<AgentResult, Failure> {
        let mut result = AgentResult::new(StopReason::Finished);
        if let Some(sandbox) = context.sandbox.filter(|_| self.changes_workspace())
            && let Err(why) = self.apply(sandbox).await?
        {
            context.log.note(&why)?;
            result.stop_reason = StopReason::Failed;
            result.info.insert("rejected".into(), why.into());
        }
        if let Some(answer) = &self.answer {
            let mut trace = CallerTrace::new(context.prompt, &[]);
            trace.record_answer(&context.trace, context.budget, answer)?;
            result.output = answer.clone();
        }
        Ok(result)
    }
}
