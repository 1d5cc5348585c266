//! Reads Parquet. A row's line number is its position, from 1.

use super::Rows;
use super::row::{Body, Location, Row};
use anyhow::{Context, Result};
use parquet::file::reader::SerializedFileReader;
use std::fs::File;
use std::sync::Arc;

pub fn rows(file: Arc<str>, input: File) -> Result<Rows> {
    let records = SerializedFileReader::new(input)?.into_iter().with_batch_size(256);
    Ok(Box::new(records.zip(1..).map(move |(record, number)| {
        let place = Location { file: file.clone(), line: Some(number) };
        let body = Body::Value(record.with_context(|| place.to_string())?.to_json_value());
        Ok(Row { place, name: None, body })
    })))
}
