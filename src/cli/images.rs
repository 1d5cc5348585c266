//! `unirun images`.

use super::{Exit, terminal};
use crate::config::Registries;
use crate::image::store::Store;
use anyhow::Result;
use clap::{Args, Subcommand};
use std::path::PathBuf;

/// Manage the image store of the native provider
#[derive(Args)]
#[command(after_help = "Example:\n  unirun images import images.tar")]
pub struct ImagesArgs {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Import(ImportArgs),
}

/// Add images from `docker save`, an OCI archive or an OCI layout directory
#[derive(Args)]
#[command(after_help = "Example:\n  unirun images import images.tar")]
struct ImportArgs {
    /// The archive, which may be compressed with gzip or zstd, or the directory
    file: PathBuf,
    /// The images to take [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
}

pub async fn images(args: ImagesArgs, _: Registries) -> Result<Exit> {
    let Command::Import(args) = args.command;
    for name in Store::open()?.import_only(&args.file, &args.names)? {
        terminal::print(&format!("Imported {name}"));
    }
    Ok(Exit::Success)
}
