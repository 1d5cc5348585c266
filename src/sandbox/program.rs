//! The guest as a program, ready to be started.

use anyhow::{Context, Result};

/// The static Linux executables that `build.rs` gathered, by processor. On Linux the first is the
/// runner's own.
pub const GUESTS: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/guests.rs"));

/// The guest for the runner's own machine.
#[cfg(target_os = "linux")]
pub const GUEST: &[u8] = GUESTS[0].1;

/// The guest for a processor as Docker and Kubernetes name it, such as `amd64` or `arm64`.
pub fn guest_for(architecture: &str) -> Result<&'static [u8]> {
    let found = GUESTS.iter().find(|(name, _)| *name == architecture);
    found.map(|(_, program)| *program).with_context(|| {
        format!(
            "its sandboxes are linux/{architecture}, and this build of unirun has no guest for \
             that; build it with UNIRUN_GUESTS, as docs/install.md says"
        )
    })
}

/// The guest in a sealed file in memory, which can be executed and leaves nothing on disk.
#[cfg(target_os = "linux")]
pub fn in_memory() -> std::io::Result<std::fs::File> {
    use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let mut file = std::fs::File::from(memfd_create("unirun-guest", flags)?);
    std::io::Write::write_all(&mut file, GUEST)?;
    fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW)?;
    Ok(file)
}
