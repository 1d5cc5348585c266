//! What every stage shares. Nothing here knows of any stage.

mod digest;
pub mod files;
pub mod log;
pub mod merge;
pub mod outcome;
pub mod python;
pub mod registry;
pub mod schema;
pub mod text;
pub mod thinking;
pub mod typed;
pub mod yaml;

pub use digest::{Digester, digest, digest_of_json};

/// Call it before making a TLS client. With two providers in a build, rustls would not choose.
pub fn use_ring_for_tls() {
    // Deprecated for its lack of post-quantum key exchange; it is the one that all clients share.
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Where unirun keeps what it knows of this machine from one run to the next.
pub fn state_dir() -> Option<std::path::PathBuf> {
    user_dir("XDG_STATE_HOME", ".local/state")
}

/// unirun's folder in the one that `variable` names, or else in `usual` below the home folder.
pub fn user_dir(variable: &str, usual: &str) -> Option<std::path::PathBuf> {
    let named = std::env::var_os(variable).map(std::path::PathBuf::from);
    let usual = || Some(std::env::home_dir()?.join(usual));
    Some(named.filter(|path| path.is_absolute()).or_else(usual)?.join("unirun"))
}
