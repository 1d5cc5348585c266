//! The files that a row declares, validated so that every path stays inside its directory.

use crate::base::typed::Invalid;
use crate::sandbox::{Entry, Files};
use base64::prelude::{BASE64_STANDARD, Engine};
use std::collections::BTreeMap;

const MAX_NAME_BYTES: usize = 255;
const MAX_PATH_BYTES: usize = 1024;

/// Validates a relative path, and returns it without `.` components and repeated slashes.
pub fn normalize_path(path: &str) -> Result<String, &'static str> {
    let parts = || path.as_bytes().split(|&byte| byte == b'/');
    let is_filler = |part: &[u8]| matches!(part, b"" | b".");
    if path.starts_with('/') {
        Err("the path is absolute; make it relative")
    } else if parts().all(is_filler) {
        Err("the path is empty")
    } else if parts().any(|part| part == b"..") {
        Err("the path contains `..`; it must stay inside its directory")
    } else if path.contains('\0') {
        Err("the path contains a NUL character")
    } else if path.len() > MAX_PATH_BYTES || parts().any(|part| part.len() > MAX_NAME_BYTES) {
        Err("the path is over 1024 bytes, or one of its components is over 255")
    } else if parts().any(is_filler) {
        Ok(path.split('/').filter(|part| !is_filler(part.as_bytes())).collect::<Vec<_>>().join("/"))
    } else {
        Ok(path.into())
    }
}

/// Makes a file executable, and removes a script's Windows line endings and byte order mark.
/// Returns whether a file or link exists at `path`.
pub(super) fn make_runnable(files: &mut Files, path: &str) -> bool {
    let Some(Entry::File { content, mode }) = files.get_mut(path) else {
        return matches!(files.get(path), Some(Entry::Link { .. }));
    };
    *mode |= 0o555;
    let first_line = content.split(|&byte| byte == b'\n').next().unwrap_or_default();
    if (first_line.contains(&b'\r') || first_line.starts_with("\u{feff}".as_bytes()))
        && let Ok(script) = str::from_utf8(content)
    {
        *content = crate::base::text::normalize_newlines(script).into();
    }
    true
}

#[derive(Default)]
pub struct FileSet {
    pub files: BTreeMap<String, String>,
    /// In base64.
    pub binary_files: BTreeMap<String, String>,
    pub symlinks: BTreeMap<String, String>,
    pub empty_folders: Vec<String>,
    /// In octal, such as `"755"`.
    pub file_modes: BTreeMap<String, String>,
}

/// Declares a config struct with the keys of a `FileSet` in addition to its own. Serde's `flatten`
/// is not used because it hides unknown keys.
macro_rules! with_files {
    ($(#[$meta:meta])* $visibility:vis struct $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$meta])*
        #[derive(Default, serde::Deserialize, schemars::JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        $visibility struct $name {
            files: std::collections::BTreeMap<String, String>,
            binary_files: std::collections::BTreeMap<String, String>,
            symlinks: std::collections::BTreeMap<String, String>,
            empty_folders: Vec<String>,
            file_modes: std::collections::BTreeMap<String, String>,
            $($(#[$doc])* $field: $type,)*
        }

        impl $name {
            fn take_files(&mut self) -> Result<$crate::sandbox::Files, $crate::base::typed::Invalid> {
                use std::mem::take;
                let set = $crate::task::file_set::FileSet {
                    files: take(&mut self.files),
                    binary_files: take(&mut self.binary_files),
                    symlinks: take(&mut self.symlinks),
                    empty_folders: take(&mut self.empty_folders),
                    file_modes: take(&mut self.file_modes),
                };
                set.check()
            }
        }
    };
}
pub(super) use with_files;

impl FileSet {
    pub fn check(self) -> Result<Files, Invalid> {
        let invalid =
            |key: &str, path: &str, problem: &str| Invalid::new(format!("{key}.{path}"), problem);
        let mut checked = Files::new();
        let mut add = |key, path: String, entry: Result<Entry, &str>| {
            let normalized =
                normalize_path(&path).map_err(|problem| invalid(key, &path, problem))?;
            let entry = entry.map_err(|problem| invalid(key, &path, problem))?;
            if checked.insert(normalized, entry).is_some() {
                return Err(invalid(key, &path, "the path is given twice"));
            }
            Ok(())
        };
        for (path, text) in self.files {
            add("files", path, Ok(Entry::file(text)))?;
        }
        for (path, mut encoded) in self.binary_files {
            encoded.retain(|character| !character.is_ascii_whitespace());
            let content = BASE64_STANDARD.decode(encoded).map_err(|_| "the content is not base64");
            add("binary_files", path, content.map(Entry::file))?;
        }
        for (path, target) in self.symlinks {
            let is_valid = (1..=MAX_PATH_BYTES).contains(&target.len()) && !target.contains('\0');
            let entry = if is_valid {
                Ok(Entry::Link { target })
            } else {
                Err("the target is not a valid path")
            };
            add("symlinks", path, entry)?;
        }
        for path in self.empty_folders {
            add("empty_folders", path, Ok(Entry::Dir))?;
        }

        for (path, written) in self.file_modes {
            let Some(Entry::File { mode, .. }) =
                normalize_path(&path).ok().and_then(|path| checked.get_mut(&path))
            else {
                return Err(invalid("file_modes", &path, "there is no such file"));
            };
            let bits = u32::from_str_radix(&written, 8).ok().filter(|bits| *bits <= 0o777);
            *mode = bits.ok_or_else(|| {
                invalid("file_modes", &path, "expected octal text such as \"755\"")
            })?;
        }
        for path in checked.keys() {
            let mut parents = path.match_indices('/').map(|(end, _)| &path[..end]);
            if let Some(parent) =
                parents.find(|parent| checked.get(*parent).is_some_and(|it| *it != Entry::Dir))
            {
                return Err(invalid(
                    "files",
                    path,
                    &format!("`{parent}` is a file or link, not a directory"),
                ));
            }
        }
        Ok(checked)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::path::{Component, Path};

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn an_accepted_path_stays_inside_and_normalizing_is_idempotent(path in "[a./\\\\\\x00]{0,10}") {
            let parts: Vec<_> = Path::new(&path).components().filter(|part| *part != Component::CurDir).collect();
            let is_safe = !parts.is_empty()
                && !path.contains('\0')
                && parts.iter().all(|part| matches!(part, Component::Normal(_)));
            prop_assert_eq!(normalize_path(&path).is_ok(), is_safe);
            if let Ok(normal) = normalize_path(&path) {
                prop_assert_eq!(Path::new(&normal).components().collect::<Vec<_>>(), parts);
                prop_assert_eq!(normalize_path(&normal), Ok(normal));
            }
        }
    }
}
