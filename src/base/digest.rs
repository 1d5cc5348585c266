//! Short SHA-256 digests, in hex.

use serde::{Serialize, Serializer};
use serde_json::Value;
use sha2::{Digest, Sha256};
use std::io::{self, BufWriter, Write};

/// A short SHA-256 digest, in hex.
pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    Digester(Sha256::new_with_prefix(bytes)).finish()
}

/// Computes a digest of the bytes written to it, without buffering them.
#[derive(Default)]
pub struct Digester(Sha256);

impl Digester {
    pub fn finish(self) -> String {
        hex::encode(&self.0.finalize()[..12])
    }

    pub fn finish_in_full(self) -> String {
        hex::encode(self.0.finalize())
    }
}

impl Write for Digester {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The digest of a value's JSON, with the keys of every mapping sorted.
pub fn digest_of_json(value: &Value) -> String {
    let mut digester = Digester::default();
    serde_json::to_writer(BufWriter::with_capacity(1024, &mut digester), &Sorted(value))
        .expect("writing to a digester never fails");
    digester.finish()
}

struct Sorted<'a>(&'a Value);

impl Serialize for Sorted<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(Sorted)),
            Value::Object(mapping) => {
                let mut entries: Vec<_> =
                    mapping.iter().map(|(key, it)| (key, Sorted(it))).collect();
                entries.sort_unstable_by_key(|(key, _)| *key);
                serializer.collect_map(entries)
            }
            plain => plain.serialize(serializer),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::vec;
    use proptest::prelude::*;

    fn any_json() -> impl Strategy<Value = Value> {
        let leaf =
            prop_oneof![any::<f64>().prop_map(Value::from), ".{0,900}".prop_map(Value::from)];
        leaf.prop_recursive(3, 20, 4, |inner| {
            prop_oneof![
                vec(inner.clone(), 0..3).prop_map(Value::from),
                vec(("[aBé]{0,2}", inner), 0..5).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        /// Stored runs hold digests of this form.
        #[test]
        fn json_digest_equals_the_digest_of_the_sorted_text(mut value in any_json()) {
            let streamed = digest_of_json(&value);
            value.sort_all_objects();
            prop_assert_eq!(streamed, digest(value.to_string()));
        }
    }
}
