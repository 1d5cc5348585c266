//! Titled pieces of text, cut to size and made safe to show.

use crate::base::text;
use regex::Regex;
use serde::Serialize;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::LazyLock;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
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
pub struct Passage {
    pub kind: Kind,
    pub title: String,
    /// It holds no control character but tabs and line breaks.
    pub text: String,
}

/// Gathers passages, of which each keeps at most `limit` bytes: its start and its end.
pub(super) struct Passages {
    pub limit: usize,
    pub all: Vec<Passage>,
}

fn joined(start: &str, left_out: usize, end: &str) -> String {
    format!("{start}\n[… {left_out} bytes left out …]\n{end}")
}

impl Passages {
    pub fn new(limit: usize) -> Self {
        Self { limit, all: Vec::new() }
    }

    pub fn add(&mut self, kind: Kind, title: &str, text: &str) {
        if text.len() <= self.limit {
            return self.push(kind, title, text);
        }
        let half = self.limit / 2;
        let (start, end) =
            (text.floor_char_boundary(half), text.ceil_char_boundary(text.len() - half));
        self.push(kind, title, &joined(&text[..start], end - start, &text[end..]));
    }

    fn push(&mut self, kind: Kind, title: &str, text: &str) {
        static COLOURS: LazyLock<Regex> =
            LazyLock::new(|| Regex::new("\x1b\\[[0-9;]*m|\r(\n)").expect("it is valid"));
        let text = match kind {
            Kind::Output => text::printable(COLOURS.replace_all(text, "$1").trim_end()),
            _ => text::printable(text.trim_end_matches('\n')),
        };
        if kind == Kind::Call || !text.trim().is_empty() {
            self.all.push(Passage {
                kind,
                title: text::one_line(&text::excerpt(title, 200)),
                text,
            });
        }
    }

    pub fn add_json(&mut self, title: &str, value: &impl Serialize) {
        let json = serde_json::to_string_pretty(value).unwrap_or_default();
        if json != "{}" {
            self.add(Kind::Output, title, &json);
        }
    }

    /// Tells whether the file exists. Only what is kept of it is read.
    pub fn add_file(&mut self, kind: Kind, dir: &Path, name: &str) -> bool {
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
            Ok(joined(&part(0, half)?, (size - 2 * half) as usize, &part(size - half, half)?))
        };
        match read() {
            Ok(text) => self.push(kind, name, &text),
            Err(error) if error.kind() == ErrorKind::NotFound => return false,
            Err(error) => self.push(Kind::Error, name, &format!("it can't be read: {error}")),
        }
        true
    }
}
