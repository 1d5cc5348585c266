//! The messages between the runner and the guest.
//!
//! Each side's first frame is a [`Hello`], and the runner speaks first. Every later frame is a
//! [`RequestId`] followed by a [`Request`] or a [`Reply`]. A request gets exactly one reply, with
//! the same id, unless it is marked as a notification. Requests start in the order in which they
//! were sent, and may finish in any order.

use super::wire::{Wire, wire_enum, wire_struct};
use std::ffi::OsStr;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Increase this whenever the encoding or the meaning of a message changes.
pub const VERSION: u32 = 6;
const MAGIC: u32 = u32::from_le_bytes(*b"unir");

/// Directories that tools fill, and that people rarely want to read.
pub const GENERATED_DIRS: [&str; 5] = [".git", ".venv", "venv", "node_modules", ".pytest_cache"];

/// Chosen by the runner. All messages of one transfer or one process share an id.
pub type RequestId = u64;
/// The id of a message that belongs to no request.
pub const NO_REQUEST: RequestId = 0;

/// An environment variable whose value a new shell runs once, silently, before its first command.
pub const STARTUP_VARIABLE: &str = "UNIRUN_SHELL_STARTUP";

/// Files are transferred in batches of about this many bytes, which bounds memory on both sides.
pub const BATCH_BYTES: usize = 1 << 20;
/// How many bytes of a spawned process's stream may be sent and not yet acknowledged.
pub const WINDOW_BYTES: usize = 256 << 10;
/// The same for the bytes that a relayed connection carries into the sandbox.
pub const DOWNLOAD_WINDOW_BYTES: usize = 1 << 20;
/// The same for those that it carries out. They wait in the runner's memory, so it is smaller.
pub const UPLOAD_WINDOW_BYTES: usize = 256 << 10;
/// The most bytes of a connection in one message.
pub const DATA_BYTES: usize = 256 << 10;
/// The most connections that the guest relays at once, to its port and again to the network. Further
/// ones wait in the kernel's queue.
pub const MAX_CONNECTIONS: usize = 256;
/// Set in the id of a connection that `Connect` opened. The other bits are the request's id.
pub const OUTGOING: u64 = 1 << 63;
/// The destination of a client that uses the guest as an HTTP proxy. See `GuestInfo`.
pub const PROXY_DESTINATION: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0);
pub const DNS_PORT: u16 = 53;
/// The longest DNS query that is relayed.
pub const MAX_DNS_BYTES: usize = 1024;
/// The hostname of every isolated sandbox.
pub const HOSTNAME: &str = "sandbox";
/// The hosts file of a sandbox with no network.
pub const HOSTS: &str = "127.0.0.1 localhost sandbox\n::1 localhost ip6-localhost\n";
/// The name server of a sandbox whose connections the runner relays.
pub const NAME_SERVER: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
/// The address of such a sandbox. Resolvers ask for no IPv4 address unless the machine has one
/// besides 127.0.0.1.
pub const OWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 2);
/// The `/etc/resolv.conf` of an isolated sandbox. It names `NAME_SERVER`.
pub const RESOLV_CONF: &str = "nameserver 198.18.0.1\n";
/// A file on the node that every container of a pod can write, even a read-only one.
pub const TERMINATION_LOG: &str = "/dev/termination-log";
/// The environment variable that selects the guest's role in a pod.
pub const ROLE_VARIABLE: &str = "UNIRUN_POD_ROLE";
/// The command that an image's entrypoint is given to run after its setup.
pub const IDLE_COMMAND: [&str; 2] = ["sleep", "infinity"];

wire_struct! {
    /// The handshake. Its encoding must be the same in every version.
    Hello {
        magic: u32,
        version: u32,
    }
}

impl Hello {
    pub const CURRENT: Self = Self { magic: MAGIC, version: VERSION };

    /// The sender's protocol version, or `None` if the frame is not a handshake.
    pub fn version(&self) -> Option<u32> {
        (self.magic == MAGIC).then_some(self.version)
    }
}

wire_enum! {
    /// A message to the guest. The reply is `Done` unless another is named, or `Refused`.
    Request {
        /// The first request. The reply is `Ready`. With `relays_network`, the guest redirects all
        /// outgoing traffic to itself, and sends it to the runner as `Tunnel`.
        Init { setup: Setup, relays_network: bool },
        /// Runs a program until it exits. The reply is `Finished`.
        Exec { exec: Exec },
        /// Starts a program and leaves it running. The reply is `Finished`, once the program has
        /// exited or reached `IDLE_COMMAND` and its children are idle, or else at its timeout.
        /// Later requests wait until then.
        Launch { exec: Exec },
        /// Runs a command in the persistent shell, which starts with `env`. The reply is
        /// `Finished`. Refused while the shell is running another command.
        Shell { command: String, env: Vec<(String, String)>, limits: ExecLimits },
        /// Starts a process with streamed input and output. `Process` replies follow `Done`.
        Spawn { spec: ProcessSpec },
        /// Like `Spawn`, for an interactive shell on a new terminal. All output is `Stdout`. After
        /// `Cancel` its processes keep running, and their output is discarded.
        OpenTerminal { spec: TerminalSpec },
        /// Notification for the process that was spawned with this id.
        Process { control: ProcessControl },
        /// Notification that ends whatever has this id. A command is stopped as at its timeout, and
        /// later requests wait until it has replied. A process is killed, and a transfer dropped.
        Cancel,
        /// The reply is `File`, or `Dir` with two levels of visible entries.
        Read { path: PathBuf, limit: u64 },
        Write { path: PathBuf, data: Vec<u8>, must_be_new: bool },
        Remove { path: PathBuf },
        /// Creates a directory unless it exists.
        EnsureDir { path: PathBuf },
        /// Starts a download. The reply is the first `Batch`.
        Download { selection: Selection },
        /// The reply is the next `Batch` of the download with this id.
        NextBatch,
        /// Writes one batch of the upload with this id.
        Upload { destination: Destination, chunks: Vec<ArchiveChunk> },
        /// Records the state of a directory.
        /// A passive baseline changes no permissions, leaves out [`GENERATED_DIRS`], and has a much
        /// lower size limit.
        RecordBaseline { root: PathBuf, is_passive: bool },
        /// The reply is `Changed`, with the differences from the baseline.
        Changes,
        /// Kills every process.
        KillProcesses,
        /// Restores the state after `Init`. Refused if any difference remains.
        Reset,
        /// Kills the shell, and that of each idle terminal. Suspends all other processes until
        /// `WatchFiles`.
        Freeze,
        /// Resumes the processes, and watches whether they access the files below `root` or modify
        /// a canary file. The canary files are removed before the reply. If no process is left,
        /// nothing is watched unless `always` is set.
        WatchFiles { root: PathBuf, canary_files: Vec<(PathBuf, Vec<u8>)>, always: bool },
        /// Ends the watch, and checks the canary files once more. The reply is `Tampered`.
        FinishWatch,
        /// Listens on a loopback port until `CloseTunnel` or `Reset`. The reply is `Listening`.
        OpenTunnel,
        CloseTunnel,
        /// Notification with traffic for the sandbox.
        Tunnel { traffic: TunnelEvent },
        /// Notification that causes a `Busy` if a process is using the CPU or the disk. If no
        /// command is running, all processes are then suspended until the next request other than
        /// `Sample`, `Tunnel` and `ProcessControl::OutputRead`.
        Sample,
        /// Notification whose only effect is to end a suspension that `Sample` caused.
        Resume,
        /// Takes the processes that are running now for services, until `Reset`. `WatchFiles` lets
        /// them read the watched files. The reply is `Services`.
        MarkServices,
        /// Makes this the sandbox's user for all later requests, and ends the shell.
        SwitchUser { user: String },
        /// Kills every process except the services and their descendants.
        KillAllButServices,
        /// Reads or edits files as the guest's own user, for an image build or a fork.
        Tree { request: TreeRequest },
        /// Kills every process, for a fork. The next shell continues the last one. The reply is
        /// `Saved`.
        Save,
        /// Makes the next shell continue that of another sandbox.
        RestoreShell { shell: ShellState },
        /// The reply is `Baseline`. See `SavedBaseline`.
        SaveBaseline { shares_files: bool },
        RestoreBaseline { saved: SavedBaseline },
        /// Starts to copy the writable directories outside the root, and `more_dirs`. Refused if one
        /// holds more than `limit` bytes. The reply is the first `Edits`.
        CopyDirs { more_dirs: Vec<PathBuf>, limit: u64 },
        /// The reply is the next `Edits` of the copy with this id.
        NextEdits,
        /// Opens a TCP connection from the sandbox. Its `Tunnel` traffic follows `Done`.
        Connect { address: SocketAddr },
    }
}

wire_enum! {
    /// A message to the runner.
    Reply {
        Done,
        Ready { info: GuestInfo },
        Finished { output: Output },
        File { data: Vec<u8> },
        Dir { entries: Vec<PathBuf> },
        Batch { chunks: Vec<ArchiveChunk>, last: bool },
        Changed { replaced: Vec<u8>, written: Vec<u8> },
        Tampered { report: TamperReport },
        /// The request failed, and the guest is still usable.
        Refused { cause: Cause, message: String },
        Listening { port: u32 },
        /// Notification with traffic from the sandbox.
        Tunnel { traffic: TunnelEvent },
        /// Notification that a `Sample` found a busy process.
        Busy,
        /// Notification from the process that was spawned with this id.
        Process { event: ProcessEvent },
        Statuses { statuses: Vec<FileStatus> },
        Services { exist: bool },
        Saved { shell: ShellState, root: RootState },
        Baseline { saved: SavedBaseline },
        Edits { edits: Vec<(PathBuf, FileEdit)>, last: bool },
    }
}

wire_struct! {
    /// A process to start with streamed input and output.
    ProcessSpec {
        /// The program and its arguments.
        argv: Vec<String>,
        /// Defaults to the workspace.
        cwd: Option<PathBuf>,
        /// In the format of `Setup::user`, which is the default.
        user: Option<String>,
        /// Environment variables, which override the sandbox's.
        env: Vec<(String, String)>,
    }
}

wire_struct! {
    /// A terminal, and the shell to start on it.
    TerminalSpec {
        rows: u32,
        columns: u32,
        is_login: bool,
        /// Environment variables, which override the sandbox's.
        env: Vec<(String, String)>,
    }
}

wire_enum! {
    #[derive(Copy)]
    OutputStream { Stdout, Stderr }
}

wire_enum! {
    /// What the runner tells a spawned process.
    ProcessControl {
        Input { bytes: Vec<u8> },
        /// Closes standard input once all `Input` is written.
        CloseInput,
        /// Acknowledges `Output`, so that the guest may send as much again.
        OutputRead { stream: OutputStream, count: u32 },
        Kill,
    }
}

wire_enum! {
    /// What the guest reports of a spawned process.
    ProcessEvent {
        Output { stream: OutputStream, bytes: Vec<u8> },
        OutputClosed { stream: OutputStream },
        /// Acknowledges `Input`, so that the runner may send as much again.
        InputWritten { count: u32 },
        /// Standard input accepts no more bytes.
        InputClosed,
        /// Output may still follow.
        Exited { exit_code: i32 },
    }
}

wire_struct! {
    /// What to download.
    Selection {
        /// The directory that the paths in the download are relative to.
        root: PathBuf,
        /// Which of its entries to include.
        filter: PathFilter,
        /// The download is refused if it would be larger, in bytes.
        limit: u64,
    }
}

wire_enum! {
    /// Which paths below a root are downloaded.
    #[derive(Default)]
    PathFilter {
        #[default]
        All,
        /// One entry of the root, and everything below it.
        Entry { name: PathBuf },
        /// The files and links in a listing, and their parent directories.
        Listed { listing: Vec<u8> },
    }
}

impl Selection {
    /// The contents of a directory.
    pub fn dir(root: impl AsRef<Path>, limit: u64) -> Self {
        Self { root: root.as_ref().into(), filter: PathFilter::All, limit }
    }

    /// One file or directory, under its own name.
    pub fn entry(path: impl AsRef<Path>, limit: u64) -> Self {
        let path = path.as_ref();
        let name = path.file_name().unwrap_or_default().into();
        Self {
            filter: PathFilter::Entry { name },
            ..Self::dir(path.parent().unwrap_or(path), limit)
        }
    }

    /// The files and links below `root` that a listing from [`join_paths`] names.
    pub fn listed(root: impl AsRef<Path>, listing: Vec<u8>, limit: u64) -> Self {
        Self { filter: PathFilter::Listed { listing }, ..Self::dir(root, limit) }
    }
}

wire_struct! {
    /// Where and how to write an upload.
    Destination {
        /// The directory to write to.
        root: PathBuf,
        /// Whether the directory is emptied first.
        clear: bool,
        /// Whether the files belong to the guest's user, and not to the agent's.
        owned_by_guest: bool,
    }
}

impl Destination {
    /// Writes over the contents of `root`. The files belong to the sandbox's user.
    pub fn dir(root: impl AsRef<Path>) -> Self {
        Self { root: root.as_ref().into(), clear: false, owned_by_guest: false }
    }

    /// First replaces whatever is at the root with an empty directory.
    pub fn cleared(self) -> Self {
        Self { clear: true, ..self }
    }

    /// Gives the files to the guest's user, so that an agent that is not root can't change them.
    pub fn protected(self) -> Self {
        Self { owned_by_guest: true, ..self }
    }
}

wire_enum! {
    /// Traffic that the guest relays.
    TunnelEvent {
        /// From the guest only. With no `destination`, the client connected to the tunnel's port.
        Open { id: u64, destination: Option<SocketAddrV4> },
        Connection { id: u64, event: ConnectionEvent },
        /// A DNS query over UDP, or the response to one.
        Dns { client: SocketAddrV4, message: Vec<u8> },
    }
}

wire_enum! {
    /// What one end of a relayed connection tells the other.
    ConnectionEvent {
        Data { bytes: Vec<u8> },
        /// Acknowledges `Data`, so that the other end may send as much again.
        Ack { count: u32 },
        /// This end sends no more, and still reads.
        Finish,
        /// This end sends no more and reads no more. What it has sent is still delivered.
        Close,
        /// The connection has failed.
        Reset,
    }
}

wire_enum! {
    /// Why a request was refused, for the cases that the runner distinguishes.
    #[derive(Copy)]
    Cause {
        /// The file or program does not exist.
        Missing,
        /// The file already exists.
        Exists,
        /// A size limit was exceeded.
        TooLarge,
        /// Any other cause, which only the message names.
        Other,
    }
}

wire_struct! {
    /// How the guest sets up the sandbox.
    Setup {
        /// `name`, `uid` or either with `:group`; empty for the guest's own user.
        user: String,
        env: Vec<(String, String)>,
        /// The directory in which commands start. It is created if it is missing.
        workspace: PathBuf,
        /// Every directory that commands can write to. Empty if the sandbox can't be reset.
        places: Vec<WritableDir>,
        /// Limits that the kernel does not enforce here, and the guest must.
        polled: PolledLimits,
        /// Present if the root is a fork's. The guest then leaves its files as they are.
        inherited: Option<RootState>,
        /// Whether the guest must install its own seccomp filter. It then has `CAP_SYS_ADMIN`.
        needs_filter: bool,
    }
}

wire_struct! {
    /// What a snapshot of a writable root leaves out, or an agent may have changed in it.
    RootState {
        accounts: Accounts,
        shell_program: Option<PathBuf>,
        storage: Option<StorageUse>,
        /// The user and the group of `/`.
        owner: (u32, u32),
        mode: u32,
        /// Files that a container runtime provides, with their contents.
        runtime_files: Vec<(PathBuf, Vec<u8>)>,
    }
}

wire_struct! {
    /// The contents of `/etc/passwd` and `/etc/group`.
    Accounts {
        users: Vec<u8>,
        groups: Vec<u8>,
    }
}

wire_struct! {
    /// How much of its storage limit a sandbox has used.
    StorageUse {
        /// Files changed from this time on count, in seconds and nanoseconds.
        since: (i64, i64),
        /// Their size at the last scan.
        written: u64,
        /// The least that the whole disk has held since that scan.
        disk_low_mark: u64,
    }
}

wire_struct! {
    /// How the next shell starts.
    ShellState {
        /// Defaults to the workspace.
        cwd: Option<PathBuf>,
        /// Defines all of its variables and functions. Without it, the shell starts as usual.
        script: Option<Vec<u8>>,
    }
}

wire_enum! {
    /// A baseline, on its way to a fork.
    SavedBaseline {
        /// For a fork that shares its parent's files: each path and its stamp.
        Stamps { root: PathBuf, stamps: Vec<u8> },
        /// For a fork that has copies: what had changed, as in `Changed`. It must be restored before
        /// any command runs.
        Changes { root: PathBuf, replaced: Vec<u8>, written: Vec<u8> },
    }
}

wire_struct! {
    /// A writable directory that a reset wipes.
    WritableDir {
        path: PathBuf,
        /// Writable by all users, like `/tmp`. Otherwise it belongs to the commands' user.
        shared: bool,
        /// The contents after a wipe.
        seed: Vec<ArchiveChunk>,
    }
}

wire_struct! {
    PolledLimits {
        memory_bytes: Option<u64>,
        processes: Option<u64>,
        /// A directory, and how many bytes may be written below it.
        storage: Option<(PathBuf, u64)>,
        /// The file that counts out-of-memory kills, if the sandbox shares the runner's cgroup.
        oom_counter: Option<PathBuf>,
    }
}

wire_struct! {
    /// The image's defaults, as a pod's runtime applied them. The relay sends this before `Hello`.
    ImageDefaults {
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
        /// An access that the task's own tests could also have caused.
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
        has_pty_device: bool,
        /// Why the network's traffic can't be redirected. Commands then get proxy variables.
        redirect_failure: Option<String>,
    }
}

wire_struct! {
    /// The limits of one command.
    #[derive(Copy)]
    ExecLimits {
        /// After this, the command and all that it started are killed.
        timeout: Duration,
        /// How many bytes of each stream are kept, half from its start and half from its end.
        output_bytes: u64,
    }
}

wire_struct! {
    /// A program to run to completion.
    Exec {
        /// The program and its arguments.
        argv: Vec<String>,
        /// Defaults to the workspace.
        cwd: Option<PathBuf>,
        /// In the format of `Setup::user`, which is the default.
        user: Option<String>,
        /// Environment variables, which override the sandbox's.
        env: Vec<(String, String)>,
        /// All of its standard input.
        stdin: Vec<u8>,
        /// Its timeout, and how much output is kept.
        bounds: ExecLimits,
        /// Sends standard output over a socket, which other processes can't open through `/proc`.
        private_stdout: bool,
    }
}

wire_struct! {
    /// The result of a command.
    Output {
        /// 128 plus the signal's number for a process that was killed.
        exit_code: i32,
        /// Whether the command was stopped at its timeout.
        timed_out: bool,
        /// The shell ended, and the next command starts a new one.
        shell_ended: bool,
        /// The limit that made the guest kill a process.
        limit_hit: Option<String>,
        /// Its standard output.
        stdout: CapturedOutput,
        /// Its standard error.
        stderr: CapturedOutput,
    }
}

wire_struct! {
    /// The start and the end of a stream, and the number of bytes dropped between them.
    CapturedOutput {
        /// The start of the stream.
        head: Vec<u8>,
        /// How many bytes were left out after `head`.
        dropped: u64,
        /// The end of the stream.
        tail: Vec<u8>,
    }
}

wire_enum! {
    /// Part of a directory's contents. Paths are relative to the directory.
    ArchiveChunk {
        Dir { path: PathBuf, mode: u32 },
        Link { path: PathBuf, target: PathBuf },
        /// Followed by `Data` chunks of `size` bytes in total. `modified` is in Unix seconds.
        File { path: PathBuf, mode: u32, size: u64, modified: Option<i64> },
        Data { bytes: Vec<u8> },
    }
}

wire_enum! {
    /// A file operation of an image build or a fork.
    TreeRequest {
        /// The reply is `Statuses`, with one entry. A link is not followed.
        Status { path: PathBuf },
        /// The reply is `Statuses`, with some of the entries after the first `skip`. It is empty
        /// once none are left.
        List { dir: PathBuf, skip: u64 },
        /// The reply is `File`, with up to `BATCH_BYTES` of the content.
        ReadAt { path: PathBuf, offset: u64 },
        /// Applies the edits in order, until one fails.
        Edit { edits: Vec<(PathBuf, FileEdit)> },
    }
}

wire_struct! {
    /// The metadata of a directory entry.
    FileStatus {
        name: PathBuf,
        /// The type and the permissions, as in `st_mode`.
        mode: u32,
        /// The user and the group.
        owner: (u32, u32),
        /// The time since 1970.
        modified: Duration,
        size: u64,
        link_target: PathBuf,
        /// The device and the inode, if the file has several hard links.
        inode: Option<(u64, u64)>,
    }
}

wire_enum! {
    /// A change to one path. A new file or link replaces a file or link, but not a directory.
    FileEdit {
        /// Keeps an existing directory. Unless it `replaces` other files, it also accepts a link to
        /// a directory.
        MakeDir { replaces: bool },
        MakeParents,
        CreateFile { bytes: Vec<u8> },
        Append { bytes: Vec<u8> },
        Symlink { target: PathBuf },
        HardLink { original: PathBuf },
        /// A link only gets the owner.
        SetMetadata { owner: (u32, u32), mode: u32, modified: Duration },
        /// Removes whatever is there, with its contents.
        Remove,
        /// Leaves an empty directory, which may be a mount point.
        MakeEmpty,
        MakePipe { mode: u32 },
    }
}

/// Builds a listing, in which each path is followed by a NUL.
pub fn join_paths<'a>(paths: impl Iterator<Item = &'a Path>) -> Vec<u8> {
    paths.flat_map(|path| path.as_os_str().as_bytes().iter().copied().chain([0])).collect()
}

/// The paths in a listing.
pub fn split_paths(listing: &[u8]) -> impl Iterator<Item = &Path> {
    let paths = listing.split(|&byte| byte == 0).filter(|path| !path.is_empty());
    paths.map(|path| Path::new(OsStr::from_bytes(path)))
}

impl Request {
    /// How long the request's command may run, or zero if it has none.
    pub fn command_timeout(&self) -> Duration {
        match self {
            Self::Exec { exec } | Self::Launch { exec } => exec.bounds.timeout,
            Self::Shell { limits, .. } => limits.timeout,
            _ => Duration::ZERO,
        }
    }
}

impl ArchiveChunk {
    /// Roughly how many bytes of a batch this chunk takes.
    pub fn estimated_bytes(&self) -> usize {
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

impl CapturedOutput {
    /// The stream as text, with a note in place of what was dropped.
    pub fn text(&self) -> String {
        let gap = match self.dropped {
            0 => String::new(),
            count => format!("\n<response clipped> {count} bytes dropped\n"),
        };
        String::from_utf8_lossy(&[&self.head, gap.as_bytes(), &self.tail].concat()).into_owned()
    }
}
