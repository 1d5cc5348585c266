//! The layout of a run directory, and the lock on it.

use super::manifest::{FORMAT_VERSION, Manifest};
use super::record::EpisodeResult;
use anyhow::{Context, Result, bail, ensure};
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

const MANIFEST: &str = "run.json";
pub const RESULT: &str = "result.json";
pub const ATTEMPTS: &str = "attempts";
const MAX_PLAIN_NAME: usize = 100;

/// Only one process holds a run directory at a time.
pub struct RunDir {
    path: PathBuf,
    _lock: File,
}

/// A task's id as the name of one folder: itself if it is plain, else made plain and unique.
fn folder_name(task_id: &str) -> String {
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

pub fn episode_folder(run: &Path, task_id: &str, sample: usize) -> PathBuf {
    run.join(format!("episodes/{}/{sample}", folder_name(task_id)))
}

/// A reader sees the old file or the new one, never a part.
pub(super) fn write_whole(path: &Path, content: &[u8]) -> io::Result<()> {
    let partial = path.with_added_extension("partial");
    fs::write(&partial, content).and_then(|()| fs::rename(&partial, path))
}

pub(super) fn pretty(value: &impl serde::Serialize) -> io::Result<Vec<u8>> {
    let mut text = serde_json::to_vec_pretty(value)?;
    text.push(b'\n');
    Ok(text)
}

fn subfolders(folder: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(folder) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(Vec::new())
        }
        entries => entries?.map(|entry| Ok(entry?.path())).collect(),
    }
}

/// Visits the result of every episode that has a whole one. These files are the truth; all else
/// in the directory is made from them.
pub fn stored_results(
    run: &Path,
    mut visit: impl FnMut(EpisodeResult) -> Result<()>,
) -> Result<()> {
    for task in subfolders(&run.join("episodes"))? {
        for path in subfolders(&task)?.iter().map(|sample| sample.join(RESULT)) {
            match fs::read(&path).map(|text| serde_json::from_slice(&text)) {
                Ok(Ok(result)) => visit(result)?,
                Ok(Err(error)) => {
                    tracing::warn!("{} is damaged, and counts as missing: {error}", path.display())
                }
                Err(error)
                    if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
                Err(error) => {
                    return Err(error).with_context(|| format!("can't read {}", path.display()));
                }
            }
        }
    }
    Ok(())
}

impl Manifest {
    /// `None` if the folder holds no run.
    pub fn read(run: &Path) -> Result<Option<Self>> {
        let path = run.join(MANIFEST);
        let manifest: Self = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            text => serde_json::from_slice(&text?)
                .with_context(|| format!("can't read {}", path.display()))?,
        };
        ensure!(
            manifest.format_version == FORMAT_VERSION,
            "{} has format version {}, and this unirun reads {FORMAT_VERSION}",
            path.display(),
            manifest.format_version
        );
        Ok(Some(manifest))
    }
}

impl RunDir {
    /// Makes the folder if it is missing. One that holds anything but a run is refused.
    pub fn open(path: &Path) -> Result<Self> {
        let lock = fs::create_dir_all(path).and_then(|()| File::open(path));
        let lock =
            lock.with_context(|| format!("can't make the run directory {}", path.display()))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another unirun is using {}", path.display()),
            // Some network file systems can't lock a folder.
            Err(TryLockError::Error(error)) => {
                tracing::warn!("can't lock {}: {error}", path.display())
            }
            Ok(()) => {}
        }
        let is_ours =
            |entry: &PathBuf| entry.file_name().is_some_and(|name| name == "run.json.partial");
        ensure!(
            path.join(MANIFEST).exists() || subfolders(path)?.iter().all(is_ours),
            "{} is neither empty nor a run directory; give another --out",
            path.display()
        );
        Ok(Self { path: path.into(), _lock: lock })
    }

    /// The newest unfinished run under `parent` that `is_same` accepts, or else a new one.
    pub fn find_or_make(
        parent: &Path,
        stem: &str,
        is_same: impl Fn(&Manifest) -> bool,
    ) -> Result<Self> {
        let mut runs = subfolders(parent)?;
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
        write_whole(&self.path.join(MANIFEST), &pretty(manifest)?)
    }

    pub(super) fn write_result(&self, result: &EpisodeResult) -> io::Result<()> {
        let folder = episode_folder(&self.path, &result.id.task_id, result.id.sample_index);
        write_whole(&folder.join(RESULT), &pretty(result)?)
    }

    /// Gives an episode its folder. What an earlier attempt left goes under `attempts/`: all of
    /// it, or only a copy of its result if its submission is to be graded again.
    pub fn begin_attempt(
        &self,
        task_id: &str,
        sample: usize,
        keeps_work: bool,
    ) -> io::Result<PathBuf> {
        let folder = episode_folder(&self.path, task_id, sample);
        let mut earlier = subfolders(&folder)?;
        earlier.retain(|path| !path.ends_with(ATTEMPTS));
        if earlier.is_empty() {
            return fs::create_dir_all(&folder).map(|()| folder);
        }
        let attempt =
            folder.join(format!("{ATTEMPTS}/{}", subfolders(&folder.join(ATTEMPTS))?.len()));
        fs::create_dir_all(&attempt)?;
        if keeps_work {
            return fs::copy(folder.join(RESULT), attempt.join(RESULT)).map(|_| folder);
        }
        // The result first, so that it never describes files which have gone.
        earlier.sort_by_key(|path| !path.ends_with(RESULT));
        for path in earlier {
            fs::rename(&path, attempt.join(path.file_name().unwrap_or_default()))?;
        }
        Ok(folder)
    }
}

impl Drop for RunDir {
    /// A run that was refused before it began leaves no empty folder.
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.path);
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
        fn each_id_gets_one_folder_of_its_own(a in "[a./_~é\\x00-]{1,4}|a{99,300}", b in "[a./_~é\\x00-]{1,4}|a{99,300}") {
            let name = folder_name(&a);
            prop_assert_eq!(Path::new(&name).components().collect::<Vec<_>>(), [Component::Normal(name.as_ref())]);
            prop_assert!(name.len() < 255 && !name.starts_with(['.', '-']));
            prop_assert_eq!(name == folder_name(&b), a == b);
        }
    }
}
