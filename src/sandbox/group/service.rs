//! Runs a member's process, restarts it if its plan says so, and keeps the end of its output.

use super::plan::Restart;
use crate::guest::protocol::{ProcessSpec, Request};
use crate::sandbox::channel::Channel;
use crate::sandbox::error::Result;
use crate::sandbox::process::{Process, ProcessOutput};
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::io::AsyncReadExt;
use tokio::sync::watch;

const MAX_LOG_BYTES: usize = 256 << 10;
const FIRST_RESTART_DELAY: Duration = Duration::from_millis(100);
const MAX_RESTART_DELAY: Duration = Duration::from_secs(5);
/// A service that has exited this often without ever being ready is given up.
const MAX_FAILED_STARTS: u32 = 10;

#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub enum Phase {
    /// For its dependencies.
    #[default]
    Waiting,
    /// Its files are being copied.
    Preparing,
    Starting,
    Ready,
    /// With this code, and it will not be restarted.
    Exited(i32),
    /// Its sandbox is gone.
    Lost,
}

/// The state of the service in one sandbox.
#[derive(Default)]
pub struct Service {
    phase: watch::Sender<Phase>,
    /// When the process that is running now started.
    running_since: Mutex<Option<Instant>>,
    log: Mutex<VecDeque<u8>>,
}

/// What a service runs.
pub(super) struct Program {
    pub channel: Channel,
    pub spec: ProcessSpec,
    pub restart: Restart,
    pub keeps_stdin_open: bool,
    /// All processes of the sandbox end with this one, as those of a container do.
    pub is_first_process: bool,
}

impl Service {
    pub(super) fn phase(&self) -> Phase {
        *self.phase.borrow()
    }

    /// Moves to a later phase, unless the service has ended.
    pub(super) fn advance(&self, next: Phase) {
        self.phase.send_modify(|phase| {
            if !matches!(phase, Phase::Exited(_) | Phase::Lost) {
                *phase = next;
            }
        });
    }

    pub(super) async fn wait_for(&self, is_wanted: impl FnMut(&Phase) -> bool) -> Phase {
        *self.phase.subscribe().wait_for(is_wanted).await.expect("the sender is alive")
    }

    /// How long the process has run without a restart.
    pub(super) fn uptime(&self) -> Duration {
        self.running_since.lock().unwrap().map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// The end of what the process has printed, on both streams.
    pub(super) fn log(&self) -> Vec<u8> {
        self.log.lock().unwrap().clone().into()
    }

    /// Starts the program, and supervises it for as long as the sandbox lives.
    pub(super) async fn start(self: &Arc<Self>, program: Program) -> Result<()> {
        let process = program.spawn().await?;
        self.advance(Phase::Starting);
        let service = self.clone();
        tokio::spawn(async move {
            let ended = service.supervise(&program, process).await;
            service.advance(ended.map_or(Phase::Lost, Phase::Exited));
        });
        Ok(())
    }

    /// Returns the last exit code.
    async fn supervise(&self, program: &Program, mut process: Process) -> Result<i32> {
        let mut restarts = 0;
        let mut delay = FIRST_RESTART_DELAY;
        loop {
            let started = Instant::now();
            *self.running_since.lock().unwrap() = Some(started);
            let exit_code = self.run_to_end(program, process).await?;
            let is_wanted = match program.restart {
                Restart::Never => false,
                Restart::OnFailure { at_most } => exit_code != 0 && restarts < at_most,
                Restart::Always => true,
            };
            if !is_wanted || (self.phase() != Phase::Ready && restarts >= MAX_FAILED_STARTS) {
                return Ok(exit_code);
            }
            if started.elapsed() > MAX_RESTART_DELAY {
                delay = FIRST_RESTART_DELAY;
            }
            tokio::time::sleep(delay).await;
            delay = MAX_RESTART_DELAY.min(2 * delay);
            restarts = restarts.saturating_add(1);
            match crate::sandbox::unless_refused(program.spawn().await)? {
                Some(next) => process = next,
                None => return Ok(exit_code),
            }
        }
    }

    async fn run_to_end(&self, program: &Program, mut process: Process) -> Result<i32> {
        if !program.keeps_stdin_open {
            process.stdin = None;
        }
        let (stdout, stderr) = (process.stdout.take(), process.stderr.take());
        let wait = async {
            let exit_code = process.wait().await?;
            *self.running_since.lock().unwrap() = None;
            if program.is_first_process {
                let mut call = program.channel.begin_call();
                call.send(Request::KillProcesses).await?;
                call.finish();
            }
            Ok(exit_code)
        };
        tokio::join!(wait, self.record(stdout), self.record(stderr)).0
    }

    async fn record(&self, output: Option<ProcessOutput>) {
        let Some(mut output) = output else { return };
        let mut buffer = vec![0; 8 << 10];
        while let Ok(count @ 1..) = output.read(&mut buffer).await {
            let mut log = self.log.lock().unwrap();
            let excess = (log.len() + count).saturating_sub(MAX_LOG_BYTES);
            log.drain(..excess);
            log.extend(&buffer[..count]);
        }
    }
}

impl Program {
    async fn spawn(&self) -> Result<Process> {
        Process::spawn(&self.channel, Request::Spawn { spec: self.spec.clone() }).await
    }
}
