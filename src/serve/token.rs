//! The bearer token that requests must carry.

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};
use std::io::Write;
use std::path::Path;
use subtle::ConstantTimeEq;
use tempfile::NamedTempFile;

const VARIABLE: &str = "UNIRUN_TOKEN";

pub struct Token {
    /// Digests are of one length, so comparing them gives away nothing of the token's.
    digest: [u8; 32],
    file: Option<NamedTempFile>,
}

impl Token {
    /// The operator's, or else a new one in a file that only they can read. It is never printed.
    pub fn find_or_make() -> Result<Self> {
        if let Some(given) = std::env::var_os(VARIABLE) {
            let given = given.as_encoded_bytes().trim_ascii();
            ensure!(
                !given.is_empty() && given.iter().all(u8::is_ascii_graphic),
                "{VARIABLE} must be printable ASCII with no spaces; unset it to have a token made"
            );
            return Ok(Self { digest: Sha256::digest(given).into(), file: None });
        }
        let made = uuid::Uuid::new_v4().simple().to_string();
        let mut file = NamedTempFile::with_prefix("unirun-token-")?;
        file.write_all(made.as_bytes())?;
        Ok(Self { digest: Sha256::digest(made).into(), file: Some(file) })
    }

    /// Where a made token is, until this is dropped.
    pub fn file(&self) -> Option<&Path> {
        self.file.as_ref().map(NamedTempFile::path)
    }

    /// `authorization` is the header's value.
    pub(super) fn admits(&self, authorization: &[u8]) -> bool {
        authorization.split_at_checked("Bearer ".len()).is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case(b"Bearer ")
                && Sha256::digest(token.trim_ascii())[..].ct_eq(&self.digest).into()
        })
    }
}
