//! Embeds the guest: a static Linux program for each architecture that sandboxes may run on.
//!
//! A Linux build compiles its own. `UNIRUN_GUESTS` adds others, separated by commas: each is a Rust
//! target to compile one for, or the path of a `guest-*` file that another build made.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const SOURCE: &str = "src/guest";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    let out = PathBuf::from(cargo_env("OUT_DIR"));
    let mut guests = Vec::new();
    if cargo_env("CARGO_CFG_TARGET_OS") == "linux" {
        guests.push(compile(&cargo_env("TARGET"), env::var("RUSTC_LINKER").ok(), &out));
    }
    let others = tracked_env("UNIRUN_GUESTS").unwrap_or_default();
    for other in others.split(',').map(str::trim).filter(|other| !other.is_empty()) {
        guests.push(if other.contains('/') {
            read_prebuilt(other)
        } else {
            let linker = format!("CARGO_TARGET_{}_LINKER", other.to_uppercase().replace('-', "_"));
            compile(other, tracked_env(&linker), &out)
        });
    }
    if guests.is_empty() {
        println!(
            "cargo::warning=UNIRUN_GUESTS is not set, so no sandbox can start; see docs/install.md"
        );
    }

    let mut table = String::new();
    for guest in guests {
        let architecture = architecture(&guest);
        if !table.contains(&format!("({architecture:?},")) {
            let path = out.join(format!("guest-{architecture}"));
            fs::write(&path, guest).unwrap();
            table += &format!("({architecture:?}, include_bytes!({path:?})),");
        }
    }
    fs::write(out.join("guests.rs"), format!("&[{table}]")).unwrap();
}

fn cargo_env(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo did not set {name}"))
}

fn tracked_env(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok()
}

fn compile(target: &str, linker: Option<String>, out: &Path) -> Vec<u8> {
    let program = out.join("compiled");
    let mut rustc = Command::new(cargo_env("RUSTC"));
    rustc
        .arg(Path::new(SOURCE).join("main.rs"))
        .args(["--edition=2024", "--crate-name=guest", "--target", target])
        .args(["-Copt-level=2", "-Cpanic=abort", "-Cstrip=symbols"])
        .args(["-Ctarget-feature=+crt-static", "-Crelocation-model=static"])
        // The same source is linted as a module of the library.
        .arg("--cap-lints=allow")
        .args(linker.map(|linker| format!("-Clinker={linker}")))
        .arg("-o")
        .arg(&program);
    assert!(
        rustc.status().is_ok_and(|status| status.success()),
        "the guest did not build for {target}; it needs that Rust target, a linker for it, and the \
         static C library (libc6-dev or glibc-static); see docs/install.md"
    );
    [fs::read(program).unwrap(), source_stamp()].concat()
}

fn read_prebuilt(path: &str) -> Vec<u8> {
    println!("cargo::rerun-if-changed={path}");
    let guest = fs::read(path).unwrap_or_else(|error| {
        panic!("UNIRUN_GUESTS: can't read {path} (give an absolute path): {error}")
    });
    assert!(
        guest.ends_with(&source_stamp()),
        "UNIRUN_GUESTS: {path} is not the guest of this version of unirun"
    );
    guest
}

/// A hash of the guest's sources, which is appended to every guest so that a prebuilt one of
/// another version is rejected. It is FNV-1a, because the standard hasher may differ between
/// compilers.
fn source_stamp() -> Vec<u8> {
    let mut sources = rust_files_below(Path::new(SOURCE));
    sources.sort();
    let bytes = sources.iter().flat_map(|path| fs::read(path).unwrap());
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("unirun guest {:016x}", bytes.fold(0xcbf2_9ce4_8422_2325, step)).into()
}

fn rust_files_below(dir: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(rust_files_below(&path));
        } else if path.extension() == Some("rs".as_ref()) {
            files.push(path);
        }
    }
    files
}

/// The architecture in the ELF header, as Docker and Kubernetes name it.
fn architecture(program: &[u8]) -> &'static str {
    match (program.starts_with(b"\x7fELF"), program.get(18..20)) {
        (true, Some([62, 0])) => "amd64",
        (true, Some([183, 0])) => "arm64",
        _ => panic!("the guest must be a Linux program for x86-64 or AArch64"),
    }
}
