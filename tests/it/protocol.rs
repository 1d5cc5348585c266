//! The encoding of the guest's stream.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use unirun::internals::protocol::{
    ArchiveChunk, Destination, Hello, OutputStream, PathFilter, ProcessControl, ProcessEvent,
    ProcessSpec, Reply, Request, RequestId, Selection, VERSION,
};
use unirun::internals::protocol::{Wire, decode, encode};

fn bytes() -> impl Strategy<Value = Vec<u8>> {
    vec(any::<u8>(), 0..20)
}

fn path() -> impl Strategy<Value = PathBuf> {
    bytes().prop_map(|bytes| OsString::from_vec(bytes).into())
}

fn stream() -> impl Strategy<Value = OutputStream> {
    prop_oneof![Just(OutputStream::Stdout), Just(OutputStream::Stderr)]
}

fn chunks() -> impl Strategy<Value = Vec<ArchiveChunk>> {
    let chunk = prop_oneof![
        bytes().prop_map(|bytes| ArchiveChunk::Data { bytes }),
        (path(), path()).prop_map(|(path, target)| ArchiveChunk::Link { path, target }),
        (path(), any::<(u32, u64, Option<i64>)>()).prop_map(|(path, (mode, size, modified))| {
            ArchiveChunk::File { path, mode, size, modified }
        }),
    ];
    vec(chunk, 0..5)
}

fn replies() -> impl Strategy<Value = (RequestId, Reply)> {
    let event = prop_oneof![
        (stream(), bytes()).prop_map(|(stream, bytes)| ProcessEvent::Output { stream, bytes }),
        stream().prop_map(|stream| ProcessEvent::OutputClosed { stream }),
        any::<u32>().prop_map(|count| ProcessEvent::InputWritten { count }),
        Just(ProcessEvent::InputClosed),
        any::<i32>().prop_map(|exit_code| ProcessEvent::Exited { exit_code }),
    ];
    let reply = prop_oneof![
        (chunks(), any::<bool>()).prop_map(|(chunks, last)| Reply::Batch { chunks, last }),
        event.prop_map(|event| Reply::Process { event }),
    ];
    (any::<RequestId>(), reply)
}

fn requests() -> impl Strategy<Value = (RequestId, Request)> {
    let control = prop_oneof![
        bytes().prop_map(|bytes| ProcessControl::Input { bytes }),
        Just(ProcessControl::CloseInput),
        (stream(), any::<u32>())
            .prop_map(|(stream, count)| ProcessControl::OutputRead { stream, count }),
        Just(ProcessControl::Kill),
    ];
    let filter = prop_oneof![
        Just(PathFilter::All),
        path().prop_map(|name| PathFilter::Entry { name }),
        bytes().prop_map(|listing| PathFilter::Listed { listing }),
    ];
    let selection = (path(), filter, any::<u64>()).prop_map(|(root, filter, limit)| Selection {
        root,
        filter,
        limit,
    });
    let destination = (path(), any::<bool>(), any::<bool>())
        .prop_map(|(root, clear, owned_by_guest)| Destination { root, clear, owned_by_guest });
    let env = vec(any::<(String, String)>(), 0..3);
    let spec = (vec(any::<String>(), 0..3), prop::option::of(path()), any::<Option<String>>(), env)
        .prop_map(|(argv, cwd, user, env)| ProcessSpec { argv, cwd, user, env });
    let request = prop_oneof![
        spec.prop_map(|spec| Request::Spawn { spec }),
        control.prop_map(|control| Request::Process { control }),
        selection.prop_map(|selection| Request::Download { selection }),
        (destination, chunks())
            .prop_map(|(destination, chunks)| Request::Upload { destination, chunks }),
        prop::sample::select(vec![Request::Cancel, Request::NextBatch, Request::Resume]),
    ];
    (any::<RequestId>(), request)
}

/// A frame without its length.
fn body(message: &impl Wire) -> Vec<u8> {
    encode(message).split_off(4)
}

fn bodies() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![replies().prop_map(|it| body(&it)), requests().prop_map(|it| body(&it))]
}

fn only_the_exact_body_decodes<T: Wire>(message: &T, cut: Index) -> bool {
    let body = body(message);
    decode::<T>(&body[..cut.index(body.len())]).is_none()
        && decode::<T>(&[&body[..], &[0]].concat()).is_none()
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_reply_round_trips(reply in replies()) {
        prop_assert_eq!(decode(&body(&reply)), Some(reply));
    }

    #[test]
    fn a_request_round_trips(request in requests()) {
        prop_assert_eq!(decode(&body(&request)), Some(request));
    }

    #[test]
    fn a_truncated_or_extended_reply_is_rejected(reply in replies(), cut: Index) {
        prop_assert!(only_the_exact_body_decodes(&reply, cut));
    }

    #[test]
    fn a_truncated_or_extended_request_is_rejected(request in requests(), cut: Index) {
        prop_assert!(only_the_exact_body_decodes(&request, cut));
    }

    #[test]
    fn a_corrupted_frame_is_rejected_or_encodes_to_itself(mut frame in bodies(), at: Index, byte: u8) {
        *at.get_mut(&mut frame) = byte;
        let as_reply = decode::<(RequestId, Reply)>(&frame).map(|it| body(&it));
        let as_request = decode::<(RequestId, Request)>(&frame).map(|it| body(&it));
        prop_assert!([as_reply, as_request].iter().flatten().all(|again| *again == frame));
    }
}

#[test]
fn the_handshake_has_a_fixed_encoding() {
    assert_eq!(body(&Hello::CURRENT), [*b"unir", VERSION.to_le_bytes()].concat());
}

#[test]
fn the_guest_answers_another_version_with_its_own_and_serves_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let program = dir.path().join("guest");
    // A child writes the program, so that no other test's fork can inherit it open for writing.
    let mut writer = Command::new("sh");
    writer.args(["-c", r#"cat > "$0" && chmod +x "$0""#]).arg(&program);
    assert!(run_with_input(writer, unirun::internals::GUEST).status.success());

    let hello = Hello { version: VERSION + 1, ..Hello::CURRENT };
    let input = [encode(&hello), encode(&(1u64, Request::Changes))].concat();
    let output = run_with_input(Command::new(program), &input);
    assert_eq!(output.stdout, encode(&Hello::CURRENT));
    assert!(output.status.success());
}

fn run_with_input(mut command: Command, input: &[u8]) -> Output {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    child.wait_with_output().unwrap()
}
