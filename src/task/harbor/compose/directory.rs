//! Finds the paths of a Compose file among the files of its directory, which they may not leave.

use crate::base::text;
use crate::base::typed::Invalid;
use crate::files::{Entry, Files};
use std::ops::Bound;

/// What `CONTEXT_DIR` starts with. It is not a path of the host, whose files a task never reads.
pub const TASK_ROOT: &str = "/unirun-task";
const MAX_LINKS: usize = 40;

/// The directory of a Compose file.
#[derive(Clone, Copy)]
pub struct Directory<'a> {
    /// `environment` or `tests`.
    pub name: &'a str,
    pub files: &'a Files,
}

impl<'a> Directory<'a> {
    /// Follows `..` and links, and returns the path within the directory. It may not exist.
    pub fn resolve(&self, path: &str) -> Result<String, Invalid> {
        let refusal =
            |problem: &str| Invalid::new("", format!("{:?} {problem}", text::excerpt(path, 200)));
        let on_host = || refusal("is a path on the host");
        let outside = || refusal(&format!("is outside the task's {}/", self.name));
        let (mut resolved, relative) = match path.strip_prefix(TASK_ROOT) {
            Some(rest) if rest.starts_with('/') => (Vec::new(), rest),
            _ if path.starts_with(['/', '~']) => return Err(on_host()),
            _ => (vec![self.name], path),
        };
        let mut pending: Vec<_> = relative.rsplit('/').collect();
        let mut links = 0;
        while let Some(part) = pending.pop() {
            match part {
                "" | "." => continue,
                ".." => {
                    resolved.pop().ok_or_else(outside)?;
                    continue;
                }
                _ if resolved.is_empty() && part != self.name => return Err(outside()),
                _ => resolved.push(part),
            }
            if let Some(Entry::Link { target }) = self.files.get(&resolved[1..].join("/")) {
                links += 1;
                if target.starts_with('/') {
                    return Err(refusal("is a link to a path on the host"));
                }
                if links > MAX_LINKS {
                    return Err(refusal("has a loop of links"));
                }
                resolved.pop();
                pending.extend(target.rsplit('/'));
            }
        }
        Ok(resolved.get(1..).ok_or_else(outside)?.join("/"))
    }

    /// The regular file at a resolved path.
    pub fn file(&self, resolved: &str) -> Option<&'a Entry> {
        self.files.get(resolved).filter(|entry| matches!(entry, Entry::File { .. }))
    }

    /// The text of a file, or `None` if there is none.
    pub fn text(&self, path: &str) -> Result<Option<String>, Invalid> {
        Ok(match self.file(&self.resolve(path)?) {
            Some(Entry::File { content, .. }) => Some(String::from_utf8_lossy(content).into()),
            _ => None,
        })
    }

    pub fn missing(&self, path: &str) -> Invalid {
        Invalid::new("", format!("{}/ has no file {:?}", self.name, text::excerpt(path, 200)))
    }

    /// The files below a resolved path, relative to it.
    pub fn below(&self, resolved: &str) -> Files {
        let prefix = if resolved.is_empty() { String::new() } else { format!("{resolved}/") };
        let after = self.files.range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded));
        after
            .map_while(|(path, entry)| Some((path.strip_prefix(&prefix)?.into(), entry.clone())))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn resolve(path: &str) -> Result<String, Invalid> {
        let link = |name: &str, target: &str| (name.into(), Entry::Link { target: target.into() });
        let links =
            [link("in", "a/b"), link("up", "../tests"), link("root", "/"), link("loop", "loop")];
        Directory { name: "environment", files: &Files::from(links) }.resolve(path)
    }

    #[test]
    fn a_path_may_return_to_its_directory() {
        assert_eq!(resolve("/unirun-task/environment/../environment/in/../c").unwrap(), "a/c");
    }

    #[test]
    fn a_path_that_leaves_is_refused() {
        for path in
            ["/etc", "~/x", "..", "../tests", "../../environment", "up/x", "root/etc", "loop"]
        {
            assert!(resolve(path).is_err(), "{path}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_resolved_path_is_plain_and_final(path in "((\\.|\\.\\.|a|in|up|root|environment|)/){0,6}") {
            if let Ok(resolved) = resolve(&path) {
                prop_assert!(!resolved.starts_with('/') && !resolved.contains('.'));
                prop_assert_eq!(resolve(&resolved), Ok(resolved));
            }
        }
    }
}
