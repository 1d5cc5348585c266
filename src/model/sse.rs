//! Server-sent events.

use serde_json::Value;

/// Splits a stream into complete events, regardless of chunk boundaries.
#[derive(Default)]
pub struct EventSplitter {
    /// The offsets of the next event, of its current line, and of the first unsearched byte.
    event: usize,
    line: usize,
    searched: usize,
}

impl EventSplitter {
    /// Returns the next complete event, with its blank line. `stream` is all the bytes so far.
    pub fn next<'a>(&mut self, stream: &'a [u8]) -> Option<&'a [u8]> {
        while let Some(offset) = memchr::memchr(b'\n', &stream[self.searched..]) {
            let end = self.searched + offset + 1;
            let is_blank = matches!(&stream[self.line..end], b"\n" | b"\r\n");
            self.line = end;
            self.searched = end;
            if is_blank {
                return Some(&stream[std::mem::replace(&mut self.event, end)..end]);
            }
        }
        self.searched = stream.len();
        None
    }

    /// Returns the bytes after the last complete event.
    pub fn rest<'a>(&self, stream: &'a [u8]) -> &'a [u8] {
        &stream[self.event..]
    }
}

/// An event's data, if it is a JSON object.
pub fn data(event: &[u8]) -> Option<Value> {
    let text = String::from_utf8_lossy(event);
    let lines: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("data:")).collect();
    super::json::parse(&lines.join("\n")).filter(Value::is_object)
}

/// The data of each event of a whole stream.
pub fn all_data(stream: &[u8]) -> impl Iterator<Item = Value> {
    let mut splitter = EventSplitter::default();
    let mut has_ended = false;
    let events = std::iter::from_fn(move || {
        if has_ended {
            return None;
        }
        let event = splitter.next(stream);
        has_ended = event.is_none();
        // Some servers omit the last blank line.
        Some(event.unwrap_or_else(|| splitter.rest(stream)))
    });
    events.filter_map(data)
}

/// Detects a stream from the body, because servers often send the wrong content type.
pub fn is_stream(body: &[u8]) -> bool {
    let starts: [&[u8]; 5] = [b"data:", b"event:", b"id:", b"retry:", b":"];
    starts.iter().any(|start| body.trim_ascii_start().starts_with(start))
}

/// Returns the error, if the event reports one.
pub fn failure(data: &Value) -> Option<&Value> {
    match data["type"].as_str() {
        Some("response.failed") => Some(&data["response"]["error"]),
        Some("error") => Some(data.get("error").unwrap_or(data)),
        _ => data.get("error").filter(|error| !error.is_null()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use serde_json::json;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn events_are_the_same_however_they_arrive(
            texts in vec("[aé€\n:]{0,6}", 0..6), newline in "\r?\n", step in 1..9usize,
        ) {
            let sent: Vec<_> = texts.iter().map(|text| json!({"text": text})).collect();
            let write = |it: &Value| format!(": ping{newline}event: x{newline}data: {it}{newline}{newline}");
            let stream = sent.iter().map(write).collect::<String>().into_bytes();
            let (mut splitter, mut events) = (EventSplitter::default(), Vec::new());
            for arrived in (0..stream.len()).step_by(step).chain([stream.len()]) {
                events.extend(std::iter::from_fn(|| splitter.next(&stream[..arrived])));
            }
            prop_assert_eq!(events.concat(), &stream[..]);
            prop_assert_eq!(&events.into_iter().filter_map(data).collect::<Vec<_>>(), &sent);
            prop_assert_eq!(all_data(stream.trim_ascii_end()).collect::<Vec<_>>(), sent);
        }
    }
}
