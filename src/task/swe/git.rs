//! The steps that run as shell scripts in the repository. Data is passed as arguments and standard
//! input, never as part of a script's text.

use crate::base::outcome::{ErrorKind, Failure};
use crate::base::text;
use crate::sandbox::{Cause, Exec, ExecLimits, Sandbox, SandboxError};
use std::time::Duration;

/// The maximum output that one guest reply can carry on each of the two streams.
pub const OUTPUT_BYTES: u64 = 30 << 20;
const STEP_TIMEOUT: Duration = Duration::from_secs(1200);
/// Setting `GIT_DIR` skips git's check of the repository's owner.
const PREAMBLE: &str = "set -euo pipefail\nexport GIT_DIR=$PWD/.git GIT_WORK_TREE=$PWD\n";
/// Makes git treat every file as binary until the script exits. `info/attributes` overrides the
/// repository's own attributes.
const ALL_AS_BINARY: &str = r#"mkdir -p .git/info
printf '\n* -diff\n' >>.git/info/attributes
trap 'truncate -s -9 .git/info/attributes' EXIT
"#;

type Result<T> = std::result::Result<T, SandboxError>;

/// The command that runs a script in the repository.
pub fn argv(script: &str, arguments: &[&str]) -> Vec<String> {
    let script = format!("{PREAMBLE}{script}");
    ["bash", "-c", &script, "bash"].iter().chain(arguments).map(|word| word.to_string()).collect()
}

/// Runs a script in the repository and returns its output, or `Refused` if the script fails.
pub async fn run(
    sandbox: &Sandbox,
    script: &str,
    arguments: &[&str],
    stdin: &[u8],
) -> Result<Vec<u8>> {
    let exec = Exec {
        argv: argv(script, arguments),
        stdin: stdin.into(),
        bounds: ExecLimits { timeout: STEP_TIMEOUT, output_bytes: OUTPUT_BYTES },
        ..Exec::default()
    };
    let output = sandbox.exec(exec).await?;
    let message = match output.exit_code {
        _ if output.timed_out => format!("the script timed out after {} s", STEP_TIMEOUT.as_secs()),
        0 if output.stdout.dropped > 0 => {
            format!("the script's output is over {} MB", OUTPUT_BYTES >> 20)
        }
        0 => return Ok([output.stdout.head, output.stdout.tail].concat()),
        code => format!("exit code {code}: {}", text::tail(&output.stderr.text(), 500)),
    };
    Err(SandboxError::Refused { cause: Cause::Other, message })
}

/// Converts a failed script into a `sandbox` error that names the step.
pub fn failed(step: &str) -> impl Fn(SandboxError) -> Failure {
    move |error| match error {
        SandboxError::Refused { message, .. } => {
            Failure::of(ErrorKind::Sandbox, format_args!("can't {step}: {message}"))
        }
        other => other.into(),
    }
}

/// Applies a patch. The inner error says why it does not apply; the tree is then unchanged.
pub async fn apply_patch(
    sandbox: &Sandbox,
    patch: &str,
) -> Result<std::result::Result<(), String>> {
    let path = sandbox.random_temp_path();
    sandbox.write(&path, patch.into(), true).await?;
    match run(sandbox, include_str!("apply.sh"), &[&path.to_string_lossy()], &[]).await {
        Err(SandboxError::Refused { cause: Cause::Other, message }) => {
            // With neither program no patch applies, which is not the patch's fault.
            let check = "command -v git patch || ! echo 'a patch needs git or patch' >&2";
            run(sandbox, check, &[], &[]).await?;
            Ok(Err(message))
        }
        applied => applied.map(|_| Ok(())),
    }
}

/// Undoes a patch. The inner error says why that is not possible.
pub async fn revert_patch(
    sandbox: &Sandbox,
    patch: &str,
) -> Result<std::result::Result<(), String>> {
    match run(sandbox, "git apply --reverse --whitespace=nowarn -", &[], patch.as_bytes()).await {
        Err(SandboxError::Refused { cause: Cause::Other, message }) => Ok(Err(message)),
        reverted => reverted.map(|_| Ok(())),
    }
}

/// Writes the listed files as a git tree, using a temporary index, and returns the tree's id.
pub async fn write_tree(sandbox: &Sandbox, listing: &[u8]) -> Result<String> {
    let script = "export GIT_INDEX_FILE=$1
        git -c core.fileMode=true update-index --add --remove -z --stdin
        git write-tree
        rm -f \"$1\"";
    let id =
        run(sandbox, script, &[&sandbox.random_temp_path().to_string_lossy()], listing).await?;
    Ok(String::from_utf8_lossy(&id).trim().into())
}

/// Returns the patch between two trees, for the listed files.
pub async fn diff(sandbox: &Sandbox, trees: [&str; 2], listing: &[u8]) -> Result<String> {
    let script = r#"sort -zu | xargs -0 -r git --literal-pathspecs -c core.quotePath=true \
        diff-tree -r -p --binary "$1" "$2" --"#;
    let text = match String::from_utf8(run(sandbox, script, &trees, listing).await?) {
        Ok(patch) => return Ok(patch),
        Err(error) => error.into_bytes(),
    };
    // JSON can hold only Unicode, so a file in another encoding uses git's binary format.
    let binary = run(sandbox, &format!("{ALL_AS_BINARY}{script}"), &trees, listing).await?;
    let unicode = |(text, binary)| {
        str::from_utf8(text).map_or_else(|_| String::from_utf8_lossy(binary), Into::into)
    };
    Ok(split_by_file(&text).into_iter().zip(split_by_file(&binary)).map(unicode).collect())
}

fn split_by_file(patch: &[u8]) -> Vec<&[u8]> {
    let starts = memchr::memmem::find_iter(patch, b"\ndiff --git ").map(|newline| newline + 1);
    let bounds: Vec<_> = [0].into_iter().chain(starts).chain([patch.len()]).collect();
    bounds.windows(2).map(|pair| &patch[pair[0]..pair[1]]).collect()
}
