//! Looks for the reference solution's answer where the agent could read it.

use super::snapshot::Snapshot;
use crate::base::text;
use crate::sandbox::{Exec, ExecLimits, Sandbox, SandboxError};
use crate::task::LeakSearch;
use memchr::memmem;
use std::time::Duration;

/// A shorter answer occurs in any large text by chance, so it counts only in a short file.
const MIN_DISTINCTIVE_BYTES: usize = 12;
const SHORT_FILE_BYTES: usize = 200;
const MAX_ANSWERS: usize = 20;
const HISTORY_BOUNDS: ExecLimits =
    ExecLimits { timeout: Duration::from_secs(60), output_bytes: 16 << 20 };

/// What the solution adds to one file, or its reply.
pub struct Answer {
    pub source: String,
    pub text: Vec<u8>,
    pub whole_file: Vec<u8>,
}

impl Answer {
    pub fn is_in(&self, text: &[u8]) -> bool {
        let is_word = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_alphanumeric);
        let stands_alone =
            |at: usize| !is_word(text[..at].last()) && !is_word(text.get(at + self.text.len()));
        self.text.len() > 1 && memmem::find_iter(text, &self.text).any(stands_alone)
    }

    fn is_in_file(&self, content: &[u8]) -> bool {
        (self.text.len() >= MIN_DISTINCTIVE_BYTES || content.len() <= SHORT_FILE_BYTES)
            && self.is_in(content)
    }
}

/// The lines from the first that is new to the last.
fn added_lines(old: &[u8], new: &[u8]) -> Vec<u8> {
    let [old, new] =
        [old, new].map(|text| text.split_inclusive(|&byte| byte == b'\n').collect::<Vec<_>>());
    let start = old.iter().zip(&new).take_while(|(a, b)| a == b).count();
    let end = old[start..]
        .iter()
        .rev()
        .zip(new[start..].iter().rev())
        .take_while(|(a, b)| a == b)
        .count();
    new[start..new.len() - end].concat().trim_ascii().into()
}

pub fn answers(before: &Snapshot, after: &Snapshot) -> Vec<Answer> {
    let removed: Vec<_> =
        before.files.iter().filter(|(name, _)| !after.files.contains_key(*name)).collect();
    let written = after
        .written_since(before)
        .filter(|(_, file)| removed.iter().all(|(_, moved)| moved.start != file.start));
    let answers = written.map(|(name, file)| Answer {
        source: name.clone(),
        text: added_lines(before.files.get(name).map_or(&[], |old| &old.start), &file.start),
        whole_file: file.start.clone(),
    });
    answers.filter(|answer| !answer.text.is_empty()).take(MAX_ANSWERS).collect()
}

pub fn in_workspace(answers: &[Answer], before: &Snapshot) -> Option<String> {
    answers.iter().find_map(|answer| {
        let (name, _) = before
            .files
            .iter()
            .find(|(name, file)| **name != answer.source && answer.is_in_file(&file.start))?;
        Some(format!("{name} contains what the solution writes to {}", answer.source))
    })
}

/// Searches every object, so other refs, the reflog and loose objects count too. Call it on an
/// untouched workspace. `Err` inside says why the history could not be searched.
pub async fn in_history(
    answers: &[Answer],
    sandbox: &Sandbox,
) -> Result<Result<Option<String>, String>, SandboxError> {
    let run = |script: &str, stdin: &[u8]| {
        let script = format!("git() {{ command git -c safe.directory='*' \"$@\"; }}; {script}");
        sandbox.exec(Exec {
            argv: vec!["sh".into(), "-c".into(), script],
            stdin: stdin.into(),
            bounds: HISTORY_BOUNDS,
            ..Exec::default()
        })
    };
    // The checked-out files are the workspace, which has already been searched.
    let others = "[ -e .git ] || exit 0; git rev-parse --git-dir >/dev/null || exit 1; \
        { git ls-files -s | cut -d' ' -f2; echo; git cat-file --batch-all-objects --batch-check; } | \
        awk '!NF {listed = 1} !listed {now[$1]} listed && $2 != \"tree\" && NF && !($1 in now) {print $1}' | \
        git cat-file --batch | head -c 16000000";
    let objects = match run(others, b"").await {
        Err(SandboxError::Refused { message, .. }) => return Ok(Err(message)),
        Ok(output) if output.exit_code != 0 => {
            return Ok(Err("git can't read the repository in the sandbox".into()));
        }
        output => output.map(|output| [output.stdout.head, output.stdout.tail].concat())?,
    };
    for answer in answers.iter().filter(|_| !objects.is_empty()) {
        // A large history is truncated above, but a whole file is always found by its digest.
        let is_stored = run("git cat-file -e \"$(git hash-object --stdin)\"", &answer.whole_file)
            .await?
            .exit_code
            == 0;
        if is_stored || (answer.text.len() >= MIN_DISTINCTIVE_BYTES && answer.is_in(&objects)) {
            return Ok(Ok(Some(format!(
                "a git object contains what the solution writes to {}",
                answer.source
            ))));
        }
    }
    Ok(Ok(None))
}

/// Runs the task's own search, on an untouched sandbox. `Err` inside says why it failed.
pub async fn in_known_places(
    search: &LeakSearch,
    prompt: &str,
    sandbox: &Sandbox,
) -> Result<Result<Option<String>, String>, SandboxError> {
    let exec = Exec {
        argv: search.argv.clone(),
        stdin: search.stdin.clone(),
        bounds: HISTORY_BOUNDS,
        ..Exec::default()
    };
    let printed = match sandbox.exec(exec).await {
        Err(SandboxError::Refused { message, .. }) => return Ok(Err(message)),
        Ok(output) if output.exit_code != 0 => {
            let why = text::tail(&output.stderr.text(), 300);
            return Ok(Err(format!("the search failed in the sandbox: {why}")));
        }
        output => output?.stdout.text(),
    };
    let in_prompt = search.texts.iter().filter(|(_, secret)| prompt.contains(secret));
    let mut found: Vec<_> =
        in_prompt.map(|(what, _)| format!("the prompt contains {what}")).collect();
    found.extend(printed.lines().map(text::one_line));
    Ok(Ok((!found.is_empty()).then(|| text::excerpt(&found.join(", and "), 1000))))
}
