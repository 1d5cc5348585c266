//! Pseudoterminals.

use super::{F_SETFL, c, checked};
use super::{O_NOCTTY, O_NONBLOCK, TIOCGPTN, TIOCSCTTY, TIOCSPTLCK, TIOCSWINSZ, WindowSize};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

pub const PTY_DEVICE: &str = "/dev/ptmx";

/// Returns a new terminal's master and slave.
pub fn open_pty(rows: u16, columns: u16) -> io::Result<(File, File)> {
    // An agent that is root can put a file here on which a plain `open` would block.
    let open = |path: &str| {
        File::options().read(true).write(true).custom_flags(O_NOCTTY | O_NONBLOCK).open(path)
    };
    let master = open(PTY_DEVICE)?;
    let size: WindowSize = [rows, columns, 0, 0];
    let (unlocked, mut number) = (0i32, 0u32);
    // SAFETY: each argument has the type that its request reads or writes.
    unsafe {
        checked(c::ioctl(master.as_raw_fd(), TIOCSPTLCK, &raw const unlocked))?;
        checked(c::ioctl(master.as_raw_fd(), TIOCGPTN, &raw mut number))?;
        checked(c::ioctl(master.as_raw_fd(), TIOCSWINSZ, size.as_ptr()))?;
    }
    let slave = open(&format!("/dev/pts/{number}"))?;
    // SAFETY: the command takes an integer.
    checked(unsafe { c::fcntl(slave.as_raw_fd(), F_SETFL, 0) })?;
    Ok((master, slave))
}

/// Runs between fork and exec. Starts a session whose controlling terminal is standard input.
pub fn take_controlling_terminal() -> io::Result<()> {
    checked(c::setsid())?;
    // SAFETY: the request takes an integer.
    checked(unsafe { c::ioctl(0, TIOCSCTTY, 0) }).map(drop)
}
