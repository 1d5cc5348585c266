//! libFuzzer's entry. `tests/fuzz/run` builds and runs it.

#![no_main]

mod targets;

use std::sync::LazyLock;

static TARGET: LazyLock<String> = LazyLock::new(|| std::env::var("FUZZ_TARGET").unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| targets::check(&TARGET, bytes));
