//! Canary files, which occupy the reward files' paths while no grader is running. A process that
//! modifies one must have been left running by the agent.

use super::files;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

#[derive(Default)]
pub struct CanaryFiles {
    /// Paths and contents. The content is the lowest reward, to catch a process that only raises
    /// it.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    pub evidence: Option<String>,
}

impl CanaryFiles {
    pub fn install(&self) -> io::Result<()> {
        for (path, content) in &self.files {
            if let Some(parent) = path.parent() {
                files::make_dir(parent)?;
            }
            files::remove_tree(path)?;
            let mut file = File::create_new(path)?;
            file.write_all(content)?;
            // This makes even a write of the same bytes detectable.
            file.set_modified(UNIX_EPOCH)?;
            files::set_mode(path, 0o666)?;
        }
        Ok(())
    }

    pub fn check_and_remove(&mut self) {
        for (path, _) in &self.files {
            let modified = fs::symlink_metadata(path).and_then(|file| file.modified());
            if modified.ok() != Some(UNIX_EPOCH) {
                let evidence = format!("a process that was left running wrote {}", path.display());
                self.evidence.get_or_insert(evidence);
            }
            let _ = files::remove_tree(path);
        }
    }
}
