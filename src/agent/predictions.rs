//! The `predictions` agent, which applies the patches in a SWE-bench predictions file for grading.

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
    AgentEntry::described::<Predictions>().with_operator_keys(&["file"]).operator_only()
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Predictions {
    file: Patches,
}

/// The patches of a predictions file.
#[derive(Debug, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "PathBuf")]
struct Patches {
    by_instance: HashMap<String, String>,
    path: PathBuf,
}

impl TryFrom<PathBuf> for Patches {
    type Error = String;

    fn try_from(path: PathBuf) -> Result<Self, String> {
        let read = |path: &Path| {
            let text = String::from_utf8(std::fs::read(path)?);
            let text = text.ok().context("the file is not UTF-8; save it as UTF-8")?;
            Self::parse(&text).map(|by_instance| Self { by_instance, path: path.into() })
        };
        read(&path).map_err(|error| format!("can't read {}: {error:#}", path.display()))
    }
}

impl Patches {
    /// Parses JSON lines, a list, or a mapping keyed by instance id.
    fn parse(text: &str) -> Result<HashMap<String, String>> {
        let mut patches = HashMap::new();
        // Remove a byte order mark from every line, because files are often joined with `cat`.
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
                // A file that unirun wrote also has the task id, if that differs from the instance
                // id.
                let id = entry["unirun_task_id"].as_str().or(entry["instance_id"].as_str());
                let id = id.map(|id| id.trim().to_string()).or(key);
                let id = id.context("a prediction has no `instance_id`")?;
                let patch = entry.get("model_patch").filter(|it| it.is_string() || it.is_null());
                let patch =
                    patch.with_context(|| format!("`{id}` needs a `model_patch`: text or null"))?;
                let previous =
                    patches.insert(id.clone(), patch.as_str().unwrap_or_default().into());
                ensure!(previous.is_none(), "`{id}` has two predictions; keep one");
            }
        }
        ensure!(!patches.is_empty(), "the file has no predictions");
        Ok(patches)
    }
}

#[async_trait]
impl Agent for Predictions {
    async fn run(&self, context: AgentContext<'_>) -> Result<AgentResult, Failure> {
        let (state, stop_reason) =
            match self.file.by_instance.get(context.task_id).zip(context.sandbox) {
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
        let Patches { by_instance: patches, path } = &self.file;
        if patches.contains_key(task_id) {
            return None;
        }
        let example = text::excerpt(patches.keys().min()?, 100);
        Some(format!(
            "{} has no prediction for the task; its ids look like `{example}`",
            path.display()
        ))
    }

    fn needs_sandbox(&self) -> bool {
        true
    }

    fn inputs(&self) -> Vec<PathBuf> {
        vec![self.file.path.clone()]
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
        fn the_three_formats_parse_to_the_same_patches(patches in prop::collection::hash_map("[a-z]{1,3}", ".{0,9}", 1..4)) {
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
    fn byte_order_marks_are_ignored() {
        let line =
            |id| format!("\u{feff}{}\r\n", json!({"instance_id": id, "model_patch": "\u{feff}"}));
        let expected = ["a", "b"].map(|id| (id.to_string(), "\u{feff}".to_string()));
        assert_eq!(Patches::parse(&(line("a") + &line("b"))).unwrap(), expected.into());
    }

    #[test]
    fn an_invalid_file_is_rejected() {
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
