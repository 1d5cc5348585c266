//! Divides the judge's character budget among a workspace's files, so that a large directory can't
//! crowd out its siblings.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// A file is omitted if it would be clipped to less than this.
const MIN_SHARE: usize = 500;

/// A file's priority. Each rank gets only the budget that the earlier ranks leave.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Written,
    Unchanged,
    /// Installed packages and caches.
    Generated,
}

pub struct FileSize {
    pub path: PathBuf,
    pub rank: Rank,
    /// The characters that the whole file needs.
    pub cost: usize,
}

/// Returns the number of characters for each file that is shown.
pub fn divide(sizes: &[FileSize], mut budget: usize) -> BTreeMap<&Path, usize> {
    let mut shares = BTreeMap::new();
    for rank in [Rank::Written, Rank::Unchanged, Rank::Generated] {
        let of_rank = sizes.iter().filter(|size| size.rank == rank).collect();
        budget -= divide_directory(of_rank, 0, budget, &mut shares);
    }
    shares
}

/// Gives each entry of a directory an equal share, and passes what small entries don't use to the
/// larger ones. Returns the number of characters used.
fn divide_directory<'a>(
    sizes: Vec<&'a FileSize>,
    depth: usize,
    budget: usize,
    shares: &mut BTreeMap<&'a Path, usize>,
) -> usize {
    if let [size] = sizes[..] {
        if budget < size.cost.min(MIN_SHARE) {
            return 0;
        }
        shares.insert(&size.path, size.cost.min(budget));
        return size.cost.min(budget);
    }
    let mut entries = BTreeMap::<&OsStr, Vec<&FileSize>>::new();
    for size in sizes {
        if let Some(name) = size.path.iter().nth(depth) {
            entries.entry(name).or_default().push(size);
        }
    }
    let mut entries: Vec<_> = entries.into_values().collect();
    entries.sort_by_cached_key(|entry| entry.iter().map(|size| size.cost).sum::<usize>());
    let count = entries.len();
    let mut left = budget;
    for (index, entry) in entries.into_iter().enumerate() {
        let share = (left / (count - index)).max(MIN_SHARE).min(left);
        left -= divide_directory(entry, depth + 1, share, shares);
    }
    budget - left
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn size(path: &str, rank: Rank, cost: usize) -> FileSize {
        FileSize { path: path.into(), rank, cost }
    }

    #[test]
    fn a_large_directory_leaves_room_for_the_files_beside_it() {
        let mut sizes: Vec<_> =
            (0..1000).map(|n| size(&format!("a/{n}"), Rank::Written, 9000)).collect();
        sizes.push(size("src/deep/main.py", Rank::Written, 4000));
        assert_eq!(divide(&sizes, 10_000)[Path::new("src/deep/main.py")], 4000);
    }

    #[test]
    fn written_files_come_before_unchanged_ones() {
        let sizes = [size("a", Rank::Unchanged, 9000), size("b", Rank::Written, 9000)];
        assert_eq!(divide(&sizes, 10_000).into_values().collect::<Vec<_>>(), [1000, 9000]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn shares_fit_the_room_and_are_whole_if_all_fits(
            costs in prop::collection::btree_map("([ab]/){0,3}[c-f]", 1..3000usize, 0..20),
            budget in 0..30_000usize,
        ) {
            let sizes: Vec<_> = costs.iter().map(|(path, cost)| size(path, Rank::Written, *cost)).collect();
            let used: usize = divide(&sizes, budget).values().sum();
            let needed: usize = costs.values().sum();
            prop_assert!(used <= budget);
            prop_assert!(needed > budget || used == needed);
        }
    }
}
