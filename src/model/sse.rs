//! Server-sent events.

use serde_json::Value;

/// Cuts a stream into whole events, however the network split it.
#[derive(Default)]
pub struct EventSplitter {
    /// Where the next event begins, and where its unread lines do.
    event: usize,
    line: usize,
    searched: usize,
}

impl EventSplitter {
    /// The next whole event, with its blank line. `stream` is all that has arrived so far.
    pub fn next<'a>(&mut self, stream: &'a [u8]) -> Option<&'a [u8]> {
        while let Some(offset) = memchr::memchr(b'\n', &stream[self.searched..]) {
            let end = self.searched + offset + 1;
            let is_blank = matches!(&stream[self.line..end], b"\n" | b"\r\n");
            (self.line, self.searched) = (end, end);
            if is_blank {
                return Some(&stream[std::mem::replace(&mut self.event, end)..end]);
            }
        }
        self.searched = stream.len();
        None
    }

    /// What follows the last whole event.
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
    let (mut splitter, mut has_ended) = (EventSplitter::default(), false);
    // Some servers leave out the last blank line.
    let mut last = move |rest| (!std::mem::replace(&mut has_ended, true)).then_some(rest);
    std::iter::from_fn(move || splitter.next(stream).or_else(|| last(splitter.rest(stream))))
        .filter_map(data)
}

/// Servers are careless with the content type, so the body decides.
pub fn is_stream(body: &[u8]) -> bool {
    let starts: [&[u8]; 5] = [b"data:", b"event:", b"id:", b"retry:", b":"];
    starts.iter().any(|start| body.trim_ascii_start().starts_with(start))
}

/// What went wrong, if the event says that something did.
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
