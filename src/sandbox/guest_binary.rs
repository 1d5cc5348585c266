//! The embedded guest executables.

use anyhow::{Context, Result};

/// The static Linux executables that `build.rs` embeds, by architecture. On Linux, the first is for
/// the runner's own architecture.
pub const GUESTS: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/guests.rs"));

/// The guest for the runner's own machine.
#[cfg(target_os = "linux")]
pub const GUEST: &[u8] = GUESTS[0].1;

/// The guest executable for an architecture in Docker's notation, such as `amd64` or `arm64`.
/// Fails if this build does not embed one.
pub fn guest_for(architecture: &str) -> Result<&'static [u8]> {
    let found = GUESTS.iter().find(|(name, _)| *name == architecture);
    found.map(|(_, program)| *program).with_context(|| {
        format!(
            "the sandboxes run on linux/{architecture}, but this build of unirun has no guest for \
             that architecture; rebuild it with UNIRUN_GUESTS (see docs/install.md)"
        )
    })
}

/// Puts the guest in a sealed memfd, which can be executed and leaves nothing on disk.
#[cfg(target_os = "linux")]
pub fn in_memory() -> std::io::Result<std::fs::File> {
    use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let mut file = std::fs::File::from(memfd_create("unirun-guest", flags)?);
    std::io::Write::write_all(&mut file, GUEST)?;
    fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW)?;
    Ok(file)
}
