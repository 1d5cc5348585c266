//! `unirun serve`.

use super::clean::Janitor;
use super::{ConfigArgs, EndpointArgs, Exit, signals, terminal};
use crate::base::typed::{AtLeast, Count};
use crate::config::{
    Config, Flags, JudgeOptions, PoolOptions, Registries, RunOptions, UserOptions,
};
use crate::serve::{self, Keep, Service, Shutdown, Store, Token};
use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::json;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tokio::net::TcpSocket;

/// A trainer may open a connection for each rollout of a step, all at once.
const BACKLOG: u32 = 4096;

/// Serve episodes to a trainer over HTTP
#[derive(Args)]
#[command(after_help = r#"Example:
  export UNIRUN_TOKEN=$(openssl rand -hex 16)
  unirun serve --config configs/demo.yaml &
  curl -N localhost:8640/v1/rollouts -H "Authorization: Bearer $UNIRUN_TOKEN" \
    -d '{"rows": ["build-order"], "samples": 4}'"#)]
pub struct ServeArgs {
    #[command(flatten)]
    config: ConfigArgs,
    #[command(flatten)]
    service: ServiceArgs,
    #[command(flatten)]
    pool: PoolOptions,
    #[command(flatten)]
    judge: JudgeOptions,
    #[command(flatten)]
    user: UserOptions,
}

#[derive(Args)]
#[command(next_help_heading = "The service")]
struct ServiceArgs {
    /// The address to listen on; port 0 picks a free port
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8640")]
    listen: SocketAddr,
    /// Disable authentication (loopback only). Otherwise the token is UNIRUN_TOKEN, or is generated
    #[arg(long)]
    no_auth: bool,
    /// The maximum number of running and queued episodes, and open sessions; further requests are rejected
    #[arg(long, value_name = "N", default_value = "4096")]
    capacity: Count,
    /// Which episodes to store
    #[arg(long, value_enum, default_value = "all")]
    keep: Keep,
    /// Where to create a run directory for each tag [default: a new directory under `log_dir`]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    endpoint: EndpointArgs,
    /// Retries after an error; an agent is never rerun against a request's own endpoint [default:
    /// 2]
    #[arg(long, value_name = "N")]
    retries: Option<AtLeast<0>>,
    /// How long to wait for a model, judge or sandbox outage to end [default: 3600]
    #[arg(long, value_name = "SECONDS")]
    max_pause: Option<AtLeast<0>>,
    /// Stop when standard input is closed, so that the service ends with its parent
    #[arg(long, hide = true)]
    stop_with_stdin: bool,
}

fn bind(address: SocketAddr) -> std::io::Result<tokio::net::TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub async fn serve(args: ServeArgs, registries: Registries) -> Result<Exit> {
    let ServiceArgs {
        listen,
        no_auth,
        capacity,
        keep,
        out,
        endpoint,
        retries,
        max_pause,
        stop_with_stdin,
    } = args.service;
    let is_local = listen.ip().is_loopback();
    ensure!(is_local || !no_auth, "--no-auth would let anyone who reaches {listen} run code here");
    let (drain, cancel) = signals::drain_or_cancel()?;
    if stop_with_stdin {
        signals::cancel_at_end_of_input(cancel.clone());
    }
    let run = RunOptions { retries, max_pause, ..endpoint.into() };
    let flags =
        Flags { run, pool: args.pool, judge: args.judge, user: args.user, ..args.config.into() };
    let config = Arc::new(Config::load(&flags, registries)?);
    let mut dataset = None;
    if config.data.dataset.is_some() || config.data.loader.is_some() {
        let Some(plan) = super::plan(&config, &drain).await? else { return Ok(Exit::Interrupted) };
        dataset = Some(plan);
    }
    let listener = bind(listen).with_context(|| format!("can't listen on {listen} (--listen)"))?;
    let token = (!no_auth).then(Token::find_or_create).transpose()?;
    let token_file = token.as_ref().and_then(Token::file);
    let store = Store::open(&config, out, keep)?;
    let shutdown = Shutdown { drain, cancel: cancel.clone() };
    let service =
        Arc::new(Service::new(config, dataset, store, capacity.get(), token_file, shutdown)?);

    let url = format!("http://{}", listener.local_addr()?);
    if !is_local {
        tracing::warn!("{url} is not encrypted: use a trusted network, or put TLS in front of it");
    }
    let [token_file, out] =
        [token_file, service.store.out()].map(|it| it.map(Path::to_string_lossy));
    terminal::print_json(&json!({"url": url, "token_file": token_file, "out": out}));

    let mut janitor = None;
    let starting_janitor = async {
        service.runtime.wait_for_orphan_risk().await;
        janitor = Some(Janitor::start());
        std::future::pending().await
    };
    let served = tokio::select! {
        served = serve::listen(listener, service.clone(), token) => served,
        never = starting_janitor => never,
    };
    service.runtime.close().await;
    served?;
    Ok(if cancel.is_cancelled() { Exit::Interrupted } else { Exit::Success })
}
