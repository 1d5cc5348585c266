//! Tracks which host files a config's Dockerfile copies into its image.

use crate::files::Files;
use globset::GlobBuilder;
use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::sync::Mutex;

/// The copied paths, by the digest of the context. They can't be stored in the settings, which must
/// be the same on every machine.
static COPIED: Mutex<Vec<(String, BTreeSet<PathBuf>)>> = Mutex::new(Vec::new());

/// The paths that match one of `sources`, or are under a directory that does.
fn matching<'a>(paths: impl Iterator<Item = &'a Path>, sources: &[String]) -> Vec<&'a Path> {
    let pattern = |source: &String| {
        let parts =
            Path::new(source).components().filter(|part| matches!(part, Component::Normal(_)));
        let relative = parts.collect::<PathBuf>().to_string_lossy().into_owned();
        Some(GlobBuilder::new(&relative).literal_separator(true).build().ok()?.compile_matcher())
    };
    let patterns: Vec<_> = sources.iter().filter_map(pattern).collect();
    let is_named = |path: &Path| patterns.iter().any(|pattern| pattern.is_match(path));
    paths.filter(|path| path.ancestors().any(is_named)).collect()
}

/// Records which of `files`, the files in `dir` that are not ignored, are copied.
pub(super) fn record(digest: &str, dir: &Path, files: &Files, sources: &[String]) {
    // Include the root, which may itself be the dataset.
    let paths: BTreeSet<_> = files.keys().flat_map(|path| Path::new(path).ancestors()).collect();
    let copied = matching(paths.into_iter(), sources).into_iter().map(|path| dir.join(path));
    COPIED.lock().unwrap().push((digest.into(), copied.collect()));
}

pub(super) fn contains(digest: &str, path: &Path) -> bool {
    COPIED.lock().unwrap().iter().any(|(own, copied)| own == digest && copied.contains(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_matches_its_path_and_everything_under_it() {
        let paths = ["", "rows.jsonl", "tasks", "tasks/a.jsonl"];
        for (source, expected) in [
            (".", &paths[..]),
            ("./", &paths),
            ("/", &paths),
            ("*.jsonl", &["rows.jsonl"]),
            ("./tasks/", &["tasks", "tasks/a.jsonl"]),
            ("requirements.txt", &[]),
        ] {
            let found = matching(paths.iter().map(Path::new), &[source.into()]);
            assert_eq!(found, expected.iter().map(Path::new).collect::<Vec<_>>(), "{source}");
        }
    }
}
