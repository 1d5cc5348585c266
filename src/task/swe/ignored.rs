//! The repository's ignore rules as they were before the agent ran. They keep build output out of
//! the submission.

use super::git;
use crate::guest::protocol::split_paths;
use crate::sandbox::{Sandbox, SandboxError};
use crate::task::submission::is_hook;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

/// Stale or planted bytecode would run in place of the source.
const ALWAYS: &str = "__pycache__/\n.pytest_cache/\n";
/// Prints the path and the contents of each ignore file, from lowest to highest precedence.
const LIST_RULES: &str = r#"
show() { printf '%s\0' "$1"; tr -d '\0' <"$2"; printf '\n\0'; }
[ ! -f .git/info/exclude ] || show .gitignore .git/info/exclude
find . -name .git -prune -o -name .gitignore -type f -print0 |
    while IFS= read -r -d '' file; do show "${file#./}" "$file"; done"#;

#[derive(Default)]
pub struct Ignored {
    /// The rules of each directory.
    rules: HashMap<PathBuf, Gitignore>,
    drops_hooks: bool,
    /// Files that are submitted whatever the rules say.
    exempt: HashSet<PathBuf>,
}

impl Ignored {
    pub async fn read(
        sandbox: &Sandbox,
        exempt: &[String],
        drops_hooks: bool,
    ) -> Result<Self, SandboxError> {
        let rules = git::run(sandbox, LIST_RULES, &[], &[]).await?;
        let tracked = git::run(sandbox, "git ls-files -z -ci --exclude-standard", &[], &[]).await?;
        let fields: Vec<_> = split_paths(&rules).collect();
        let files = fields.chunks_exact(2).map(|pair| (pair[0], pair[1].to_string_lossy()));
        let exempt = split_paths(&tracked).chain(exempt.iter().map(Path::new));
        Ok(Self { rules: compile(files), drops_hooks, exempt: exempt.map(PathBuf::from).collect() })
    }

    /// Whether `drop_suspicious_files` excludes the file.
    pub fn drops(&self, file: &Path) -> bool {
        self.drops_hooks && is_hook(file) && !self.exempt.contains(file)
    }

    /// Whether the repository's own rules exclude the file.
    pub fn covers(&self, file: &Path) -> bool {
        // The nearest matching rule decides, and a file in an ignored directory stays ignored.
        let is_ignored = |path: &Path| {
            let verdicts = path.ancestors().skip(1).filter_map(|dir| {
                Some(self.rules.get(dir)?.matched(path.strip_prefix(dir).ok()?, path != file))
            });
            verdicts.into_iter().find(|it| !it.is_none()).is_some_and(|it| it.is_ignore())
        };
        !self.exempt.contains(file) && file.ancestors().any(is_ignored)
    }
}

fn compile<'a>(
    files: impl Iterator<Item = (&'a Path, impl AsRef<str>)>,
) -> HashMap<PathBuf, Gitignore> {
    let mut builders = HashMap::new();
    let mut add = |dir: &Path, text: &str| {
        let builder =
            builders.entry(dir.to_path_buf()).or_insert_with(|| GitignoreBuilder::new("."));
        for line in text.lines() {
            // Git also skips invalid patterns.
            let _ = builder.add_line(None, line);
        }
    };
    for (file, text) in files {
        add(file.parent().unwrap_or(file), text.as_ref());
    }
    add(Path::new(""), ALWAYS);
    builders.into_iter().filter_map(|(dir, it)| Some((dir, it.build().ok()?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_gits_precedence() {
        let files = [(".gitignore", "*.log\n/build/\n!build/kept"), ("a/.gitignore", "!x.log\n/y")];
        let rules = compile(files.into_iter().map(|(path, text)| (Path::new(path), text)));
        let ignored =
            Ignored { rules, drops_hooks: false, exempt: ["build/tracked".into()].into() };
        for path in ["x.log", "a/z.log", "a/y", "build/kept", "a/__pycache__/m.pyc"] {
            assert!(ignored.covers(Path::new(path)), "{path}");
        }
        for path in ["a/x.log", "a/b/x.log", "y", "a/b/y", "build", "a/build/z", "build/tracked"] {
            assert!(!ignored.covers(Path::new(path)), "{path}");
        }
    }
}
