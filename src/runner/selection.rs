//! Which of a dataset's tasks to run, and in what order.

use crate::config::DataOptions;
use anyhow::{Context, Result};
use globset::{Glob, GlobSet};

/// Ids, or patterns for them. An id that holds `[` or `*` still names itself.
struct Patterns<'a>(&'a [String], GlobSet);

impl<'a> Patterns<'a> {
    fn new(patterns: &'a [String], flag: &str) -> Result<Self> {
        let glob =
            |pattern: &String| Glob::new(pattern).or_else(|_| Glob::new(&globset::escape(pattern)));
        let globs = patterns.iter().map(glob).collect::<Result<Vec<_>, _>>().and_then(GlobSet::new);
        Ok(Self(patterns, globs.with_context(|| flag.to_string())?))
    }

    fn has(&self, id: &str) -> bool {
        self.0.iter().any(|pattern| pattern == id) || (!self.1.is_empty() && self.1.is_match(id))
    }
}

pub struct Selection<'a> {
    options: &'a DataOptions,
    included: Patterns<'a>,
    excluded: Patterns<'a>,
}

impl<'a> Selection<'a> {
    pub fn new(options: &'a DataOptions) -> Result<Self> {
        Ok(Self {
            options,
            included: Patterns::new(&options.task, "--task")?,
            excluded: Patterns::new(&options.exclude, "--exclude")?,
        })
    }

    pub fn admits(&self, id: &str) -> bool {
        (self.options.task.is_empty() || self.included.has(id)) && !self.excluded.has(id)
    }

    /// Shuffles and limits the admitted tasks. The order depends on the seed and the ids alone,
    /// so it is the same on every machine and in every release.
    pub fn arrange<T>(&self, tasks: &mut Vec<T>, id: impl Fn(&T) -> &str) {
        if let Some(seed) = self.options.shuffle {
            tasks.sort_by_cached_key(|task| crate::base::digest(format!("{seed} {}", id(task))));
        }
        tasks.truncate(self.options.limit.map_or(usize::MAX, |limit| limit.get()));
    }
}
