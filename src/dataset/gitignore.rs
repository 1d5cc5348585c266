//! Lists a dataset's directories, applying its `.gitignore` files. Those above the dataset do not
//! apply, because a dataset is often ignored itself.

use anyhow::{Context, Result};
use ignore::gitignore::Gitignore;
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};

/// A path and its metadata. Symlinks are not followed.
pub type PathEntry = (PathBuf, Metadata);

/// A directory's direct entries, sorted by path.
pub fn children(dataset: &Path, dir: &Path) -> Result<Vec<PathEntry>> {
    let files = dir.ancestors().take_while(|above| above.starts_with(dataset));
    let files = files.map(|above| above.join(".gitignore")).filter(|file| file.is_file());
    let nearest_first: Vec<_> = files.map(|file| Gitignore::new(file).0).collect();

    let mut listed = Vec::new();
    for entry in fs::read_dir(dir).with_context(|| dir.display().to_string())? {
        let entry = entry?;
        let path = entry.path();
        let metadata = entry.metadata()?;
        let mut verdicts =
            nearest_first.iter().map(|rules| rules.matched(&path, metadata.is_dir()));
        if !verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore()) {
            listed.push((path, metadata));
        }
    }
    listed.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(listed)
}

pub fn descendants(dataset: &Path, dir: &Path) -> Result<Vec<PathEntry>> {
    let mut listed = children(dataset, dir)?;
    let mut next = 0;
    while let Some((path, metadata)) = listed.get(next) {
        if metadata.is_dir() {
            listed.extend(children(dataset, path)?);
        }
        next += 1;
    }
    Ok(listed)
}
