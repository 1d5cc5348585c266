//! Chance that a seed decides.

use std::sync::atomic::{AtomicU64, Ordering};

pub struct Dice {
    seed: String,
    throws: AtomicU64,
}

impl Dice {
    pub fn new(seed: usize, purpose: &str) -> Self {
        Self { seed: format!("{seed} {purpose}"), throws: AtomicU64::new(0) }
    }

    pub fn below(&self, bound: usize) -> usize {
        let throw = self.throws.fetch_add(1, Ordering::Relaxed);
        let digest = unirun::internals::digest(format!("{} {throw}", self.seed));
        usize::from_str_radix(&digest[..12], 16).unwrap() % bound
    }

    /// Removes one of the items.
    pub fn draw<T>(&self, items: &mut Vec<T>) -> Option<T> {
        (!items.is_empty()).then(|| items.swap_remove(self.below(items.len())))
    }
}
