//! Reads a dataset as a stream of rows. It knows nothing of what a row means.

mod folder;
mod jsonl;
mod row;
mod scan;

pub use row::{Body, MAX_ROW_BYTES, Place, Row};
pub use scan::scan;

use anyhow::{Context, Result};
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

/// An error ends the dataset. A bad row among good ones is a `Row` whose body says what is wrong.
pub type Rows = Box<dyn Iterator<Item = Result<Row>> + Send>;

pub fn open(path: &Path) -> Result<Rows> {
    if path.is_dir() {
        return folder::rows(path);
    }
    let file =
        File::open(path).with_context(|| format!("can't open the dataset {}", path.display()))?;
    Ok(jsonl::rows(path.display().to_string().into(), BufReader::with_capacity(1 << 18, file)))
}
