//! One instance, read from a row's metadata in any of its public forms.

use super::report::Rules;
use super::script::{self, Commands};
use super::{parsers, patch, repos};
use crate::base::typed::{self, Invalid, Mapping, OneOrMany};
use crate::task::normalize_path;
use serde::Deserialize;
use serde_json::Value;

pub const BENCH: &str = "swe_bench";
pub const MULTILINGUAL: &str = "swe_bench_multilingual";
pub const REBENCH: &str = "swe_rebench";

pub struct Instance {
    pub id: String,
    pub image: String,
    /// Whether the row names the image, which is otherwise derived from the id.
    pub names_image: bool,
    pub base_commit: String,
    pub problem_statement: String,
    /// The gold patch, which may be empty.
    pub patch: String,
    pub test_patch: String,
    /// Every path that the test patch touches.
    pub test_files: Vec<String>,
    pub script: String,
    pub rules: Rules,
}

#[derive(Deserialize)]
struct InstanceFields {
    instance_id: String,
    base_commit: String,
    test_patch: String,
    #[serde(rename = "FAIL_TO_PASS")]
    fail_to_pass: TestNames,
    #[serde(rename = "PASS_TO_PASS")]
    pass_to_pass: TestNames,
    #[serde(default)]
    patch: String,
    #[serde(default)]
    problem_statement: String,
    repo: Option<String>,
    version: Option<String>,
    image: Option<String>,
    /// SWE-rebench's two names for `image`.
    docker_image: Option<String>,
    image_name: Option<String>,
    eval_script: Option<String>,
    eval_type: Option<String>,
    log_parser: Option<String>,
    install_config: Option<InstallConfig>,
}

/// SWE-rebench's commands. Uni-Agent's rows have these keys at the top level.
#[derive(Deserialize)]
struct InstallConfig {
    test_cmd: Option<OneOrMany<String>>,
    #[serde(default)]
    install: OneOrMany<String>,
    #[serde(default)]
    eval_commands: OneOrMany<String>,
    log_parser: Option<String>,
}

#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct TestNames(Vec<String>);

impl TryFrom<Value> for TestNames {
    type Error = &'static str;

    fn try_from(written: Value) -> Result<Self, Self::Error> {
        let names = match written {
            Value::String(text) => serde_json::from_str(&text),
            list => serde_json::from_value(list),
        };
        names.map(Self).map_err(|_| "expected a list of test names, or the JSON text of one")
    }
}

fn missing(key: &str, advice: &str) -> Invalid {
    Invalid::new(key, format!("the key is missing; {advice}"))
}

/// Treats empty text as absent, since that is how tabular formats store an empty cell.
fn non_empty(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

impl Instance {
    pub fn read(family: &str, metadata: &Mapping) -> Result<Self, Invalid> {
        let mut fields: InstanceFields = typed::parse(metadata.clone())?;
        fields.check()?;
        let test_files = patch::paths(&fields.test_patch);
        if let Some(problem) = test_files.iter().find_map(|path| normalize_path(path).err()) {
            return Err(Invalid::new("test_patch", problem));
        }
        let (script, parser) = fields.script_and_parser(family, metadata)?;
        script::check(&script).map_err(|problem| Invalid::new("eval_script", problem))?;
        let rules = Rules {
            parser: parsers::named(&parser, &fields.instance_id, family == REBENCH)?,
            retries_on_whole_log: family != REBENCH,
            fail_to_pass: fields.fail_to_pass.0,
            pass_to_pass: fields.pass_to_pass.0,
        };

        let image =
            [fields.image, fields.docker_image, fields.image_name].into_iter().find_map(non_empty);
        let canonical = || {
            let namespace = if family == REBENCH { "swerebench" } else { "swebench" };
            let name = fields.instance_id.to_lowercase().replace("__", "_1776_");
            format!("{namespace}/sweb.eval.x86_64.{name}:latest")
        };
        Ok(Self {
            names_image: image.is_some(),
            image: image.unwrap_or_else(canonical),
            id: fields.instance_id,
            base_commit: fields.base_commit,
            problem_statement: fields.problem_statement,
            patch: fields.patch,
            test_patch: fields.test_patch,
            test_files,
            script,
            rules,
        })
    }
}

impl InstanceFields {
    fn check(&self) -> Result<(), Invalid> {
        let commit = &self.base_commit;
        if !(7..=64).contains(&commit.len()) || !commit.bytes().all(|it| it.is_ascii_hexdigit()) {
            return Err(Invalid::new("base_commit", "expected a hexadecimal commit id"));
        }
        if self.fail_to_pass.0.is_empty() && self.pass_to_pass.0.is_empty() {
            let problem = "this list and `PASS_TO_PASS` are both empty, so any change would pass";
            return Err(Invalid::new("FAIL_TO_PASS", problem));
        }
        if non_empty(self.eval_type.clone()).is_some_and(|kind| kind != "pass_and_fail") {
            let problem = "only `pass_and_fail` is supported, which excludes SWE-bench Multimodal";
            return Err(Invalid::new("eval_type", problem));
        }
        Ok(())
    }

    /// Returns the evaluation script and the name of its parser. The row's own take precedence.
    fn script_and_parser(
        &mut self,
        family: &str,
        metadata: &Mapping,
    ) -> Result<(String, String), Invalid> {
        let mut parser = non_empty(self.log_parser.take());
        let commands = match family {
            REBENCH => {
                let config = self.install_config.take();
                let config = config.map_or_else(|| typed::parse(metadata.clone()), Ok)?;
                parser = parser.or(config.log_parser);
                let commands = config.test_cmd.map(|test| Commands {
                    before: config.eval_commands.0,
                    install: config.install.0,
                    test: test.0.join("\n"),
                });
                commands.ok_or_else(|| missing("test_cmd", "give it here or in `install_config`"))
            }
            MULTILINGUAL => Err(missing(
                "eval_script",
                "each Multilingual instance has its own commands, which only 5.x rows carry: \
                 `unirun prepare swe-bench-multilingual` adds them with --scripts-from",
            )),
            _ => {
                let repo = self.repo.as_deref().unwrap_or_default();
                parser = parser.or(repos::parser(repo).map(String::from));
                repos::commands(repo, self.version.as_deref())
            }
        };
        let script = match non_empty(self.eval_script.take()) {
            Some(script) => script,
            None => script::compose(
                &commands?,
                self.repo.as_deref(),
                &self.base_commit,
                &self.test_patch,
            ),
        };
        let advice = "name the parser of the tests' output, such as `parse_log_pytest`";
        Ok((script, parser.ok_or_else(|| missing("log_parser", advice))?))
    }
}
