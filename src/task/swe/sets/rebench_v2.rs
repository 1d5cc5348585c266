//! SWE-rebench V2: the row has the commands, and the maker's repository has the parsers.

use crate::base::text::regex;
use crate::base::typed::{self, Invalid, Mapping, OneOrMany};
use crate::task::swe::fields::{Names, PullRequest, missing};
use crate::task::swe::harness::{self, Harness};
use crate::task::swe::instance::Instance;
use crate::task::swe::leaks::KnownLeaks;
use crate::task::swe::report::{Criterion, LogParser, Rules};
use crate::task::swe::script;
use crate::task::swe::start::Start;
use serde::Deserialize;
use serde_json::Value;
use std::sync::Arc;

const APPLY: &str = "git apply -v --recount --ignore-space-change --whitespace=nowarn -";
const JAVA_OPTIONS: &str = "export _JAVA_OPTIONS=-Djava.net.preferIPv6Addresses=false";
const NO_HARNESS: &str = "a SWE-rebench V2 row needs its maker's parsers: run `unirun prepare \
    swe-rebench-v2`, or set `harness` in the config to a checkout of SWE-rebench/SWE-rebench-V2";

#[derive(Deserialize)]
struct Columns {
    install_config: InstallConfig,
    pr_description: Option<String>,
}

#[derive(Deserialize)]
struct InstallConfig {
    test_cmd: OneOrMany<String>,
    log_parser: String,
}

/// Tells a V2 row from one of the first SWE-rebench, by its image or by the columns that V2 added.
pub fn is_row(metadata: &Mapping) -> bool {
    let image = metadata.get("image_name").and_then(Value::as_str).unwrap_or_default();
    let base_image = metadata.get("install_config").and_then(|it| it.get("base_image_name"));
    image.contains("swerebenchv2/") || (metadata.contains_key("language") && base_image.is_some())
}

pub fn read(metadata: &Mapping, harness: Option<&Arc<Harness>>) -> Result<Instance, Invalid> {
    let row = PullRequest::read(metadata)?;
    let Columns { install_config: config, pr_description } = typed::parse(metadata.clone())?;
    let workspace = workspace(row.repo.as_deref().unwrap_or_default())?;
    let image = row.image().ok_or_else(|| missing("image_name", "the row needs a built image"))?;
    let commands = config.test_cmd.0.join("\n");
    if commands.trim().is_empty() {
        return Err(Invalid::new("install_config.test_cmd", "the row has no test command"));
    }
    let parser = harness::parser(harness, &config.log_parser, NO_HARNESS)
        .map_err(|problem| Invalid::new("install_config.log_parser", problem))?;
    let parser: LogParser = Box::new(move |parts| {
        Ok(parser(parts)?.iter().map(|(test, status)| (without_timing(test), status)).collect())
    });
    let names = |list: &Names| list.0.iter().map(|test| without_timing(test)).collect();
    let rules = Rules::new(parser, names(&row.fail_to_pass), names(&row.pass_to_pass))
        .by_output(Criterion::OnlyListedPassed);

    let mut before = vec![JAVA_OPTIONS.to_string()];
    if !row.test_patch.trim().is_empty() {
        // With `--recount`, an added empty line would be read as context.
        let patch = row.test_patch.strip_suffix('\n').unwrap_or(&row.test_patch);
        before.push(script::with_input(APPLY, patch));
    }
    let script = script::around(&before, &format!("set -e\n{commands}"), &[]);
    Ok(Instance {
        workspace,
        start: Some(Start::new("reset_to HEAD")),
        separates_streams: true,
        known_leaks: Some(KnownLeaks { description: pr_description, ..KnownLeaks::default() }),
        ..row.into_instance(image, script, rules)?
    })
}

fn workspace(repo: &str) -> Result<String, Invalid> {
    match regex!(r"^[^/]+/(\.?[\w-][\w.-]*)$").captures(repo) {
        Some(found) => Ok(format!("/{}", &found[1])),
        None => Err(Invalid::new("repo", "expected OWNER/NAME, since the repository is at /NAME")),
    }
}

/// Some test runners put the duration in a test's name.
fn without_timing(test: &str) -> String {
    let timings = [
        regex!(r"(?i)\s*\[\s*\d+(\.\d+)?\s*m?s\s*\]\s*$"),
        regex!(r"(?i)\s+in\s+\d+(\.\d+)?\s+m?sec\b"),
        regex!(r"(?i)\s*\(\s*\d+(\.\d+)?\s*m?s\s*\)\s*$"),
    ];
    let mut name = test.to_string();
    for timing in timings {
        name = timing.replace_all(&name, "").into_owned();
    }
    name.trim().into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_name_loses_only_its_timing(name in r"t[a-z(\[ ]{0,6}[0-9]", time in r"[0-9]{1,3}(\.[0-9])?") {
            for timing in ["", " [T ms]", "(Ts)", " (T MS) ", " in T msec", " in T sec [Ts]"] {
                prop_assert_eq!(&without_timing(&format!("{name}{}", timing.replace('T', &time))), &name);
            }
        }
    }
}
