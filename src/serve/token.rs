//! The bearer token that requests must carry.

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};
use std::io::Write;
use std::path::Path;
use subtle::ConstantTimeEq;
use tempfile::NamedTempFile;

const VARIABLE: &str = "UNIRUN_TOKEN";

pub struct Token {
    /// Comparing digests does not reveal the token's length.
    digest: [u8; 32],
    file: Option<NamedTempFile>,
}

impl Token {
    /// Reads the operator's token, or generates one in a file that only they can read.
    pub fn find_or_create() -> Result<Self> {
        if let Some(given) = std::env::var_os(VARIABLE) {
            let given = given.as_encoded_bytes().trim_ascii();
            ensure!(
                !given.is_empty() && given.iter().all(u8::is_ascii_graphic),
                "{VARIABLE} must be printable ASCII with no spaces; unset it to generate a token"
            );
            return Ok(Self { digest: Sha256::digest(given).into(), file: None });
        }
        let made = uuid::Uuid::new_v4().simple().to_string();
        let mut file = NamedTempFile::with_prefix("unirun-token-")?;
        file.write_all(made.as_bytes())?;
        Ok(Self { digest: Sha256::digest(made).into(), file: Some(file) })
    }

    /// The file with the generated token. It is removed on drop.
    pub fn file(&self) -> Option<&Path> {
        self.file.as_ref().map(NamedTempFile::path)
    }

    /// `authorization` is the header's value.
    pub(super) fn accepts(&self, authorization: &[u8]) -> bool {
        authorization.split_at_checked("Bearer ".len()).is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case(b"Bearer ")
                && Sha256::digest(token.trim_ascii())[..].ct_eq(&self.digest).into()
        })
    }
}
