//! Divides the judge's characters among a workspace's files, so that no directory, however large,
//! takes the room of the files beside it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// A file that would get less than this, and is not whole then, is left out.
const MIN_SHARE: usize = 500;

/// Each rank gets only what the ranks before it leave.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Written,
    Unchanged,
    /// Installed packages and caches.
    Generated,
}

pub struct Claim {
    pub path: PathBuf,
    pub rank: Rank,
    /// The characters that the whole file needs.
    pub cost: usize,
}

/// The characters for each file that is shown.
pub fn divide(claims: &[Claim], mut room: usize) -> BTreeMap<&Path, usize> {
    let mut shares = BTreeMap::new();
    for rank in [Rank::Written, Rank::Unchanged, Rank::Generated] {
        let of_rank = claims.iter().filter(|claim| claim.rank == rank).collect();
        room -= divide_directory(of_rank, 0, room, &mut shares);
    }
    shares
}

/// Gives each entry of a directory an equal share. What a small one leaves goes to the larger
/// ones. Returns the characters used.
fn divide_directory<'a>(
    claims: Vec<&'a Claim>,
    depth: usize,
    room: usize,
    shares: &mut BTreeMap<&'a Path, usize>,
) -> usize {
    if let [claim] = claims[..] {
        if room < claim.cost.min(MIN_SHARE) {
            return 0;
        }
        shares.insert(&claim.path, claim.cost.min(room));
        return claim.cost.min(room);
    }
    let mut entries = BTreeMap::<&OsStr, Vec<&Claim>>::new();
    for claim in claims {
        if let Some(name) = claim.path.iter().nth(depth) {
            entries.entry(name).or_default().push(claim);
        }
    }
    let mut entries: Vec<_> = entries.into_values().collect();
    entries.sort_by_cached_key(|entry| entry.iter().map(|claim| claim.cost).sum::<usize>());
    let (count, mut left) = (entries.len(), room);
    for (index, entry) in entries.into_iter().enumerate() {
        let share = (left / (count - index)).max(MIN_SHARE).min(left);
        left -= divide_directory(entry, depth + 1, share, shares);
    }
    room - left
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn claim(path: &str, rank: Rank, cost: usize) -> Claim {
        Claim { path: path.into(), rank, cost }
    }

    #[test]
    fn a_large_directory_leaves_room_for_the_files_beside_it() {
        let mut claims: Vec<_> =
            (0..1000).map(|n| claim(&format!("a/{n}"), Rank::Written, 9000)).collect();
        claims.push(claim("src/deep/main.py", Rank::Written, 4000));
        assert_eq!(divide(&claims, 10_000)[Path::new("src/deep/main.py")], 4000);
    }

    #[test]
    fn written_files_come_before_unchanged_ones() {
        let claims = [claim("a", Rank::Unchanged, 9000), claim("b", Rank::Written, 9000)];
        assert_eq!(divide(&claims, 10_000).into_values().collect::<Vec<_>>(), [1000, 9000]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn shares_fit_the_room_and_are_whole_if_all_fits(
            costs in prop::collection::btree_map("([ab]/){0,3}[c-f]", 1..3000usize, 0..20),
            room in 0..30_000usize,
        ) {
            let claims: Vec<_> = costs.iter().map(|(path, cost)| claim(path, Rank::Written, *cost)).collect();
            let used: usize = divide(&claims, room).values().sum();
            let needed: usize = costs.values().sum();
            prop_assert!(used <= room);
            prop_assert!(needed > room || used == needed);
        }
    }
}
