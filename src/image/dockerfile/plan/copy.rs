//! Plans a `COPY` or an `ADD`.

use super::stage::StagePlanner;
use super::{ModeChange, Origin, absolute};
use crate::image::dockerfile::parser::Instruction;
use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use std::path::PathBuf;

#[derive(Debug, Serialize)]
pub struct Copy {
    /// Where the sources that are paths are.
    pub from: Origin,
    pub sources: Vec<Source>,
    pub destination: PathBuf,
    /// The destination is a directory even if it does not exist yet.
    pub is_into_dir: bool,
    /// `user` or `user:group`, by name or number.
    pub owner: Option<String>,
    pub mode: Option<ModeChange>,
    /// Patterns for what to leave out, relative to each source.
    pub excludes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub enum Source {
    /// An absolute path, which may have wildcards.
    Path {
        pattern: PathBuf,
        unpacks: bool,
    },
    /// What `pattern` matches below `root`, with the directories in between.
    WithParents {
        root: PathBuf,
        pattern: PathBuf,
    },
    Heredoc {
        name: PathBuf,
        content: String,
    },
    Url {
        url: String,
        sha256: Option<String>,
        unpacks: bool,
    },
}

#[derive(Default)]
struct Flags {
    from: Option<Origin>,
    owner: Option<String>,
    mode: Option<ModeChange>,
    excludes: Vec<String>,
    keeps_parents: bool,
    sha256: Option<String>,
    unpacks: Option<bool>,
}

fn boolean(value: &str) -> Result<bool> {
    match value.to_lowercase().as_str() {
        "" | "true" => Ok(true),
        "false" => Ok(false),
        _ => bail!("expected true or false, but found {value:?}"),
    }
}

fn read_flags(stage: &StagePlanner, instruction: &Instruction) -> Result<Flags> {
    let mut flags = Flags::default();
    for (name, word) in instruction.flag_values(stage.planner.escape) {
        let expanded = || anyhow::Ok(Some(stage.expand(&word)?).filter(|text| !text.is_empty()));
        match (instruction.keyword.as_str(), name.as_str()) {
            (_, "chown") => flags.owner = expanded()?,
            (_, "chmod") => flags.mode = expanded()?.as_deref().map(str::parse).transpose()?,
            (_, "exclude") => flags.excludes.push(word),
            // It exists for BuildKit's cache.
            (_, "link") => _ = boolean(&word)?,
            ("COPY", "from") => flags.from = Some(stage.planner.find(&word)?),
            ("COPY", "parents") => flags.keeps_parents = boolean(&word)?,
            ("ADD", "unpack") => flags.unpacks = Some(boolean(&word)?),
            ("ADD", "keep-git-dir") => {}
            ("ADD", "checksum") => {
                let checksum = stage.expand(&word)?;
                let hex =
                    checksum.strip_prefix("sha256:").context("expected --checksum=sha256:")?;
                flags.sha256 = Some(hex.to_lowercase());
            }
            _ => bail!("unknown flag {name:?}"),
        }
    }
    Ok(flags)
}

fn is_http(source: &str) -> bool {
    source.starts_with("http://") || source.starts_with("https://")
}

fn is_git(source: &str) -> bool {
    let repository = source.split(['#', '?']).next().unwrap_or(source);
    ["git@", "git://", "ssh://"].iter().any(|prefix| source.starts_with(prefix))
        || is_http(source) && repository.ends_with(".git")
}

fn read_source(path: String, is_add: bool, flags: &Flags) -> Result<Source> {
    ensure!(!is_git(&path), "the native provider can't add a git repository; use `RUN git clone`");
    if is_http(&path) {
        ensure!(is_add, "only ADD takes a URL");
        let (sha256, unpacks) = (flags.sha256.clone(), flags.unpacks.unwrap_or(false));
        return Ok(Source::Url { url: path, sha256, unpacks });
    }
    ensure!(flags.sha256.is_none(), "--checksum needs a URL");
    if flags.keeps_parents {
        let (root, pattern) = path.split_once("/./").unwrap_or(("/", &path));
        return Ok(Source::WithParents {
            root: absolute("/", root),
            pattern: absolute("/", pattern).strip_prefix("/")?.into(),
        });
    }
    Ok(Source::Path { pattern: absolute("/", path), unpacks: flags.unpacks.unwrap_or(is_add) })
}

pub fn plan(stage: &StagePlanner, instruction: &Instruction) -> Result<Copy> {
    let flags = read_flags(stage, instruction)?;
    let mut words = instruction.list();
    let destination = words.pop().filter(|_| !words.is_empty());
    let destination = stage.expand(&destination.context("expected a source and a destination")?)?;
    ensure!(!destination.starts_with("<<"), "the destination can't be a here-document");

    let mut sources = Vec::new();
    let mut from = Origin::Scratch;
    let mut words = words.iter();
    while let Some(word) = words.next() {
        if word.starts_with("<<") && !instruction.heredocs.is_empty() {
            if word == "<<" {
                words.next();
            }
            continue;
        }
        let source = read_source(stage.expand(word)?, instruction.keyword == "ADD", &flags)?;
        if matches!(source, Source::Url { .. }) {
            ensure!(
                stage.planner.build.network,
                "builds have no network (`sandbox.build_network`)"
            );
        } else {
            from = flags.from.map_or_else(|| stage.planner.context(), Ok)?;
        }
        sources.push(source);
    }
    for heredoc in &instruction.heredocs {
        let mut content = heredoc.stripped_content();
        if heredoc.expands {
            content = stage.stage.variables.expand_heredoc(&content)?;
        }
        let name = absolute("/", &heredoc.name).file_name().map(PathBuf::from);
        let name = name.context("the here-document's name is not a file name")?;
        sources.push(Source::Heredoc { name, content });
    }
    Ok(Copy {
        from,
        sources,
        is_into_dir: matches!(destination.rsplit('/').next(), Some("" | ".")),
        destination: absolute(stage.workdir(), destination),
        owner: flags.owner,
        mode: flags.mode,
        excludes: flags.excludes,
    })
}
