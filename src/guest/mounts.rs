//! The mounts that commands can write to.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

#[derive(Debug, PartialEq)]
pub struct WritableMount {
    pub path: PathBuf,
    pub is_tmpfs: bool,
}

pub fn writable() -> io::Result<Vec<WritableMount>> {
    Ok(parse(&fs::read("/proc/self/mounts")?))
}

fn parse(table: &[u8]) -> Vec<WritableMount> {
    let mut mounts: Vec<WritableMount> = Vec::new();
    for line in table.split(|byte| *byte == b'\n') {
        let fields: Vec<_> = line.split(|byte| *byte == b' ').collect();
        let [_, path, kind, options, ..] = fields[..] else { continue };
        let path = unescape(path);
        // A later mount hides an earlier one at the same path.
        mounts.retain(|earlier| earlier.path != path);
        if options.starts_with(b"rw") {
            mounts.push(WritableMount { path, is_tmpfs: kind == b"tmpfs" });
        }
    }
    mounts
}

/// The kernel writes white space and backslashes as `\` and three octal digits.
fn unescape(text: &[u8]) -> PathBuf {
    let mut parts = text.split(|byte| *byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        path.push(digits.iter().fold(0, |value, digit| value << 3 | digit & 7));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_top_mount_at_a_path_counts() {
        let table =
            b"a /hidden tmpfs rw 0 0\nb /hidden ext4 ro 0 0\nc /my\\040disk ext4 rw,nodev 0 0\n";
        assert_eq!(parse(table), [WritableMount { path: "/my disk".into(), is_tmpfs: false }]);
    }
}
