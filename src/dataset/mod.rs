//! Reads a dataset as a stream of rows, without interpreting them.

mod csv;
mod dir;
mod discovery;
mod gitignore;
mod harbor;
mod json;
mod jsonl;
mod loader;
mod parquet;
pub mod remote;
mod row;
mod scan;

pub use csv::Column;
pub use dir::read_files;
pub use loader::Loader;
pub use row::{Body, Location, MAX_ROW_BYTES, Row};
pub use scan::scan;

use anyhow::{Context, Result, ensure};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A stream of rows. An error ends the stream; a single invalid row is a `Row` with `Body::Bad`.
pub type Rows = Box<dyn Iterator<Item = Result<Row>> + Send>;

type Input = Box<dyn BufRead + Send>;

const BUFFER_BYTES: usize = 1 << 18;

/// Opens a file, a directory of tasks, a glob, or `-` for stdin. Every CSV cell is read as a
/// string.
pub fn open(path: &Path) -> Result<Rows> {
    open_with(path, Arc::default())
}

/// Like `open`, given the keys that are settings in a CSV file or a task.yaml.
pub fn open_with(path: &Path, known: Arc<[Column]>) -> Result<Rows> {
    let rows = paths(path)?.into_iter().flat_map(move |path| {
        let rows = open_one(&path, known.clone())
            .with_context(|| format!("can't read {}", path.display()));
        rows.unwrap_or_else(|error| Box::new([Err(error)].into_iter()))
    });
    Ok(Box::new(rows))
}

/// Expands a glob to its sorted matches. Any other path is returned as it is.
pub fn paths(path: &Path) -> Result<Vec<PathBuf>> {
    let Some(pattern) =
        path.to_str().filter(|text| text.contains(['*', '?', '[']) && !path.exists())
    else {
        return Ok(vec![path.into()]);
    };
    let options =
        glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let matches = glob::glob_with(pattern, options)?.collect::<Result<Vec<_>, _>>()?;
    ensure!(!matches.is_empty(), "no file matches {pattern}");
    Ok(matches)
}

fn open_one(path: &Path, known: Arc<[Column]>) -> Result<Rows> {
    if path.is_dir() {
        return dir::rows(path, known);
    }
    if path == Path::new("-") {
        return Ok(jsonl::rows("standard input".into(), buffered(io::stdin())));
    }
    let name = path.display().to_string();
    let file = File::open(path)?;
    let lowercase = name.to_lowercase();
    let (plain_name, mut input) = match lowercase.strip_suffix(".gz") {
        Some(plain) => (plain, buffered(flate2::read::MultiGzDecoder::new(file.try_clone()?))),
        None => (&*lowercase, buffered(file.try_clone()?)),
    };
    let format = plain_name.rsplit('.').next().unwrap_or_default();
    if format == "parquet" {
        return parquet::rows(name.into(), file);
    }
    if input.fill_buf()?.starts_with(row::BYTE_ORDER_MARK) {
        input.consume(row::BYTE_ORDER_MARK.len());
    }
    match format {
        "csv" | "tsv" => csv::rows(name.into(), input, known),
        "json" => Ok(json::rows(name.into(), input)),
        _ if input.fill_buf()?.starts_with(b"[") => Ok(json::rows(name.into(), input)),
        _ => Ok(jsonl::rows(name.into(), input)),
    }
}

fn buffered(input: impl Read + Send + 'static) -> Input {
    Box::new(BufReader::with_capacity(BUFFER_BYTES, input))
}
