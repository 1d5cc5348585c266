//! The first process of every sandbox. It serves the runner's requests, one at a time, over its
//! standard input and output, and takes everything it started with it when that stream closes.
//!
//! It is compiled on its own by `build.rs`, so it uses the standard library alone. It has one
//! thread, so that a sandbox which has run out of processes can't stall it.

mod archive;
mod capture;
mod changes;
mod decoys;
mod famine;
mod file_watch;
mod files;
mod headcount;
mod inotify;
mod jobs;
mod leases;
mod limits;
mod link;
mod network;
mod places;
mod pod;
mod proc_state;
mod processes;
pub mod protocol;
pub(crate) mod seccomp;
mod server;
mod shared_oom;
mod shell;
mod storage;
mod supervisor;
pub(crate) mod sys;
mod tunnel;
mod user;
pub mod wire;

use std::process::ExitCode;

/// Serves the stream until it closes. An argument names a folder to remove at the end.
pub fn main() -> ExitCode {
    if let Some(exit) = pod::play_role() {
        return exit;
    }
    let served = server::serve();
    processes::end_all();
    if let Some(dir) = std::env::args_os().nth(1) {
        let _ = files::remove_tree(dir.as_ref());
    }
    match served {
        Err(error) if !link::is_closed(&error) => {
            eprintln!("unirun guest: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
