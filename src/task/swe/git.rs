//! The steps that run as shell scripts in the repository. Data reaches them as arguments and
//! standard input, never as part of their text.

use crate::base::outcome::{ErrorKind, Failure};
use crate::base::text;
use crate::sandbox::{Cause, Exec, ExecLimits, Sandbox, SandboxError};
use std::time::Duration;

/// The most output that one reply can carry on each of two streams.
pub const OUTPUT_BYTES: u64 = 30 << 20;
const STEP_TIME: Duration = Duration::from_secs(1200);
/// Naming the repository spares it git's check of its owner.
const PREAMBLE: &str = "set -euo pipefail\nexport GIT_DIR=$PWD/.git GIT_WORK_TREE=$PWD\n";
/// For the rest of a script. This file's attributes win over the repository's own.
const ALL_AS_BINARY: &str = r#"mkdir -p .git/info
printf '\n* -diff\n' >>.git/info/attributes
trap 'truncate -s -9 .git/info/attributes' EXIT
"#;

type Result<T> = std::result::Result<T, SandboxError>;

/// Returns the script's output. It is refused if the script fails.
pub async fn run(
    sandbox: &Sandbox,
    script: &str,
    arguments: &[&str],
    stdin: &[u8],
) -> Result<Vec<u8>> {
    bash(sandbox, &format!("{PREAMBLE}{script}"), arguments, stdin).await
}

pub async fn bash(
    sandbox: &Sandbox,
    script: &str,
    arguments: &[&str],
    stdin: &[u8],
) -> Result<Vec<u8>> {
    let argv = ["bash", "-c", script, "bash"].into_iter().chain(arguments.iter().copied());
    let exec = Exec {
        argv: argv.map(String::from).collect(),
        stdin: stdin.into(),
        bounds: ExecLimits { timeout: STEP_TIME, output_bytes: OUTPUT_BYTES },
        ..Exec::default()
    };
    let output = sandbox.exec(exec).await?;
    let message = match output.exit_code {
        _ if output.timed_out => format!("it took over {} s", STEP_TIME.as_secs()),
        0 if output.stdout.dropped > 0 => format!("its output is over {} MB", OUTPUT_BYTES >> 20),
        0 => return Ok([output.stdout.head, output.stdout.tail].concat()),
        code => format!("exit code {code}: {}", text::tail(&output.stderr.text(), 500)),
    };
    Err(SandboxError::Refused { cause: Cause::Other, message })
}

/// Turns a step's refusal into an error of the episode that says what was being done.
pub fn failed(step: &str) -> impl Fn(SandboxError) -> Failure {
    move |error| match error {
        SandboxError::Refused { message, .. } => {
            Failure::of(ErrorKind::Sandbox, format_args!("can't {step}: {message}"))
        }
        other => other.into(),
    }
}

pub async fn scrub(sandbox: &Sandbox, base_commit: &str) -> Result<()> {
    run(sandbox, include_str!("scrub.sh"), &[base_commit], &[]).await.map(drop)
}

/// The inner error says why the patch does not apply; the tree is then as it was.
pub async fn apply_patch(
    sandbox: &Sandbox,
    patch: &str,
) -> Result<std::result::Result<(), String>> {
    let path = sandbox.random_temp_path();
    sandbox.write(&path, patch.into(), true).await?;
    match run(sandbox, include_str!("apply.sh"), &[&path.to_string_lossy()], &[]).await {
        Err(SandboxError::Refused { cause: Cause::Other, message }) => Ok(Err(message)),
        applied => applied.map(|_| Ok(())),
    }
}

/// Stores the files of a listing as a git tree, through an index of its own, and returns its id.
pub async fn write_tree(sandbox: &Sandbox, listing: &[u8]) -> Result<String> {
    let script = "export GIT_INDEX_FILE=$1
        git -c core.fileMode=true update-index --add --remove -z --stdin
        git write-tree
        rm -f \"$1\"";
    let id =
        run(sandbox, script, &[&sandbox.random_temp_path().to_string_lossy()], listing).await?;
    Ok(String::from_utf8_lossy(&id).trim().into())
}

/// The patch between two trees, for the files of a listing.
pub async fn diff(sandbox: &Sandbox, trees: [&str; 2], listing: &[u8]) -> Result<String> {
    let script = r#"sort -zu | xargs -0 -r git --literal-pathspecs -c core.quotePath=true \
        diff-tree -r -p --binary "$1" "$2" --"#;
    let text = match String::from_utf8(run(sandbox, script, &trees, listing).await?) {
        Ok(patch) => return Ok(patch),
        Err(error) => error.into_bytes(),
    };
    // JSON holds only Unicode, so a file in another encoding goes in git's binary form.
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
