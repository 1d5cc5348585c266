//! The encoding of the guest's stream.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use unirun::guest::protocol::{ArchiveChunk, Reply, Request};
use unirun::guest::wire::{decode, encode};

fn batches() -> impl Strategy<Value = Reply> {
    let bytes = || vec(any::<u8>(), 0..20);
    let path = || bytes().prop_map(|bytes| PathBuf::from(OsString::from_vec(bytes)));
    let piece = prop_oneof![
        bytes().prop_map(|bytes| ArchiveChunk::Data { bytes }),
        (path(), path()).prop_map(|(path, target)| ArchiveChunk::Link { path, target }),
        (path(), any::<(u32, u64, Option<i64>)>()).prop_map(|(path, (mode, size, modified))| {
            ArchiveChunk::File { path, mode, size, modified }
        }),
    ];
    (vec(piece, 0..5), any::<bool>()).prop_map(|(pieces, last)| Reply::Batch { pieces, last })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_reply_arrives_as_it_was_sent_and_no_part_of_it_is_one(reply in batches(), cut: prop::sample::Index) {
        let body = encode(&reply).split_off(4);
        prop_assert_eq!(decode::<Reply>(&body[..cut.index(body.len())]), None);
        prop_assert_eq!(decode::<Reply>(&[&body[..], &[0]].concat()), None);
        prop_assert_eq!(decode(&body), Some(reply));
    }

    #[test]
    fn a_damaged_frame_is_refused_or_means_just_what_it_says(reply in batches(), at: prop::sample::Index, byte: u8) {
        let mut body = encode(&reply).split_off(4);
        *at.get_mut(&mut body) = byte;
        let again = [decode::<Reply>(&body).map(|it| encode(&it)), decode::<Request>(&body).map(|it| encode(&it))];
        prop_assert!(again.iter().flatten().all(|frame| frame[4..] == body));
    }
}
