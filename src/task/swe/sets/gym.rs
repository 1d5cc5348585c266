//! SWE-Gym: SWE-bench's script, with the commands that `prepare` copied from the maker's table.

use super::bench::InstallConfig;
use crate::base::text::regex;
use crate::base::typed::{self, Invalid, Mapping};
use crate::task::swe::fields::{PullRequest, not_prepared};
use crate::task::swe::instance::Instance;
use crate::task::swe::leaks::KnownLeaks;
use crate::task::swe::report::{Rules, built_in};
use crate::task::swe::{parsers, script};
use serde::Deserialize;

#[derive(Deserialize)]
struct Prepared {
    install_config: Option<InstallConfig>,
}

pub fn read(metadata: &Mapping) -> Result<Instance, Invalid> {
    let row = PullRequest::read(metadata)?;
    let absent = |key| not_prepared(key, "swe-gym");
    let Prepared { install_config } = typed::parse(metadata.clone())?;
    let mut config = install_config.ok_or_else(|| absent("install_config"))?;
    let parser = config.log_parser.take().ok_or_else(|| absent("install_config.log_parser"))?;
    let parser = match parser.as_str() {
        "parse_log_pytest_pydantic" => parsers::training::pytest_pydantic,
        name => parsers::named(name, "", false).map_err(|it| it.under("install_config"))?,
    };
    let mut commands = config.commands().ok_or_else(|| absent("install_config.test_cmd"))?;
    if row.repo.as_deref() == Some("python/mypy") {
        commands.arguments = Some(vec![mypy_cases(&row.test_patch)]);
    }
    // The maker allows unset variables, which some conda environments read when activated.
    let script = script::compose(&commands, row.repo.as_deref(), &row.base_commit, &row.test_patch)
        .replacen("set -uxo pipefail", "set -xo pipefail", 1);
    let rules = Rules { checks_exit_code: false, ..row.rules(built_in(parser)) };

    let name = row.instance_id.to_lowercase().replace("__", "_s_");
    let image = format!("xingyaoww/sweb.eval.x86_64.{name}:latest");
    let instance = row.into_instance(image, script, rules)?;
    Ok(Instance { known_leaks: Some(KnownLeaks::default()), ..instance })
}

/// mypy's tests are cases in data files, which pytest's `-k` selects by name.
fn mypy_cases(test_patch: &str) -> String {
    let cases = regex!(r"\[case ([^\]]+)\]").captures_iter(test_patch);
    cases.map(|case| case[1].to_string()).collect::<Vec<_>>().join(" or ")
}
