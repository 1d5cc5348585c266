//! The root of the static program that `build.rs` compiles.

#[path = "mod.rs"]
mod guest;

fn main() -> std::process::ExitCode {
    guest::main()
}
