//! The rules of a `.dockerignore`.

use anyhow::{Context, Result};
use globset::{GlobBuilder, GlobMatcher};
use std::path::Path;

/// Unlike git's rules, these match only from the root of the context. The last match wins.
#[derive(Default)]
pub struct IgnoreRules(Vec<(bool, GlobMatcher)>);

/// Converts a pattern. Docker normalizes it as a path, treats braces as literal, and reads `**.key`
/// as `**/*.key`.
fn as_glob(pattern: &str) -> String {
    let mut parts = Vec::new();
    for part in pattern.trim().split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part == ".." {
            parts.pop();
        } else if let Some(suffix) = part.strip_prefix("**").filter(|rest| !rest.is_empty()) {
            parts.push(format!("**/*{suffix}"));
        } else {
            parts.push(part.into());
        }
    }
    parts.join("/").replace('{', "[{]").replace('}', "[}]")
}

impl IgnoreRules {
    pub fn read(content: &[u8]) -> Result<Self> {
        let text = crate::base::text::normalize_newlines(&String::from_utf8_lossy(content));
        let lines = text.lines().filter(|line| !line.starts_with('#') && !line.trim().is_empty());
        Self::new(lines).context(".dockerignore")
    }

    /// `COPY --exclude` and `--parents` take the same patterns.
    pub fn new<'a>(patterns: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let rule = |line: &str| {
            let exception = line.trim().strip_prefix('!');
            let glob = GlobBuilder::new(&as_glob(exception.unwrap_or(line)))
                .literal_separator(true)
                .build();
            Ok((exception.is_none(), glob?.compile_matcher()))
        };
        patterns.into_iter().map(rule).collect::<Result<_>>().map(Self)
    }

    pub fn has_exceptions(&self) -> bool {
        self.0.iter().any(|(ignores, _)| !ignores)
    }

    pub fn ignores(&self, path: &Path) -> bool {
        let parts = || path.ancestors().filter(|part| *part != Path::new(""));
        let rule = self.0.iter().rfind(|(_, glob)| parts().any(|part| glob.is_match(part)));
        rule.is_some_and(|(ignores, _)| *ignores)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULES: &str = "# note\n*.md\n!KEEP.md\n/data/\n!data/small\n**/*.pyc";

    fn ignores(rules: &str, path: &str) -> bool {
        IgnoreRules::read(rules.as_bytes()).unwrap().ignores(path.as_ref())
    }

    #[test]
    fn matching_paths_and_their_contents_are_ignored() {
        for path in ["a.md", "data", "data/big/x", "a.pyc", "a/b/c.pyc"] {
            assert!(ignores(RULES, path), "{path}");
        }
    }

    #[test]
    fn patterns_match_only_from_the_root() {
        for path in ["sub/a.md", "sub/data"] {
            assert!(!ignores(RULES, path), "{path}");
        }
    }

    #[test]
    fn an_exception_overrides_an_earlier_rule() {
        for path in ["KEEP.md", "data/small/x"] {
            assert!(!ignores(RULES, path), "{path}");
        }
    }

    #[test]
    fn patterns_are_normalized_as_docker_does() {
        for path in ["first", "deep/down/id.key", "a/c", "{x}"] {
            assert!(ignores("\u{feff}first\r\n**.key\n/./a//b/../c\n{x}", path), "{path}");
        }
    }
}
