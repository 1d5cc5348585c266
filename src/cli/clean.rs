//! `unirun clean`, and the janitor that runs it when a runner is killed.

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

/// Remove the sandboxes that dead unirun runs left, and nothing else
#[derive(Args)]
#[command(after_help = "Example:\n  unirun clean")]
pub struct CleanArgs {
    /// First wait for standard input to close
    #[arg(long, hide = true)]
    after_runner: bool,
}

pub async fn clean(args: CleanArgs, registries: Registries) -> Result<Exit> {
    if args.after_runner {
        let _ = io::stdin().read(&mut [0]);
    }
    let mut providers = Providers::new(registries.providers.clone(), Host::default());
    // A cluster is its own janitor, and may have had no part in the run.
    let is_local = |name: &str| registries.providers.get(name).is_ok_and(|entry| !entry.is_remote);
    providers.open_all(|name| !args.after_runner || is_local(name)).await;
    let mut removed = providers.remove_orphans().await?;
    // The daemon may still be making what the runner had asked for.
    let mut is_settled = !args.after_runner;
    while !is_settled {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let more = providers.remove_orphans().await?;
        (removed, is_settled) = (removed + more, more == 0);
    }
    terminal::print(&format!("Removed {}", text::pluralize(removed, "container")));
    Ok(Exit::Success)
}

/// A running sandbox ends with its stream. One that is made but not yet started has no guest to
/// notice, so a second process waits to remove those, should the runner die.
#[derive(Default)]
pub struct Janitor(Option<Child>);

impl Janitor {
    pub fn start() -> Self {
        // Linux's name for it holds even once the file has been replaced.
        let mut command = Command::new(match cfg!(target_os = "linux") {
            true => "/proc/self/exe".into(),
            false => std::env::current_exe().unwrap_or_default(),
        });
        command.arg0("unirun").args(["clean", "--after-runner"]).process_group(0);
        Self(command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok())
    }
}

impl Listener for Janitor {
    fn on_event(&mut self, event: &Event<'_>) -> io::Result<()> {
        if let Event::Planned { can_leave_orphans: true, .. } = event {
            *self = Self::start();
        }
        Ok(())
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        if let Some(janitor) = self.0.as_mut().filter(|_| !std::thread::panicking()) {
            let _ = janitor.kill().and_then(|()| janitor.wait());
        }
    }
}
