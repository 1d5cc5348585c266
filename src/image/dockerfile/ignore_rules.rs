//! The rules of a `.dockerignore`.

use anyhow::{Context, Result};
use globset::{GlobBuilder, GlobMatcher};
use std::path::Path;

/// Unlike git's, these match from the top of the folder only. The last that matches wins.
#[derive(Default)]
pub struct Rules(Vec<(bool, GlobMatcher)>);

/// Docker cleans a pattern as a path, knows no braces, and reads `**.key` as `**/*.key`.
fn as_glob(pattern: &str) -> String {
    let mut parts = Vec::new();
    for part in pattern.trim().split('/').filter(|part| !matches!(*part, "" | ".")) {
        match part.strip_prefix("**").filter(|rest| !rest.is_empty()) {
            _ if part == ".." => drop(parts.pop()),
            Some(ending) => parts.push(format!("**/*{ending}")),
            None => parts.push(part.into()),
        }
    }
    parts.join("/").replace('{', "[{]").replace('}', "[}]")
}

impl Rules {
    pub fn read(content: &[u8]) -> Result<Self> {
        let text = crate::base::text::normalize_newlines(&String::from_utf8_lossy(content));
        let lines = text.lines().filter(|line| !line.starts_with('#') && !line.trim().is_empty());
        let rule = |line: &str| {
            let exception = line.trim().strip_prefix('!');
            let glob = GlobBuilder::new(&as_glob(exception.unwrap_or(line)))
                .literal_separator(true)
                .build();
            Ok((exception.is_none(), glob.context(".dockerignore")?.compile_matcher()))
        };
        lines.map(rule).collect::<Result<_>>().map(Self)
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

    #[test]
    fn ignore_rules_are_dockers() {
        let rules = Rules::read(b"# note\n*.md\n!KEEP.md\n/data/\n!data/small\n**/*.pyc").unwrap();
        for path in ["a.md", "data", "data/big/x", "a.pyc", "a/b/c.pyc"] {
            assert!(rules.ignores(path.as_ref()), "{path}");
        }
        let awkward = Rules::read("\u{feff}first\r\n**.key\n/./a//b/../c\n{x}".as_bytes()).unwrap();
        for path in ["first", "deep/down/id.key", "a/c", "{x}"] {
            assert!(awkward.ignores(path.as_ref()), "{path}");
        }
        for path in ["KEEP.md", "sub/a.md", "sub/data", "data/small/x"] {
            assert!(!rules.ignores(path.as_ref()), "{path}");
        }
    }
}
