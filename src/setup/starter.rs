//! The project that `unirun init` writes.

use crate::config::Registries;
use anyhow::{Context, Result, ensure};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

pub const CONFIG_NAME: &str = "unirun.yaml";

const FILES: [(&str, &str); 7] = [
    (CONFIG_NAME, include_str!("starter/unirun.yaml")),
    ("tasks/grader/grading.py", include_str!("../../datasets/demo/grader/grading.py")),
    ("tasks/top-word/prompt.md", include_str!("starter/top-word/prompt.md")),
    ("tasks/top-word/task.yaml", include_str!("starter/top-word/task.yaml")),
    ("tasks/top-word/workspace/words.py", include_str!("starter/top-word/workspace/words.py")),
    ("tasks/top-word/grader/grade.py", include_str!("starter/top-word/grader/grade.py")),
    ("tasks/top-word/solution/words.py", include_str!("starter/top-word/solution/words.py")),
];

/// Writes the project, unless one of its top-level names exists: adding `tasks/grader` to an
/// existing `tasks` directory would change the tasks in it.
pub fn write_starter(dir: &Path, registries: &Registries) -> Result<Vec<PathBuf>> {
    let schema = format!("{:#}\n", registries.schema().as_value());
    let files = [("unirun.schema.json", schema.as_str())].into_iter().chain(FILES);
    for (name, _) in files.clone() {
        let top = dir.join(name.split('/').next().unwrap_or(name));
        ensure!(
            top.symlink_metadata().is_err(),
            "{} exists, so nothing was written; name a new directory, as in `unirun init my-tasks`",
            top.display()
        );
    }
    let mut paths = Vec::new();
    for (name, text) in files {
        let path = dir.join(name);
        fs::create_dir_all(path.parent().unwrap_or(dir))
            .and_then(|()| File::create_new(&path)?.write_all(text.as_bytes()))
            .with_context(|| format!("can't write {}", path.display()))?;
        paths.push(path);
    }
    Ok(paths)
}
