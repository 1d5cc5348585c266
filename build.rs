//! Compiles the guest into a static program, which the library embeds.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=src/guest");
    let variable = |name| env::var_os(name).unwrap_or_else(|| panic!("cargo did not set {name}"));
    let program = PathBuf::from(variable("OUT_DIR")).join("guest");

    let mut rustc = Command::new(variable("RUSTC"));
    rustc
        .args(["src/guest/main.rs", "--edition=2024", "--crate-name=guest"])
        .args(["-Copt-level=2", "-Cpanic=abort", "-Cstrip=symbols"])
        .args(["-Ctarget-feature=+crt-static", "-Crelocation-model=static"])
        // The same source is linted as a module of the library.
        .arg("--cap-lints=allow")
        .arg("--target")
        .arg(variable("TARGET"))
        .arg("-o")
        .arg(program);
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    assert!(
        rustc.status().is_ok_and(|status| status.success()),
        "the guest did not build; it needs the static C library (libc6-dev or glibc-static)"
    );
}
