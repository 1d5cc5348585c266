//! The languages of programs, and how a program is found in a reply.

use serde::Deserialize;

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Language {
    #[default]
    Python,
    Cpp,
}

impl Language {
    pub fn name(self) -> &'static str {
        match self {
            Self::Python => "Python",
            Self::Cpp => "C++",
        }
    }

    /// A program that prints a line with this JSON string, which both languages can read.
    pub fn printing(self, literal: &str) -> String {
        match self {
            Self::Python => format!("print({literal})"),
            Self::Cpp => format!("#include <cstdio>\nint main() {{ std::puts({literal}); }}"),
        }
    }

    /// A reply with this program.
    pub fn fenced(self, program: &str) -> String {
        let tag = if self == Self::Cpp { "cpp" } else { "python" };
        format!("```{tag}\n{program}\n```")
    }
}

/// The lines between the last two lines that contain a fence, as LiveCodeBench takes them.
pub fn last_block(reply: &str) -> Option<&str> {
    let (before, _) = reply[..reply.rfind("```")?].rsplit_once('\n')?;
    let (_, block) = before[before.rfind("```")?..].split_once('\n')?;
    Some(block)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_last_block_is_found(before in "[a`\n]{0,20}", code in "[aé \n]{0,20}", after in "[a\n]{0,9}") {
            let reply = format!("{before}{}{after}", Language::Python.fenced(&code));
            prop_assert_eq!(last_block(&reply), Some(&*code));
        }
    }

    #[test]
    fn a_block_needs_two_fences_on_different_lines() {
        for reply in ["print(1)", "```python\nprint(1)", "a\n```print(1)```"] {
            assert_eq!(last_block(reply), None, "{reply}");
        }
    }
}
