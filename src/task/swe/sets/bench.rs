//! SWE-bench, SWE-bench Multilingual and the first SWE-rebench, in any of their public forms.

use super::{MULTILINGUAL, REBENCH};
use crate::base::typed::{self, Invalid, Mapping, OneOrMany};
use crate::task::swe::fields::{PullRequest, missing, non_empty};
use crate::task::swe::instance::Instance;
use crate::task::swe::report::{Rules, built_in};
use crate::task::swe::script::{self, Commands};
use crate::task::swe::{parsers, repos};
use serde::Deserialize;

#[derive(Deserialize)]
struct Evaluation {
    version: Option<String>,
    eval_script: Option<String>,
    eval_type: Option<String>,
    log_parser: Option<String>,
    install_config: Option<InstallConfig>,
}

/// SWE-rebench's commands. Uni-Agent's rows have these keys at the top level.
#[derive(Deserialize)]
pub struct InstallConfig {
    test_cmd: Option<OneOrMany<String>>,
    #[serde(default)]
    install: OneOrMany<String>,
    #[serde(default)]
    eval_commands: OneOrMany<String>,
    pub log_parser: Option<String>,
}

impl InstallConfig {
    /// `None` if there is no test command.
    pub fn commands(self) -> Option<Commands> {
        Some(Commands {
            before: self.eval_commands.0,
            install: self.install.0,
            test: self.test_cmd?.0.join("\n"),
            arguments: None,
        })
    }
}

pub fn read(family: &str, metadata: &Mapping) -> Result<Instance, Invalid> {
    let row = PullRequest::read(metadata)?;
    let (script, parser) = script_and_parser(family, &row, metadata)?;
    script::check(&script).map_err(|problem| Invalid::new("eval_script", problem))?;
    let parser = parsers::named(&parser, &row.instance_id, family == REBENCH)?;
    let rules = Rules { retries_on_whole_log: family != REBENCH, ..row.rules(built_in(parser)) };

    let namespace = if family == REBENCH { "swerebench" } else { "swebench" };
    let name = row.instance_id.to_lowercase().replace("__", "_1776_");
    row.into_instance(format!("{namespace}/sweb.eval.x86_64.{name}:latest"), script, rules)
}

/// Returns the evaluation script and the name of its parser. The row's own take precedence.
fn script_and_parser(
    family: &str,
    row: &PullRequest,
    metadata: &Mapping,
) -> Result<(String, String), Invalid> {
    let evaluation: Evaluation = typed::parse(metadata.clone())?;
    if non_empty(evaluation.eval_type).is_some_and(|kind| kind != "pass_and_fail") {
        let problem = "only `pass_and_fail` is supported, which excludes SWE-bench Multimodal";
        return Err(Invalid::new("eval_type", problem));
    }
    let mut parser = non_empty(evaluation.log_parser);
    let commands = match family {
        REBENCH => {
            let config = evaluation.install_config;
            let mut config = config.map_or_else(|| typed::parse(metadata.clone()), Ok)?;
            parser = parser.or(config.log_parser.take());
            let advice = "give it here or in `install_config`";
            config.commands().ok_or_else(|| missing("test_cmd", advice))
        }
        MULTILINGUAL => Err(missing(
            "eval_script",
            "each Multilingual instance has its own commands, which only 5.x rows carry: \
             `unirun prepare swe-bench-multilingual` adds them with --scripts-from",
        )),
        _ => {
            let repo = row.repo.as_deref().unwrap_or_default();
            parser = parser.or(repos::parser(repo).map(String::from));
            repos::commands(repo, evaluation.version.as_deref())
        }
    };
    let script = match non_empty(evaluation.eval_script) {
        Some(script) => script,
        None => script::compose(&commands?, row.repo.as_deref(), &row.base_commit, &row.test_patch),
    };
    let advice = "name the parser of the tests' output, such as `parse_log_pytest`";
    Ok((script, parser.ok_or_else(|| missing("log_parser", advice))?))
}
