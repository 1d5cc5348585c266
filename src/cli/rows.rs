//! `unirun rows` (hidden): prints a dataset as JSON lines, for a Python loader's `default_loader`.

use super::Exit;
use anyhow::{Result, anyhow};
use clap::Args;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

#[derive(Args)]
pub struct RowsArgs {
    dataset: PathBuf,
}

pub fn rows(args: RowsArgs) -> Result<Exit> {
    let mut out = BufWriter::new(io::stdout());
    for row in crate::dataset::open(&args.dataset)? {
        let row = row?;
        let mut value = row.body.parse().map_err(|problem| anyhow!("{}: {problem}", row.place))?;
        crate::base::merge::drop_nulls(&mut value);
        if let Some((fields, name)) = value.as_object_mut().zip(row.name) {
            fields.entry("id").or_insert(name.into());
        }
        writeln!(out, "{value}")?;
    }
    out.flush()?;
    Ok(Exit::Success)
}
