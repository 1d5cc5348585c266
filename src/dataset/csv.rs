//! Reads CSV as spreadsheets save it: with commas, semicolons or tabs, and an optional title.

use super::row::{Body, Location, MAX_ROW_BYTES, Row};
use super::{Input, Rows};
use crate::base::text::regex;
use crate::base::typed::{self, Mapping};
use anyhow::{Context, Result, bail, ensure};
use csv::{ByteRecord, ReaderBuilder};
use serde_json::Value;
use std::collections::{HashSet, VecDeque};
use std::io::{self, BufRead, Cursor, Read};
use std::sync::Arc;

const DELIMITERS: [u8; 3] = *b",;\t";
/// The number of records that are searched for the header.
const SAMPLE_RECORDS: usize = 20;
const SAMPLE_BYTES: u64 = 1 << 18;
/// A record that contains one of these names is the header, whatever precedes it.
const HEADER_NAMES: [&str; 4] = ["prompt", "id", "extra_info", "tools_kwargs"];

/// A setting that a column may hold.
pub struct Column {
    pub name: &'static str,
    /// Whether the cells are JSON.
    pub is_json: bool,
    /// Whether the cells are strings that may be parsed as numbers later.
    pub may_be_number: bool,
}

fn reader<R: Read>(delimiter: u8, input: R) -> csv::Reader<R> {
    ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(input)
}

fn non_empty_cells(record: &ByteRecord) -> usize {
    record.iter().filter(|cell| !cell.trim_ascii().is_empty()).count()
}

/// Detects the delimiter, and the number of records above the header.
fn find_header(sample: &[u8]) -> (u8, usize) {
    let candidates = DELIMITERS.map(|delimiter| {
        let records: Vec<_> =
            reader(delimiter, sample).into_byte_records().take(SAMPLE_RECORDS).flatten().collect();
        let is_header_name = |cell: &[u8]| {
            HEADER_NAMES.iter().any(|name| cell.trim_ascii().eq_ignore_ascii_case(name.as_bytes()))
        };
        let named = records.iter().position(|record| record.iter().any(is_header_name));
        let index = named
            .or_else(|| records.iter().position(|record| non_empty_cells(record) > 1))
            .unwrap_or(0);
        let width = records.get(index).map_or(0, non_empty_cells);
        ((named.is_some(), std::cmp::Reverse(index), width), delimiter, index)
    });
    candidates
        .into_iter()
        .rev()
        .max_by_key(|(score, ..)| *score)
        .map_or((b',', 0), |(_, delimiter, index)| (delimiter, index))
}

/// Feeds the CSV reader one line at a time, to track positions and quotes that it does not report.
struct LineTracker {
    input: Input,
    lines_read: u64,
    /// The first non-empty line since the last record.
    record_line: Option<u64>,
    record_bytes: usize,
    record_quotes: usize,
    is_at_end: bool,
}

impl Read for LineTracker {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let chunk = self.input.fill_buf()?;
        let count = memchr::memchr2(b'\n', b'\r', chunk)
            .map_or(chunk.len(), |end| end + 1)
            .min(buffer.len());
        let part = &chunk[..count];
        buffer[..count].copy_from_slice(part);
        if !matches!(part, b"" | b"\n" | b"\r") {
            self.record_line.get_or_insert(self.lines_read + 1);
        }
        self.lines_read += u64::from(part.ends_with(b"\n"));
        self.record_bytes += count;
        self.record_quotes += memchr::memchr_iter(b'"', part).count();
        self.is_at_end = count == 0;
        self.input.consume(count);
        if self.record_bytes > MAX_ROW_BYTES {
            return Err(io::Error::other(format!(
                "a row is over {} MB; is a quote left open?",
                MAX_ROW_BYTES >> 20
            )));
        }
        Ok(count)
    }
}

struct RecordReader {
    file: Arc<str>,
    reader: csv::Reader<LineTracker>,
}

impl RecordReader {
    fn next_record(&mut self) -> Result<Option<(Location, ByteRecord)>> {
        let mut record = ByteRecord::new();
        let found =
            self.reader.read_byte_record(&mut record).with_context(|| self.file.to_string())?;
        let lines = self.reader.get_mut();
        let place = Location { file: self.file.clone(), line: lines.record_line.take() };
        let last_cell_is_multiline =
            record.iter().next_back().is_some_and(|cell| cell.contains(&b'\n'));
        if lines.is_at_end && last_cell_is_multiline && lines.record_quotes % 2 == 1 {
            bail!("{place}: a quote is never closed");
        }
        lines.record_bytes = 0;
        lines.record_quotes = 0;
        Ok(found.then_some((place, record)))
    }
}

pub fn rows(file: Arc<str>, mut input: Input, known: Arc<[Column]>) -> Result<Rows> {
    let mut sample = Vec::new();
    input.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample)?;
    let (delimiter, above_header) = find_header(&sample);
    let input = Box::new(Cursor::new(sample).chain(input));
    let lines = LineTracker {
        input,
        lines_read: 0,
        record_line: None,
        record_bytes: 0,
        record_quotes: 0,
        is_at_end: false,
    };
    let mut table = RecordReader { file, reader: reader(delimiter, lines) };
    let mut top: VecDeque<_> = (0..=above_header)
        .filter_map(|_| table.next_record().transpose())
        .collect::<Result<_>>()?;
    let (place, header) = top.pop_back().context("the file is empty")?;
    let columns = Header::read(&header, &known, delimiter).with_context(|| place.to_string())?;

    let mut next_row = move || loop {
        let Some((place, record)) = table.next_record()? else { return Ok(None) };
        if non_empty_cells(&record) > 0 && record != header {
            let body = columns
                .read_row(&record)
                .map_or_else(|error| Body::Bad(error.to_string()), Body::Value);
            return Ok(Some(Row { place, name: None, body }));
        }
    };
    Ok(Box::new(std::iter::from_fn(move || next_row().transpose())))
}

fn text(cell: &[u8]) -> Result<&str> {
    str::from_utf8(cell)
        .ok()
        .filter(|text| !text.contains('\0'))
        .context("a cell is not UTF-8; save the file as CSV UTF-8")
}

struct Header {
    /// Each name, and whether its cells are JSON.
    columns: Vec<(String, bool)>,
    /// Whether a space follows each delimiter.
    is_padded: bool,
    /// The columns in which `1,250` could mean 1.25, as semicolons go with decimal commas.
    ambiguous_commas: Vec<&'static str>,
}

impl Header {
    fn read(record: &ByteRecord, known: &[Column], delimiter: u8) -> Result<Self> {
        let mut columns: Vec<(String, bool)> = Vec::new();
        let mut names = HashSet::new();
        for cell in record {
            let written = text(cell)?.trim();
            // Accept a heading such as `Max turns` for `max_turns`.
            let normalized = typed::normalize_name(written);
            let setting = known.iter().find(|column| column.name == normalized);
            let (name, is_json) =
                setting.map_or((written, false), |column| (column.name, column.is_json));
            ensure!(name.is_empty() || names.insert(name), "two columns are named `{name}`");
            columns.push((name.into(), is_json));
        }
        let is_padded =
            record.len() > 1 && record.iter().skip(1).all(|cell| cell.starts_with(b" "));
        let numeric = known.iter().filter(|column| column.may_be_number && delimiter == b';');
        Ok(Self { columns, is_padded, ambiguous_commas: numeric.map(|it| it.name).collect() })
    }

    fn read_row(&self, record: &ByteRecord) -> Result<Value> {
        let mut row = Mapping::new();
        for (index, cell) in
            record.iter().enumerate().filter(|(_, cell)| !cell.trim_ascii().is_empty())
        {
            let (name, is_json) = match self.columns.get(index) {
                Some(column) if !column.0.is_empty() => column,
                // Skip the unnamed index column that data frames write.
                Some(_) if index == 0 => continue,
                _ => bail!(
                    "cell {} has no column; put a cell that holds the delimiter in quotes",
                    index + 1
                ),
            };
            let cell = text(if self.is_padded { cell.trim_ascii_start() } else { cell })?
                .replace("\r\n", "\n");
            ensure!(
                !(self.is_padded && cell.starts_with('"')),
                "`{name}`: remove the space before the opening quote"
            );
            if self.ambiguous_commas.contains(&name.as_str())
                && regex!(r"^\W*[1-9][0-9]{0,2},[0-9]{3}\W*$").is_match(&cell)
            {
                bail!(
                    "`{name}`: in a file with semicolons, the comma of `{}` may be a decimal comma; \
                     write a decimal point, or leave out the thousands separator",
                    cell.trim()
                );
            }
            let value = match name.as_str() {
                "prompt" => {
                    serde_json::from_str(&cell).ok().filter(|it: &Value| it[0]["role"].is_string())
                }
                "id" => Some(cell.trim().into()),
                _ if *is_json => read_setting(name, cell.trim())?,
                _ => None,
            };
            row.insert(name.clone(), value.unwrap_or_else(|| cell.into()));
        }
        Ok(row.into())
    }
}

/// Parses a cell as JSON, or else as a boolean or a string.
fn read_setting(column: &str, cell: &str) -> Result<Option<Value>> {
    match serde_json::from_str(cell) {
        Err(error) if cell.starts_with(['{', '[']) => {
            bail!("`{column}`: the cell is not JSON: {error}")
        }
        Err(_) => Ok(Some(cell.to_lowercase().parse().map_or_else(|_| cell.into(), Value::Bool))),
        value => Ok(value.ok()),
    }
}
