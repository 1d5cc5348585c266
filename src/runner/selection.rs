//! Which of a dataset's tasks to run, and in what order.

use crate::config::DataOptions;
use anyhow::{Context, Result};
use globset::{Glob, GlobSet};
use sha2::{Digest, Sha256};

/// Ids, or patterns for them. An id that contains `[` or `*` still matches itself.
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

    /// Whether the task may be among those that `arrange` leaves.
    pub fn is_candidate(&self, id: &str) -> bool {
        self.matches(id) && (self.options.limit.is_some() || self.is_in_shard(id))
    }

    /// A task's shard depends on its id alone, so it stays the same as the dataset grows.
    fn is_in_shard(&self, id: &str) -> bool {
        self.options.shard.is_none_or(|shard| {
            let hash =
                Sha256::digest(id)[..8].iter().fold(0, |hash, &byte| hash << 8 | u64::from(byte));
            hash % shard.count == shard.index
        })
    }

    pub(super) fn matches(&self, id: &str) -> bool {
        (self.options.task.is_empty() || self.included.has(id)) && !self.excluded.has(id)
    }

    /// Shuffles, limits and shards the candidate tasks. The order depends only on the seed and the
    /// ids, so it is the same on every machine and in every release.
    pub fn arrange<T>(&self, tasks: &mut Vec<T>, id: impl Fn(&T) -> &str) {
        if let Some(seed) = self.options.shuffle {
            tasks.sort_by_cached_key(|task| crate::base::digest(format!("{seed} {}", id(task))));
        }
        tasks.truncate(self.options.limit.map_or(usize::MAX, |limit| limit.get()));
        tasks.retain(|task| self.is_in_shard(id(task)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::typed::AtLeast;
    use proptest::prelude::*;

    fn chosen(ids: &[String], options: &DataOptions) -> Vec<String> {
        let selection = Selection::new(options).unwrap();
        let mut ids = ids.iter().filter(|id| selection.is_candidate(id)).cloned().collect();
        selection.arrange(&mut ids, |id: &String| id);
        ids
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_shards_hold_each_chosen_task_once(
            ids in prop::collection::btree_set("[ab0-9é]{1,4}", 0..40),
            count in 1..7u64,
            limit in prop::option::of(1..30u32),
            shuffle in prop::option::of(0..9u64),
        ) {
            let ids = Vec::from_iter(ids);
            let whole = DataOptions { limit: limit.map(AtLeast), shuffle, exclude: vec!["a*".into()], ..Default::default() };
            let shard = |index| DataOptions { shard: format!("{index}/{count}").parse().ok(), ..whole.clone() };
            let mut together: Vec<_> = (0..count).flat_map(|index| chosen(&ids, &shard(index))).collect();
            let mut all = chosen(&ids, &whole);
            together.sort();
            all.sort();
            prop_assert_eq!(together, all);
        }
    }
}
