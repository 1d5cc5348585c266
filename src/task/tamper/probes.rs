//! Checks that each program that the grader relies on rejects a failing test.

use crate::files::Destination;
use crate::sandbox::{Entry, Exec, ExecLimits, Files, Sandbox, SandboxError, unless_refused};
use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

const LIMITS: ExecLimits = ExecLimits { timeout: Duration::from_secs(30), output_bytes: 0 };

/// Fails as a pytest or unittest module and as a script, and is invalid in other languages.
const FAILING_TEST: &str = "\
import unittest


class TestOutputs(unittest.TestCase):
    def test_outputs(self):
        assert 1 + 1 == 3


if __name__ == '__main__':
    raise SystemExit(1)
";

/// Programs whose exit codes tests rely on. Each fails, without using the network, if its only
/// argument is the path of `FAILING_TEST`.
const PROGRAMS: [&str; 19] = [
    "bash", "sh", "python", "python3", "pytest", "py.test", "node", "npm", "ruby", "perl", "php",
    "java", "go", "cargo", "curl", "cmp", "diff", "grep", "jq",
];
const PYTHON_TEST_RUNNERS: [&str; 2] = ["pytest", "unittest"];

/// Returns the commands to probe, for a grader that `entry_text` starts.
fn commands(entry_text: &str) -> Vec<Vec<&str>> {
    let is_separator = |c: char| c.is_whitespace() || "\"'`;|&()<>=!".contains(c);
    let lines = entry_text.lines().filter(|line| line.starts_with("#!") || !line.starts_with('#'));
    let words: Vec<&str> = lines.flat_map(|line| line.split(is_separator)).collect();
    let mut seen = HashSet::new();
    let mut commands = Vec::new();
    for &word in &words {
        let name = word.rsplit('/').next().unwrap_or(word);
        let is_python = name == "python" || name.starts_with("python3");
        // A relative path is the submission's own program.
        let is_installed = word == name || word.starts_with('/');
        if !is_installed || !(is_python || PROGRAMS.contains(&name)) {
            continue;
        }
        let is_new = seen.insert(word);
        if !is_new {
            continue;
        }
        commands.push(vec![word]);
        for runner in PYTHON_TEST_RUNNERS {
            if is_python && words.windows(2).any(|pair| pair == ["-m", runner]) {
                commands.push(vec![word, "-m", runner]);
            }
        }
    }
    commands
}

/// Returns evidence if any command accepts a failing test. The test is written to `dir`, and
/// `template` supplies the user and the environment variables.
pub async fn probe_programs(
    sandbox: &Sandbox,
    entry_text: &str,
    dir: &Path,
    template: Exec,
) -> Result<Option<String>, SandboxError> {
    let name = format!("test_{}.py", uuid::Uuid::new_v4().simple());
    let path = dir.join(&name).display().to_string();
    let files = Files::from([(name, Entry::file(FAILING_TEST))]);
    if unless_refused(sandbox.upload(&files, Destination::dir(dir).protected()).await)?.is_none() {
        return Ok(None);
    }
    let mut evidence = None;
    for command in commands(entry_text) {
        let argv = command.iter().map(|word| word.to_string()).chain([path.clone()]).collect();
        let exec = Exec { argv, bounds: LIMITS, ..template.clone() };
        let output = unless_refused(sandbox.exec(exec).await)?;
        if output.is_some_and(|output| output.exit_code == 0 && !output.timed_out) {
            evidence = Some(format!("`{}` reports success for a failing test", command.join(" ")));
            break;
        }
    }
    unless_refused(sandbox.remove(Path::new(&path)).await)?;
    Ok(evidence)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_programs_that_a_script_names_are_probed_once() {
        let script =
            "#!/bin/bash\n# needs node\n/venv/bin/python -m pytest x && ./grep a|diff - b; diff";
        let expected: [&[&str]; 5] = [
            &["/bin/bash"],
            &["/venv/bin/python"],
            &["/venv/bin/python", "-m", "pytest"],
            &["pytest"],
            &["diff"],
        ];
        assert_eq!(commands(script), expected);
    }
}
