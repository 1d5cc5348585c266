//! The command line.

mod clean;
mod compare;
mod completions;
mod doctor;
mod export;
mod hold;
#[cfg(target_os = "linux")]
mod images;
mod init;
mod inspect;
mod install_agent;
mod prepare;
mod progress;
mod regrade;
mod report;
mod rows;
mod run;
mod schema;
mod select;
mod serve;
mod show;
mod signals;
mod stored_flags;
mod terminal;
mod verify;

use crate::base::outcome::Failure;
use crate::config::{Config, DataOptions, Flags, Registries, RunOptions};
use crate::runner::Plan;
use clap::{Args, Parser, Subcommand};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

/// Run agents on tasks in sandboxes, and grade the results
#[derive(Parser)]
#[command(
    name = "unirun",
    version,
    after_help = "Example:\n  unirun init\n  unirun run --config unirun.yaml --agent oracle"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print debug logs
    #[arg(short, long, global = true, help_heading = None)]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    Run(Box<run::RunArgs>),
    InspectDataset(Box<inspect::InspectArgs>),
    VerifyGrader(Box<verify::VerifyArgs>),
    Regrade(Box<regrade::RegradeArgs>),
    Select(Box<select::SelectArgs>),
    Prepare(prepare::PrepareArgs),
    #[command(hide = true)]
    Rows(rows::RowsArgs),
    Serve(Box<serve::ServeArgs>),
    Export(export::ExportArgs),
    Report(report::ReportArgs),
    Show(show::ShowArgs),
    Compare(compare::CompareArgs),
    Init(init::InitArgs),
    Doctor(Box<doctor::DoctorArgs>),
    Schema(schema::SchemaArgs),
    Completions(completions::CompletionsArgs),
    InstallAgent(install_agent::InstallAgentArgs),
    #[cfg(target_os = "linux")]
    Images(images::ImagesArgs),
    Clean(clean::CleanArgs),
}

/// The flags of every command that reads a config.
#[derive(Args)]
struct ConfigArgs {
    /// The YAML config file
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Override a setting, such as sandbox.memory_mb=1024; the value is YAML, and null removes the
    /// key
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    #[command(flatten)]
    data: DataOptions,
}

impl From<ConfigArgs> for Flags {
    fn from(args: ConfigArgs) -> Self {
        Self { config: args.config, sets: args.set, data: args.data, ..Self::default() }
    }
}

// The endpoint flags of `RunOptions`, for the commands that take none of its other flags.
#[derive(Args)]
struct EndpointArgs {
    /// An OpenAI-compatible endpoint, such as http://localhost:8000/v1 [default: OPENAI_BASE_URL]
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// The model's name at that endpoint
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// The environment variable that holds the API key [default: OPENAI_API_KEY]
    #[arg(long, value_name = "VARIABLE")]
    api_key_env: Option<String>,
}

impl From<EndpointArgs> for RunOptions {
    fn from(EndpointArgs { base_url, model, api_key_env }: EndpointArgs) -> Self {
        Self { base_url, model, api_key_env, ..Self::default() }
    }
}

#[derive(Clone, Copy)]
enum Exit {
    Success = 0,
    CheckFailed = 1,
    BadUsage = 2,
    Errors = 3,
    Interrupted = 130,
}

impl Exit {
    fn for_error(error: &anyhow::Error) -> Self {
        match error.downcast_ref() {
            Some(Failure::Storage(_)) => Self::Errors,
            _ => Self::BadUsage,
        }
    }
}

/// Validates the dataset on a blocking thread, so that Ctrl-C still works. Returns `None` if it is
/// cancelled.
async fn plan(config: &Arc<Config>, cancel: &CancellationToken) -> anyhow::Result<Option<Plan>> {
    let config = config.clone();
    let planning = tokio::task::spawn_blocking(move || Plan::make(&config));
    cancel.run_until_cancelled(planning).await.transpose()?.transpose()
}

/// Returns the definition of every subcommand and flag.
pub(crate) fn command() -> clap::Command {
    <Cli as clap::CommandFactory>::command()
}

/// Runs the `unirun` command line with the families, agents and providers in `registries`, and
/// returns its exit code.
///
/// This parses the process's arguments and starts its own Tokio runtime, so call it directly from
/// `main`, not from async code. On `--help` or a usage error it exits the process.
pub fn main(registries: Registries) -> ExitCode {
    let cli = Cli::parse();
    terminal::start_logging(cli.verbose);
    let exit = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let exit = runtime.block_on(async {
            match cli.command {
                Command::Run(args) => run::run(*args, registries).await,
                Command::InspectDataset(args) => inspect::inspect(*args, registries),
                Command::VerifyGrader(args) => verify::verify(*args, registries).await,
                Command::Select(args) => select::select(*args, registries).await,
                Command::Regrade(args) => regrade::regrade(*args, registries).await,
                Command::Prepare(args) => prepare::prepare(args).await,
                Command::Rows(args) => rows::rows(args),
                Command::Serve(args) => serve::serve(*args, registries).await,
                Command::Export(args) => export::export(args),
                Command::Report(args) => report::report(args, registries),
                Command::Show(args) => show::show(args),
                Command::Compare(args) => compare::compare(args),
                Command::Init(args) => init::init(args, registries),
                Command::Doctor(args) => doctor::doctor(*args, registries).await,
                Command::Schema(args) => schema::schema(args, registries),
                Command::Completions(args) => completions::completions(args),
                Command::InstallAgent(args) => install_agent::install_agent(args),
                #[cfg(target_os = "linux")]
                Command::Images(args) => images::images(args, registries).await,
                Command::Clean(args) => clean::clean(args, registries).await,
            }
        });
        // Do not wait for a thread that is still reading the dataset of a cancelled run.
        runtime.shutdown_background();
        exit
    });
    let exit = exit.unwrap_or_else(|error| {
        tracing::error!("{error:#}");
        Exit::for_error(&error)
    });
    ExitCode::from(exit as u8)
}
