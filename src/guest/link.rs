//! The guest's end of the stream: frames on standard input and output.

use super::protocol::{Reply, Request};
use super::wire;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd, RawFd};

/// Unbuffered, so that polling the descriptor tells whether a request waits.
pub struct Link {
    input: File,
    output: File,
}

impl Link {
    pub fn open() -> io::Result<Self> {
        Ok(Self {
            input: io::stdin().as_fd().try_clone_to_owned()?.into(),
            output: io::stdout().as_fd().try_clone_to_owned()?.into(),
        })
    }

    pub fn input_fd(&self) -> RawFd {
        self.input.as_raw_fd()
    }

    pub fn receive(&mut self) -> io::Result<Request> {
        let malformed = || io::Error::other("a malformed request arrived");
        let mut length = [0; 4];
        self.input.read_exact(&mut length)?;
        let length = u32::from_le_bytes(length) as usize;
        if length > wire::MAX_FRAME {
            return Err(malformed());
        }
        let mut body = vec![0; length];
        self.input.read_exact(&mut body)?;
        wire::decode(&body).ok_or_else(malformed)
    }

    pub fn send(&mut self, reply: &Reply) -> io::Result<()> {
        self.output.write_all(&wire::encode(reply))
    }
}

/// Whether the error only says that the runner has gone.
pub fn is_closed(error: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(error.kind(), UnexpectedEof | BrokenPipe | ConnectionReset)
}
