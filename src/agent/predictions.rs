//! The agent that applies the patches of a SWE-bench predictions file, so that they are graded.

use super::traits::{Agent, AgentContext, AgentEntry};
use crate::base::outcome::{AgentResult, Failure, StopReason};
use crate::base::text;
use crate::task::swe;
use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use serde::Deserialize;
use serde_json::Value;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

pub fn entry() -> AgentEntry {
    AgentEntry { operator_keys: &["file"], ..AgentEntry::described::<Predictions>() }
        .operator_only()
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Predictions {
    file: Patches,
}

/// By instance, and the file that they are from.
#[derive(Debug, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "PathBuf")]
struct Patches(HashMap<String, String>, PathBuf);

impl TryFrom<PathBuf> for Patches {
    type Error = String;

    fn try_from(path: PathBuf) -> Result<Self, String> {
        let read = |path: &Path| {
            let text = String::from_utf8(std::fs::read(path)?);
            let text = text.ok().context("it is not UTF-8; save the file as UTF-8")?;
            Self::parse(&text).map(|it| Self(it, path.into()))
        };
        read(&path).map_err(|error| format!("can't read {}: {error:#}", path.display()))
    }
}

impl Patches {
    /// JSON lines, a list, or a mapping by instance.
    fn parse(text: &str) -> Result<HashMap<String, String>> {
        let mut patches = HashMap::new();
        // On any line, since files are joined with `cat`.
        let text = text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n");
        for value in serde_json::Deserializer::from_str(&text).into_iter() {
            let entries = match value? {
                Value::Array(list) => list.into_iter().map(|entry| (None, entry)).collect(),
                Value::Object(by_id) if !by_id.contains_key("instance_id") => {
                    by_id.into_iter().map(|(id, entry)| (Some(id), entry)).collect()
                }
                entry => vec![(None, entry)],
            };
            for (key, entry) in entries {
                // A run's own file also names the task, where its id is not the instance's.
                let id = entry["unirun_task_id"].as_str().or(entry["instance_id"].as_str());
                let id = id.map(|id| id.trim().to_string()).or(key);
                let id = id.context("a prediction has no `instance_id`")?;
                let patch = entry.get("model_patch").filter(|it| it.is_string() || it.is_null());
                let patch =
                    patch.with_context(|| format!("`{id}` needs a `model_patch`: text or null"))?;
                let is_new = patches.insert(id.clone(), patch.as_str().unwrap_or_default().into());
                ensure!(is_new.is_none(), "`{id}` has two predictions; keep one");
            }
        }
        ensure!(!patches.is_empty(), "it holds no prediction");
        Ok(patches)
    }
}

#[async_trait]
impl Agent for Predictions {
    async fn run(&self, context: AgentContext<'_>) -> Result<AgentResult, Failure> {
        let (state, stop_reason) = match self.file.0.get(context.task_id).zip(context.sandbox) {
            None => ("missing", StopReason::Failed),
            Some((patch, _)) if patch.trim().is_empty() => ("empty", StopReason::Finished),
            Some((patch, sandbox)) => match swe::apply_patch(sandbox, patch).await? {
                Ok(()) => ("applied", StopReason::Finished),
                Err(why) => {
                    context.log.note(format_args!("the patch does not apply: {why}"))?;
                    ("rejected", StopReason::Failed)
                }
            },
        };
        let mut result = AgentResult::new(stop_reason);
        result.info.insert("prediction".into(), state.into());
        Ok(result)
    }

    fn nothing_to_submit(&self, task_id: &str) -> Option<String> {
        let Patches(patches, path) = &self.file;
        if patches.contains_key(task_id) {
            return None;
        }
        let example = text::excerpt(patches.keys().min()?, 100);
        Some(format!(
            "{} has no prediction for the task; it has ids such as `{example}`",
            path.display()
        ))
    }

    fn needs_sandbox(&self) -> bool {
        true
    }

    fn inputs(&self) -> Vec<PathBuf> {
        vec![self.file.1.clone()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::json;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_three_forms_read_alike(patches in prop::collection::hash_map("[a-z]{1,3}", ".{0,9}", 1..4)) {
            let entry = |(id, patch)| json!({"instance_id": id, "model_patch": patch});
            let list: Vec<_> = patches.iter().map(entry).collect();
            let lines: String = list.iter().map(|entry| format!("{entry}\n")).collect();
            let keyed: Value = patches.iter().map(|(id, it)| (id, json!({"model_patch": it}))).collect();
            for text in [lines, json!(list).to_string(), format!("{keyed:#}")] {
                prop_assert_eq!(&Patches::parse(&text).unwrap(), &patches);
            }
        }
    }

    #[test]
    fn byte_order_marks_change_nothing() {
        let line =
            |id| format!("\u{feff}{}\r\n", json!({"instance_id": id, "model_patch": "\u{feff}"}));
        let expected = ["a", "b"].map(|id| (id.to_string(), "\u{feff}".to_string()));
        assert_eq!(Patches::parse(&(line("a") + &line("b"))).unwrap(), expected.into());
    }

    #[test]
    fn a_doubtful_file_is_refused() {
        let one = r#"{"instance_id": "a", "model_patch": null}"#;
        for (text, problem) in [
            ("[]", "no prediction"),
            (r#"[{"model_patch": ""}]"#, "no `instance_id`"),
            (r#"{"a": {"patch": ""}}"#, "`a` needs a `model_patch`"),
            (&format!("{one}\n{one}"), "`a` has two"),
        ] {
            assert!(Patches::parse(text).unwrap_err().to_string().contains(problem), "{text}");
        }
    }
}
