//! Titled sections of text, truncated and escaped for display.

use crate::base::text;
use serde::Serialize;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SectionKind {
    System,
    User,
    Agent,
    Reasoning,
    Call,
    Output,
    Diff,
    Error,
}

#[derive(Debug, Serialize)]
pub struct Section {
    pub kind: SectionKind,
    pub title: String,
    /// Contains no control characters except tabs and line breaks.
    pub text: String,
}

/// Collects sections, and truncates each to `limit` bytes by keeping its start and its end.
pub(super) struct Sections {
    pub limit: usize,
    pub all: Vec<Section>,
}

fn join_truncated(start: &str, left_out: usize, end: &str) -> String {
    format!("{start}\n[… {left_out} bytes left out …]\n{end}")
}

impl Sections {
    pub fn new(limit: usize) -> Self {
        Self { limit, all: Vec::new() }
    }

    pub fn add(&mut self, kind: SectionKind, title: &str, text: &str) {
        if text.len() <= self.limit {
            return self.push(kind, title, text);
        }
        let half = self.limit / 2;
        let start = text.floor_char_boundary(half);
        let end = text.ceil_char_boundary(text.len() - half);
        self.push(kind, title, &join_truncated(&text[..start], end - start, &text[end..]));
    }

    fn push(&mut self, kind: SectionKind, title: &str, text: &str) {
        let colours = text::regex!("\x1b\\[[0-9;]*m|\r(\n)");
        let text = match kind {
            SectionKind::Output => text::printable(colours.replace_all(text, "$1").trim_end()),
            _ => text::printable(text.trim_end_matches('\n')),
        };
        if kind == SectionKind::Call || !text.trim().is_empty() {
            self.all.push(Section {
                kind,
                title: text::one_line(&text::excerpt(title, 200)),
                text,
            });
        }
    }

    /// Puts `prefix` before the title of each section from the index `first` on.
    pub fn prefix_titles(&mut self, first: usize, prefix: &str) {
        for section in &mut self.all[first..] {
            section.title = text::one_line(&format!("{prefix}: {}", section.title));
        }
    }

    pub fn add_json(&mut self, title: &str, value: &impl Serialize) {
        let json = serde_json::to_string_pretty(value).unwrap_or_default();
        if json != "{}" {
            self.add(SectionKind::Output, title, &json);
        }
    }

    /// Adds a file, reading only the parts that are kept. Returns whether the file exists.
    pub fn add_file(&mut self, kind: SectionKind, dir: &Path, name: &str) -> bool {
        let read = || -> io::Result<String> {
            let mut file = File::open(dir.join(name))?;
            let size = file.metadata()?.len();
            let mut part = |from: u64, length: u64| -> io::Result<String> {
                let mut bytes = Vec::with_capacity(length as usize);
                file.seek(SeekFrom::Start(from))?;
                file.by_ref().take(length).read_to_end(&mut bytes)?;
                Ok(String::from_utf8_lossy(&bytes).into())
            };
            if size <= self.limit as u64 {
                return part(0, size);
            }
            let half = self.limit as u64 / 2;
            Ok(join_truncated(
                &part(0, half)?,
                (size - 2 * half) as usize,
                &part(size - half, half)?,
            ))
        };
        match read() {
            Ok(text) => self.push(kind, name, &text),
            Err(error) if error.kind() == ErrorKind::NotFound => return false,
            Err(error) => {
                self.push(SectionKind::Error, name, &format!("can't read the file: {error}"))
            }
        }
        true
    }
}
