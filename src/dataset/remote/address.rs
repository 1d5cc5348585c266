//! The address of a file or directory in a git repository: `URL[@REF][#PATH]`.

use crate::base::text::regex;
use anyhow::{Context, Result, ensure};
use std::path::{Component, Path};

pub const DEFAULT_REF: &str = "HEAD";

#[derive(Debug, PartialEq)]
pub struct Address<'a> {
    pub url: &'a str,
    pub reference: &'a str,
    pub path: Option<&'a str>,
}

pub fn is_git_url(text: &str) -> bool {
    regex!(r"^(git\+)?((https?|ssh|git|file)://|git@[\w.-]+:)").is_match(text)
}

/// Removes the user name and password from each HTTP URL in a text.
pub fn without_credentials(text: &str) -> String {
    regex!(r"(https?://)[^/\s]*@").replace_all(text, "$1").into()
}

pub fn check_reference(reference: &str) -> Result<()> {
    ensure!(
        regex!(r"^\w[\w./+-]*$").is_match(reference),
        "{reference:?} is not a branch, a tag or a commit id"
    );
    Ok(())
}

pub fn check_relative(path: &str) -> Result<()> {
    let is_plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    ensure!(
        Path::new(path).components().all(is_plain),
        "the path {path:?} must be relative, with no `..`"
    );
    Ok(())
}

impl<'a> Address<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        // An `@` before the repository's path ends a user name.
        let parts = regex!(r"^(?:git\+)?((?:\w+://[^/#]*|git@)[^@#]*)(?:@([^#]*))?(?:#(.*))?$");
        let parts = parts.captures(text).context("expected URL[@REF][#PATH]")?;
        let part = |index| parts.get(index).map(|found| found.as_str());
        let address = Self {
            url: part(1).unwrap_or_default(),
            reference: part(2).unwrap_or(DEFAULT_REF),
            path: part(3),
        };
        check_reference(address.reference)?;
        check_relative(address.path.unwrap_or_default())?;
        Ok(address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::option::of;
    use proptest::prelude::*;

    #[test]
    fn credentials_are_removed() {
        let shown =
            without_credentials("can't fetch https://me:p@ss@host/a@v1 or ssh://git@host/a");
        assert_eq!(shown, "can't fetch https://host/a@v1 or ssh://git@host/a");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn an_address_splits_into_its_parts(
            prefix in r"(git\+)?",
            url in r"(https://(me:pw@)?host(:1)?/|ssh://git@host/|git@host:|file:///)a/b(\.git)?",
            reference in of("[a1][a1./-]{0,4}"),
            path in of("a[a/@#]{0,4}"),
        ) {
            let part = |mark, text: &Option<String>| text.as_ref().map_or(String::new(), |it| format!("{mark}{it}"));
            let text = format!("{prefix}{url}{}{}", part('@', &reference), part('#', &path));
            let reference = reference.as_deref().unwrap_or(DEFAULT_REF);
            prop_assert!(is_git_url(&text));
            prop_assert_eq!(Address::parse(&text).unwrap(), Address { url: &url, reference, path: path.as_deref() });
        }
    }
}
