//! What the runner and the guest say to each other. The runner speaks first, and each request
//! but `Interrupt`, `Tunnel` and `Sample` gets exactly one reply. Those three come at any time.

use super::wire::{Wire, wire_enum, wire_struct};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// A variable whose value a new shell runs once, silently, before its first command.
pub const STARTUP_VARIABLE: &str = "UNIRUN_SHELL_STARTUP";

/// Files travel in batches of about this many bytes, so that memory stays flat on both sides.
pub const BATCH_BYTES: usize = 1 << 20;
/// The name of every isolated sandbox, and the hosts file of one with no network.
pub const HOSTNAME: &str = "sandbox";
pub const HOSTS: &str = "127.0.0.1 localhost sandbox\n::1 localhost ip6-localhost\n";
/// A file of the node that every container of a pod can write, even a read-only one.
pub const TERMINATION_LOG: &str = "/dev/termination-log";
/// Names what the guest is to do in a pod.
pub const ROLE_VARIABLE: &str = "UNIRUN_POD_ROLE";
/// What an entrypoint is given to run once it has set up.
pub const IDLE_COMMAND: [&str; 2] = ["sleep", "infinity"];

wire_enum! {
    Request {
        /// The first request. Answered by `Ready`.
        Init { setup: Setup },
        /// Runs a program until it exits. Answered by `Ran`.
        Exec { exec: Exec },
        /// Starts a program and leaves it running. Answered by `Ran` once it has exited or reached
        /// `IDLE_COMMAND` and what it started has settled, or else at its timeout.
        Launch { exec: Exec },
        /// Runs a command in the lasting shell, which starts with `env`. Answered by `Ran`.
        Shell { command: String, env: Vec<(String, String)>, bounds: ExecLimits },
        /// Ends the running command as its timeout would.
        Interrupt,
        /// Answered by `File`, or by `Dir` with two levels of visible entries.
        Read { path: PathBuf, limit: u64 },
        Write { path: PathBuf, data: Vec<u8>, must_be_new: bool },
        Remove { path: PathBuf },
        /// As `Pack`, but only one entry of the folder, and all below it.
        PackEntry { root: PathBuf, name: PathBuf, limit: u64 },
        /// Starts sending a folder. Answered by `Batch`.
        Pack { root: PathBuf, limit: u64 },
        /// As `Pack`, but only the files and links of a listing, and the folders above them.
        PackOnly { root: PathBuf, limit: u64, listing: Vec<u8> },
        /// Remembers the state of a folder.
        Survey { root: PathBuf },
        /// Answered by `Changed`, with what differs from the survey.
        Changes,
        /// Answered by the next `Batch`.
        PackMore,
        /// Writes into a folder, which is first made empty if `fresh`.
        Unpack { root: PathBuf, fresh: bool, pieces: Vec<ArchiveChunk> },
        /// As `Unpack`, but what is written belongs to the guest's user.
        Install { root: PathBuf, fresh: bool, pieces: Vec<ArchiveChunk> },
        /// Makes a folder, unless there is one.
        EnsureDir { path: PathBuf },
        EndProcesses,
        /// Returns to the state after `Init`. Refused if any difference remains.
        Reset,
        /// Ends the shell and stops the processes that it leaves, until `Guard`.
        Freeze,
        /// Lets the processes go on, and watches whether they touch a folder's files, or
        /// change one of these decoys, which are gone again by the answer. With no process left,
        /// nothing is watched unless `always` is set.
        Guard { root: PathBuf, decoys: Vec<(PathBuf, Vec<u8>)>, always: bool },
        /// Lays the decoys once more. Answered by `Tampered`.
        CheckGuard,
        /// Listens on a loopback port, until `CloseTunnel` or `Reset`. Answered by `Listening`.
        OpenTunnel,
        CloseTunnel,
        Tunnel { traffic: Traffic },
        /// Causes a `Busy` if a process is computing. If no command is running, all processes are
        /// then suspended until the next request.
        Sample,
    }
}

wire_enum! {
    Reply {
        Done,
        Ready { facts: GuestInfo },
        Ran { output: Output },
        File { data: Vec<u8> },
        Dir { entries: Vec<PathBuf> },
        Batch { pieces: Vec<ArchiveChunk>, last: bool },
        Changed { replaced: Vec<u8>, written: Vec<u8> },
        Tampered { report: TamperReport },
        /// The request failed, and the guest is well.
        Refused { cause: Cause, message: String },
        Listening { port: u32 },
        /// Answers nothing.
        Tunnel { traffic: Traffic },
        /// See `Sample`. Answers nothing.
        Busy,
    }
}

wire_enum! {
    /// What happens to a connection to the tunnel's port.
    Traffic {
        Open { id: u32 },
        Data { id: u32, bytes: Vec<u8> },
        Close { id: u32 },
    }
}

wire_enum! {
    /// Why a request was refused, where the runner has to tell.
    #[derive(Copy)]
    Cause { Missing, Exists, TooLarge, Other }
}

wire_struct! {
    Setup {
        /// `name`, `uid` or either with `:group`; empty for the guest's own user.
        user: String,
        env: Vec<(String, String)>,
        /// Where commands start. It is made if it is missing.
        workspace: PathBuf,
        /// All that commands can write to, if the sandbox can be reset.
        places: Vec<Place>,
        /// Limits that the kernel does not enforce here, and the guest must.
        polled: PolledLimits,
    }
}

wire_struct! {
    /// A writable folder that a reset wipes.
    Place {
        path: PathBuf,
        /// Open to all users, like `/tmp`. Otherwise it belongs to the commands' user.
        shared: bool,
        /// What it holds after a wipe.
        seed: Vec<ArchiveChunk>,
    }
}

wire_struct! {
    PolledLimits {
        memory_bytes: Option<u64>,
        processes: Option<u64>,
        /// A folder, and how much may be written below it.
        storage: Option<(PathBuf, u64)>,
        /// The file that counts out-of-memory kills, if the sandbox shares the runner's cgroup.
        oom_counter: Option<PathBuf>,
    }
}

wire_struct! {
    /// How a pod's runtime started an image. It comes unasked, ahead of all else on the stream.
    Origin {
        /// The user and the group.
        ids: (u32, u32),
        env: Vec<(String, String)>,
        workdir: PathBuf,
        has_workspace: bool,
    }
}

wire_struct! {
    /// What happened to the grader's files and the reward files while they were watched.
    TamperReport {
        /// Proof that a process of the agent's interfered.
        evidence: Option<String>,
        /// An access that the task's own tests could also have asked for.
        suspicion: Option<String>,
        /// A reward file was written again, by an unknown process.
        reward_was_rewritten: bool,
        /// Watching made a non-blocking `open` fail. The next watch avoids that.
        broke_an_open: bool,
    }
}

wire_struct! {
    GuestInfo {
        home: PathBuf,
        has_shell: bool,
    }
}

wire_struct! {
    #[derive(Copy)]
    ExecLimits {
        timeout: Duration,
        /// How much of each stream is kept, half from its start and half from its end.
        output_bytes: u64,
    }
}

wire_struct! {
    Exec {
        argv: Vec<String>,
        /// The workspace if absent.
        cwd: Option<PathBuf>,
        /// As in `Setup`, whose user it is if absent.
        user: Option<String>,
        env: Vec<(String, String)>,
        stdin: Vec<u8>,
        bounds: ExecLimits,
        /// Sends standard output over a socket, which other processes can't open through `/proc`.
        private_stdout: bool,
    }
}

wire_struct! {
    Output {
        /// 128 plus the signal's number for a process that was killed.
        exit_code: i32,
        timed_out: bool,
        /// The shell ended, and the next command starts a new one.
        shell_ended: bool,
        /// The limit for which the guest killed something.
        limit_hit: Option<String>,
        stdout: Captured,
        stderr: Captured,
    }
}

wire_struct! {
    /// A stream's two ends, and how many bytes lay between them.
    Captured {
        head: Vec<u8>,
        dropped: u64,
        tail: Vec<u8>,
    }
}

wire_enum! {
    /// A step in writing a folder. Paths are relative to it.
    ArchiveChunk {
        Dir { path: PathBuf, mode: u32 },
        Link { path: PathBuf, target: PathBuf },
        /// Followed by `Data` pieces of `size` bytes in all. `modified` is in Unix seconds.
        File { path: PathBuf, mode: u32, size: u64, modified: Option<i64> },
        Data { bytes: Vec<u8> },
    }
}

/// A listing: each path, and a NUL after it.
pub fn join_paths<'a>(paths: impl Iterator<Item = &'a Path>) -> Vec<u8> {
    paths.flat_map(|path| path.as_os_str().as_bytes().iter().copied().chain([0])).collect()
}

pub fn split_paths(listing: &[u8]) -> impl Iterator<Item = &Path> {
    let paths = listing.split(|&byte| byte == 0).filter(|path| !path.is_empty());
    paths.map(|path| Path::new(OsStr::from_bytes(path)))
}

impl ArchiveChunk {
    /// About how much of a batch this takes.
    pub fn weight(&self) -> usize {
        const OVERHEAD: usize = 64;
        let length = |path: &PathBuf| path.as_os_str().len();
        OVERHEAD
            + match self {
                ArchiveChunk::Dir { path, .. } | ArchiveChunk::File { path, .. } => length(path),
                ArchiveChunk::Link { path, target } => length(path) + length(target),
                ArchiveChunk::Data { bytes } => bytes.len(),
            }
    }
}

impl Captured {
    /// The stream as text, with a note in place of what was dropped.
    pub fn text(&self) -> String {
        let gap = match self.dropped {
            0 => String::new(),
            count => format!("\n<response clipped> {count} bytes dropped\n"),
        };
        String::from_utf8_lossy(&[&self.head, gap.as_bytes(), &self.tail].concat()).into_owned()
    }
}
