//! Properties that our parsers must have for any input.

use serde_json::json;
use std::path::{Component, Path};
use unirun::internals::Api;
use unirun::internals::Dockerfile;
use unirun::internals::normalize_path;
use unirun::internals::plan_dockerfile;
use unirun::internals::protocol::{Reply, Request, RequestId};
use unirun::internals::protocol::{decode, encode};
use unirun::internals::swe::{BENCH, Instance, parsers};
use unirun::internals::swe::{Rules, built_in};
use unirun::internals::{ProxyRequest, dns, tls};
use unirun::sandbox::Files;

pub fn check(target: &str, bytes: &[u8]) {
    let text = || String::from_utf8_lossy(bytes);
    match target {
        "frame" => frame(bytes),
        "dns" => dns_query(bytes),
        "tls" => tls_hello(bytes),
        "proxy_request" => proxy_request(&text()),
        "stream" => stream(bytes),
        "test_log" => test_log(bytes.first().map_or(0, |first| *first as usize), &text()),
        "path" => path(&text()),
        "patch" => patch(&text()),
        "dockerfile" => dockerfile(&text()),
        #[cfg(target_os = "linux")]
        "layer" => layer(bytes),
        _ => panic!("unknown fuzz target `{target}`"),
    }
}

/// A frame that decodes encodes to the same bytes.
fn frame(bytes: &[u8]) {
    let reply = decode::<(RequestId, Reply)>(bytes).map(|it| encode(&it));
    let request = decode::<(RequestId, Request)>(bytes).map(|it| encode(&it));
    assert!([reply, request].iter().flatten().all(|frame| frame[4..] == *bytes));
}

/// A name is plain text, and a response fits in a datagram and is no query itself.
fn dns_query(bytes: &[u8]) {
    let Some(query) = dns::Query::parse(bytes) else { return };
    let is_plain = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-' | b'_');
    assert!(query.name.iter().all(|name| name.len() <= 253 && name.bytes().all(is_plain)));
    let response = query.response(dns::Answer::Address([198, 18, 1, 0].into()));
    assert!(response.len() <= 512 && response[..2] == bytes[..2]);
    assert!(dns::Query::parse(&response).is_none());
}

/// How the bytes are split into packets does not change the verdict.
fn tls_hello(bytes: &[u8]) {
    let whole = tls::inspect(bytes);
    for length in [1, 5, bytes.len() / 2, bytes.len().saturating_sub(1)] {
        let early = tls::inspect(&bytes[..length.min(bytes.len())]);
        assert!(early == tls::FirstBytes::Incomplete || early == whole);
    }
}

/// The server gets exactly one head.
fn proxy_request(head: &str) {
    if let Some(forwarded) = ProxyRequest::parse(head).and_then(|request| request.forwarded) {
        assert_eq!(forwarded.find("\r\n\r\n"), Some(forwarded.len() - 4));
    }
}

/// The response that is assembled from a stream parses as the same reply.
fn stream(bytes: &[u8]) {
    for api in [Api::Chat, Api::Responses, Api::Messages] {
        if let Ok(response) = api.read(bytes) {
            let again = api.read(response.to_string().as_bytes()).unwrap();
            assert_eq!(api.reply(&again), api.reply(&response));
            assert_eq!(api.usage(&again), api.usage(&response));
        }
    }
}

/// No log resolves a test that it does not name.
fn test_log(choice: usize, log: &str) {
    let names = parsers::names();
    let parser = parsers::named(&names[choice % names.len()], "", choice > 127).unwrap();
    let absent = vec!["a name that\rno log has".into()];
    let rules = Rules::new(built_in(parser), absent, vec!["t[".into()]);
    let log = format!(">>>>> Start Test Output\n{log}\n>>>>> End Test Output");
    assert!(!rules.report(&rules.read(&log, "", 0).unwrap_or_default()).is_resolved());
}

/// Planning succeeds or fails, and its steps have names that are safe to print.
fn dockerfile(text: &str) {
    let planned = Dockerfile::new(text, &Files::new()).and_then(|it| plan_dockerfile(&it));
    for location in planned.unwrap_or_default() {
        assert!(location.starts_with("line ") && !location.contains(['\x1b', '\n']));
    }
}

fn stays_inside(path: &str) -> bool {
    let is_plain = |part| matches!(part, Component::Normal(_));
    !path.is_empty() && !path.contains('\0') && Path::new(path).components().all(is_plain)
}

/// No layer writes outside its root.
#[cfg(target_os = "linux")]
fn layer(bytes: &[u8]) {
    // The fuzzer would rarely find a header's checksum.
    let mut tar = bytes.to_vec();
    for block in tar.as_chunks_mut::<512>().0.iter_mut().filter(|block| block[257] == b'u') {
        let mut header = tar::Header::from_byte_slice(block).clone();
        header.set_cksum();
        *block = *header.as_bytes();
    }
    for path in unirun::internals::paths_of_layer(&tar).unwrap_or_default() {
        assert!(stays_inside(&path.to_string_lossy()), "{path:?}");
    }
}

fn path(text: &str) {
    if let Ok(path) = normalize_path(text) {
        assert!(stays_inside(&path) && normalize_path(&path) == Ok(path));
    }
    let dir = unirun::internals::episode_dir(Path::new("run"), &format!("{text} "), 0);
    assert!(stays_inside(dir.to_str().unwrap()) && dir.components().count() == 4);
}

fn patch(text: &str) {
    let row = json!({
        "instance_id": "a__b-1", "base_commit": "0123456789abcdef", "repo": "django/django",
        "version": "3.0", "test_patch": text, "FAIL_TO_PASS": ["t"], "PASS_TO_PASS": [],
    });
    if let Ok(instance) = Instance::read(BENCH, row.as_object().unwrap()) {
        assert!(instance.test_files.iter().all(|path| stays_inside(path)));
    }
}
