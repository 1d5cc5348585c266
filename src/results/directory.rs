//! The layout of a run directory, and the lock on it.

use super::files::{entries_of, move_into, pretty, write_atomic};
use super::lock::{LOCK, Lock};
use super::manifest::{MANIFEST, Manifest};
use super::record::{Earlier, EpisodeResult};
use super::stored::has_results;
use crate::base::outcome::Usage;
use crate::model::trace;
use anyhow::{Context, Result, ensure};
use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

pub const RESULT: &str = "result.json";
pub const ATTEMPTS: &str = "attempts";
/// What grading writes among the artifacts, in any family.
const GRADING_OUTPUT: [&str; 8] = [
    "grader.stdout",
    "grader.stderr",
    "judge.jsonl",
    "gate",
    "reference",
    "eval.sh",
    "test_output.txt",
    "verifier.tar",
];
const MAX_PLAIN_NAME: usize = 100;

/// Only one process holds a run directory at a time.
pub struct RunDir {
    path: PathBuf,
    lock: Lock,
}

/// A task's id as the name of one folder: itself if it is plain, else made plain and unique.
fn dir_name(task_id: &str) -> String {
    let is_plain = |(index, c): (usize, char)| {
        c.is_ascii_alphanumeric() || c == '_' || (index > 0 && ".-".contains(c))
    };
    let plain: String = task_id
        .chars()
        .enumerate()
        .take(MAX_PLAIN_NAME)
        .map(|at| if is_plain(at) { at.1 } else { '_' })
        .collect();
    if plain == task_id { plain } else { format!("{plain}~{}", crate::base::digest(task_id)) }
}

pub fn episode_dir(run: &Path, task_id: &str, sample: usize) -> PathBuf {
    run.join(format!("episodes/{}/{sample}", dir_name(task_id)))
}

/// `None` if the episode has no whole result.
pub fn read_result(episode: &Path) -> Result<Option<EpisodeResult>> {
    let path = episode.join(RESULT);
    let text = match fs::read(&path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        text => text.with_context(|| format!("can't read {}", path.display()))?,
    };
    let warn = |error: &_| tracing::warn!("{} is damaged, and is ignored: {error}", path.display());
    Ok(serde_json::from_slice(&text).inspect_err(warn).ok())
}

fn is_empty(run: &Path) -> io::Result<bool> {
    let is_harmless = |entry: &PathBuf| {
        [LOCK, "run.json.partial", "lost+found"].iter().any(|name| entry.ends_with(name))
    };
    Ok(entries_of(run)?.iter().all(is_harmless))
}

/// The size of each file that holds a part of the episode's submission, by name.
pub fn submission_files(episode: &Path) -> io::Result<BTreeMap<String, u64>> {
    let mut sizes = BTreeMap::new();
    for path in entries_of(&episode.join("artifacts"))? {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_part = name.ends_with(".tar") || name.starts_with("submission.");
        if is_part && !name.ends_with(".diff") && !RunDir::is_grading_output(&path) {
            sizes.insert(name.into(), path.metadata()?.len());
        }
    }
    Ok(sizes)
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
        write_atomic(&self.path.join(MANIFEST), &pretty(manifest)?)
    }

    pub fn write_result(&self, result: &EpisodeResult) -> io::Result<()> {
        self.lock.check()?;
        let dir = episode_dir(&self.path, &result.id.task_id, result.id.sample_index);
        write_atomic(&dir.join(RESULT), &pretty(result)?)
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
            let mut output = entries_of(&dir.join("artifacts"))?;
            output.retain(|path| Self::is_grading_output(path));
            return move_into(&attempt.join("artifacts"), &output).map(|()| dir);
        }
        // The result first, so that it never describes files which have gone.
        earlier.sort_by_key(|path| !path.ends_with(RESULT));
        move_into(&attempt, &earlier).map(|()| dir)
    }

    /// Whether grading wrote this entry of an episode's folder, and not the agent.
    pub fn is_grading_output(path: &Path) -> bool {
        GRADING_OUTPUT.iter().any(|name| path.ends_with(Path::new("artifacts").join(name)))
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

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::path::Component;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn each_id_gets_one_dir_of_its_own(a in "[a./_~é\\x00-]{1,4}|a{99,300}", b in "[a./_~é\\x00-]{1,4}|a{99,300}") {
            let name = dir_name(&a);
            prop_assert_eq!(Path::new(&name).components().collect::<Vec<_>>(), [Component::Normal(name.as_ref())]);
            prop_assert!(name.len() < 255 && !name.starts_with(['.', '-']));
            prop_assert_eq!(name == dir_name(&b), a == b);
        }
    }
}
