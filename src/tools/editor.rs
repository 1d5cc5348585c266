//! The `str_replace_editor` tool. An edit preserves every byte outside the edited range.

use super::schema::ToolSchema;
use super::traits::{Effect, Observation, Tool, ToolContext};
use crate::base::text;
use crate::model::Image;
use crate::sandbox::{Cause, Found, Sandbox, SandboxError};
use async_trait::async_trait;
use memchr::memmem;
use serde_json::{Value, json};
use std::collections::VecDeque;
use std::ops::Range;
use std::path::{Path, PathBuf};

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_VIEW_CHARS: usize = 16_000;
/// Past this, the oldest edits can no longer be undone.
const MAX_HISTORY_BYTES: usize = 32 << 20;
const CONTEXT_LINES: usize = 4;
const MAX_REPORTED_MATCHES: usize = 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

const DESCRIPTION: &str = "View, create and edit files. `view` shows a file with line numbers, an \
    image, or two levels of a directory. `create` makes a new file. `str_replace` replaces text that \
    occurs exactly once. `insert` adds text after a line. `undo_edit` reverts a file's last edit.";

enum EditError {
    /// The message is for the model.
    Invalid(String),
    Sandbox(SandboxError),
}

impl From<SandboxError> for EditError {
    fn from(error: SandboxError) -> Self {
        Self::Sandbox(error)
    }
}

impl From<String> for EditError {
    fn from(message: String) -> Self {
        Self::Invalid(message)
    }
}

#[derive(Default)]
pub struct Editor {
    /// The content of each file before an edit, oldest first. `None` if the edit created the file.
    history: VecDeque<(PathBuf, Option<Vec<u8>>)>,
    /// The image that the current call has viewed.
    viewed: Vec<Image>,
}

#[async_trait]
impl Tool for Editor {
    fn schema(&self) -> ToolSchema {
        let string = |description: &str| json!({"type": "string", "description": description});
        let properties = json!({
            "command": {
                "type": "string",
                "enum": ["view", "create", "str_replace", "insert", "undo_edit"],
                "description": "What to do.",
            },
            "path": string("An absolute path."),
            "file_text": string("For `create`: the file's content."),
            "old_str": string("For `str_replace`: the exact text to replace."),
            "new_str": string("For `str_replace`: its replacement. For `insert`: the text to add."),
            "insert_line": {
                "type": "integer",
                "description": "For `insert`: the line after which the text goes; 0 is the top.",
            },
            "view_range": {
                "type": "array",
                "items": {"type": "integer"},
                "description": "For `view`: the first and last line, from 1; -1 is the end.",
            },
        });
        ToolSchema {
            name: "str_replace_editor".into(),
            description: DESCRIPTION.into(),
            parameters: json!({"type": "object", "properties": properties, "required": ["command", "path"]}),
        }
    }

    async fn call(
        &mut self,
        arguments: &Value,
        context: ToolContext<'_>,
    ) -> Result<Observation, SandboxError> {
        let text = self.run(context.require_sandbox()?, context.workspace, arguments).await?;
        Ok(Observation { text, effect: Effect::None, images: std::mem::take(&mut self.viewed) })
    }
}

impl Editor {
    async fn run(
        &mut self,
        sandbox: &Sandbox,
        workspace: &Path,
        arguments: &Value,
    ) -> Result<String, SandboxError> {
        let shown = arguments["path"].as_str().unwrap_or_default();
        let path = match Path::new(shown).strip_prefix(workspace) {
            Ok(inside) => sandbox.workspace().join(inside),
            Err(_) if shown.starts_with('/') => shown.into(),
            Err(_) => {
                let suggestion = sandbox.workspace().join(shown);
                return Ok(format!(
                    "The path {shown} is not absolute. Did you mean {}?",
                    suggestion.display()
                ));
            }
        };
        let is_create = arguments["command"] == "create";
        match self.run_command(sandbox, &path, shown, arguments).await {
            Ok(text) | Err(EditError::Invalid(text)) => Ok(text),
            Err(EditError::Sandbox(SandboxError::Refused { cause, message })) => Ok(match cause {
                Cause::Missing if is_create => {
                    format!("The parent directory of {shown} does not exist.")
                }
                Cause::Missing => format!("The path {shown} does not exist."),
                Cause::Exists => {
                    format!("{shown} already exists, and `create` does not overwrite.")
                }
                _ => format!("Can't use {shown}: {message}."),
            }),
            Err(EditError::Sandbox(error)) => Err(error),
        }
    }

    async fn run_command(
        &mut self,
        sandbox: &Sandbox,
        path: &Path,
        shown: &str,
        arguments: &Value,
    ) -> Result<String, EditError> {
        let command = arguments["command"].as_str().unwrap_or_default();
        let missing = |name| format!("`{command}` needs the parameter `{name}`.");
        let required = |name| arguments[name].as_str().ok_or_else(|| missing(name));
        if command == "create" {
            sandbox.write(path, required("file_text")?.into(), true).await?;
            self.push_history(path, None);
            return Ok(format!("File created successfully at: {shown}"));
        }
        if command == "undo_edit" {
            return self.undo(sandbox, path, shown).await;
        }

        let content = match sandbox.read(path, MAX_FILE_BYTES).await? {
            Found::File(content) => content,
            Found::Folder(entries) if command == "view" => return Ok(listing(shown, &entries)),
            Found::Folder(_) => {
                return Err(format!("{shown} is a directory, which can only be viewed.").into());
            }
        };
        if command == "view"
            && let Some(description) = super::image::attach(shown, &content, &mut self.viewed)
        {
            return Ok(description);
        }
        let (replaced, new) = match command {
            "view" => return Ok(view(&content, shown, &arguments["view_range"])?),
            "insert" => {
                let line =
                    arguments["insert_line"].as_i64().ok_or_else(|| missing("insert_line"))?;
                insertion(&content, line, required("new_str")?)?
            }
            _ => replacement(
                &content,
                required("old_str")?,
                arguments["new_str"].as_str().unwrap_or_default(),
            )?,
        };
        let edited =
            [&content[..replaced.start], new.as_bytes(), &content[replaced.end..]].concat();
        let first = line_at(&edited, replaced.start).saturating_sub(CONTEXT_LINES);
        let last = line_at(&edited, replaced.start + new.len()) + CONTEXT_LINES;
        let around = numbered(&edited, first..last + 1);
        sandbox.write(path, edited, false).await?;
        self.push_history(path, Some(content));
        Ok(format!("The file {shown} has been edited. Around the change it now reads:\n{around}"))
    }

    async fn undo(
        &mut self,
        sandbox: &Sandbox,
        path: &Path,
        shown: &str,
    ) -> Result<String, EditError> {
        let last = self.history.iter().rposition(|(edited, _)| edited == path);
        match last.and_then(|index| self.history.remove(index)) {
            Some((_, Some(before))) => sandbox.write(path, before, false).await?,
            Some((_, None)) => sandbox.remove(path).await?,
            None => return Err(format!("No edit of {shown} is left to undo.").into()),
        }
        Ok(format!("The last edit of {shown} was undone."))
    }

    fn push_history(&mut self, path: &Path, before: Option<Vec<u8>>) {
        self.history.push_back((path.into(), before));
        while self.history.iter().flat_map(|(_, before)| before).map(Vec::len).sum::<usize>()
            > MAX_HISTORY_BYTES
        {
            self.history.pop_front();
        }
    }
}

fn lines(content: &[u8]) -> impl Iterator<Item = &[u8]> {
    content.split_inclusive(|&byte| byte == b'\n')
}

/// Returns the zero-based line number of a byte offset.
fn line_at(content: &[u8], offset: usize) -> usize {
    memchr::memchr_iter(b'\n', &content[..offset]).count()
}

fn clipped(text: &str) -> String {
    match text::split_chars(text, MAX_VIEW_CHARS) {
        (all, "") => all.trim_end_matches('\n').into(),
        (head, _) => {
            format!("{head}\n<response clipped> Use `view_range`, or search with the shell.")
        }
    }
}

fn numbered(content: &[u8], range: Range<usize>) -> String {
    let mut text = String::new();
    for (index, line) in lines(content).enumerate().take(range.end).skip(range.start) {
        text += &format!("{:6}\t{}", index + 1, String::from_utf8_lossy(line));
        if text.len() > 4 * MAX_VIEW_CHARS {
            break;
        }
    }
    clipped(&text)
}

fn listing(shown: &str, entries: &[PathBuf]) -> String {
    let paths: String = entries.iter().map(|path| format!("{}\n", path.display())).collect();
    format!(
        "The files and directories up to 2 levels deep in {shown}, without hidden ones:\n{}",
        clipped(&paths)
    )
}

fn view(content: &[u8], shown: &str, range: &Value) -> Result<String, String> {
    let count = lines(content).count() as i64;
    let bounds: Option<Vec<_>> =
        range.as_array().map(|items| items.iter().filter_map(Value::as_i64).collect());
    let (first, last) = match bounds.as_deref() {
        None => (1, count),
        Some(&[first, -1]) if (1..=count).contains(&first) => (first, count),
        Some(&[first, last]) if 1 <= first && first <= last && last <= count => (first, last),
        Some(_) => {
            return Err(format!(
                "Invalid `view_range` {range}: give a first and last line from 1 to {count}."
            ));
        }
    };
    let text = numbered(content, first as usize - 1..last as usize);
    Ok(format!("Here's the result of running `cat -n` on {shown}:\n{text}"))
}

/// The bytes to replace, and what replaces them.
type Edit = (Range<usize>, String);

/// Returns the line ending of the line at `offset`, or of the previous line if it has none.
fn line_ending(content: &[u8], offset: usize) -> &'static str {
    let next = memchr::memchr(b'\n', &content[offset..]).map(|distance| offset + distance);
    let end = next.or_else(|| memchr::memrchr(b'\n', content));
    if end.is_some_and(|end| content[..end].ends_with(b"\r")) { "\r\n" } else { "\n" }
}

fn with_line_ending(text: &str, ending: &str) -> String {
    if ending == "\n" { text.into() } else { text.replace("\r\n", "\n").replace('\n', ending) }
}

/// Finds the first matches, including overlapping ones. Unless `old` contains a CR, its LF also
/// matches CRLF, because the shell tool shows no CR.
fn find_matches(content: &[u8], old: &str) -> Vec<Range<usize>> {
    let mut searched = Vec::with_capacity(content.len());
    // For each removed CR, the offset of its LF in `searched`.
    let mut removed = Vec::new();
    let skips_cr = !old.contains('\r');
    for line in lines(content) {
        match line.strip_suffix(b"\r\n") {
            Some(text) if skips_cr => {
                searched.extend_from_slice(text);
                removed.push(searched.len());
                searched.push(b'\n');
            }
            _ => searched.extend_from_slice(line),
        }
    }
    let original = |offset: usize| offset + removed.partition_point(|&at| at < offset);
    let mut matches = Vec::new();
    let mut from = 0;
    while matches.len() < MAX_REPORTED_MATCHES
        && let Some(distance) = memmem::find(&searched[from..], old.as_bytes())
    {
        let start = from + distance;
        matches.push(original(start)..original(start + old.len()));
        from = start + 1;
    }
    matches
}

fn replacement(content: &[u8], old: &str, new: &str) -> Result<Edit, String> {
    let reject = |why: &str| Err(format!("No replacement was made: {why}."));
    if old.is_empty() || old == new {
        return reject("`old_str` is empty, or the same as `new_str`");
    }
    match find_matches(content, old).as_slice() {
        [] => reject("`old_str` does not appear verbatim in the file"),
        // A model that writes CRs itself is choosing the line endings.
        [range] if old.contains('\r') => Ok((range.clone(), new.into())),
        [range] => Ok((range.clone(), with_line_ending(new, line_ending(content, range.start)))),
        ranges => {
            let lines: Vec<_> = ranges.iter().map(|it| line_at(content, it.start) + 1).collect();
            reject(&format!("`old_str` occurs more than once, in lines {lines:?}; make it unique"))
        }
    }
}

fn insertion(content: &[u8], after_line: i64, new: &str) -> Result<Edit, String> {
    let count = lines(content).count();
    let after_line = usize::try_from(after_line).ok().filter(|&line| line <= count);
    let after_line =
        after_line.ok_or(format!("Invalid `insert_line`: it must be from 0 to {count}."))?;
    let mut at: usize = lines(content).take(after_line).map(<[u8]>::len).sum();
    let follows_unterminated_line = at > 0 && content[at - 1] != b'\n';
    let text = if follows_unterminated_line {
        format!("\n{new}")
    } else if new.ends_with('\n') {
        new.into()
    } else {
        format!("{new}\n")
    };
    let text = with_line_ending(&text, line_ending(content, at.saturating_sub(1)));
    if at == 0 && content.starts_with(BYTE_ORDER_MARK) {
        at = BYTE_ORDER_MARK.len();
    }
    Ok((at..at, text))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn applied(content: &str, edit: Result<Edit, String>) -> Option<String> {
        let (range, new) = edit.ok()?;
        Some([&content[..range.start], &new, &content[range.end..]].concat())
    }

    fn replaced(content: &str, old: &str, new: &str) -> Option<String> {
        applied(content, replacement(content.as_bytes(), old, new))
    }

    #[test]
    fn overlapping_matches_are_ambiguous() {
        let message = replacement(b"a\na\na\n", "a\na", "b").unwrap_err();
        assert!(message.contains("in lines [1, 2]"), "{message}");
    }

    #[test]
    fn mixed_line_endings_stay_as_they_are() {
        assert_eq!(replaced("a\nb\r\nc\r\nd\n", "b\nc", "1\n2").unwrap(), "a\n1\r\n2\r\nd\n");
        assert_eq!(replaced("a\r\nb\n", "b", "1\n2").unwrap(), "a\r\n1\n2\n");
    }

    #[test]
    fn an_explicit_cr_can_be_removed() {
        assert_eq!(replaced("a\r\nb\r\n", "a\r\n", "a\n").unwrap(), "a\nb\r\n");
    }

    #[test]
    fn inserted_lines_get_the_files_line_ending_and_follow_its_byte_order_mark() {
        let content = "\u{feff}a\r\nb";
        let inserted =
            |line| applied(content, insertion(content.as_bytes(), line, "x\ny")).unwrap();
        assert_eq!(inserted(0), "\u{feff}x\r\ny\r\na\r\nb");
        assert_eq!(inserted(1), "\u{feff}a\r\nx\r\ny\r\nb");
        assert_eq!(inserted(2), "\u{feff}a\r\nb\r\nx\r\ny");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_crlf_file_is_edited_like_its_lf_copy(content in "[ab\n]{0,6}\n", old in "[ab\n]{1,3}", new in "[c\n]{0,3}") {
            let crlf = |text: &str| text.replace('\n', "\r\n");
            let expected = replaced(&content, &old, &new).map(|it| crlf(&it));
            prop_assert_eq!(replaced(&crlf(&content), &old, &new), expected);
        }
    }
}
