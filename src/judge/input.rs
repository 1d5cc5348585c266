//! The part of a submission that the judge sees. Its size is bounded, so that an agent can't turn a
//! zero into an error by submitting more than the judge can read.

use super::rubric::Rubric;
use super::shares::{self, FileSize, Rank};
use crate::base::outcome::{ErrorKind, Failure};
use crate::base::{digest, thinking};
use crate::files::{ScanSink, ScannedFile, Selection};
use crate::model::{Image, content_text};
use crate::sandbox::{Entry, Files, Sandbox};
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

/// These two limits count characters after JSON escaping.
const MAX_ANSWER_CHARS: usize = 30_000;
const MAX_FILE_CHARS: usize = 60_000;
/// The allowance for a file's quotes and indentation, or for the placeholder of a binary file.
const ENTRY_CHARS: usize = 60;
const MAX_NAME_CHARS: usize = 200;
/// Directories that tools generate.
const GENERATED: [&str; 10] = [
    ".cache",
    ".mypy_cache",
    ".pytest_cache",
    ".ruff_cache",
    ".tox",
    ".venv",
    "__pycache__",
    "node_modules",
    "site-packages",
    "venv",
];
const MAX_IMAGES: usize = 8;
/// The limit for each file. A larger image is not shown.
const MAX_READ_BYTES: u64 = Image::MAX_BYTES as u64;

/// A black square of 64 pixels.
const BLANK_IMAGE: &str = "data:image/png;base64,\
    iVBORw0KGgoAAAANSUhEUgAAAEAAAABACAIAAAAlC+aJAAAAIklEQVR42u3BAQ0AAADC\
    oPdPbQ8HFAAAAAAAAAAAAAAA8G4wQAAB7OHIlwAAAABJRU5ErkJggg==";

enum Content {
    Text(String),
    Image(Image),
    Binary { size: u64 },
}

pub struct JudgeInput {
    answer: String,
    /// The files that fit.
    sizes: Vec<FileSize>,
    contents: BTreeMap<PathBuf, Content>,
    /// The number of files, including those that do not fit.
    file_count: usize,
}

/// One way to render the submission. Reduced views are tried if the judge rejects a request.
#[derive(Clone, Copy)]
pub(super) struct View {
    /// The limits on text are divided by this.
    pub divisor: usize,
    pub blanks_images: bool,
}

/// Whether the file is an image, and was read to its end.
fn is_image(file: &ScannedFile) -> bool {
    file.start.len() as u64 == file.size && Image::media_type(&file.start).is_some()
}

fn escaped_width(character: char) -> usize {
    match character {
        '"' | '\\' | '\n' | '\r' | '\t' => 2,
        ..' ' => 6,
        _ => 1,
    }
}

fn escaped_length(text: &str) -> usize {
    text.chars().map(escaped_width).sum()
}

/// Returns the text, or its start and end if it is longer than `budget` after escaping.
fn clip(text: &str, budget: usize) -> String {
    const GAP: &str = "[… part of the text is left out …]";
    if escaped_length(text) <= budget {
        return text.into();
    }
    let half = budget.saturating_sub(escaped_length(GAP)) / 2;
    let fitting_bytes = |characters: &mut dyn Iterator<Item = char>| {
        let mut width = 0;
        let mut bytes = 0;
        for character in characters {
            width += escaped_width(character);
            if width > half {
                break;
            }
            bytes += character.len_utf8();
        }
        bytes
    };
    let start = fitting_bytes(&mut text.chars());
    let end = fitting_bytes(&mut text.chars().rev());
    format!("{}{GAP}{}", &text[..start], &text[text.len() - end..])
}

fn name_of(path: &Path) -> String {
    clip(&path.to_string_lossy(), MAX_NAME_CHARS)
}

/// The number of characters that a file needs in addition to its content.
fn overhead(path: &Path) -> usize {
    escaped_length(&name_of(path)) + ENTRY_CHARS
}

fn is_binary(file: &ScannedFile) -> bool {
    file.start.contains(&0) || is_image(file)
}

fn measure_file(
    file: ScannedFile,
    at_start: &Files,
    written: Option<&HashSet<PathBuf>>,
) -> FileSize {
    let is_unchanged = match (written, at_start.get(&*file.path.to_string_lossy())) {
        (Some(written), _) => !written.contains(&file.path),
        (None, Some(Entry::File { content, .. })) => digest(content) == file.digest,
        (None, _) => false,
    };
    let rank = if file.path.iter().any(|name| GENERATED.iter().any(|known| name == *known)) {
        Rank::Generated
    } else if is_unchanged {
        Rank::Unchanged
    } else {
        Rank::Written
    };
    let length =
        if is_binary(&file) { 0 } else { escaped_length(&String::from_utf8_lossy(&file.start)) };
    FileSize { cost: overhead(&file.path) + length, rank, path: file.path }
}

impl JudgeInput {
    pub fn from_answer(answer: &str) -> Self {
        let answer = thinking::remove(answer).trim().into();
        Self { answer, sizes: Vec::new(), contents: BTreeMap::new(), file_count: 0 }
    }

    /// Adds the workspace files that the rubric selects, without following symlinks. The agent's
    /// files have priority: those in `written` if given, or else those that differ from `at_start`.
    pub async fn add_files(
        &mut self,
        sandbox: &Sandbox,
        rubric: &Rubric,
        at_start: &Files,
        written: Option<&HashSet<PathBuf>>,
    ) -> Result<(), Failure> {
        let globs = rubric.globs().map_err(|invalid| Failure::of(ErrorKind::Judge, invalid))?;
        let named = |path: &Path, _| {
            (globs.is_match(path) && !path.starts_with(".git")).then_some(MAX_READ_BYTES)
        };
        // The first pass only measures, so that memory does not grow with the files' sizes.
        let mut sizes = Vec::new();
        let mut images = Vec::new();
        let measure = |file: ScannedFile| {
            let is_image = is_image(&file);
            let size = measure_file(file, at_start, written);
            if is_image {
                images.push((size.rank, size.path.iter().count(), size.path.clone()));
            }
            sizes.push(size);
        };
        let workspace = Selection::dir(sandbox.workspace(), u64::MAX);
        sandbox.download(workspace.clone(), ScanSink::new(named, measure)).await?;
        let shares = shares::divide(&sizes, MAX_FILE_CHARS);
        images.retain(|(.., path)| shares.contains_key(path.as_path()));
        images.sort();
        images.truncate(MAX_IMAGES);

        let chosen = |path: &Path, _| shares.contains_key(path).then_some(MAX_READ_BYTES);
        let keep = |file: ScannedFile| {
            let is_shown = images.iter().any(|(.., path)| *path == file.path);
            let content = match is_shown.then(|| Image::from_file(&file.start)).flatten() {
                Some(image) => Content::Image(image),
                None if is_binary(&file) => Content::Binary { size: file.size },
                None => {
                    let budget = shares[file.path.as_path()] - overhead(&file.path);
                    Content::Text(clip(&String::from_utf8_lossy(&file.start), budget))
                }
            };
            self.contents.insert(file.path, content);
        };
        sandbox.download(workspace, ScanSink::new(chosen, keep)).await?;
        self.file_count = sizes.len();
        sizes.retain(|size| self.contents.contains_key(&size.path));
        self.sizes = sizes;
        Ok(())
    }

    /// Whether the submission contains this text, ignoring whitespace.
    pub(super) fn contains(&self, quoted: &str) -> bool {
        let without_whitespace = |text: &str| text.split_whitespace().collect::<String>();
        let texts = self.contents.values().filter_map(|content| match content {
            Content::Text(text) => Some(text),
            _ => None,
        });
        let quoted = without_whitespace(quoted);
        texts.chain([&self.answer]).any(|text| without_whitespace(text).contains(&quoted))
    }

    pub(super) fn message(&self, prompt: &[Value], view: View) -> Value {
        let mut submission = json!({"answer": clip(&self.answer, MAX_ANSWER_CHARS / view.divisor)});
        let mut images = Vec::new();
        let shares = shares::divide(&self.sizes, MAX_FILE_CHARS / view.divisor);
        for (path, share) in &shares {
            submission["files"][name_of(path)] = match &self.contents[*path] {
                Content::Text(text) => clip(text, share - overhead(path)).into(),
                Content::Binary { size } => json!({"binary_bytes": size}),
                Content::Image(image) => {
                    let url = if view.blanks_images { BLANK_IMAGE } else { image.url() };
                    images.push(json!({"type": "image_url", "image_url": {"url": url}}));
                    json!({"image_number": images.len()})
                }
            };
        }
        if self.file_count > shares.len() {
            submission["files_left_out"] = (self.file_count - shares.len()).into();
        }
        let task: Vec<_> = prompt.iter().map(|message| content_text(&message["content"])).collect();
        let quoted = format!("{:#}", json!({"task": task.join("\n\n"), "submission": submission}));
        let content = if images.is_empty() {
            Value::from(quoted)
        } else {
            [json!({"type": "text", "text": quoted})].into_iter().chain(images).collect()
        };
        json!({"role": "user", "content": content})
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn clipped_text_fits_once_escaped_and_keeps_both_ends(middle in "[\x01\n\"\\\\éa]{0,200}", budget in 50..300usize) {
            let clipped = clip(&format!("<{middle}>"), budget);
            prop_assert!(json!(clipped).to_string().chars().count() <= budget + 2);
            prop_assert!(clipped.starts_with('<') && clipped.ends_with('>'));
        }
    }
}
