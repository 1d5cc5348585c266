//! Where a set's rows and images are known to give the answer away, for `verify-grader`.

use super::git;
use super::instance::Instance;
use super::saved_tests::HIDDEN_TESTS;
use crate::task::LeakSearch;

/// A shorter description of a fix could be in the issue by chance.
const MIN_DESCRIPTION_BYTES: usize = 40;
/// The length to which git abbreviates a hash.
const SHORT_HASH_BYTES: usize = 7;

/// Every search also looks in git for the files as the gold patch leaves them.
#[derive(Default)]
pub struct KnownLeaks {
    pub fix_commit: Option<String>,
    /// Text that describes the fix.
    pub description: Option<String>,
    /// Paths that must be in neither the agent's sandbox nor its history.
    pub hidden_paths: Vec<String>,
}

impl KnownLeaks {
    pub fn search(&self, instance: &Instance) -> LeakSearch {
        let mut texts = Vec::new();
        if let Some(commit) = &self.fix_commit {
            texts.push(("the hash of the fix's commit", commit[..SHORT_HASH_BYTES].into()));
        }
        if let Some(description) = self.description.as_deref().map(str::trim)
            && description.len() >= MIN_DESCRIPTION_BYTES
        {
            texts.push(("the pull request's description", description.into()));
        }
        let direction = if instance.patch_adds_bug { "--reverse" } else { "" };
        let mut arguments = vec![direction, self.fix_commit.as_deref().unwrap_or(""), HIDDEN_TESTS];
        arguments.extend(self.hidden_paths.iter().map(String::as_str));
        LeakSearch {
            texts,
            argv: git::argv(include_str!("leaks.sh"), &arguments),
            stdin: instance.patch.clone().into(),
        }
    }
}
