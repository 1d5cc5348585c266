//! Every model request and response of an episode, exactly, as JSON lines.
//!
//! A request repeats the conversation so far, so each is stored as a change to the one before:
//! that one's first `prefix` bytes, then `text`, then its last `suffix` bytes.

use super::endpoint::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub const FILE_NAME: &str = "trace.jsonl";

/// One attempt at a model call. `R` is its request, as a change or whole.
#[derive(Debug, Serialize, Deserialize)]
pub struct Exchange<R> {
    pub turn: u32,
    pub path: String,
    pub seconds: f64,
    pub request: R,
    #[serde(flatten)]
    pub result: Received,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Received {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response: Option<String>,
    /// In place of `response`, if that is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response_base64: Option<String>,
    /// Why no response came.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Change {
    prefix: usize,
    text: String,
    suffix: usize,
}

/// How many bytes two slices share at one end. Whole blocks compare much faster than bytes.
fn shared<'a, I: Iterator<Item = &'a [u8]>>(
    a: I,
    b: I,
    within: impl Fn(&[u8], &[u8]) -> usize,
) -> usize {
    let mut count = 0;
    for (a, b) in a.zip(b) {
        if a != b {
            return count + within(a, b);
        }
        count += a.len();
    }
    count
}

impl Change {
    fn between(old: &[u8], new: &str) -> Self {
        const BLOCK: usize = 512;
        let same = |(a, b): &(&u8, &u8)| a == b;
        let prefix = new.floor_char_boundary(shared(
            old.chunks(BLOCK),
            new.as_bytes().chunks(BLOCK),
            |a, b| a.iter().zip(b).take_while(same).count(),
        ));
        let (old, new) = (&old[prefix..], &new[prefix..]);
        let suffix = shared(old.rchunks(BLOCK), new.as_bytes().rchunks(BLOCK), |a, b| {
            a.iter().rev().zip(b.iter().rev()).take_while(same).count()
        });
        let end = new.ceil_char_boundary(new.len() - suffix);
        Self { prefix, text: new[..end].into(), suffix: new.len() - end }
    }

    fn apply(&self, old: &str) -> Option<String> {
        let end = old.get(old.len().checked_sub(self.suffix)?..)?;
        Some([old.get(..self.prefix)?, &self.text, end].concat())
    }
}

pub(super) struct Trace {
    path: PathBuf,
    file: Option<File>,
    previous: Bytes,
}

impl Trace {
    pub fn new(path: PathBuf) -> Self {
        Self { path, file: None, previous: Bytes::new() }
    }

    /// The line is on disk when this returns, whatever then becomes of the runner.
    pub fn record(
        &mut self,
        turn: u32,
        path: &str,
        request: &Bytes,
        took: Duration,
        response: Result<&Response, &String>,
    ) -> io::Result<()> {
        let result = match response {
            Ok(Response { status, body, .. }) => {
                let text = str::from_utf8(body).ok();
                Received {
                    status: Some(*status),
                    response: text.map(String::from),
                    response_base64: text.is_none().then(|| BASE64_STANDARD.encode(body)),
                    error: None,
                }
            }
            Err(error) => Received { error: Some(error.clone()), ..Received::default() },
        };
        let change =
            Change::between(&self.previous, str::from_utf8(request).map_err(io::Error::other)?);
        self.previous = request.clone();
        let seconds = took.as_micros() as f64 / 1e6;
        let mut line = serde_json::to_vec(&Exchange {
            turn,
            path: path.into(),
            seconds,
            request: change,
            result,
        })?;
        line.push(b'\n');
        match &mut self.file {
            Some(file) => file.write_all(&line),
            None => self.file.insert(File::create(&self.path)?).write_all(&line),
        }
    }
}

/// The exchanges in a trace, each with its whole request. A torn last line is left out.
pub fn read(path: &Path) -> io::Result<impl Iterator<Item = io::Result<Exchange<String>>> + use<>> {
    let lines =
        serde_json::Deserializer::from_reader(BufReader::new(File::open(path)?)).into_iter();
    let mut previous = String::new();
    let whole = lines.take_while(|line| !line.as_ref().is_err_and(serde_json::Error::is_eof));
    Ok(whole.map(move |line| {
        let Exchange::<Change> { turn, path, seconds, request, result } = line?;
        previous = request.apply(&previous).ok_or(io::ErrorKind::InvalidData)?;
        Ok(Exchange { turn, path, seconds, request: previous.clone(), result })
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_change_gives_the_request_back_and_holds_only_what_is_new(
            start in "[aé€]{0,400}", old in "[aéè€₭]{0,6}", new in "[aéè€₭]{0,6}", end in "[aé€]{0,400}",
        ) {
            let (before, after) = (format!("{start}{old}{end}"), format!("{start}{new}{end}"));
            let change = Change::between(before.as_bytes(), &after);
            prop_assert!(change.text.len() <= new.len());
            prop_assert_eq!(change.apply(&before), Some(after));
        }
    }
}
