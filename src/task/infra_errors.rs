//! Detects signs that tests failed because of their environment. A submission can cause these too,
//! so they never decide an outcome: they only trigger another grader run and a new control run.

use crate::base::text::regex;
use crate::sandbox::Output;
use std::path::Path;

const TRANSIENT_FAILURE: &str = concat!(
    "(?i-u)temporary failure (in name resolution|resolving)|could not resolve|UnknownHostException",
    "|network is unreachable|EAI_AGAIN|dial tcp|connection error",
    "|too many requests|rate[ _]?limit[ _]?(exceeded|error)",
    "|no space left on device|cannot allocate memory|OutOfMemoryError",
    "|resource temporarily unavailable|exec format error",
);
/// What a shell or Python prints when a well-known test runner is not installed.
const MISSING_RUNNER: &str = concat!(
    r"(?m)[ /](uvx?|pytest|tox|jest|mocha|vitest|bats|rspec|phpunit): (command )?not found$",
    r"|: No module named (pytest|nose2?|tox)$",
);
/// A shell's exit codes for a command that can't be run, and one that is not found.
const NOT_STARTED: [i32; 2] = [126, 127];
const KILLED: i32 = 137;

pub fn in_log(log: &str) -> Option<String> {
    regex!(TRANSIENT_FAILURE).find(log).map(|sign| format!("the output says `{}`", sign.as_str()))
}

pub fn in_exit_status(output: &Output) -> Option<String> {
    if let Some(limit) = &output.limit_hit {
        return Some(format!("the tests hit a limit: {limit}"));
    }
    let code = output.exit_code;
    (NOT_STARTED.contains(&code) || code == KILLED)
        .then(|| format!("the test command exited with {code}"))
}

pub fn is_runner_missing(log: &str) -> bool {
    regex!(MISSING_RUNNER).is_match(log)
}

/// Whether a failed command shows that the tests never started. A program that is missing from the
/// workspace does not count, since the agent was supposed to write it.
pub fn did_not_start(exit_code: i32, stderr: &str, workspace: &Path) -> bool {
    if !NOT_STARTED.contains(&exit_code) {
        return is_runner_missing(stderr);
    }
    // As in `sh: 1: ./run: not found`, or `env: 'run': No such file or directory`.
    let mut parts = stderr.trim_end().lines().last().unwrap_or_default().rsplit(": ");
    let (Some(cause), Some(subject)) = (parts.next(), parts.next()) else { return true };
    let program = subject.rsplit(' ').next().unwrap_or(subject).trim_matches(['\'', '‘', '’']);
    let was_on_path = cause.ends_with("not found") || program != subject;
    if program.contains('/') { !is_in_workspace(program, workspace) } else { was_on_path }
}

pub fn is_in_workspace(path: &str, workspace: &Path) -> bool {
    path.contains('/') && workspace.join(path).starts_with(workspace)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_command_means_that_the_tests_did_not_start() {
        for (exit_code, stderr) in [
            (127, "sh: 1: runner: not found\n"),
            (127, "bash: line 1: runner: command not found"),
            (127, "env: ‘runner’: No such file or directory"),
            (127, "timeout: failed to run command 'runner': No such file or directory"),
            (127, "bash: /opt/runner: No such file or directory"),
            (127, ""),
            (1, "/usr/bin/python3: No module named pytest\n"),
        ] {
            assert!(did_not_start(exit_code, stderr, Path::new("/workspace")), "{stderr}");
        }
    }

    #[test]
    fn a_program_that_the_agent_did_not_write_is_an_ordinary_failure() {
        for (exit_code, stderr) in [
            (127, "sh: 1: ./run: not found"),
            (126, "bash: line 1: /workspace/run: Permission denied"),
            (127, "bash: main.sh: No such file or directory"),
            (1, "/usr/bin/python3: No module named solution"),
        ] {
            assert!(!did_not_start(exit_code, stderr, Path::new("/workspace")), "{stderr}");
        }
    }
}
