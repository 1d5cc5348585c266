//! The SWE families.

mod episodes;
mod forced_passes;
mod logs;
mod oracle;
mod predictions;
mod prepare;
mod real;
mod rows;
mod snapshots;
pub mod toy;
mod training;

use serde_json::Value;
use std::path::PathBuf;

fn dir(variable: &str) -> PathBuf {
    std::env::var_os(variable).unwrap_or_else(|| panic!("set {variable}, as .ci/run does")).into()
}

fn data_file(name: &str) -> String {
    dir("UNIRUN_SHARED").join(format!("data/{name}.jsonl.gz")).display().to_string()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn as_release_4(mut row: Value) -> Value {
    let added = ["image", "eval_script", "log_parser", "eval_type"];
    row.as_object_mut().unwrap().retain(|key, _| !added.contains(&key.as_str()));
    row
}
