//! The sets whose commands or parsers come from the user's copy of their maker's harness.

use super::to_row;
use crate::base::text::regex;
use crate::base::typed::Mapping;
use crate::prepare::source::{RowSource, SourceOptions};
use crate::task::swe::{self, harness::Harness};
use anyhow::Result;
use clap::Args;
use regex::NoExpand;
use serde_json::{Value, json};
use std::path::PathBuf;

#[derive(Args)]
pub struct HarnessOptions {
    #[command(flatten)]
    rows: SourceOptions,
    /// Your copy of the maker's harness, as in the example; its code runs on this machine
    #[arg(long, value_name = "DIR")]
    harness: PathBuf,
}

pub struct HarnessSet {
    family: &'static str,
    split: &'static str,
    /// The config's template, whose last key is `run.dataset`.
    config: &'static str,
    /// Changes the published columns.
    adjust: fn(&mut Mapping),
}

pub const GYM: HarnessSet = HarnessSet {
    family: swe::GYM,
    split: "train",
    config: include_str!("../../../configs/swe-gym.yaml"),
    adjust: |_| {},
};
pub const SMITH: HarnessSet = HarnessSet {
    family: swe::SMITH,
    split: "train",
    config: include_str!("../../../configs/swe-smith.yaml"),
    adjust: |_| {},
};
pub const REBENCH_V2: HarnessSet = HarnessSet {
    family: swe::REBENCH,
    split: "train",
    config: include_str!("../../../configs/swe-rebench-v2.yaml"),
    adjust: adjust_rebench_v2,
};
pub const PRO: HarnessSet = HarnessSet {
    family: swe::PRO,
    split: "test",
    config: include_str!("../../../configs/swe-bench-pro.yaml"),
    adjust: adjust_pro,
};

impl HarnessSet {
    pub async fn prepare(
        &self,
        HarnessOptions { rows, harness }: HarnessOptions,
    ) -> Result<String> {
        let harness = Harness::open(self.family, &harness)?;
        let source = RowSource::open(&rows.source, &rows, self.split).await?;
        let setting = format!("harness: {}", json!(harness.dir().to_string_lossy()));
        let config = regex!(r"(?m)^harness: .*$").replace(self.config, NoExpand(&setting));
        let message = source.convert(&rows, &config, |mut record| {
            (self.adjust)(&mut record);
            record.extend(harness.columns(&record)?);
            to_row(self.family, record, &source, Some(&harness))
        })?;
        let version = harness.version().unwrap_or("an unknown version");
        Ok(format!("{message}\nUsed the harness in {} at {version}", harness.dir().display()))
    }
}

fn adjust_rebench_v2(record: &mut Mapping) {
    // It describes the fix, so no prompt may use it.
    record.shift_remove("pr_description");
    record.entry("interface").or_insert("".into());
}

/// Some of these columns hold the JSON text of a string in place of the string.
fn adjust_pro(record: &mut Mapping) {
    for key in ["problem_statement", "requirements", "interface"] {
        let value = record.entry(key).or_insert("".into());
        if let Some(Ok(text)) = value.as_str().map(serde_json::from_str::<String>) {
            *value = Value::String(text);
        }
    }
}
