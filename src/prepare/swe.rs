//! The SWE benchmarks: writes rows in Uni-Agent's format, and a config next to them.

use super::{hub, write_rows};
use crate::base::merge::drop_nulls;
use crate::base::text;
use crate::base::typed::{self, Mapping};
use crate::dataset;
use crate::task::swe::{self, Instance};
use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

/// The keys that rows of swebench 5.x have and rows of 4.x lack.
const SCRIPT_KEYS: [&str; 4] = ["eval_script", "log_parser", "eval_type", "image"];
const NESTED_METADATA: &str = "/extra_info/tools_kwargs/task/metadata";

pub struct SweBenchmark {
    family: &'static str,
    /// The config's template, whose last key is `run.dataset`.
    config: &'static str,
}

pub const BENCH: SweBenchmark =
    SweBenchmark { family: swe::BENCH, config: include_str!("../../configs/swe-bench.yaml") };
pub const MULTILINGUAL: SweBenchmark = SweBenchmark {
    family: swe::MULTILINGUAL,
    config: include_str!("../../configs/swe-bench-multilingual.yaml"),
};
pub const REBENCH: SweBenchmark =
    SweBenchmark { family: swe::REBENCH, config: include_str!("../../configs/swe-rebench.yaml") };

#[derive(Args)]
pub struct SweOptions {
    /// A file of the benchmark's rows, or OWNER/NAME[@REVISION] on the Hugging Face Hub
    source: String,
    /// The JSONL file to write; the config is written next to it, with the extension .yaml
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// The split to download from the Hub
    #[arg(long, value_name = "NAME", default_value = "test")]
    split: String,
    /// The configuration to download from the Hub [default: the dataset's default]
    #[arg(long, value_name = "NAME")]
    subset: Option<String>,
    /// A source of swebench 5.x rows, whose evaluation scripts are copied to rows that have none
    #[arg(long, value_name = "SOURCE")]
    scripts_from: Option<String>,
    /// Skip invalid rows with a warning, instead of failing
    #[arg(long)]
    skip_invalid: bool,
}

struct RowSource {
    name: String,
    /// The Hub's commit.
    revision: Option<String>,
    files: Vec<PathBuf>,
    _downloads: Option<TempDir>,
}

impl RowSource {
    async fn open(source: &str, options: &SweOptions) -> Result<Self> {
        if !hub::is_name(source) {
            let (path, out) = (Path::new(source), options.out.canonicalize().ok());
            ensure!(out.is_none() || path.canonicalize().ok() != out, "--out is the input file");
            let name = path.file_name().unwrap_or_default().to_string_lossy().into();
            return Ok(Self { name, revision: None, files: vec![path.into()], _downloads: None });
        }
        let dir = TempDir::new()?;
        let download =
            hub::download(source, options.subset.as_deref(), &options.split, dir.path()).await;
        let hub::Download { commit, files } = download.with_context(|| {
            format!("{source} is not a file, and downloading it from the Hub failed")
        })?;
        let name = source.split('@').next().unwrap_or_default().into();
        Ok(Self { name, revision: Some(commit), files, _downloads: Some(dir) })
    }

    /// Yields each record with its location. An outer error is fatal; an inner one affects one row.
    fn records(&self) -> Result<impl Iterator<Item = Result<(String, Result<Mapping>)>>> {
        let files =
            self.files.iter().map(|path| dataset::open(path)).collect::<Result<Vec<_>>>()?;
        let read = |body: dataset::Body| {
            let mut row = body.parse().map_err(|problem| anyhow!(problem))?;
            drop_nulls(&mut row);
            Ok(typed::parse(row.pointer_mut(NESTED_METADATA).map(Value::take).unwrap_or(row))?)
        };
        let rows = files.into_iter().flatten();
        Ok(rows.map(move |row| row.map(|row| (row.place.to_string(), read(row.body)))))
    }

    /// Returns each record's `SCRIPT_KEYS`, by instance id.
    fn scripts(&self) -> Result<HashMap<Option<Value>, Mapping>> {
        let script = |row: Result<(String, Result<Mapping>)>| {
            let (place, record) = row?;
            let mut record = record.context(place)?;
            let id = record.shift_remove("instance_id");
            record.retain(|key, _| SCRIPT_KEYS.contains(&key.as_str()));
            Ok((id, record))
        };
        self.records()?.map(script).collect()
    }
}

impl SweBenchmark {
    pub async fn prepare(&self, options: SweOptions) -> Result<String> {
        let config = options.out.with_extension("yaml");
        ensure!(config != options.out, "--out is the dataset's path, and should end in .jsonl");
        let source = RowSource::open(&options.source, &options).await?;
        let scripts = match &options.scripts_from {
            Some(other) => RowSource::open(other, &options).await?.scripts()?,
            None => HashMap::new(),
        };
        let rows = source.records()?.map(|row| {
            let (place, record) = row?;
            match record.and_then(|record| self.row(record, &source, &scripts)).context(place) {
                Err(error) if options.skip_invalid => {
                    tracing::warn!("skipping {}", text::one_line(&format!("{error:#}")));
                    Ok(None)
                }
                row => row.map(Some),
            }
        });
        let count =
            text::pluralize(write_rows(&options.out, rows.filter_map(Result::transpose))?, "row");

        let verb = if config.exists() { "Kept" } else { "Wrote" };
        if !config.exists() {
            let (start, _) =
                self.config.rsplit_once("dataset:").expect("every template has the key");
            let dataset = json!(options.out.file_name().unwrap_or_default().to_string_lossy());
            fs::write(&config, format!("{start}dataset: {dataset}\n"))
                .with_context(|| format!("can't write {}", config.display()))?;
        }
        let at = source.revision.map(|commit| format!(" at {commit}")).unwrap_or_default();
        Ok(format!(
            "Wrote {count} of {}{at} to {}\n{verb} the config {}",
            source.name,
            options.out.display(),
            config.display()
        ))
    }

    fn row(
        &self,
        mut metadata: Mapping,
        source: &RowSource,
        scripts: &HashMap<Option<Value>, Mapping>,
    ) -> Result<Value> {
        for (key, value) in scripts.get(&metadata.get("instance_id").cloned()).into_iter().flatten()
        {
            metadata.entry(key).or_insert_with(|| value.clone());
        }
        let Instance { image, problem_statement, .. } = Instance::read(self.family, &metadata)?;
        ensure!(!problem_statement.trim().is_empty(), "`problem_statement` is missing or blank");
        let task = json!({"name": self.family, "sandbox": {"image": image}, "metadata": metadata});
        let mut row = json!({
            "data_source": source.name,
            "extra_info": {"revision": source.revision, "tools_kwargs": {"task": task}},
        });
        drop_nulls(&mut row);
        Ok(row)
    }
}
