//! Every model request and response of an episode, byte for byte, as JSON lines.
//!
//! A request repeats the conversation so far, so it is stored as a delta: the first `prefix` bytes
//! of an earlier request, then `text`, then that request's last `suffix` bytes. The earlier request
//! is in the slot `from`, and the new one goes in the slot `into`. An agent with one conversation
//! uses only slot 0. The prompt token ids in a response also repeat, so their shared prefix is
//! omitted.

use super::api::Api;
use super::call::{Attempt, Call};
use super::response::{Attribution, Response};
use super::routed_experts;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

pub const FILE_NAME: &str = "trace.jsonl";
/// The number of conversations that can interleave and still be stored as deltas.
const SLOTS: usize = 16;
/// A request that drops more bytes than this from its base starts another conversation.
const SMALL_BYTES: usize = 2048;
const BLOCK: usize = 512;

/// One attempt at a model call. `R` is the request: a delta, or the full text.
#[derive(Debug, Serialize, Deserialize)]
pub struct Exchange<R> {
    pub turn: u32,
    pub path: String,
    pub seconds: f64,
    pub request: R,
    #[serde(flatten)]
    pub result: StoredResponse,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct StoredResponse {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response: Option<String>,
    /// Replaces `response` if the body is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response_base64: Option<String>,
    /// Why the response is missing or partial.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    verdict: Option<Attribution>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Delta {
    prefix: usize,
    text: String,
    suffix: usize,
    #[serde(default, skip_serializing_if = "is_zero")]
    from: usize,
    #[serde(default, skip_serializing_if = "is_zero")]
    into: usize,
    /// The length of the prefix of the base call's prompt ids that this response omits.
    #[serde(default, skip_serializing_if = "is_zero")]
    repeated_ids: usize,
}

/// The base for later deltas.
#[derive(Default)]
struct Slot<R> {
    request: R,
    prompt_ids: String,
}

fn is_zero(number: &usize) -> bool {
    *number == 0
}

/// Finds the contents of the list of prompt token ids in a response.
fn prompt_ids(response: &str) -> Option<Range<usize>> {
    static LIST: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""(?:prompt_token_ids|input_ids|input_tokens)": ?\["#).unwrap()
    });
    let start = LIST.find(response)?.end();
    Some(start..start + response[start..].find(']')?)
}

/// A turn that got a complete reply.
pub(super) struct Reply {
    pub api: Api,
    /// Unparsed, because it can be a hundred times the size of the response.
    pub request: String,
    /// As parsed by `Api::read`.
    pub response: Value,
    pub seconds: f64,
}

impl Exchange<String> {
    /// Takes and parses the response, if this exchange was a turn with a complete reply.
    pub fn take_reply(&mut self) -> Option<(Api, Value)> {
        let api = Api::of_path(&self.path)?;
        let response = std::mem::take(&mut self.result).into_response()?;
        if !response.is_success() || response.verdict.is_some() {
            return None;
        }
        Some((api, api.read(&response.body).ok()?))
    }

    fn into_reply(mut self) -> Option<Reply> {
        let (api, response) = self.take_reply()?;
        Some(Reply { api, request: self.request, response, seconds: self.seconds })
    }
}

impl StoredResponse {
    pub(super) fn success(body: String) -> Self {
        Self { status: Some(200), response: Some(body), ..Self::default() }
    }

    pub(super) fn into_response(self) -> Option<Response> {
        let decoded = || BASE64_STANDARD.decode(self.response_base64?).ok();
        let body = self.response.map(String::into_bytes).or_else(decoded)?;
        let status = self.status.filter(|_| self.error.is_none() || !body.is_empty())?;
        Some(Response { status, body, verdict: self.verdict, ..Response::default() })
    }
}

/// Counts the bytes that two slices share at one end. Comparing blocks is much faster than bytes.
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

fn shared_start(old: &[u8], new: &str) -> usize {
    let within = |a: &[u8], b: &[u8]| a.iter().zip(b).take_while(|(a, b)| a == b).count();
    new.floor_char_boundary(shared(old.chunks(BLOCK), new.as_bytes().chunks(BLOCK), within))
}

impl Delta {
    /// The first `prefix` bytes of the previous request, and then `text`.
    pub fn after(prefix: usize, text: String) -> Self {
        Self { prefix, text, ..Self::default() }
    }

    fn between(old: &[u8], new: &str) -> Self {
        let prefix = shared_start(old, new);
        let (old, new) = (&old[prefix..], &new[prefix..]);
        let suffix = shared(old.rchunks(BLOCK), new.as_bytes().rchunks(BLOCK), |a, b| {
            a.iter().rev().zip(b.iter().rev()).take_while(|(a, b)| a == b).count()
        });
        let end = new.ceil_char_boundary(new.len() - suffix);
        Self { prefix, text: new[..end].into(), suffix: new.len() - end, ..Self::default() }
    }

    fn apply(&self, old: &str) -> Option<String> {
        let end = old.get(old.len().checked_sub(self.suffix)?..)?;
        Some([old.get(..self.prefix)?, &self.text, end].concat())
    }
}

pub(super) struct Trace {
    path: PathBuf,
    file: Option<File>,
    keeps_old_lines: bool,
    /// The size of the trace so far, without routed experts: an ordinary episode has gigabytes of
    /// them, and must not end for that.
    pub bytes: u64,
    /// Each slot with the size of the trace at its last use, to find the least recently used one.
    slots: Vec<(Slot<Bytes>, u64)>,
}

impl Trace {
    pub fn new(path: PathBuf) -> Self {
        Self { path, file: None, keeps_old_lines: false, bytes: 0, slots: vec![Default::default()] }
    }

    /// Appends to a stored trace. No new delta refers to an old request.
    pub fn continuing(path: PathBuf) -> Self {
        Self { keeps_old_lines: true, ..Self::new(path) }
    }

    fn open(&self) -> io::Result<File> {
        if self.keeps_old_lines { open_to_append(&self.path) } else { File::create(&self.path) }
    }

    fn smallest_delta(&mut self, request: &str) -> Delta {
        let deltas = self.slots.iter().enumerate().map(|(from, (slot, _))| Delta {
            from,
            into: from,
            ..Delta::between(&slot.request, request)
        });
        let mut delta = deltas.min_by_key(|delta| delta.text.len()).unwrap_or_default();
        if self.slots[delta.from].0.request.len() - delta.prefix - delta.suffix > SMALL_BYTES {
            if self.slots.len() < SLOTS {
                self.slots.push(Default::default());
            }
            delta.into =
                (0..self.slots.len()).rev().min_by_key(|&it| self.slots[it].1).unwrap_or(0);
        }
        delta
    }

    /// Appends one attempt. The write is unbuffered, so the line survives a crash of the runner.
    pub fn record(&mut self, turn: u32, call: &Call, attempt: &Attempt) -> io::Result<()> {
        let Response { status, body, .. } = &attempt.response;
        let status = Some(*status).filter(|status| *status > 0);
        let mut response = status.and_then(|_| String::from_utf8(body.clone()).ok());
        let mut request =
            self.smallest_delta(str::from_utf8(&call.body).map_err(io::Error::other)?);
        let mut ids = self.slots[request.from].0.prompt_ids.clone();
        if let Some(response) = &mut response
            && let Some(list) = prompt_ids(response)
        {
            request.repeated_ids = shared_start(ids.as_bytes(), &response[list.clone()]);
            ids = response[list.clone()].into();
            response.replace_range(list.start..list.start + request.repeated_ids, "");
        }
        let into = request.into;
        let uncounted = response.as_deref().map_or(0, routed_experts::encoded_bytes);
        let result = StoredResponse {
            status,
            response_base64: status
                .filter(|_| response.is_none())
                .map(|_| BASE64_STANDARD.encode(body)),
            response,
            error: attempt.transport_error.clone(),
            verdict: attempt.response.verdict,
        };
        let path = call.path.clone();
        let seconds = attempt.duration.as_micros() as f64 / 1e6;
        let line = to_line(&Exchange { turn, path, seconds, request, result })?;
        self.bytes += (line.len() - uncounted) as u64;
        self.slots[into] = (Slot { request: call.body.clone(), prompt_ids: ids }, self.bytes);
        match &mut self.file {
            Some(file) => file.write_all(&line),
            None => self.file.insert(self.open()?).write_all(&line),
        }
    }
}

fn to_line(exchange: &Exchange<Delta>) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(exchange)?;
    line.push(b'\n');
    Ok(line)
}

fn open_to_append(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(path)
}

/// Appends one exchange, and keeps no file open.
pub(super) fn append(path: &Path, exchange: &Exchange<Delta>) -> io::Result<()> {
    open_to_append(path)?.write_all(&to_line(exchange)?)
}

/// Reads the exchanges in a trace, each with its full request. A truncated last line is skipped.
pub fn read(path: &Path) -> io::Result<impl Iterator<Item = io::Result<Exchange<String>>> + use<>> {
    let mut slots: [Slot<String>; SLOTS] = Default::default();
    let lines = BufReader::new(File::open(path)?).split(b'\n');
    let lines = lines.map(|line| serde_json::from_slice(&line.map_err(serde_json::Error::io)?));
    let whole = lines.take_while(|line| !line.as_ref().is_err_and(serde_json::Error::is_eof));
    Ok(whole.map(move |line| {
        restore(line?, &mut slots).ok_or_else(|| io::ErrorKind::InvalidData.into())
    }))
}

/// Reads the turns that got a complete reply. An episode that made no call has no trace file.
pub(super) fn replies(path: &Path) -> io::Result<impl Iterator<Item = io::Result<Reply>> + use<>> {
    let exchanges = match read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        exchanges => Some(exchanges?),
    };
    let exchanges = exchanges.into_iter().flatten();
    Ok(exchanges.filter_map(|exchange| exchange.map(Exchange::into_reply).transpose()))
}

fn restore(stored: Exchange<Delta>, slots: &mut [Slot<String>]) -> Option<Exchange<String>> {
    let Exchange { turn, path, seconds, request: delta, mut result } = stored;
    let earlier = slots.get(delta.from)?;
    let request = delta.apply(&earlier.request)?;
    let mut ids = earlier.prompt_ids.clone();
    if let Some(response) = &mut result.response
        && let Some(list) = prompt_ids(response)
    {
        response.insert_str(list.start, ids.get(..delta.repeated_ids)?);
        ids = response[list.start..list.end + delta.repeated_ids].into();
    }
    *slots.get_mut(delta.into)? = Slot { request: request.clone(), prompt_ids: ids };
    Some(Exchange { turn, path, seconds, request, result })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_delta_restores_the_request_and_stores_only_the_new_text(
            start in "[aé€]{0,400}", old in "[aéè€₭]{0,6}", new in "[aéè€₭]{0,6}", end in "[aé€]{0,400}",
        ) {
            let (before, after) = (format!("{start}{old}{end}"), format!("{start}{new}{end}"));
            let delta = Delta::between(before.as_bytes(), &after);
            prop_assert!(delta.text.len() <= new.len());
            prop_assert_eq!(delta.apply(&before), Some(after));
        }

        #[test]
        fn interleaved_conversations_are_stored_once_each(order in prop::collection::vec(0..4usize, 1..24)) {
            let file = tempfile::NamedTempFile::new().unwrap();
            let mut trace = Trace::new(file.path().into());
            let (mut histories, mut sent) = ([const { String::new() }; 4], Vec::new());
            let step = 2 * SMALL_BYTES;
            for &speaker in &order {
                let history = &mut histories[speaker];
                *history += &speaker.to_string().repeat(step);
                let response = format!(r#"{{"id": {}, "prompt_token_ids": [{history}]}}"#, sent.len());
                let call = Call::new(Default::default(), format!("<{history}>").into());
                let received = Response { status: 200, body: response.clone().into(), ..Response::default() };
                trace.record(1, &call, &Attempt { response: received, ..Attempt::default() }).unwrap();
                sent.push((format!("<{history}>"), Some(response)));
            }
            let stored = read(file.path()).unwrap().map(|it| it.map(|it| (it.request, it.result.response)));
            prop_assert_eq!(stored.collect::<io::Result<Vec<_>>>().unwrap(), sent);
            prop_assert!(trace.bytes as usize <= order.len() * (2 * step + 300));
        }
    }
}
