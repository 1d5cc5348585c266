//! The guest's end of the stream: frames on standard input and output.

use super::protocol::{Hello, Reply, Request, RequestId};
use super::wire::{self, Wire};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd, RawFd};

/// Unbuffered, so that polling the descriptor shows whether a request is waiting.
pub struct Transport {
    input: File,
    output: File,
}

impl Transport {
    pub fn open() -> io::Result<Self> {
        Ok(Self {
            input: io::stdin().as_fd().try_clone_to_owned()?.into(),
            output: io::stdout().as_fd().try_clone_to_owned()?.into(),
        })
    }

    pub fn input_fd(&self) -> RawFd {
        self.input.as_raw_fd()
    }

    /// Exchanges protocol versions, and fails if they differ.
    pub fn handshake(&mut self) -> io::Result<()> {
        let hello: Hello = self.read_frame()?;
        self.output.write_all(&wire::encode(&Hello::CURRENT))?;
        if hello == Hello::CURRENT {
            return Ok(());
        }
        // The runner reports the mismatch. Exiting before it has read our version could lose that.
        io::copy(&mut self.input, &mut io::sink())?;
        Err(ErrorKind::UnexpectedEof.into())
    }

    pub fn receive(&mut self) -> io::Result<(RequestId, Request)> {
        self.read_frame()
    }

    fn read_frame<T: Wire>(&mut self) -> io::Result<T> {
        let malformed = || io::Error::other("the runner sent a malformed request");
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

    /// Errors are ignored, because the next `receive` reports a broken stream.
    pub fn send(&mut self, id: RequestId, reply: Reply) {
        let _ = self.output.write_all(&wire::encode(&(id, reply)));
    }
}

/// Whether the error only means that the runner closed the stream.
pub fn is_closed(error: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(error.kind(), UnexpectedEof | BrokenPipe | ConnectionReset)
}
