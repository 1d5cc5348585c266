//! What a sandbox sees of an image's files, as root, with a subuid range, and with a single uid.

use super::fixture::{Image, Layer};
use super::project_with;
use crate::support::account::{Account, UID};
use crate::support::project::printed;
use crate::support::*;
use tar::EntryType;

/// `cap_dac_override` and `cap_fowner`, whose bits are a line break.
const CAPABILITY: &[u8] = b"\x01\0\0\x02\x0a\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";

fn image() -> Image {
    let owned = |header: &mut tar::Header| {
        header.set_uid(1000);
        header.set_gid(1000);
        header.set_mode(0o4750);
        header.set_mtime(1234);
    };
    let sparse_map = [b"1\n1048576\n3\n".as_slice(), &[0; 500], b"end"].concat();
    let lower = Layer::busybox()
        .entry("data", EntryType::Directory, 0o1777, 0)
        .entry("private", EntryType::Directory, 0o700, 1000)
        .file_with("private/setuid", b"same", owned)
        .file("data/twin", "same")
        .file("data/large", vec![1; 64 << 10])
        .link("data/link", EntryType::Link, "data/large")
        .entry("data/device", EntryType::Char, 0o666, 0)
        .entry("data/fifo", EntryType::Fifo, 0o600, 1000)
        .pax(&[("SCHILY.xattr.security.capability", CAPABILITY), ("path", b"data/line\nbreak")])
        .file("truncated", "capable")
        .pax(&[("SCHILY.xattr.user.overlay.opaque", b"y")])
        .entry("opaque", EntryType::Directory, 0o755, 0)
        .file("opaque/kept", "");
    let upper = Layer::default()
        .link("data/lower", EntryType::Link, "private/setuid")
        .pax(&[("SCHILY.xattr.user.overlay.opaque", b"y")])
        .entry("opaque", EntryType::Directory, 0o755, 0)
        .pax(&[
            ("GNU.sparse.major", b"1"),
            ("GNU.sparse.name", b"data/sparse"),
            ("GNU.sparse.realsize", b"1048579"),
        ])
        .file("GNUSparseFile.0/sparse", sparse_map);
    Image::new(&[lower, upper])
}

fn assert_files_are_as_in_the_image(account: Account) {
    let owner = if account == Account::SingleUid { "0:0" } else { "1000:1000" };
    let checks = [
        (
            "stat -c '%a %u:%g' /data /private /data/fifo",
            format!("1777 0:0\n700 {owner}\n600 {owner}\n"),
        ),
        (
            "stat -c '%a %u:%g %Y' /private/setuid /data/lower",
            format!("4750 {owner} 1234\n").repeat(2),
        ),
        ("cat /data/lower /data/line?break; ls /opaque", "samecapablekept\n".into()),
        ("test ! -e /data/device && test /data/link -ef /data/large && echo ok", "ok\n".into()),
        ("du -k /data/large", "64\t/data/large\n".into()),
        ("dd if=/data/sparse bs=1M skip=1 2>/dev/null", "end".into()),
        ("stat -c '%s %b' /data/sparse", "1048579 8\n".into()),
        // Files with the same content are still separate files.
        ("cp /data/twin /data/lower && echo x >> /data/twin && cat /private/setuid", "same".into()),
        (
            "chmod 600 /data/large && cmp /data/large /data/link && wc -c < /data/large",
            "65536\n".into(),
        ),
    ];
    let project = project_with("files:1", &checks.each_ref().map(|(command, _)| *command));
    image().write_layout(&project.path("layout"), "files:1");
    account.unirun(&project, &["images", "import", "layout"]).exits(0);

    let model = Model::obedient();
    let run = ["run", "--config=config.yaml", "--out=out", "--model=m", "--base-url", &model.url];
    let ran = account.unirun(&project, &run).exits(0);
    assert_eq!(ran.observations("t"), checks.map(|(_, output)| printed(output.trim_end())));

    let capable = super::store_paths(&project, "layers/*/fs/data/line?break").remove(0);
    let mut value = [0; 24];
    rustix::fs::getxattr(capable, "security.capability", &mut value).unwrap();
    let root = if account == Account::Root { 0x8000_0000 } else { UID };
    assert_eq!((value[4], &value[20..]), (0x0a, &root.to_le_bytes()[..]));

    account.unirun(&project, &["images", "prune", "--all"]).exits(0);
    assert!(super::store_paths(&project, "[lot]*/*").is_empty());
}

#[test]
#[ignore = "needs root"]
fn root_sees_the_files_as_they_are_in_the_image() {
    assert_files_are_as_in_the_image(Account::Root);
}

#[test]
#[ignore = "needs root"]
fn a_user_with_a_range_sees_the_files_as_they_are_in_the_image() {
    assert_files_are_as_in_the_image(Account::Subuid);
}

#[test]
#[ignore = "needs root"]
fn a_user_with_a_single_uid_owns_every_file() {
    assert_files_are_as_in_the_image(Account::SingleUid);
}

#[test]
#[ignore = "needs root"]
fn an_owner_outside_the_range_is_refused() {
    let project = project_with("none", &[]);
    let layer = Layer::default().entry("file", EntryType::Regular, 0o644, 100_000);
    Image::new(&[layer]).write_layout(&project.path("layout"), "a:1");
    let ran = Account::Subuid.unirun(&project, &["images", "import", "layout"]).exits(2);
    assert_has!(ran.stderr, "\"file\"", "100000:100000", "/etc/subuid");
}
