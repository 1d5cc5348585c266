//! A run directory that is locked for writing.

use super::files::{entries_of, move_into};
use super::layout::{self, ARTIFACTS, ATTEMPTS, RESULT, episode_dir, read_result};
use super::lines::RESULTS;
use super::lock::{LOCK, Lock};
use super::manifest::{MANIFEST, Manifest};
use super::record::{EpisodeResult, PriorAttempts};
use super::stored::{StoredIn, has_results, scan};
use crate::base::episode_outcome::Usage;
use crate::base::files::write_json;
use crate::base::text;
use crate::model::trace;
use anyhow::{Context, Result, ensure};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

/// Only one process holds a run directory at a time.
pub struct RunDir {
    path: PathBuf,
    lock: Lock,
}

fn is_empty(run: &Path) -> io::Result<bool> {
    let is_ignored = |entry: &PathBuf| {
        [LOCK, "run.json.partial", "lost+found"].iter().any(|name| entry.ends_with(name))
    };
    Ok(entries_of(run)?.iter().all(is_ignored))
}

impl RunDir {
    /// Creates the directory if it is missing. Rejects one that holds anything but a run.
    pub fn open(path: &Path) -> Result<Self> {
        fs::create_dir_all(path)
            .with_context(|| format!("can't create the run directory {}", path.display()))?;
        ensure!(
            is_empty(path)? || path.join(MANIFEST).exists() || has_results(path),
            "{} is neither empty nor a run directory; give another --out",
            path.display()
        );
        Ok(Self { path: path.into(), lock: Lock::acquire(path)? })
    }

    /// Like `open`, but rejects a directory that holds a run or any part of one.
    pub fn create(path: &Path) -> Result<Self> {
        let run = Self::open(path)?;
        ensure!(is_empty(path)?, "{} holds a run already; give a new --out", path.display());
        Ok(run)
    }

    /// Opens the newest unfinished run under `parent` that `is_same` accepts, or else creates one.
    pub fn find_or_create(
        parent: &Path,
        stem: &str,
        is_same: impl Fn(&Manifest) -> bool,
    ) -> Result<Self> {
        let mut runs = entries_of(parent)?;
        runs.sort();
        for path in runs.iter().rev() {
            if let Ok(Some(manifest)) = Manifest::read(path)
                && !manifest.complete
                && is_same(&manifest)
                && let Ok(run) = Self::open(path)
            {
                return Ok(run);
            }
        }
        let time = jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S");
        let unique = &uuid::Uuid::new_v4().to_string()[..4];
        Self::open(&parent.join(format!("{stem}-{time}-{unique}")))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn write_manifest(&self, manifest: &Manifest) -> io::Result<()> {
        self.lock.check()?;
        write_json(&self.path.join(MANIFEST), manifest)
    }

    pub fn write_result(&self, result: &EpisodeResult) -> io::Result<()> {
        self.lock.check()?;
        write_json(&result.id.dir(&self.path).join(RESULT), result)
    }

    pub fn result(&self, task_id: &str, sample: usize) -> Result<Option<EpisodeResult>> {
        read_result(&episode_dir(&self.path, task_id, sample))
    }

    /// Counts an episode's prior attempts and their tokens. The tokens come from the traces,
    /// because a killed attempt has no result.
    pub fn earlier_attempts(
        &self,
        task_id: &str,
        sample: usize,
    ) -> io::Result<Option<PriorAttempts>> {
        let attempts = entries_of(&episode_dir(&self.path, task_id, sample).join(ATTEMPTS))?;
        let mut usage = Usage::default();
        for attempt in &attempts {
            // An attempt that only graded has no trace, and a corrupted trace can't be counted.
            let exchanges = trace::read(&attempt.join(trace::FILE_NAME)).into_iter().flatten();
            let replies = exchanges.map_while(Result::ok).filter_map(|mut it| it.take_reply());
            for (api, reply) in replies {
                usage += api.usage(&reply);
            }
        }
        Ok((!attempts.is_empty()).then_some(PriorAttempts { attempts: attempts.len(), usage }))
    }

    /// Prepares an episode's directory, and moves the previous attempt's files under `attempts/`.
    ///
    /// With `keeps_submission`, the submission stays to be graded again: only the grading output is
    /// moved, and the result is copied.
    pub fn begin_attempt(
        &self,
        task_id: &str,
        sample: usize,
        keeps_submission: bool,
    ) -> io::Result<PathBuf> {
        let dir = episode_dir(&self.path, task_id, sample);
        let mut previous = entries_of(&dir)?;
        previous.retain(|path| !path.ends_with(ATTEMPTS));
        if previous.is_empty() {
            fs::create_dir_all(&dir)?;
            return Ok(dir);
        }
        // Use the first free number, since a user may have deleted an attempt.
        let mut numbered = (0..).map(|number| dir.join(format!("{ATTEMPTS}/{number}")));
        let attempt = numbered.find(|path| !path.exists()).unwrap_or_default();
        fs::create_dir_all(&attempt)?;
        if keeps_submission {
            fs::copy(dir.join(RESULT), attempt.join(RESULT))?;
            let mut output = entries_of(&dir.join(ARTIFACTS))?;
            output.retain(|path| Self::is_grading_output(path));
            move_into(&attempt.join(ARTIFACTS), &output)?;
            return Ok(dir);
        }
        // Move the result first, so that it never describes files that are gone.
        previous.sort_by_key(|path| !path.ends_with(RESULT));
        move_into(&attempt, &previous)?;
        Ok(dir)
    }

    /// Like `stored_results`, for a caller that will replace `results.jsonl`. Backs the file up
    /// first if replacing it would lose a line.
    pub fn read_for_rewrite(
        &self,
        mut visit: impl FnMut(EpisodeResult) -> Result<()>,
    ) -> Result<()> {
        let problem = scan(self.path(), |result, _| visit(result))?;
        self.back_up_lines(problem)
    }

    /// Writes the `result.json` of each result that only `results.jsonl` still has.
    pub fn restore_results(&self) -> Result<()> {
        let mut restored = 0;
        let problem = scan(self.path(), |result, stored_in| {
            if stored_in == StoredIn::Line {
                fs::create_dir_all(result.id.dir(self.path()))?;
                self.write_result(&result)?;
                restored += 1;
            }
            Ok(())
        })?;
        if restored > 0 {
            let count = text::pluralize(restored, "result");
            tracing::warn!("restored {count} from {RESULTS}, in place of a missing result.json");
        }
        self.back_up_lines(problem)
    }

    fn back_up_lines(&self, problem: Option<String>) -> Result<()> {
        let Some(problem) = problem else { return Ok(()) };
        let path = self.path().join(RESULTS);
        let mut names = (1..).map(|number| path.with_added_extension(format!("backup-{number}")));
        let backup = names.find(|name| !name.exists()).unwrap_or_default();
        fs::copy(&path, &backup).with_context(|| format!("can't write {}", backup.display()))?;
        tracing::warn!("{}: {problem}; the file is kept as {}", path.display(), backup.display());
        Ok(())
    }

    /// Whether grading, rather than the agent, wrote this path in an episode's directory.
    pub fn is_grading_output(path: &Path) -> bool {
        layout::is_grading_output(path)
    }
}

impl Drop for RunDir {
    /// Removes the empty directory of a run that was rejected before it started.
    fn drop(&mut self) {
        if !self.path.join(MANIFEST).exists() {
            let _ = fs::remove_file(self.path.join(LOCK));
            let _ = fs::remove_dir(&self.path);
        }
    }
}
