//! Builds the same Dockerfile on `native` and with BuildKit, and compares the images.

use super::*;
use std::collections::BTreeSet;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;
use tar::EntryType::{Directory, Link, Regular, Symlink};

/// Prints each path's type, mode, owner and link target, and each file's links and digest. It
/// leaves out what the runtime provides, and the base's `/bin`, whose entries it only counts.
const LIST: &str = r#"
    ls /bin | wc -l; cd /
    skipped='./\(dev\|proc\|sys\|tmp\|workspace\|bin\|data\|more\|\.[a-z]*\)'
    provided='./etc\(/\(hosts\|hostname\|resolv.conf\|mtab\)\)*'
    all() { find . -mindepth 1 -regex "$skipped" -prune -o ! -regex "$provided" "$@"; }
    all ! -type f -exec stat -c '%A %u:%g %N' {} +
    all -type f -exec stat -c '%A %u:%g %h %n' {} + -exec md5sum {} +"#;

const CONFIG_KEYS: &str = "Env User WorkingDir Entrypoint Cmd Shell Healthcheck Volumes Labels \
    ExposedPorts StopSignal OnBuild";

fn archive() -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (kind, path, mode, content) in [
        (Directory, "./", 0o700, ""),
        (Directory, "top/", 0o2750, ""),
        (Regular, "top/file", 0o4750, "content"),
        (Directory, "top/empty/", 0o500, ""),
        (Link, "top/hard", 0o4750, "top/file"),
        (Symlink, "top/soft", 0o777, "/absolute"),
        (Directory, "proc/", 0o755, ""),
        (Symlink, "dev/null", 0o777, "zero"),
        (Regular, "implied/parent/file", 0o400, ""),
    ] {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(1001);
        header.set_gid(1002);
        header.set_size(if kind == Regular { content.len() as u64 } else { 0 });
        match kind {
            Link | Symlink => tar.append_link(&mut header, path, content).unwrap(),
            _ => tar.append_data(&mut header, path, content.as_bytes()).unwrap(),
        }
    }
    tar.into_inner().unwrap()
}

fn write_context(project: &Project) {
    let path = |name: &str| project.path(&format!("image/{name}"));
    for name in
        ["a.txt", "b.md", "run.sh", "with space", "secret.key", "dir/.hidden", "dir/sub/deep.txt"]
    {
        project.write(&format!("image/{name}"), name);
    }
    project.write("image/.dockerignore", "*.key");
    project.write("image/large", (0..400_000).map(|line| format!("{line}\n")).collect::<String>());
    project.write("image/plain.tar", archive());
    project.write("image/archive.zst", zstd::encode_all(&archive()[..], 0).unwrap());
    for (tool, from, to) in [
        ("gzip -n", "plain.tar", "archive.gz"),
        ("bzip2", "plain.tar", "archive.bz2"),
        ("xz", "plain.tar", "archive.xz"),
        ("gzip -n", "a.txt", "text.gz"),
    ] {
        let input = std::fs::File::open(path(from)).unwrap();
        let compressed = Command::new("sh").args(["-c", tool]).stdin(input).output();
        std::fs::write(path(to), compressed.unwrap().stdout).unwrap();
    }
    std::fs::set_permissions(path("run.sh"), PermissionsExt::from_mode(0o755)).unwrap();
    std::fs::create_dir(path("dir/empty")).unwrap();
    for (name, target) in [
        ("file-link", "a.txt"),
        ("dir-link", "dir/sub"),
        ("absolute-link", "/b.md"),
        ("dir/inner-link", "../../missing"),
    ] {
        symlink(target, path(name)).unwrap();
    }
}

/// A line for each fact about the image's files and its config.
fn describe(provider: &str, dockerfile: &str) -> BTreeSet<String> {
    let project = project_on(provider, json!({}), &[task("t", json!([LIST]))]);
    write_context(&project);
    // A platform argument makes the Docker provider use BuildKit.
    project.write("image/Dockerfile", format!("{dockerfile}ARG TARGETARCH\n"));
    let ran = run(&project, &[]).exits(0);
    let config = if provider == "native" {
        stored(&project, "unirun-build:")[0]["config"].clone()
    } else {
        let tag = ran.stderr.split_whitespace().find(|word| word.starts_with("unirun-build:"));
        let config = providers::docker(&["inspect", "-f", "{{json .Config}}", tag.unwrap()]);
        providers::docker(&["rmi", tag.unwrap()]);
        serde_json::from_str(&config).unwrap()
    };

    let listing = &ran.observations("t")[0];
    assert!(listing.starts_with("[exit code: 0]") && !listing.contains("clipped"), "{listing}");
    let mut lines: BTreeSet<_> = listing.lines().map(String::from).collect();
    for key in CONFIG_KEYS.split(' ') {
        let mut value = config[key].clone();
        value.sort_all_objects();
        if ![json!(null), json!(""), json!([]), json!({})].contains(&value) {
            lines.insert(format!("{key}: {value}"));
        }
    }
    lines
}

#[track_caller]
fn assert_same_image(on_native: &str, on_docker: &str) {
    let (native, docker) = (describe("native", on_native), describe("docker", on_docker));
    let only_native: Vec<_> = native.difference(&docker).collect();
    let only_docker: Vec<_> = docker.difference(&native).collect();
    assert!(native == docker, "only on native: {only_native:#?}\nonly on Docker: {only_docker:#?}");
    assert!(native.len() > 15, "{native:#?}");
}

#[track_caller]
fn assert_matches_buildkit(dockerfile: &str) {
    assert_same_image(dockerfile, dockerfile);
}

#[test]
#[ignore = "needs Docker"]
fn copy_matches_buildkit() {
    assert_matches_buildkit(include_str!("cases/copy.Dockerfile"));
}

#[test]
#[ignore = "needs Docker"]
fn add_matches_buildkit() {
    assert_matches_buildkit(include_str!("cases/add.Dockerfile"));
}

#[test]
#[ignore = "needs Docker"]
fn stages_match_buildkit() {
    assert_matches_buildkit(include_str!("cases/stages.Dockerfile"));
}

#[test]
#[ignore = "needs Docker"]
fn variables_users_and_the_config_match_buildkit() {
    assert_matches_buildkit(include_str!("cases/config.Dockerfile"));
}

#[test]
#[ignore = "needs Docker"]
fn mounts_match_buildkit() {
    assert_matches_buildkit(include_str!("cases/mounts.Dockerfile"));
}

#[test]
#[ignore = "needs Docker"]
fn recent_syntax_saved_on_windows_matches_an_equivalent_dockerfile() {
    let text = format!("\u{feff}{}", include_str!("cases/recent.Dockerfile").replace('\n', "\r\n"));
    assert_same_image(&text, include_str!("cases/recent.equivalent.Dockerfile"));
}
