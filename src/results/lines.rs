//! Reads `results.jsonl`.

use super::record::EpisodeResult;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

pub const RESULTS: &str = "results.jsonl";

/// A last line that a runner is still writing is left out.
pub fn read_lines(
    run: &Path,
) -> io::Result<impl Iterator<Item = io::Result<EpisodeResult>> + use<>> {
    let path = run.join(RESULTS);
    let mut file = BufReader::new(File::open(&path)?);
    let (mut line, mut number) = (Vec::new(), 0);
    Ok(std::iter::from_fn(move || {
        line.clear();
        number += 1;
        match file.read_until(b'\n', &mut line).map(|_| serde_json::from_slice(&line)) {
            Ok(Err(_)) if !line.ends_with(b"\n") => None,
            Ok(parsed) => Some(parsed.map_err(|error| {
                io::Error::other(format!("{}:{number} is damaged: {error}", path.display()))
            })),
            Err(error) => Some(Err(error)),
        }
    }))
}
