//! Finds a task's skills in the sandbox, and lists them for a model.

use super::traits::ToolContext;
use crate::base::outcome::{ErrorKind, Failure};
use crate::base::{text, yaml};
use crate::sandbox::{Cause, Found, Sandbox, SandboxError, unless_refused};
use std::path::{Path, PathBuf};
use std::sync::Once;

const FILE_NAME: &str = "SKILL.md";
const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_SKILLS: usize = 1000;
/// The format's own limit for a description.
const MAX_FIELD_CHARS: usize = 1024;

/// A directory of instructions for one kind of work.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Skill {
    /// The `name` in the front matter of its `SKILL.md`, or else the directory's name.
    pub name: String,
    /// The `description` in the front matter, or empty.
    pub description: String,
    /// The directory in the sandbox.
    pub dir: PathBuf,
}

impl Skill {
    fn parse(dir: PathBuf, file: &str) -> Self {
        let file = text::normalize_newlines(file);
        let front_matter = file.strip_prefix("---").and_then(|rest| rest.split_once("\n---"));
        let front_matter = front_matter.map_or("", |(inside, _)| inside);
        let parsed = yaml::parse(front_matter).unwrap_or_default();
        let field = |key: &str| {
            // Agents also accept `description: Use when: ...`, which is not valid YAML.
            let on_its_line =
                || front_matter.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
            let value = parsed[key].as_str().or_else(on_its_line)?;
            Some(text::excerpt(value, MAX_FIELD_CHARS)).filter(|value| !value.is_empty())
        };
        let dir_name = || dir.file_name().unwrap_or_default().display().to_string();
        Self {
            name: field("name").unwrap_or_else(dir_name),
            description: field("description").unwrap_or_default(),
            dir,
        }
    }
}

/// The entries of a directory of skills, or none if it can't be read.
pub(crate) async fn list_dir(sandbox: &Sandbox, dir: &Path) -> Result<Vec<PathBuf>, SandboxError> {
    let dir = sandbox.workspace().join(dir);
    Ok(top_level(unless_refused(sandbox.read(&dir, 0).await)?, &dir))
}

fn top_level(found: Option<Found>, dir: &Path) -> Vec<PathBuf> {
    let Some(Found::Folder(mut entries)) = found else { return Vec::new() };
    entries.retain(|entry| entry.parent() == Some(dir));
    entries
}

pub(super) async fn find(dir: &Path, context: ToolContext<'_>) -> Result<Vec<Skill>, Failure> {
    let sandbox = context.require_sandbox()?;
    let dir = &sandbox.workspace().join(dir);
    let mut skills = Vec::new();
    for entry in top_level(read(sandbox, dir).await?, dir) {
        if let Some(Found::File(content)) = read(sandbox, &entry.join(FILE_NAME)).await? {
            skills.push(Skill::parse(entry, &String::from_utf8_lossy(&content)));
        }
        if skills.len() > MAX_SKILLS {
            let problem = format!("{} has over {MAX_SKILLS} skills", dir.display());
            return Err(Failure::of(ErrorKind::Sandbox, problem));
        }
    }
    // Harbor runs such a task too, and a baseline may be meant.
    if skills.is_empty() {
        static WARNING: Once = Once::new();
        let note = format!("a task's `skills_dir`, {dir:?}, has no NAME/{FILE_NAME}");
        WARNING.call_once(|| tracing::warn!("{note}"));
        context.log.note(note)?;
    }
    Ok(skills)
}

/// Returns `None` if nothing is at the path.
async fn read(sandbox: &Sandbox, path: &Path) -> Result<Option<Found>, Failure> {
    match sandbox.read(path, MAX_FILE_BYTES).await {
        Err(SandboxError::Refused { cause: Cause::Missing, .. }) => Ok(None),
        Err(SandboxError::Refused { message, .. }) => {
            let problem = format!("can't read the task's skills: {path:?}: {message}");
            Err(Failure::of(ErrorKind::Sandbox, problem))
        }
        result => Ok(Some(result?)),
    }
}

/// Returns the list for a prompt, or `None` if there are no skills.
pub(super) fn describe(skills: &[Skill]) -> Option<String> {
    if skills.is_empty() {
        return None;
    }
    let escape = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let mut list = String::from(
        "Each of these skills has instructions for one kind of work. Before you do such work, \
         read the file at the skill's location.\n<available_skills>\n",
    );
    for Skill { name, description, dir } in skills {
        let location = dir.join(FILE_NAME).display().to_string();
        list += "  <skill>\n";
        for (tag, text) in [("name", name), ("description", description), ("location", &location)] {
            list += &format!("    <{tag}>{}</{tag}>\n", escape(text));
        }
        list += "  </skill>\n";
    }
    Some(list + "</available_skills>")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn front_matter_is_read_as_people_write_it() {
        for (file, name, description) in [
            ("---\nname: a\ndescription: >\n  Two\n  lines\n---\nname: b", "a", "Two lines"),
            ("\u{feff}--- \r\nname: 'a'\r\ndescription: Text\r\n---\r\n", "a", "Text"),
            ("---\nname: a\ndescription: Use when: always\n---", "a", "Use when: always"),
            ("---\nname: 2048\n---", "2048", ""),
            ("---\n---\nname: b", "dir", ""),
            ("# Title\nname: b", "dir", ""),
        ] {
            let skill = Skill::parse("/skills/dir".into(), file);
            assert_eq!((&*skill.name, &*skill.description), (name, description), "{file:?}");
        }
    }
}
