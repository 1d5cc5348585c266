//! The reports of `verify-grader --out`, stored as they are ready, so that the command can resume.

use super::{Options, Report};
use crate::base::digest;
use crate::runner::PlannedTask;
use anyhow::{Context, Result, bail};
use serde::Deserialize;
use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

pub struct Journal {
    file: File,
    /// What a verdict depends on, apart from the task and its settings.
    options: String,
    /// Whether each task that needs no further audit is sound.
    verdicts: HashMap<String, bool>,
}

#[derive(Deserialize)]
struct Line {
    key: String,
    sound: bool,
    has_errors: bool,
}

impl Journal {
    pub fn open(path: &Path, options: &Options) -> Result<Self> {
        let unusable = || format!("can't use {}", path.display());
        let file = File::options().read(true).append(true).create(true).open(path);
        let mut file = file.with_context(unusable)?;
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            bail!("another unirun is writing {}", path.display());
        }
        let mut verdicts = HashMap::new();
        let mut is_cut = false;
        let (mut reader, mut line) = (BufReader::new(&file), Vec::new());
        while reader.read_until(b'\n', &mut line).with_context(unusable)? > 0 {
            // A line that a crash has cut short is audited again.
            if let Ok(Line { key, sound, has_errors: false }) = serde_json::from_slice(&line) {
                verdicts.insert(key, sound);
            }
            is_cut = !line.ends_with(b"\n");
            line.clear();
        }
        if is_cut {
            file.write_all(b"\n").with_context(unusable)?;
        }
        let Options { repeat, full_reward, solution } = options;
        let options = format!("{repeat} {full_reward} {solution:?} {}", env!("CARGO_PKG_VERSION"));
        Ok(Self { file, options, verdicts })
    }

    fn key(&self, task: &PlannedTask) -> String {
        digest(format!("{} {}", task.digest, self.options))
    }

    /// Whether the task is sound, if an audit without errors has decided that.
    pub fn verdict(&self, task: &PlannedTask) -> Option<bool> {
        self.verdicts.get(&self.key(task)).copied()
    }

    pub fn add(&mut self, task: &PlannedTask, report: &Report) -> io::Result<()> {
        let mut line = serde_json::to_value(report)?;
        line["key"] = self.key(task).into();
        self.file.write_all(format!("{line}\n").as_bytes())?;
        if !report.has_errors {
            self.verdicts.insert(self.key(task), report.sound);
        }
        Ok(())
    }
}
