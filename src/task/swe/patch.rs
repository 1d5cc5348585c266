//! Reads which files a unified diff touches.

use crate::task::normalize_path;
use std::iter;

/// A file's path on each side; a new file has no old one.
#[derive(Debug, Default, PartialEq)]
pub struct TouchedFile {
    pub old: Option<String>,
    pub new: String,
}

pub fn touched(patch: &str) -> Vec<TouchedFile> {
    let mut files = Vec::<TouchedFile>::new();
    // Every line of a hunk has a prefix, so none can be mistaken for these headers.
    for line in patch.lines() {
        if let Some((old, new)) = line.strip_prefix("diff --git ").and_then(sides) {
            files.push(TouchedFile { old: Some(old), new });
        } else if let Some(file) = files.last_mut().filter(|_| line.starts_with("new file mode ")) {
            file.old = None;
        }
    }
    files
}

/// Returns every path on either side, deduplicated. Valid paths are normalized like a submission's.
pub fn paths(patch: &str) -> Vec<String> {
    let sides = |file: TouchedFile| file.old.into_iter().chain([file.new]);
    let normalize = |path: String| normalize_path(&path).unwrap_or(path);
    let mut paths: Vec<_> = touched(patch).into_iter().flat_map(sides).map(normalize).collect();
    paths.sort();
    paths.dedup();
    paths
}

fn sides(header: &str) -> Option<(String, String)> {
    // A path may itself contain ` b/`, so first try to split the header into equal halves.
    let halves = header.split_at_checked(header.len() / 2);
    let equal = halves.and_then(|(old, new)| {
        let old = unquote(old, "a/")?;
        (old == unquote(new.strip_prefix(' ')?, "b/")?).then(|| (old.clone(), old))
    });
    equal.or_else(|| {
        let (old, new) = header.split_at(header.rfind(" \"b/").or(header.find(" b/"))?);
        unquote(old, "a/").zip(unquote(&new[1..], "b/"))
    })
}

/// Git writes an unusual path as a C string.
fn unquote(side: &str, prefix: &str) -> Option<String> {
    let Some(quoted) = side.strip_prefix('"') else {
        return side.strip_prefix(prefix).map(String::from);
    };
    let mut bytes = quoted.strip_suffix('"')?.strip_prefix(prefix)?.bytes();
    let path = iter::from_fn(|| match bytes.next()? {
        b'\\' => match bytes.next()? {
            first @ b'0'..=b'3' => {
                let digits = [first, bytes.next()?, bytes.next()?];
                u8::from_str_radix(str::from_utf8(&digits).ok()?, 8).ok()
            }
            letter => {
                let control = b"abtnvfr".iter().position(|&known| known == letter);
                Some(control.map_or(letter, |index| 7 + index as u8))
            }
        },
        byte => Some(byte),
    });
    String::from_utf8(path.collect()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn reads_any_path_plain_or_quoted(path in "([aé/]| b/){1,6}", is_new: bool) {
            let octal: String = path.bytes().map(|byte| format!("\\{byte:03o}")).collect();
            let mode = if is_new { "new file mode 100644\n" } else { "" };
            for header in [format!("a/{path} b/{path}"), format!("\"a/{octal}\" \"b/{octal}\"")] {
                let patch = format!("diff --git {header}\n{mode}@@ -1 +1 @@\n+diff --git a/x b/x\n");
                let file = TouchedFile { old: (!is_new).then(|| path.clone()), new: path.clone() };
                prop_assert_eq!(touched(&patch), [file]);
            }
        }
    }

    #[test]
    fn paths_are_normalized() {
        assert_eq!(paths("diff --git a/./tests//t.py b/tests/t.py\n"), ["tests/t.py"]);
    }

    #[test]
    fn a_rename_touches_both_names() {
        assert_eq!(paths("diff --git a/old name b/new\n"), ["new", "old name"]);
    }
}
