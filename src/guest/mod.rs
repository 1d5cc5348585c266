//! The first process of every sandbox. It serves the runner's requests over its standard input and
//! output, and kills everything that it started when that stream closes.
//!
//! `build.rs` compiles it separately, so it may use only the standard library. It has one
//! thread, so that a sandbox at its process limit can't stall it.

mod archive;
pub(crate) mod attach;
mod canary_files;
pub(crate) mod capture;
mod changes;
mod command;
mod connection;
mod dir_copy;
mod file_watch;
mod files;
pub(crate) mod host_oom;
mod inotify;
mod jobs;
mod leases;
mod limits;
mod mounts;
mod netlink;
mod network;
mod network_state;
mod pids_counter;
mod pod;
mod proc_state;
mod processes;
pub mod protocol;
mod redirect;
mod root_state;
pub(crate) mod seccomp;
mod server;
mod shared_oom;
mod shell;
mod shell_state;
mod storage;
mod streams;
mod supervisor;
mod suspension;
pub(crate) mod sys;
mod terminal;
mod transport;
mod tree;
mod tunnel;
mod user;
pub mod wire;
mod writable_dirs;

use std::process::ExitCode;

/// Serves the stream until it closes. The first argument, if any, is a directory to remove on exit.
pub fn main() -> ExitCode {
    if let Some(exit) = attach::run_attach_role().or_else(pod::run_pod_role) {
        return exit;
    }
    let served = server::serve();
    processes::end_all();
    if let Some(dir) = std::env::args_os().nth(1) {
        let _ = files::remove_tree(dir.as_ref());
    }
    match served {
        Err(error) if !transport::is_closed(&error) => {
            eprintln!("unirun guest: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
