//! Converts a file or a Hub dataset row by row, and writes a config next to the result.

use super::{hub, write_rows};
use crate::base::merge::drop_nulls;
use crate::base::text;
use crate::base::typed::{self, Mapping};
use crate::dataset;
use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use serde_json::{Value, json};
use std::fs;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

const NESTED_METADATA: &str = "/extra_info/tools_kwargs/task/metadata";

#[derive(Args)]
pub struct SourceOptions {
    /// A file of the benchmark's rows, or OWNER/NAME[@REVISION] on the Hugging Face Hub
    pub source: String,
    /// The JSONL file to write; the config is written next to it, with the extension .yaml
    #[arg(long, value_name = "FILE")]
    pub out: PathBuf,
    /// The split to download from the Hub [default: `train` for a training set, else `test`]
    #[arg(long, value_name = "NAME")]
    split: Option<String>,
    /// The configuration to download from the Hub [default: the dataset's default]
    #[arg(long, value_name = "NAME")]
    subset: Option<String>,
    /// Skip invalid rows with a warning, instead of failing
    #[arg(long)]
    skip_invalid: bool,
}

pub struct RowSource {
    pub name: String,
    /// The Hub's commit.
    pub revision: Option<String>,
    files: Vec<PathBuf>,
    _downloads: Option<TempDir>,
}

impl RowSource {
    pub async fn open(source: &str, options: &SourceOptions, default_split: &str) -> Result<Self> {
        ensure!(
            options.out.with_extension("yaml") != options.out,
            "--out is the dataset's path, and should end in .jsonl"
        );
        if !hub::is_name(source) {
            let (path, out) = (Path::new(source), options.out.canonicalize().ok());
            ensure!(out.is_none() || path.canonicalize().ok() != out, "--out is the input file");
            let name = path.file_name().unwrap_or_default().to_string_lossy().into();
            return Ok(Self { name, revision: None, files: vec![path.into()], _downloads: None });
        }
        let dir = TempDir::new()?;
        let split = options.split.as_deref().unwrap_or(default_split);
        let download = hub::download(source, options.subset.as_deref(), split, dir.path()).await;
        let hub::Download { commit, files } = download.with_context(|| {
            format!("{source} is not a file, and downloading it from the Hub failed")
        })?;
        let name = source.split('@').next().unwrap_or_default().into();
        Ok(Self { name, revision: Some(commit), files, _downloads: Some(dir) })
    }

    /// Yields each record with its location. An outer error is fatal; an inner one affects one row.
    pub fn records(&self) -> Result<impl Iterator<Item = Result<(String, Result<Mapping>)>>> {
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

    /// Writes the converted rows and their config, and returns a message for the user. The last key
    /// of `config_template` must be `run.dataset`.
    pub fn convert(
        &self,
        options: &SourceOptions,
        config_template: &str,
        mut to_row: impl FnMut(Mapping) -> Result<Value>,
    ) -> Result<String> {
        let rows = self.records()?.map(|row| {
            let (place, record) = row?;
            match record.and_then(&mut to_row).context(place) {
                Err(error) if options.skip_invalid => {
                    tracing::warn!("skipping {}", text::one_line(&format!("{error:#}")));
                    Ok(None)
                }
                row => row.map(Some),
            }
        });
        let count =
            text::pluralize(write_rows(&options.out, rows.filter_map(Result::transpose))?, "row");

        let config = options.out.with_extension("yaml");
        let verb = if config.exists() { "Kept" } else { "Wrote" };
        if !config.exists() {
            let (start, _) =
                config_template.rsplit_once("dataset:").expect("every template has the key");
            let dataset = json!(options.out.file_name().unwrap_or_default().to_string_lossy());
            fs::write(&config, format!("{start}dataset: {dataset}\n"))
                .with_context(|| format!("can't write {}", config.display()))?;
        }
        let at = self.revision.as_ref().map(|commit| format!(" at {commit}")).unwrap_or_default();
        Ok(format!(
            "Wrote {count} of {}{at} to {}\n{verb} the config {}",
            self.name,
            options.out.display(),
            config.display()
        ))
    }
}
