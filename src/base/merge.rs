//! Merges layers of settings.

use super::typed::Mapping;
use serde_json::Value;

/// Mappings merge key by key, `null` deletes, and anything else replaces.
pub fn merge(base: &mut Mapping, layer: Mapping) {
    for (key, value) in layer {
        match (base.get_mut(&key), value) {
            (_, Value::Null) => {
                base.shift_remove(&key);
            }
            (Some(Value::Object(below)), Value::Object(above)) => merge(below, above),
            (_, mut value) => {
                drop_nulls(&mut value);
                base.insert(key, value);
            }
        }
    }
}

/// Removes every key whose value is `null`, at any depth.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(mapping) => {
            mapping.values_mut().for_each(drop_nulls);
            if mapping.values().any(Value::is_null) {
                mapping.retain(|_, value| !value.is_null());
            }
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Lists every value that is not a non-empty mapping, with its dotted key.
pub fn leaves(mapping: &Mapping) -> Vec<(String, &Value)> {
    let mut found = Vec::new();
    for (key, value) in mapping {
        match value.as_object().filter(|inner| !inner.is_empty()) {
            Some(inner) => found.extend(
                leaves(inner).into_iter().map(|(rest, leaf)| (format!("{key}.{rest}"), leaf)),
            ),
            None => found.push((key.clone(), value)),
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::btree_map;
    use proptest::prelude::*;

    fn layers() -> impl Strategy<Value = Mapping> {
        let leaf = prop_oneof![
            Just(Value::Null),
            (0..3).prop_map(Value::from),
            (0..3).prop_map(|n| vec![n].into())
        ];
        let mapping = |inner| btree_map("[abc]", inner, 1..3).prop_map(Mapping::from_iter);
        let value =
            leaf.prop_recursive(3, 12, 3, move |inner| mapping(inner).prop_map(Value::from));
        mapping(value.boxed())
    }

    fn merged(layers: &[&Mapping]) -> Mapping {
        let mut result = Mapping::new();
        for &layer in layers {
            merge(&mut result, layer.clone());
        }
        result
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_later_layer_wins_and_the_rest_stays(base in layers(), top in layers()) {
            let result = Value::from(merged(&[&base, &top]));
            let at = |key: &str| result.pointer(&format!("/{}", key.replace('.', "/")));
            let set = leaves(&top);
            for (key, value) in &set {
                prop_assert_eq!(at(key), Some(*value).filter(|value| !value.is_null()));
            }
            for (key, value) in leaves(&base).into_iter().filter(|(_, value)| !value.is_null()) {
                if set.iter().all(|(other, _)| !other.starts_with(&key) && !key.starts_with(other)) {
                    prop_assert_eq!(at(&key), Some(value));
                }
            }
        }

        #[test]
        fn merging_a_layer_is_idempotent(base in layers(), top in layers()) {
            prop_assert_eq!(merged(&[&base, &top, &top]), merged(&[&base, &top]));
        }
    }
}
