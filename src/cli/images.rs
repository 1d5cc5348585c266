//! `unirun images`.

use super::{Exit, terminal};
use crate::base::text;
use crate::config::{Config, DataOptions, Flags, Registries};
use crate::image::canonical_name;
use crate::image::store::{OciLayout, Origin, Store};
use crate::runner::Plan;
use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use futures_util::future::join_all;
use std::collections::HashSet;
use std::path::PathBuf;
use tokio::task::block_in_place;

/// Manage the image store of the native provider
#[derive(Args)]
#[command(after_help = "Example:\n  unirun images pull python:3.12-slim\n  unirun images list")]
pub struct ImagesArgs {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Pull(Box<PullArgs>),
    Import(Box<ImportArgs>),
    List(ListArgs),
    Prune(PruneArgs),
}

/// Pull images from their registries
#[derive(Args)]
#[command(after_help = "Example:\n  unirun images pull --config unirun.yaml")]
struct PullArgs {
    /// Write compressed blobs to this OCI layout directory, for `unirun images import`, instead of
    /// filling the store
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// A platform such as linux/arm64 [default: this machine's]
    #[arg(long)]
    platform: Option<String>,
    #[command(flatten)]
    images: Selection,
}

/// Add images from `docker save`, an OCI archive or an OCI layout directory
#[derive(Args)]
#[command(after_help = "Example:\n  docker save app:1 | unirun images import -")]
struct ImportArgs {
    /// The archive, which may be compressed with gzip or zstd, or the directory; - is standard input
    file: PathBuf,
    #[command(flatten)]
    images: Selection,
}

#[derive(Args)]
struct Selection {
    /// Take these images
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Take the images that this config's tasks need
    #[arg(long, value_name = "FILE", conflicts_with = "names")]
    config: Option<PathBuf>,
    /// Override a setting of the config
    #[arg(long, value_name = "KEY=VALUE", requires = "config")]
    set: Vec<String>,
    #[command(flatten)]
    data: DataOptions,
}

/// List the images in the store, and its disk use
#[derive(Args)]
#[command(after_help = "Example:\n  unirun images list")]
struct ListArgs {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// Remove data that belongs to no image, and the images that you select, unless they are in use
#[derive(Args)]
#[command(after_help = "Example:\n  unirun images prune --cache")]
struct PruneArgs {
    /// Remove these images
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Remove what runs have pulled, built or prepared
    #[arg(long)]
    cache: bool,
    /// Remove every image, including those that you pulled or imported
    #[arg(long)]
    all: bool,
}

pub async fn images(args: ImagesArgs, registries: Registries) -> Result<Exit> {
    match args.command {
        Command::Pull(args) => pull(*args, registries).await,
        Command::Import(args) => import(*args, registries),
        Command::List(args) => list(&args),
        Command::Prune(args) => prune(&args),
    }
}

impl Selection {
    /// `None` if neither names nor a config are given.
    fn resolve(self, registries: Registries) -> Result<Option<Vec<String>>> {
        let Some(config) = self.config else {
            return Ok(Some(self.names).filter(|names| !names.is_empty()));
        };
        let flags = Flags { config, sets: self.set, data: self.data, ..Flags::default() };
        let names = Plan::make(&Config::load(&flags, registries)?)?.images();
        if names.is_empty() {
            tracing::info!("the selected tasks name no image");
        }
        Ok(Some(names))
    }
}

async fn pull(args: PullArgs, registries: Registries) -> Result<Exit> {
    // Each request counts against a rate limit, and a dataset may have thousands of images.
    let skips_present = args.images.config.is_some();
    let names = block_in_place(|| args.images.resolve(registries))?;
    let Some(names) = names else { anyhow::bail!("name the images to pull, or give --config") };
    let platform = args.platform.as_deref();

    let results = if let Some(dir) = &args.output {
        let layout = OciLayout::open(dir)?;
        let present: HashSet<_> = layout.names()?.into_iter().collect();
        let pull = async |name: &String| {
            if skips_present && present.contains(&canonical_name(name)) {
                return Ok(());
            }
            layout.pull(name, platform).await
        };
        join_all(names.iter().map(pull)).await
    } else {
        let store = Store::open()?;
        let pull = async |name: &String| {
            if skips_present && store.keep(name)? {
                return Ok(());
            }
            store.pull_as(Origin::User, name, platform).await.map(drop)
        };
        let results = join_all(names.iter().map(pull)).await;
        store.flush();
        results
    };

    let mut exit = Exit::Success;
    for (name, result) in names.iter().zip(results) {
        match result {
            Ok(()) => terminal::print(name),
            Err(error) => {
                tracing::error!("can't pull {name}: {error:#}");
                exit = Exit::Errors;
            }
        }
    }
    Ok(exit)
}

fn import(args: ImportArgs, registries: Registries) -> Result<Exit> {
    let names = args.images.resolve(registries)?;
    let file = if args.file.as_os_str() == "-" { "/dev/stdin".into() } else { args.file };
    for name in Store::open()?.import(&file, names.as_deref())? {
        terminal::print(&format!("Imported {name}"));
    }
    Ok(Exit::Success)
}

fn list(args: &ListArgs) -> Result<Exit> {
    let store = Store::open()?;
    store.flush();
    let (images, bytes) = (store.list()?, store.disk_usage()?);
    if args.json {
        let (dir, identity) = (store.dir().to_string_lossy(), store.identity().name());
        let listing =
            serde_json::json!({"dir": dir, "identity": identity, "bytes": bytes, "images": images});
        terminal::print_json(&listing);
        return Ok(Exit::Success);
    }
    let mut rows = vec![["Name", "Id", "Added by", "Last used", "Own size"].map(String::from)];
    for image in &images {
        let added_by = if image.origin == Origin::User { "you" } else { "a run" };
        let last_used = jiff::Timestamp::from_second(image.last_used)?.strftime("%F %R UTC");
        rows.push([
            image.name.clone(),
            image.id.trim_start_matches("sha256:").chars().take(12).collect(),
            added_by.into(),
            if image.is_in_use { "in use".into() } else { last_used.to_string() },
            megabytes(image.own_bytes),
        ]);
    }
    if !images.is_empty() {
        terminal::print(&terminal::table(&rows));
    }
    let count = text::pluralize(images.len(), "image");
    terminal::print(&format!("{count}, {} in {}", megabytes(bytes), store.dir().display()));
    Ok(Exit::Success)
}

fn prune(args: &PruneArgs) -> Result<Exit> {
    let store = Store::open()?;
    let named: Vec<_> = args.names.iter().map(|name| canonical_name(name)).collect();
    let images = store.list()?;
    for name in &named {
        ensure!(images.iter().any(|image| image.name == *name), "the store has no image {name}");
    }
    let is_selected = |name: &str, origin| {
        args.all || args.cache && origin == Origin::Run || named.iter().any(|it| it == name)
    };
    let before = store.disk_usage()?;
    let removed = store.prune(is_selected)?;
    let after = store.disk_usage()?;

    for image in store.list()?.iter().filter(|image| is_selected(&image.name, image.origin)) {
        tracing::warn!("{} was kept, because it is in use", image.name);
    }
    terminal::print(&format!(
        "Removed {} and freed {}; the store has {}",
        text::pluralize(removed.len(), "image"),
        megabytes(before.saturating_sub(after)),
        megabytes(after)
    ));
    Ok(Exit::Success)
}

fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / f64::from(1 << 20))
}
