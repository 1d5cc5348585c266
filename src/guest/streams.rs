//! Streams a spawned process's input and output, with flow control in both directions.

use super::jobs::{InputPipe, OutputPipe, READ_BYTES};
use super::protocol::{OutputStream, ProcessEvent, Reply, RequestId, WINDOW_BYTES};
use super::transport::Transport;

/// In the order of `Job::outputs`.
const OUTPUTS: [OutputStream; 2] = [OutputStream::Stdout, OutputStream::Stderr];

/// What the runner has been told of one process.
pub struct Streams {
    pub id: RequestId,
    /// How many more bytes of each output may be sent. At zero the pipe is not read, so the process
    /// blocks once the pipe is full.
    credit: [usize; 2],
    unacknowledged_input: usize,
    reported_input_closed: bool,
    reported_exit: bool,
}

impl Streams {
    pub fn new(id: RequestId) -> Self {
        Self {
            id,
            credit: [WINDOW_BYTES; 2],
            unacknowledged_input: 0,
            reported_input_closed: false,
            reported_exit: false,
        }
    }

    pub fn has_credit(&self, index: usize) -> bool {
        self.credit[index] > 0
    }

    pub fn add_credit(&mut self, stream: OutputStream, count: u32) {
        self.credit[stream as usize] += count as usize;
    }

    pub fn write_input(&mut self, stdin: &mut InputPipe, bytes: Vec<u8>) {
        if stdin.is_open() {
            self.unacknowledged_input += bytes.len();
            stdin.send(bytes);
        }
    }

    /// Sends what the pipe holds, up to its credit, which must not be zero.
    pub fn forward_output(&mut self, index: usize, pipe: &mut OutputPipe, to: &mut Transport) {
        let stream = OUTPUTS[index];
        let mut buffer = [0; READ_BYTES];
        let count = pipe.read(&mut buffer[..self.credit[index].min(READ_BYTES)]);
        if count > 0 {
            self.credit[index] -= count;
            self.send(ProcessEvent::Output { stream, bytes: buffer[..count].into() }, to);
        } else if !pipe.is_open() {
            self.send(ProcessEvent::OutputClosed { stream }, to);
        }
    }

    /// Reports the input that was written and the process's exit, each only once.
    pub fn report(&mut self, stdin: &InputPipe, exit_code: Option<i32>, to: &mut Transport) {
        let written = self.unacknowledged_input - stdin.unwritten();
        if written > 0 {
            self.unacknowledged_input -= written;
            self.send(ProcessEvent::InputWritten { count: written as u32 }, to);
        }
        if !stdin.is_open() && !self.reported_input_closed {
            self.reported_input_closed = true;
            self.send(ProcessEvent::InputClosed, to);
        }
        if let Some(exit_code) = exit_code
            && !self.reported_exit
        {
            self.reported_exit = true;
            self.send(ProcessEvent::Exited { exit_code }, to);
        }
    }

    /// Ends all three streams, whatever is left in them.
    pub fn close(self, to: &mut Transport) {
        self.send(ProcessEvent::InputClosed, to);
        for stream in OUTPUTS {
            self.send(ProcessEvent::OutputClosed { stream }, to);
        }
    }

    fn send(&self, event: ProcessEvent, to: &mut Transport) {
        to.send(self.id, Reply::Process { event });
    }
}
