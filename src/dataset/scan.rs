//! Processes a dataset's rows in parallel, keeping their order and bounding memory use.

use super::Rows;
use super::row::{Body, Row};
use anyhow::Result;
use rayon::prelude::*;

const BATCH_ROWS: usize = 256;
const BATCH_BYTES: usize = 4 << 20;

fn next_batch(rows: &mut Rows) -> Result<Vec<Row>> {
    let mut batch = Vec::new();
    let mut bytes = 0;
    while batch.len() < BATCH_ROWS
        && bytes < BATCH_BYTES
        && let Some(row) = rows.next().transpose()?
    {
        bytes += match &row.body {
            Body::Json(text) => text.len(),
            // A task directory's size is unknown, so assume that it is large.
            _ if row.name.is_some() => BATCH_BYTES / 8,
            _ => BATCH_BYTES / 256,
        };
        batch.push(row);
    }
    Ok(batch)
}

/// Calls `work` with each row and its index from 0, and passes the results to `gather` in order.
pub fn scan<T: Send>(
    mut rows: Rows,
    work: impl Fn(usize, Row) -> T + Sync,
    mut gather: impl FnMut(T) -> Result<()> + Send,
) -> Result<()> {
    // Run the loop on a pool thread, so that no thread has to be woken for each batch.
    let work = &work;
    rayon::scope(move |_| {
        let mut first_index = 0;
        let mut batch = next_batch(&mut rows)?;
        let mut results = Vec::new();
        while !batch.is_empty() {
            let count = batch.len();
            let (batch_results, next) = rayon::join(
                || {
                    batch
                        .into_par_iter()
                        .enumerate()
                        .map(|(index, row)| work(first_index + index, row))
                        .collect()
                },
                || {
                    results.into_iter().try_for_each(&mut gather)?;
                    next_batch(&mut rows)
                },
            );
            first_index += count;
            batch = next?;
            results = batch_results;
        }
        results.into_iter().try_for_each(gather)
    })
}
