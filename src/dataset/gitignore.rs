//! Lists the folders of a dataset, less what its `.gitignore` files name. Those of folders above
//! the dataset have no say: a dataset is often itself ignored.

use anyhow::{Context, Result};
use ignore::gitignore::Gitignore;
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};

/// A path, and what is at it. A link is not followed.
pub type Listed = (PathBuf, Metadata);

/// A folder's own entries, in order.
pub fn children(dataset: &Path, dir: &Path) -> Result<Vec<Listed>> {
    let files = dir.ancestors().take_while(|above| above.starts_with(dataset));
    let files = files.map(|above| above.join(".gitignore")).filter(|file| file.is_file());
    let nearest_first: Vec<_> = files.map(|file| Gitignore::new(file).0).collect();

    let mut listed = Vec::new();
    for entry in fs::read_dir(dir).with_context(|| dir.display().to_string())? {
        let entry = entry?;
        let (path, metadata) = (entry.path(), entry.metadata()?);
        let mut verdicts =
            nearest_first.iter().map(|rules| rules.matched(&path, metadata.is_dir()));
        if !verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore()) {
            listed.push((path, metadata));
        }
    }
    listed.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(listed)
}

pub fn descendants(dataset: &Path, dir: &Path) -> Result<Vec<Listed>> {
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
