//! Extracts the task settings from a flat or a nested row.

use super::{Registries, aliases};
use crate::base::merge::{drop_nulls, merge};
use crate::base::typed::{self, Invalid, Mapping};
use crate::user::UserSettings;
use serde_json::{Value, json};

pub const NESTING_KEYS: [&str; 2] = ["tools_kwargs", "extra_info"];

/// The known key that a column most likely misspells. Short keys resemble ordinary words, so they
/// match only if the case differs.
fn near_miss<'a>(column: &str, known: &[&'a str]) -> Option<&'a str> {
    let allowed = |key: &str| match key.len() {
        0..5 => 0,
        5..10 => 1,
        _ => 2,
    };
    // An edit adds at most one letter and drops one, which rules most keys out cheaply.
    let letters = |name: &str| {
        name.bytes().filter(u8::is_ascii_alphabetic).fold(0u32, |set, byte| set | 1 << (byte & 31))
    };
    let own_letters = letters(column);
    let is_near = |key: &&str| {
        column.len().abs_diff(key.len()) <= allowed(key)
            && (own_letters ^ letters(key)).count_ones() as usize <= 2 * allowed(key)
            && typed::distance(column, key) <= allowed(key)
    };
    known.iter().copied().find(is_near).filter(|key| *key != column)
}

fn typo(column: &str, meant: &str) -> Invalid {
    Invalid::new(
        column,
        format!("unknown key; did you mean `{meant}`? If it is data, put it under `metadata`"),
    )
}

/// Takes the task out of a Uni-Agent row. Returns `None` for a flat row.
pub fn take_nested(row: &mut Mapping) -> Result<Option<Mapping>, Invalid> {
    let mut found = typed::remove_key(row, "tools_kwargs");
    if let Some((_, Value::Object(extra))) = row.iter_mut().find(|(key, _)| *key == "extra_info") {
        if let Some(key) = extra.keys().find(|key| near_miss(key, &["tools_kwargs"]).is_some()) {
            return Err(typo(key, "tools_kwargs").under("extra_info"));
        }
        found = extra.shift_remove("tools_kwargs").or(found);
    }
    let Some(found) = found else { return Ok(None) };
    let mut tools: Mapping =
        typed::parse(found).map_err(|invalid| invalid.under("tools_kwargs"))?;
    let Some(Value::Object(mut task)) = tools.shift_remove("task") else {
        let problem = "the `task` mapping is missing (rows with `env` and `reward` there are an older format)";
        return Err(Invalid::new("tools_kwargs", problem));
    };
    task.extend(row.shift_remove_entry("prompt"));
    if !task.contains_key("id") {
        task.extend(row.shift_remove_entry("id"));
    }
    Ok(Some(task))
}

/// Whether the row is a Uni-Agent row.
pub fn is_nested(row: &Mapping) -> bool {
    row.contains_key("tools_kwargs")
        || row.get("extra_info").is_some_and(|extra| extra.get("tools_kwargs").is_some())
}

/// Merges flat `overrides` over a flat or a nested row, as one layer of settings over another.
pub fn override_keys(
    row: Value,
    overrides: Mapping,
    registries: &Registries,
) -> Result<Value, Invalid> {
    let [row, overrides] = [row, overrides.into()].map(|mut layer| {
        // As in any row, `null` means absent: Parquet fills in the keys that a row lacks with it.
        drop_nulls(&mut layer);
        typed::parse::<Mapping>(layer)
    });
    let (mut row, mut overrides) = (row?, overrides?);
    let nested = take_nested(&mut row)?;
    let is_flat = nested.is_none();
    let mut layer = nested.unwrap_or(row);
    aliases::normalise(&mut layer)?;
    aliases::normalise(&mut overrides)?;
    aliases::merge_layer(&mut layer, overrides, registries);
    Ok(if is_flat { layer.into() } else { json!({"tools_kwargs": {"task": layer}}) })
}

/// `user` is also a common name of a data column. Only a block with one of its keys is the setting.
fn is_user_column(key: &str, value: &Value) -> bool {
    key == "user" && typed::keys_of::<UserSettings>().iter().all(|key| value.get(key).is_none())
}

/// Moves a flat row's extra columns into its `metadata`.
pub fn gather_metadata(row: &mut Mapping, known: &[&str]) -> Result<(), Invalid> {
    let mut extra = Mapping::new();
    row.retain(|key, value| {
        let is_known = known.contains(&key.as_str()) && !is_user_column(key, value);
        if !is_known {
            extra.insert(key.clone(), value.take());
        }
        is_known
    });
    if extra.is_empty() {
        return Ok(());
    }
    for column in extra.keys() {
        if let Some(meant) = near_miss(column, known).or_else(|| near_miss(column, &NESTING_KEYS)) {
            return Err(typo(column, meant));
        }
    }
    if let Some(written) = typed::remove_key(row, "metadata") {
        let metadata = typed::parse_mapping_or_json(written);
        merge(&mut extra, metadata.map_err(|invalid| invalid.under("metadata"))?);
    }
    row.insert("metadata".into(), extra.into());
    Ok(())
}
