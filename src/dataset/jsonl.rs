//! JSON Lines.

use super::Rows;
use super::row::{BYTE_ORDER_MARK, Body, Location, MAX_ROW_BYTES, Row};
use anyhow::{Context, Result, ensure};
use std::io::{BufRead, Read};
use std::sync::Arc;

pub fn rows(file: Arc<str>, mut input: impl BufRead + Send + 'static) -> Rows {
    let mut line = 0;
    let mut next_row = move || -> Result<Option<Row>> {
        loop {
            line += 1;
            let mut bytes = Vec::new();
            let read = input.by_ref().take(MAX_ROW_BYTES as u64 + 1).read_until(b'\n', &mut bytes);
            if read.with_context(|| format!("{file}:{line}"))? == 0 {
                return Ok(None);
            }
            ensure!(
                bytes.len() <= MAX_ROW_BYTES,
                "{file}:{line}: the row is over {} MB",
                MAX_ROW_BYTES >> 20
            );
            // Check every line, since files may have been concatenated.
            if bytes.starts_with(BYTE_ORDER_MARK) {
                bytes.drain(..BYTE_ORDER_MARK.len());
            }
            bytes.truncate(bytes.trim_ascii_end().len());
            if !bytes.is_empty() {
                let place = Location { file: file.clone(), line: Some(line) };
                return Ok(Some(Row { place, name: None, body: Body::Json(bytes) }));
            }
        }
    };
    Box::new(std::iter::from_fn(move || next_row().transpose()))
}
