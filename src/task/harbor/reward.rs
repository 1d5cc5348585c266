//! Parses `reward.txt` and `reward.json`, and reduces their entries to one reward.

use crate::base::text;
use crate::base::typed::Mapping;
use serde_json::Value;
use std::sync::Once;

pub const TEXT_FILE: &str = "reward.txt";
pub const JSON_FILE: &str = "reward.json";
const MAIN_KEY: &str = "reward";

fn unreadable(file: &str, expected: &str, content: &[u8]) -> String {
    match text::excerpt(&String::from_utf8_lossy(content), 200) {
        found if found.is_empty() => format!("{file} is empty"),
        found => format!("{file} must hold {expected}, but holds `{found}`"),
    }
}

pub fn from_text(content: &[u8]) -> Result<Mapping, String> {
    let number = str::from_utf8(content).ok().and_then(|text| text.trim().parse::<f64>().ok());
    let number = number.filter(|number| number.is_finite());
    let number = number.ok_or_else(|| unreadable(TEXT_FILE, "one finite number", content))?;
    Ok(Mapping::from_iter([(MAIN_KEY.into(), number.into())]))
}

pub fn from_json(content: &[u8]) -> Result<Mapping, String> {
    let as_number = |(key, value): (String, Value)| {
        Some((key, value.as_f64().or(value.as_bool().map(f64::from))?.into()))
    };
    let written = serde_json::from_slice::<Mapping>(content).ok().filter(|all| !all.is_empty());
    written
        .and_then(|all| all.into_iter().map(as_number).collect())
        .ok_or_else(|| unreadable(JSON_FILE, "a flat object of finite numbers", content))
}

/// Reduces the entries to one reward.
///
/// With `keys`, it is their mean, or else the only entry. Without, it is the `reward` entry; else
/// the mean of all entries if they are all between 0 and 1; else the first entry, since the others
/// may be counts or times.
pub fn choose(rewards: &Mapping, keys: &[String]) -> Option<f64> {
    let mean = |numbers: &[f64]| numbers.iter().sum::<f64>() / numbers.len() as f64;
    if !keys.is_empty() {
        let chosen: Option<Vec<f64>> = keys.iter().map(|key| rewards.get(key)?.as_f64()).collect();
        let only = rewards.values().next().filter(|_| rewards.len() == 1).and_then(Value::as_f64);
        return chosen.map(|chosen| mean(&chosen)).or(only);
    }
    if let Some(reward) = rewards.get(MAIN_KEY) {
        return reward.as_f64();
    }
    let all: Vec<f64> = rewards.values().filter_map(Value::as_f64).collect();
    let first = *all.first()?;
    let are_scores = all.iter().all(|number| (0.0..=1.0).contains(number));
    if all.len() > 1 {
        static WARNED: Once = Once::new();
        let chosen = if are_scores { "their mean" } else { "the first" };
        WARNED.call_once(|| {
            tracing::warn!(
                "a {JSON_FILE} has several entries and no `{MAIN_KEY}`, so the reward is {chosen}; \
                 set `reward_key` to choose"
            );
        });
    }
    Some(if are_scores { mean(&all) } else { first })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_finite_numbers_are_rewards() {
        assert_eq!(from_text(b" -2.5e0\n").unwrap()["reward"], -2.5);
        for bad in ["", "nan", "inf", "1e999", "1 1", "pass"] {
            assert!(from_text(bad.as_bytes()).is_err(), "{bad}");
        }
        for bad in ["", "1", "{}", r#"{"a": "1"}"#, r#"{"a": {"b": 1}}"#, r#"{"a": NaN}"#] {
            assert!(from_json(bad.as_bytes()).is_err(), "{bad}");
        }
    }

    #[test]
    fn several_rewards_become_one() {
        let pick = |json: &str, keys: &[&str]| {
            let keys: Vec<_> = keys.iter().map(|key| key.to_string()).collect();
            choose(&from_json(json.as_bytes()).unwrap(), &keys)
        };
        assert_eq!(pick(r#"{"a": true}"#, &[]), Some(1.0));
        assert_eq!(pick(r#"{"a": 1, "reward": 0.25}"#, &[]), Some(0.25));
        assert_eq!(pick(r#"{"a": 1, "b": 0}"#, &[]), Some(0.5));
        assert_eq!(pick(r#"{"passed": 1, "seconds": 12.5}"#, &[]), Some(1.0));
        assert_eq!(pick(r#"{"a": 1, "b": 0, "c": 9}"#, &["a", "b"]), Some(0.5));
        assert_eq!(pick(r#"{"a": 1, "reward": 0}"#, &["typo"]), None);
    }
}
