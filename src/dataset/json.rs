//! Reads a JSON file that holds a list of rows, or concatenated rows. Rows are split off while
//! reading, so memory use is that of one row, and each row has a line number.

use super::row::{Body, Location, MAX_ROW_BYTES, Row};
use super::{Input, Rows};
use anyhow::{Result, bail, ensure};
use std::sync::Arc;

pub fn rows(file: Arc<str>, input: Input) -> Rows {
    let mut splitter = RowSplitter { file, input, line: 1, is_in_list: false };
    Box::new(std::iter::from_fn(move || splitter.next_row().transpose()))
}

struct RowSplitter {
    file: Arc<str>,
    input: Input,
    line: u64,
    is_in_list: bool,
}

impl RowSplitter {
    /// Skips the separators between rows. Returns whether a row follows.
    fn find_row(&mut self) -> Result<bool> {
        loop {
            match (self.input.fill_buf()?.first(), self.is_in_list) {
                (Some(b'{'), _) => return Ok(true),
                (None, false) => return Ok(false),
                (None, true) => bail!(
                    "{}:{}: the list never ends; is the file truncated?",
                    self.file,
                    self.line
                ),
                (Some(b'\n'), _) => self.line += 1,
                (Some(b' ' | b'\t' | b'\r'), _) | (Some(b','), true) => {}
                (Some(b'['), false) | (Some(b']'), true) => self.is_in_list = !self.is_in_list,
                _ => bail!(
                    "{}:{}: expected a row here, as an object, in UTF-8 JSON with no comments",
                    self.file,
                    self.line
                ),
            }
            self.input.consume(1);
        }
    }

    fn next_row(&mut self) -> Result<Option<Row>> {
        if !self.find_row()? {
            return Ok(None);
        }
        let place = Location { file: self.file.clone(), line: Some(self.line) };
        let mut json = Vec::new();
        let mut depth = 0usize;
        let mut is_in_string = false;
        let mut is_escaped = false;
        loop {
            let chunk = self.input.fill_buf()?;
            ensure!(
                !chunk.is_empty(),
                "{place}: the row never ends; is a quote or a brace missing?"
            );
            ensure!(
                json.len() <= MAX_ROW_BYTES,
                "{place}: the row is over {} MB",
                MAX_ROW_BYTES >> 20
            );
            let end = chunk.iter().position(|&byte| {
                match (byte, is_in_string) {
                    _ if is_escaped => is_escaped = false,
                    (b'\\', true) => is_escaped = true,
                    (b'"', _) => is_in_string = !is_in_string,
                    (b'{', false) => depth += 1,
                    (b'}', false) => depth -= 1,
                    _ => {}
                }
                depth == 0
            });
            let taken = end.map_or(chunk.len(), |end| end + 1);
            json.extend_from_slice(&chunk[..taken]);
            self.input.consume(taken);
            if end.is_some() {
                self.line += memchr::memchr_iter(b'\n', &json).count() as u64;
                return Ok(Some(Row { place, name: None, body: Body::Json(json) }));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use serde_json::{Value, json};
    use std::io::{BufReader, Cursor};

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_rows_are_the_lists_items(texts in vec(r#"[{}\[\]",\\\né]{0,8}"#, 0..5), is_pretty: bool, buffer in 1..9usize) {
            let items: Value = texts.iter().map(|text| json!({text: [{"k": text}]})).collect();
            let written = if is_pretty { format!("{items:#}") } else { items.to_string() };
            let input = Box::new(BufReader::with_capacity(buffer, Cursor::new(written)));
            let read: Value = rows("f".into(), input).map(|row| row.unwrap().body.parse().unwrap()).collect();
            prop_assert_eq!(read, items);
        }
    }
}
