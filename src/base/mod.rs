//! Types and helpers that all other modules share. This module imports none of them.

pub(crate) mod digest;
pub(crate) mod episode_outcome;
pub(crate) mod files;
pub mod log;
pub(crate) mod merge;
pub mod outcome;
pub(crate) mod python;
pub(crate) mod registry;
pub mod schema;
pub(crate) mod text;
pub(crate) mod thinking;
pub(crate) mod threads;
pub mod typed;
pub(crate) mod yaml;

pub(crate) use digest::{Digester, digest, digest_of_json};

/// Selects the TLS crypto provider. Call this before creating a TLS client: rustls has no default
/// when a build includes two providers.
pub(crate) fn use_ring_for_tls() {
    // Deprecated for its lack of post-quantum key exchange; it is the one that all clients share.
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The directory for machine-specific state that persists between runs.
pub(crate) fn state_dir() -> Option<std::path::PathBuf> {
    user_dir("XDG_STATE_HOME", ".local/state")
}

/// The `unirun` directory under `$variable`, or else under `fallback` in the home directory.
pub(crate) fn user_dir(variable: &str, fallback: &str) -> Option<std::path::PathBuf> {
    let parent = match std::env::var_os(variable).map(std::path::PathBuf::from) {
        Some(path) if path.is_absolute() => path,
        _ => std::env::home_dir()?.join(fallback),
    };
    Some(parent.join("unirun"))
}
