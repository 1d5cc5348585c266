//! Carries out `COPY`, `ADD` and `WORKDIR`.

use super::archive;
use super::download::{Downloads, file_path};
use super::host_tree::HostTree;
use super::selection::Selection;
use super::tree::{Kind, Tree};
use super::writer::{Overrides, Writer};
use crate::files::{Entry, Files};
use crate::image::IgnoreRules;
use crate::image::plan::{Copy, ModeChange, Source};
use anyhow::{Result, ensure};
use std::path::Path;

const ROOT: (u32, u32) = (0, 0);
const DIR_MODE: u32 = 0o755;

/// What one source takes from the tree that `copy.from` names.
pub async fn select<'a>(
    tree: Tree<'a>,
    copy: &Copy,
    source: &Source,
) -> Result<Vec<Selection<'a>>> {
    let excludes = IgnoreRules::new(copy.excludes.iter().map(String::as_str))?;
    let mut selections = Vec::new();
    match source {
        Source::Path { pattern, .. } => {
            for path in tree.glob(pattern).await? {
                selections.push(Selection::without(tree, &path, &excludes).await?);
            }
        }
        Source::WithParents { root, pattern } => {
            for root in tree.glob(root).await? {
                selections.push(Selection::with_parents(tree, &root, pattern, &excludes).await?);
            }
        }
        Source::Heredoc { .. } | Source::Url { .. } => {}
    }
    Ok(selections)
}

pub async fn copy(
    copy: &Copy,
    from: Tree<'_>,
    downloads: &Downloads,
    writer: &mut Writer<'_>,
) -> Result<()> {
    let owner = match &copy.owner {
        Some(owner) => Some(find_owner(writer.tree().await?, owner).await?),
        None => None,
    };
    let overrides = Overrides { owner, mode: copy.mode.as_ref() };
    for source in &copy.sources {
        let heredoc;
        let (selections, unpacks) = match source {
            Source::Path { unpacks, .. } => (select(from, copy, source).await?, *unpacks),
            Source::WithParents { .. } => (select(from, copy, source).await?, false),
            Source::Heredoc { name, content } => {
                let file = (name.to_string_lossy().into(), Entry::file(content.as_str()));
                heredoc = HostTree::new(Files::from([file]));
                (vec![Selection::whole(Tree::Host(&heredoc), name).await?], false)
            }
            Source::Url { url, unpacks, .. } => {
                let tree = Tree::Host(downloads.get(url));
                (vec![Selection::whole(tree, &file_path(url)?).await?], *unpacks)
            }
        };
        for selection in &selections {
            if !(unpacks && unpack_if_archive(copy, selection, owner, writer).await?) {
                place(copy, selection, overrides, writer).await?;
            }
        }
    }
    Ok(())
}

async fn unpack_if_archive(
    copy: &Copy,
    selection: &Selection<'_>,
    owner: Option<(u32, u32)>,
    writer: &mut Writer<'_>,
) -> Result<bool> {
    let Tree::Host(tree) = selection.tree else { return Ok(false) };
    if !archive::is_archive(tree.open(&selection.path)?) {
        return Ok(false);
    }
    let dir = writer.tree().await?.resolve(&copy.destination).await?;
    writer.make_dirs(&dir, owner.unwrap_or(ROOT), DIR_MODE).await?;
    archive::unpack(tree.open(&selection.path)?, &dir, owner, writer).await?;
    Ok(true)
}

/// A directory's entries go into the destination. A file goes into it if it is a directory, and
/// otherwise replaces it.
async fn place(
    copy: &Copy,
    selection: &Selection<'_>,
    overrides: Overrides<'_>,
    writer: &mut Writer<'_>,
) -> Result<()> {
    let tree = writer.tree().await?;
    let destination = tree.resolve(&copy.destination).await?;
    let owner = overrides.owner.unwrap_or(ROOT);
    let dir_mode = match overrides.mode {
        Some(ModeChange::Octal(mode)) => mode & 0o777,
        _ => DIR_MODE,
    };
    if Kind::of(&selection.status) == Kind::Dir {
        writer.make_dirs(&destination, owner, dir_mode).await?;
        return writer.copy_entries(selection, &destination, overrides).await;
    }
    let is_into_dir = copy.is_into_dir || tree.kind(&destination).await? == Some(Kind::Dir);
    let target = if is_into_dir { destination.join(&selection.name) } else { destination };
    writer.make_dirs(target.parent().unwrap_or(&target), owner, dir_mode).await?;
    writer.copy(selection, &target, overrides).await
}

pub async fn make_workdir(path: &Path, user: &str, writer: &mut Writer<'_>) -> Result<()> {
    let owner = find_owner(writer.tree().await?, user).await?;
    writer.make_dirs(path, owner, DIR_MODE).await.map(drop)
}

/// Reads `user` or `user:group` as BuildKit does. A number with no group is the group too, and an
/// unknown name counts as root.
async fn find_owner(tree: Tree<'_>, owner: &str) -> Result<(u32, u32)> {
    let (user, group) = owner.split_once(':').unwrap_or((owner, ""));
    let number = |row: &[String], index: usize| row.get(index)?.parse::<u32>().ok();
    let (uid, mut gid) = match user.parse() {
        Ok(id) => (id, id),
        Err(_) => {
            let row = find_row(tree, "/etc/passwd", user).await?;
            number(&row, 2).zip(number(&row, 3)).unwrap_or(ROOT)
        }
    };
    if !group.is_empty() {
        let row = find_row(tree, "/etc/group", group).await?;
        gid = group.parse().ok().or(number(&row, 2)).unwrap_or(gid);
    }
    Ok((uid, gid))
}

/// The fields of a name's row in a table such as `/etc/passwd`, or none.
async fn find_row(tree: Tree<'_>, table: &str, name: &str) -> Result<Vec<String>> {
    let path = tree.resolve(table.as_ref()).await?;
    let Some(status) = tree.status(&path).await?.filter(|_| !name.is_empty()) else {
        return Ok(Vec::new());
    };
    let content = tree.read_at(&path, 0).await?;
    ensure!(content.len() as u64 == status.size, "{table} is over 1 MB");
    let text = String::from_utf8_lossy(&content);
    let row = text.lines().find(|line| line.split(':').next() == Some(name));
    Ok(row.map(|row| row.split(':').map(String::from).collect()).unwrap_or_default())
}
