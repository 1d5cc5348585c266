//! R2E-Gym: gives each row an id and a gold patch, and drops the other columns that hold the fix.

use super::to_row;
use crate::base::text::regex;
use crate::base::typed::{self, Mapping};
use crate::prepare::source::{RowSource, SourceOptions};
use crate::task::swe;
use anyhow::{Context, Result};
use serde::Deserialize;
use similar::TextDiff;

const CONFIG: &str = include_str!("../../../configs/r2e-gym.yaml");
/// `prompt` is the one from which a model wrote the issue, and shows the fix.
const DROPPED: [&str; 3] = ["prompt", "parsed_commit_content", "execution_result_content"];
const NO_FILE: &str = "/dev/null";

#[derive(Deserialize)]
struct Published {
    repo_name: String,
    commit_hash: String,
    problem_statement: String,
    parsed_commit_content: Option<String>,
}

#[derive(Deserialize)]
struct Commit {
    file_diffs: Vec<FileDiff>,
}

#[derive(Deserialize)]
struct FileDiff {
    header: Header,
    old_file_content: String,
    new_file_content: String,
}

#[derive(Deserialize)]
struct Header {
    file: File,
    /// Git's lines about the file's mode, such as `new file mode 100644`.
    misc_line: Option<String>,
}

#[derive(Deserialize)]
struct File {
    path: String,
}

pub async fn prepare(options: SourceOptions) -> Result<String> {
    let source = RowSource::open(&options.source, &options, "train").await?;
    source.convert(&options, CONFIG, |record| to_row(swe::R2E, convert(record)?, &source, None))
}

fn convert(mut record: Mapping) -> Result<Mapping> {
    let row: Published = typed::parse(record.clone())?;
    record.retain(|key, _| !DROPPED.contains(&key.as_str()));
    let id = format!("{}__{}", row.repo_name, row.commit_hash);
    record.entry("instance_id").or_insert(id.into());
    record.insert("problem_statement".into(), issue(&row.problem_statement).into());
    if let Some(content) = &row.parsed_commit_content {
        let commit: Commit = serde_json::from_str(content)
            .context("`parsed_commit_content` is not the JSON text of a commit")?;
        let in_python = commit.file_diffs.iter().filter(|it| it.header.file.path.ends_with(".py"));
        record.insert("patch".into(), in_python.map(FileDiff::patch).collect::<String>().into());
    }
    Ok(record)
}

fn issue(statement: &str) -> &str {
    let tagged = regex!(r"(?s)\[ISSUE\](.*)\[/ISSUE\]").captures(statement);
    tagged.and_then(|found| found.get(1)).map_or(statement, |text| text.as_str()).trim()
}

impl FileDiff {
    fn patch(&self) -> String {
        let path = &self.header.file.path;
        let (mut old, mut new) = (format!("a/{path}"), format!("b/{path}"));
        let mut patch = format!("diff --git {old} {new}\n");
        let mode = self.header.misc_line.as_deref().unwrap_or_default();
        if mode.starts_with("new file mode ") {
            old = NO_FILE.into();
            patch += &format!("{mode}\n");
        } else if mode.starts_with("deleted file mode ") {
            new = NO_FILE.into();
            patch += &format!("{mode}\n");
        } else if self.old_file_content == self.new_file_content {
            return String::new();
        }
        let lines = TextDiff::from_lines(&self.old_file_content, &self.new_file_content);
        patch + &lines.unified_diff().header(&old, &new).to_string()
    }
}
