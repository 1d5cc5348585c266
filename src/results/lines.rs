//! Reads `results.jsonl`.

use super::record::EpisodeResult;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::path::Path;

pub const RESULTS: &str = "results.jsonl";

pub(super) enum Line {
    Result(Box<EpisodeResult>),
    /// Holds the line number, from 1.
    Damaged(usize),
}

/// Returns `None` for a blank line, and for a last line that a runner is still writing.
fn parse(line: &[u8], number: usize) -> Option<Line> {
    let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
    match serde_json::from_slice(text) {
        Ok(result) => Some(Line::Result(result)),
        Err(_) if text.is_empty() => None,
        Err(error) if error.is_eof() && !line.ends_with(b"\n") => None,
        Err(_) => Some(Line::Damaged(number)),
    }
}

/// Reads the lines of `results.jsonl`. A missing file has none.
pub(super) fn lines(run: &Path) -> io::Result<impl Iterator<Item = io::Result<Line>> + use<>> {
    let mut file = match File::open(run.join(RESULTS)) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        file => Some(BufReader::new(file?)),
    };
    let (mut line, mut number) = (Vec::new(), 0);
    Ok(std::iter::from_fn(move || {
        loop {
            line.clear();
            number += 1;
            match file.as_mut()?.read_until(b'\n', &mut line) {
                Ok(0) => return None,
                Ok(_) => {}
                Err(error) => return Some(Err(error)),
            }
            if let Some(parsed) = parse(&line, number) {
                return Some(Ok(parsed));
            }
        }
    }))
}

/// Reads the results in `results.jsonl`, skipping damaged lines.
pub fn read_lines(
    run: &Path,
) -> io::Result<impl Iterator<Item = io::Result<EpisodeResult>> + use<>> {
    Ok(lines(run)?.filter_map(|line| match line {
        Ok(Line::Result(result)) => Some(Ok(*result)),
        Ok(Line::Damaged(_)) => None,
        Err(error) => Some(Err(error)),
    }))
}
