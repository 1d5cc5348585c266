//! Converts public benchmarks into dataset rows.

mod functions;
mod hub;
mod hub_files;
mod source;
mod swe;

use crate::base::typed;
use crate::dataset;
use crate::task::{answer, code};
use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, Subcommand};
use serde::de::DeserializeOwned;
use serde_json::Value;
use source::{RowSource, SourceOptions};
use std::fs;
use std::io::{BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

const CODE_CONFIG: &str = include_str!("../../configs/code.yaml");
const MATH_CONFIG: &str = include_str!("../../configs/math.yaml");

#[derive(Subcommand)]
pub enum Benchmark {
    /// OpenAI's HumanEval, as `file_tasks`
    #[command(
        after_help = "Example:\n  unirun prepare humaneval HumanEval.jsonl.gz --out humaneval.jsonl"
    )]
    Humaneval(Paths),
    /// Google's MBPP, full or sanitized, as `file_tasks`
    #[command(
        after_help = "Example:\n  unirun prepare mbpp sanitized-mbpp.json --split test --out mbpp.jsonl"
    )]
    Mbpp {
        #[command(flatten)]
        paths: Paths,
        /// Convert only this split; published scores use `test` [default: all]
        #[arg(long, value_parser = ["test", "validation", "train", "prompt"])]
        split: Option<String>,
    },
    /// LiveCodeBench, TACO, APPS, CodeContests, DeepCoder, NeMo Gym or verl rows, as `code`
    #[command(
        after_help = "Example:\n  unirun prepare code deepmind/code_contests --out data/contests.jsonl"
    )]
    Code(SourceOptions),
    /// GSM8K, MATH, DAPO or verl rows, as `answer` with the `math` scorer
    #[command(
        after_help = "Example:\n  unirun prepare math openai/gsm8k --subset main --out data/gsm8k.jsonl"
    )]
    Math(SourceOptions),
    #[command(flatten)]
    Swe(swe::SweCommand),
}

#[derive(Args)]
pub struct Paths {
    /// The benchmark's published file
    path: PathBuf,
    /// The JSONL file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

/// Writes the benchmark's rows, and returns a message for the user.
pub async fn prepare(benchmark: Benchmark) -> Result<String> {
    match benchmark {
        Benchmark::Humaneval(paths) => convert(&paths, functions::humaneval, None),
        Benchmark::Mbpp { paths, split } => convert(&paths, functions::mbpp, split),
        Benchmark::Code(options) => {
            let source = RowSource::open(&options.source, &options, "train").await?;
            source.convert(&options, CODE_CONFIG, |row| Ok(code::slim_row(row)?))
        }
        Benchmark::Math(options) => {
            let source = RowSource::open(&options.source, &options, "train").await?;
            source.convert(&options, MATH_CONFIG, |row| Ok(answer::check_math_row(row)?))
        }
        Benchmark::Swe(command) => command.prepare().await,
    }
}

fn convert<T: DeserializeOwned>(
    paths: &Paths,
    to_row: fn(T) -> Result<Value>,
    split: Option<String>,
) -> Result<String> {
    ensure!(
        paths.path.canonicalize().ok() != paths.out.canonicalize().ok() || !paths.out.exists(),
        "--out is the input file"
    );
    let rows = dataset::open(&paths.path)?.map(|row| {
        let row = row?;
        let record = row.body.parse().map_err(|problem| anyhow!(problem));
        record
            .and_then(|record| to_row(typed::parse(record)?))
            .with_context(|| row.place.to_string())
    });
    let is_chosen =
        |row: &Value| split.as_ref().is_none_or(|split| row["metadata"]["split"] == *split);
    let count = write_rows(&paths.out, rows.filter(|row| row.as_ref().map_or(true, is_chosen)))?;
    Ok(format!("Wrote {} to {}", crate::base::text::pluralize(count, "row"), paths.out.display()))
}

/// Writes JSONL atomically, and returns the number of rows. An error leaves `out` unchanged.
fn write_rows(out: &Path, rows: impl Iterator<Item = Result<Value>>) -> Result<usize> {
    let dir = std::path::absolute(out)?.parent().context("--out is not a file")?.to_path_buf();
    let mut temporary = tempfile::Builder::new();
    let file = fs::create_dir_all(&dir)
        .and_then(|()| temporary.permissions(PermissionsExt::from_mode(0o666)).tempfile_in(&dir));
    let mut file =
        BufWriter::new(file.with_context(|| format!("can't write in {}", dir.display()))?);
    let mut count = 0;
    for row in rows {
        writeln!(file, "{}", row?)?;
        count += 1;
    }
    ensure!(count > 0, "the input has no rows");
    file.into_inner()?.persist(out)?;
    Ok(count)
}
