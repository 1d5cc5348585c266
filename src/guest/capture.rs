//! Keeps the start and the end of a stream, in bounded memory.

use super::protocol::CapturedOutput;
use std::collections::VecDeque;

#[derive(Default)]
pub struct Capture {
    half: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped: u64,
}

impl Capture {
    pub fn set_limit(&mut self, bytes: u64) {
        self.half = (bytes / 2) as usize;
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let room = self.half.saturating_sub(self.head.len());
        let (start, rest) = bytes.split_at(room.min(bytes.len()));
        self.head.extend_from_slice(start);
        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(self.half);
        self.tail.drain(..excess);
        self.dropped += excess as u64;
    }

    pub fn ends_with_nul(&self) -> bool {
        self.tail.back().or(self.head.last()) == Some(&0)
    }

    /// Returns what was captured, and clears it.
    pub fn take(&mut self) -> CapturedOutput {
        CapturedOutput {
            head: std::mem::take(&mut self.head),
            dropped: std::mem::take(&mut self.dropped),
            tail: std::mem::take(&mut self.tail).into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::vec;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn keeps_both_ends_and_counts_the_rest(
            chunks in vec(vec(any::<u8>(), 0..50), 0..10),
            limit in 0..200u64,
        ) {
            let mut capture = Capture::default();
            capture.set_limit(limit);
            for chunk in &chunks {
                capture.push(chunk);
            }
            let all = chunks.concat();
            let kept = capture.take();
            let length = kept.head.len() + kept.tail.len();
            prop_assert!(all.starts_with(&kept.head) && all.ends_with(&kept.tail));
            prop_assert_eq!(length, all.len().min(limit as usize / 2 * 2));
            prop_assert_eq!(length + kept.dropped as usize, all.len());
        }
    }
}
