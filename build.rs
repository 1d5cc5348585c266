//! Embeds the guest: a static Linux program for each processor that sandboxes may have.
//!
//! A Linux build compiles its own. `UNIRUN_GUESTS` adds others, separated by commas: each is a Rust
//! target to compile one for, or the path of a `guest-*` file that another build made.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const SOURCE: &str = "src/guest";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    let out = PathBuf::from(cargo_variable("OUT_DIR"));
    let mut guests = Vec::new();
    if cargo_variable("CARGO_CFG_TARGET_OS") == "linux" {
        guests.push(compile(&cargo_variable("TARGET"), env::var("RUSTC_LINKER").ok(), &out));
    }
    let others = watched_variable("UNIRUN_GUESTS").unwrap_or_default();
    for other in others.split(',').map(str::trim).filter(|other| !other.is_empty()) {
        guests.push(if other.contains('/') {
            read_prebuilt(other)
        } else {
            let linker = format!("CARGO_TARGET_{}_LINKER", other.to_uppercase().replace('-', "_"));
            compile(other, watched_variable(&linker), &out)
        });
    }
    if guests.is_empty() {
        println!("cargo::warning=with no UNIRUN_GUESTS no sandbox can start; see docs/install.md");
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

fn cargo_variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo did not set {name}"))
}

fn watched_variable(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok()
}

fn compile(target: &str, linker: Option<String>, out: &Path) -> Vec<u8> {
    let program = out.join("compiled");
    let mut rustc = Command::new(cargo_variable("RUSTC"));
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

/// Ends every guest, since one of another version would speak another protocol. It is FNV-1a, as
/// the standard hasher may differ between compilers.
fn source_stamp() -> Vec<u8> {
    let paths = fs::read_dir(SOURCE).unwrap().map(|entry| entry.unwrap().path());
    let mut sources: Vec<_> =
        paths.filter(|path| path.extension() == Some("rs".as_ref())).collect();
    sources.sort();
    let bytes = sources.iter().flat_map(|path| fs::read(path).unwrap());
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("unirun guest {:016x}", bytes.fold(0xcbf2_9ce4_8422_2325, step)).into()
}

/// The processor in the ELF header, as Docker and Kubernetes name it.
fn architecture(program: &[u8]) -> &'static str {
    match (program.starts_with(b"\x7fELF"), program.get(18..20)) {
        (true, Some([62, 0])) => "amd64",
        (true, Some([183, 0])) => "arm64",
        _ => panic!("the guest must be a Linux program for x86-64 or AArch64"),
    }
}
