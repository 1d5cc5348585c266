//! Signs that tests failed for their environment. A submission can cause these too, so they only
//! raise the question; grading the reference solution settles it.

use crate::sandbox::Output;

const SIGNS: [&str; 17] = [
    "Temporary failure in name resolution",
    "Temporary failure resolving",
    "Could not resolve",
    "UnknownHostException",
    "Network is unreachable",
    "network is unreachable",
    "EAI_AGAIN",
    "dial tcp",
    "Too Many Requests",
    "No space left on device",
    "Cannot allocate memory",
    "OutOfMemoryError",
    "Resource temporarily unavailable",
    "Exec format error",
    "uv: command not found",
    "uvx: command not found",
    "pytest: command not found",
];
/// A shell's codes for a command that can't be run, is not found, or was killed.
const EXITS: [i32; 3] = [126, 127, 137];

pub fn in_log(log: &str) -> Option<String> {
    SIGNS.iter().find(|sign| log.contains(**sign)).map(|sign| format!("the output says `{sign}`"))
}

pub fn in_ending(output: &Output) -> Option<String> {
    let exit = EXITS.contains(&output.exit_code).then_some(output.exit_code);
    let limit = output.limit_hit.as_ref().map(|limit| format!("it hit a limit: {limit}"));
    limit.or(exit.map(|code| format!("the tests' command exited with {code}")))
}
