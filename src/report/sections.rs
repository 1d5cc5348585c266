//! Titled sections of text, truncated and escaped for display.

use crate::base::episode_outcome::StepResult;
use crate::base::text;
use crate::model::Image;
use indicatif::HumanBytes;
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
    Image,
    /// The heading of a task's step.
    Step,
    Error,
}

#[derive(Debug, Serialize)]
pub struct Section {
    pub kind: SectionKind,
    pub title: String,
    /// Contains no control characters except tabs and line breaks.
    pub text: String,
    /// The media type and the content of the image that `text` describes.
    #[serde(skip)]
    pub image: Option<(&'static str, Vec<u8>)>,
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
        let text = match kind {
            SectionKind::Output => text::printable(text::without_colours(text).trim_end()),
            _ => text::printable(text.trim_end_matches('\n')),
        };
        if kind == SectionKind::Call || !text.trim().is_empty() {
            self.all.push(Section {
                kind,
                title: text::one_line(&text::excerpt(title, 200)),
                text,
                image: None,
            });
        }
    }

    pub fn add_images(&mut self, images: &[Image]) {
        for image in images {
            let content = image.content().unwrap_or_default();
            let Some(media_type) = Image::media_type(&content) else {
                let url = text::excerpt(image.url(), 200);
                self.push(SectionKind::Image, "image", &format!("not shown: {url}"));
                continue;
            };
            self.all.push(Section {
                kind: SectionKind::Image,
                title: "image".into(),
                text: format!("{media_type}, {}", HumanBytes(content.len() as u64)),
                image: Some((media_type, content)),
            });
        }
    }

    /// Adds the heading of a task's step. `index` counts from 0.
    pub fn add_step(&mut self, index: usize, step: &StepResult) {
        let mut outcome = step.reward.map_or("error".into(), |reward| format!("reward {reward}"));
        if let Some(reason) = step.stop_reason {
            outcome +=
                &format!("; {reason}, after {}", text::pluralize(step.turns as usize, "turn"));
        }
        self.push(SectionKind::Step, &format!("step {}: {}", index + 1, step.name), &outcome);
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
