//! A script from a config or a row.

use serde::Deserialize;

/// Linux limits one argument to 128 KiB.
const MAX_BYTES: usize = 120_000;
const IN_BASH_OR_SH: &str =
    r#"command -v bash >/dev/null && exec bash -c "$1" bash; exec sh -c "$1" sh"#;

/// Shell text that fits in one argument.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct ShellText(String);

crate::base::schema::describe!(ShellText, |_| {"type": "string"});

impl TryFrom<String> for ShellText {
    type Error = String;

    fn try_from(script: String) -> Result<Self, String> {
        if script.len() > MAX_BYTES || script.contains('\0') {
            return Err(format!(
                "expected shell text of at most {MAX_BYTES} bytes, with no NUL; put large files in \
                 the image"
            ));
        }
        Ok(Self(script))
    }
}

impl ShellText {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The arguments that run it in bash, or in `sh` if the image has no bash.
    pub fn argv(&self) -> Vec<String> {
        ["sh", "-c", IN_BASH_OR_SH, "sh", &self.0].map(String::from).into()
    }
}
