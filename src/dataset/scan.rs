//! Works through a dataset on every core, in order and in bounded memory.

use super::Rows;
use super::row::{Body, Row};
use anyhow::Result;
use rayon::prelude::*;

const BATCH_ROWS: usize = 256;
const BATCH_BYTES: usize = 4 << 20;

fn next_batch(rows: &mut Rows) -> Result<Vec<Row>> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while batch.len() < BATCH_ROWS
        && bytes < BATCH_BYTES
        && let Some(row) = rows.next().transpose()?
    {
        bytes += match &row.body {
            Body::Json(text) => text.len(),
            // A task folder may be of any size.
            _ if row.name.is_some() => BATCH_BYTES / 8,
            _ => BATCH_BYTES / 256,
        };
        batch.push(row);
    }
    Ok(batch)
}

/// Gives each row and its index from 0 to `work`, and the results, in order, to `gather`.
pub fn scan<T: Send>(
    mut rows: Rows,
    work: impl Fn(usize, Row) -> T + Sync,
    mut gather: impl FnMut(T) -> Result<()> + Send,
) -> Result<()> {
    // On one of the pool's own threads, so that no thread has to be woken for each batch.
    let work = &work;
    rayon::scope(move |_| {
        let (mut first_index, mut batch, mut results) = (0, next_batch(&mut rows)?, Vec::new());
        while !batch.is_empty() {
            let count = batch.len();
            let (worked, next) = rayon::join(
                || {
                    batch
                        .into_par_iter()
                        .enumerate()
                        .map(|(index, row)| work(first_index + index, row))
                        .collect()
                },
                || {
                    results
                        .into_iter()
                        .try_for_each(&mut gather)
                        .and_then(|()| next_batch(&mut rows))
                },
            );
            (first_index, batch, results) = (first_index + count, next?, worked);
        }
        results.into_iter().try_for_each(gather)
    })
}
