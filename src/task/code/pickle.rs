//! Reads LiveCodeBench's compressed cases: base64 of zlib of a pickle of one string.
//!
//! Unpickling runs code, so this reads the few opcodes of such a pickle, and refuses all others.

use base64::prelude::{BASE64_STANDARD, Engine};
use std::io::Read;

const MAX_BYTES: u64 = 1 << 30;

const PROTO: u8 = 0x80;
const FRAME: u8 = 0x95;
const SHORT_BINUNICODE: u8 = 0x8c;
const BINUNICODE: u8 = b'X';
const MEMOIZE: u8 = 0x94;
const BINPUT: u8 = b'q';
const STOP: u8 = b'.';

pub fn decompress(encoded: &str) -> Result<String, String> {
    let compressed = BASE64_STANDARD
        .decode(encoded.trim())
        .map_err(|_| "expected JSON, or LiveCodeBench's compressed cases")?;
    let mut pickle = Vec::new();
    flate2::read::ZlibDecoder::new(&compressed[..])
        .take(MAX_BYTES + 1)
        .read_to_end(&mut pickle)
        .map_err(|error| format!("the compressed cases are damaged: {error}"))?;
    if pickle.len() as u64 > MAX_BYTES {
        return Err(format!("the cases are over {} MB when decompressed", MAX_BYTES >> 20));
    }
    let text = only_string(&pickle).ok_or(
        "the cases are a pickle of something other than one string, which is never loaded",
    )?;
    Ok(text.into())
}

fn only_string(mut pickle: &[u8]) -> Option<&str> {
    let mut take = |count| pickle.split_off(..count);
    let mut string = None;
    loop {
        let length = match take(1)?[0] {
            MEMOIZE => continue,
            STOP => return string,
            opcode @ (PROTO | BINPUT | FRAME) => {
                take(if opcode == FRAME { 8 } else { 1 })?;
                continue;
            }
            SHORT_BINUNICODE => take(1)?[0].into(),
            BINUNICODE => u32::from_le_bytes(take(4)?.try_into().ok()?),
            _ => return None,
        };
        if string.replace(str::from_utf8(take(length as usize)?).ok()?).is_some() {
            return None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_pickle_that_calls_a_function_is_refused() {
        assert_eq!(only_string(b"\x80\x04\x8c\x02os\x8c\x06system\x93\x8c\x02id\x85R."), None);
        assert_eq!(only_string(b"cos\nsystem\n(S'id'\ntR."), None);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn only_a_whole_pickle_is_read(text in ".{0,300}", cut: prop::sample::Index) {
            let length = (text.len() as u32).to_le_bytes();
            let pickle =
                [b"\x80\x04\x95\0\0\0\0\0\0\0\0X", &length[..], text.as_bytes(), b"\x94."].concat();
            prop_assert_eq!(only_string(&pickle), Some(&*text));
            prop_assert_eq!(only_string(&pickle[..cut.index(pickle.len())]), None);
        }
    }
}
