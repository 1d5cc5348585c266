//! The script that turns an image into the repository that the agent and the grader start from.

use super::git;
use super::instance::Instance;
use crate::base::typed::Invalid;
use crate::task::Preparation;

/// Linux limits one argument to 128 KB, and all of them to 2 MB.
const MAX_ARGUMENT_BYTES: usize = 64 << 10;
const MAX_TOTAL_BYTES: usize = 1 << 20;

/// A set's own step, before the history is cleaned. It can use the functions of `start.sh`.
pub struct Start {
    script: &'static str,
    arguments: Vec<String>,
    /// Whether the script leaves tests in `$hidden_tests`.
    pub hides_tests: bool,
}

impl Start {
    pub fn new(script: &'static str) -> Self {
        Self { script, arguments: Vec::new(), hides_tests: false }
    }

    /// A script that leaves tests in `$hidden_tests`. `key` is the column to blame for arguments
    /// that a command can't take.
    pub fn hiding_tests(
        script: &'static str,
        arguments: Vec<String>,
        key: &str,
    ) -> Result<Self, Invalid> {
        if arguments.iter().any(|argument| argument.contains('\0')) {
            return Err(Invalid::new(key, "the text contains a NUL character"));
        }
        let sizes = || arguments.iter().map(String::len);
        if sizes().sum::<usize>() > MAX_TOTAL_BYTES || sizes().max() > Some(2 * MAX_ARGUMENT_BYTES)
        {
            return Err(Invalid::new(key, "the text is too long; the limit is 1 MB"));
        }
        Ok(Self { script, arguments, hides_tests: true })
    }
}

/// Splits a long text into parts that each fit in an argument.
pub fn split_argument(mut text: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    while !text.is_empty() {
        let (part, rest) = text.split_at(text.floor_char_boundary(MAX_ARGUMENT_BYTES));
        parts.push(part);
        text = rest;
    }
    parts
}

pub fn preparation(instance: &Instance) -> Preparation {
    let mut script = String::from(include_str!("start.sh"));
    let mut arguments = vec![instance.base_commit.as_str()];
    let mut action = "remove the repository's newer history";
    if let Some(start) = &instance.start {
        script += &format!("(\nshift\n{}\n)\n", start.script);
        arguments.extend(start.arguments.iter().map(String::as_str));
        action = "set up the repository and remove its newer history";
    }
    script += include_str!("scrub.sh");
    Preparation { action, argv: git::argv(&script, &arguments) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_text_is_split_between_characters() {
        let text = format!("a{}", "é".repeat(MAX_ARGUMENT_BYTES));
        let parts = split_argument(&text);
        assert_eq!((parts.len(), parts.concat()), (3, text.clone()));
    }
}
