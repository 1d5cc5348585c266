//! The keys of `providers` in `run.json`: a family, and the features that decide which providers
//! can start its sandboxes, as in `harbor+own_image+writable`.

use serde::{Deserialize, Deserializer};
use std::collections::BTreeMap;

const SEPARATOR: char = '+';

pub struct Features {
    pub own_image: bool,
    pub network: bool,
    pub writable: bool,
}

pub fn key(family: &str, features: Features) -> String {
    let Features { own_image, network, writable } = features;
    let mut key = family.to_string();
    for (name, is_needed) in
        [("own_image", own_image), ("network", network), ("writable", writable)]
    {
        if is_needed {
            key.push(SEPARATOR);
            key.push_str(name);
        }
    }
    key
}

pub fn family(key: &str) -> &str {
    key.split(SEPARATOR).next().unwrap_or(key)
}

/// Reads the mapping, and migrates keys such as `harbor, own image, writable`.
pub(super) fn deserialize<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, String>, D::Error> {
    let stored = BTreeMap::<String, String>::deserialize(deserializer)?;
    let migrate = |key: String| key.replace(", own image", "+own_image").replace(", ", "+");
    Ok(stored.into_iter().map(|(key, provider)| (migrate(key), provider)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_of_the_first_release_becomes_the_key_of_the_same_features() {
        let stored = serde_json::json!({"harbor, own image, network, writable": "docker"});
        let features = Features { own_image: true, network: true, writable: true };
        assert_eq!(
            deserialize(stored).unwrap(),
            [(key("harbor", features), "docker".into())].into()
        );
    }
}
