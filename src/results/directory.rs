//! The layout of a run directory, and the lock on it.

use super::files::{entries_of, move_into};
use super::layout::{self, ARTIFACTS, ATTEMPTS, RESULT, episode_dir, read_result};
use super::lines::RESULTS;
use super::lock::{LOCK, Lock};
use super::manifest::{MANIFEST, Manifest};
use super::record::{Earlier, EpisodeResult};
use super::stored::{Origin, has_results, scan};
use crate::base::files::write_json;
use crate::base::outcome::Usage;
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
    let is_harmless = |entry: &PathBuf| {
        [LOCK, "run.json.partial", "lost+found"].iter().any(|name| entry.ends_with(name))
    };
    Ok(entries_of(run)?.iter().all(is_harmless))
}

impl RunDir {
    /// Makes the folder if it is missing. One that holds anything but a run is refused.
    pub fn open(path: &Path) -> Result<Self> {
        let cannot_make = || format!("can't make the run directory {}", path.display());
        fs::create_dir_all(path).with_context(cannot_make)?;
        ensure!(
            is_empty(path)? || path.join(MANIFEST).exists() || has_results(path),
            "{} is neither empty nor a run directory; give another --out",
            path.display()
        );
        Ok(Self { path: path.into(), lock: Lock::acquire(path)? })
    }

    /// As `open`, but a directory that holds a run, or any part of one, is refused.
    pub fn create(path: &Path) -> Result<Self> {
        let run = Self::open(path)?;
        ensure!(is_empty(path)?, "{} holds a run already; give a new --out", path.display());
        Ok(run)
    }

    /// The newest unfinished run under `parent` that `is_same` accepts, or else a new one.
    pub fn find_or_make(
        parent: &Path,
        stem: &str,
        is_same: impl Fn(&Manifest) -> bool,
    ) -> Result<Self> {
        let mut runs = entries_of(parent)?;
        runs.sort();
        let is_unfinished = |run: &&PathBuf| {
            Manifest::read(run).is_ok_and(|it| it.is_some_and(|it| !it.complete && is_same(&it)))
        };
        if let Some(run) =
            runs.iter().rev().filter(is_unfinished).find_map(|run| Self::open(run).ok())
        {
            return Ok(run);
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
        let dir = episode_dir(&self.path, &result.id.task_id, result.id.sample_index);
        write_json(&dir.join(RESULT), result)
    }

    pub fn result(&self, task_id: &str, sample: usize) -> Result<Option<EpisodeResult>> {
        read_result(&episode_dir(&self.path, task_id, sample))
    }

    /// Their tokens are counted from their traces, as one that was killed has no result.
    pub fn earlier_attempts(&self, task_id: &str, sample: usize) -> io::Result<Option<Earlier>> {
        let attempts = entries_of(&episode_dir(&self.path, task_id, sample).join(ATTEMPTS))?;
        let mut usage = Usage::default();
        for attempt in &attempts {
            // One that only graded has no trace, and what a power cut has garbled is past counting.
            let exchanges = trace::read(&attempt.join(trace::FILE_NAME)).into_iter().flatten();
            let replies = exchanges.map_while(Result::ok).filter_map(|mut it| it.take_reply());
            replies.for_each(|(api, reply)| usage += api.usage(&reply));
        }
        Ok((!attempts.is_empty()).then_some(Earlier { attempts: attempts.len(), usage }))
    }

    /// Gives an episode its folder. What an earlier attempt left goes under `attempts/`: all of
    /// it, or if its submission is to be graded again, grading's output and a copy of its result.
    pub fn begin_attempt(
        &self,
        task_id: &str,
        sample: usize,
        keeps_work: bool,
    ) -> io::Result<PathBuf> {
        let dir = episode_dir(&self.path, task_id, sample);
        let mut earlier = entries_of(&dir)?;
        earlier.retain(|path| !path.ends_with(ATTEMPTS));
        if earlier.is_empty() {
            return fs::create_dir_all(&dir).map(|()| dir);
        }
        // Someone may have removed an attempt to make room.
        let mut numbered = (0..).map(|number| dir.join(format!("{ATTEMPTS}/{number}")));
        let attempt = numbered.find(|path| !path.exists()).unwrap_or_default();
        fs::create_dir_all(&attempt)?;
        if keeps_work {
            fs::copy(dir.join(RESULT), attempt.join(RESULT))?;
            let mut output = entries_of(&dir.join(ARTIFACTS))?;
            output.retain(|path| Self::is_grading_output(path));
            return move_into(&attempt.join(ARTIFACTS), &output).map(|()| dir);
        }
        // The result first, so that it never describes files which have gone.
        earlier.sort_by_key(|path| !path.ends_with(RESULT));
        move_into(&attempt, &earlier).map(|()| dir)
    }

    /// As `stored_results`, for a caller that will replace `results.jsonl`. If that would lose a
    /// line, the file is copied first.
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
        let problem = scan(self.path(), |result, origin| {
            if origin == Origin::Line {
                let id = &result.id;
                fs::create_dir_all(episode_dir(self.path(), &id.task_id, id.sample_index))?;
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

    /// Whether grading wrote this entry of an episode's folder, and not the agent.
    pub fn is_grading_output(path: &Path) -> bool {
        layout::is_grading_output(path)
    }
}

impl Drop for RunDir {
    /// A run that was refused before it began leaves no empty folder.
    fn drop(&mut self) {
        if !self.path.join(MANIFEST).exists() {
            let _ = fs::remove_file(self.path.join(LOCK));
            let _ = fs::remove_dir(&self.path);
        }
    }
}
