//! `unirun clean`, and the janitor process that runs it when a runner is killed.

use super::{Exit, terminal};
use crate::base::text;
use crate::config::Registries;
use crate::results::{Event, Listener};
use crate::sandbox::{Host, Providers};
use anyhow::Result;
use clap::Args;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

/// Remove the sandboxes left behind by unirun processes that have exited
#[derive(Args)]
#[command(after_help = "Example:\n  unirun clean")]
pub struct CleanArgs {
    /// Wait for standard input to close before cleaning up
    #[arg(long, hide = true)]
    after_runner: bool,
}

pub async fn clean(args: CleanArgs, registries: Registries) -> Result<Exit> {
    if args.after_runner {
        let _ = io::stdin().read(&mut [0]);
    }
    let mut providers = Providers::new(registries.providers.clone(), Host::default());
    // A cluster removes a run's pods itself, and the run may not have used one at all.
    let is_local = |name: &str| registries.providers.get(name).is_ok_and(|entry| !entry.is_remote);
    providers.open_all(|name| !args.after_runner || is_local(name)).await;
    let mut removed = providers.remove_orphans().await?;
    if args.after_runner {
        // The daemon may still be creating containers that the runner requested.
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let more = providers.remove_orphans().await?;
            if more == 0 {
                break;
            }
            removed += more;
        }
    }
    terminal::print(&format!("Removed {}", text::pluralize(removed, "container")));
    Ok(Exit::Success)
}

/// A child process that removes orphaned sandboxes if the runner dies.
///
/// A running sandbox exits when its stream closes, but one that was created and not yet started has
/// no guest to notice that.
#[derive(Default)]
pub struct Janitor(Option<Child>);

impl Janitor {
    pub fn start() -> Self {
        // `/proc/self/exe` stays valid even if the binary has been replaced.
        let program = if cfg!(target_os = "linux") {
            "/proc/self/exe".into()
        } else {
            std::env::current_exe().unwrap_or_default()
        };
        let mut command = Command::new(program);
        command.arg0("unirun").args(["clean", "--after-runner"]).process_group(0);
        Self(command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok())
    }
}

impl Listener for Janitor {
    fn on_event(&mut self, event: &Event<'_>) -> io::Result<()> {
        if let Event::Planned { needs_janitor: true, .. } = event {
            *self = Self::start();
        }
        Ok(())
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        if let Some(janitor) = &mut self.0
            && !std::thread::panicking()
        {
            let _ = janitor.kill().and_then(|()| janitor.wait());
        }
    }
}
