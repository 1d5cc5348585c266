//! Reads and checks the columns that several sets have.

use super::instance::Instance;
use super::report::{LogParser, Rules};
use super::{patch, python_list};
use crate::base::typed::{self, Invalid, Mapping};
use crate::task::normalize_path;
use serde::Deserialize;
use serde_json::Value;

pub const LIST_KEYS: [&str; 2] = ["FAIL_TO_PASS", "PASS_TO_PASS"];

/// A list of strings, or its text in JSON or Python.
#[derive(Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct Names(pub Vec<String>);

impl TryFrom<Value> for Names {
    type Error = &'static str;

    fn try_from(written: Value) -> Result<Self, Self::Error> {
        let names = match written {
            Value::String(text) => {
                serde_json::from_str(&text).ok().or_else(|| python_list::parse(&text))
            }
            list => serde_json::from_value(list).ok(),
        };
        names.map(Self).ok_or("expected a list of test names, or the JSON or Python text of one")
    }
}

pub fn missing(key: &str, advice: &str) -> Invalid {
    Invalid::new(key, format!("the key is missing; {advice}"))
}

/// The error for a key that only `prepare` writes.
pub fn not_prepared(key: &str, kind: &str) -> Invalid {
    missing(key, &format!("`unirun prepare {kind}` adds it"))
}

/// Treats empty text as absent, since that is how tabular formats store an empty cell.
pub fn non_empty(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

pub fn check_commit(key: &str, commit: &str) -> Result<(), Invalid> {
    if !(7..=64).contains(&commit.len()) || !commit.bytes().all(|it| it.is_ascii_hexdigit()) {
        return Err(Invalid::new(key, "expected a hexadecimal commit id"));
    }
    Ok(())
}

/// `keys` are the names of the two lists.
pub fn check_has_tests(keys: [&str; 2], lists: [&Names; 2]) -> Result<(), Invalid> {
    if lists.iter().all(|list| list.0.is_empty()) {
        let problem =
            format!("this list and `{}` are both empty, so any change would pass", keys[1]);
        return Err(Invalid::new(keys[0], problem));
    }
    Ok(())
}

/// Normalizes paths, which must stay inside the repository.
pub fn repository_paths(key: &str, paths: &[String]) -> Result<Vec<String>, Invalid> {
    let normalize = |path: &String| normalize_path(path).map_err(|why| Invalid::new(key, why));
    paths.iter().map(normalize).collect()
}

/// The paths that the patch under `key` touches.
pub fn patched_paths(key: &str, patch: &str) -> Result<Vec<String>, Invalid> {
    repository_paths(key, &patch::paths(patch))
}

/// The columns of SWE-bench that every set with a test patch has.
#[derive(Deserialize)]
pub struct PullRequest {
    pub instance_id: String,
    pub base_commit: String,
    pub test_patch: String,
    #[serde(rename = "FAIL_TO_PASS")]
    pub fail_to_pass: Names,
    #[serde(rename = "PASS_TO_PASS")]
    pub pass_to_pass: Names,
    #[serde(default)]
    pub patch: String,
    #[serde(default)]
    pub problem_statement: String,
    pub repo: Option<String>,
    image: Option<String>,
    /// SWE-rebench's two names for `image`.
    docker_image: Option<String>,
    image_name: Option<String>,
}

impl PullRequest {
    pub fn read(metadata: &Mapping) -> Result<Self, Invalid> {
        let row: Self = typed::parse(metadata.clone())?;
        check_commit("base_commit", &row.base_commit)?;
        check_has_tests(LIST_KEYS, [&row.fail_to_pass, &row.pass_to_pass])?;
        Ok(row)
    }

    pub fn image(&self) -> Option<String> {
        [&self.image, &self.docker_image, &self.image_name].into_iter().cloned().find_map(non_empty)
    }

    /// The rules of swebench 5.0 for this row's tests.
    pub fn rules(&self, parser: LogParser) -> Rules {
        Rules::new(parser, self.fail_to_pass.0.clone(), self.pass_to_pass.0.clone())
    }

    /// `default_image` applies if the row names none.
    pub fn into_instance(
        self,
        default_image: String,
        script: String,
        rules: Rules,
    ) -> Result<Instance, Invalid> {
        let image = self.image();
        Ok(Instance {
            names_image: image.is_some(),
            test_files: patched_paths("test_patch", &self.test_patch)?,
            base_commit: self.base_commit,
            problem_statement: self.problem_statement,
            patch: self.patch,
            test_patch: self.test_patch,
            ..Instance::new(self.instance_id, image.unwrap_or(default_image), script, rules)
        })
    }
}
