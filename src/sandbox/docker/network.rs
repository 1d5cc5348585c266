//! The Docker network that all builds share, on which they can't reach each other.

use anyhow::{Context, Result, ensure};
use bollard::Docker;
use bollard::models::{Network, NetworkCreateRequest};
use bollard::query_parameters::ListNetworksOptions;
use std::collections::HashMap;
use tokio::sync::Mutex;

const NAME: &str = "unirun";
/// Whether containers on a bridge may talk to each other.
const ICC_OPTION: &str = "com.docker.network.bridge.enable_icc";

const MTU_OPTION: &str = "com.docker.network.driver.mtu";

static CREATING: Mutex<()> = Mutex::const_new(());

/// Creates the network if it is missing, and returns its id.
pub async fn shared(docker: &Docker) -> Result<String> {
    let _only_creator = CREATING.lock().await;
    let mut found = find_and_deduplicate(docker).await?;
    if found.is_none() {
        let mut options = HashMap::from([(ICC_OPTION.into(), "false".into())]);
        // Copy the default bridge's MTU: the daemon applies its setting only there, and downloads
        // hang if the MTU is too large.
        let bridge_options = find(docker, "bridge").await?.pop().and_then(|bridge| bridge.options);
        options.extend(bridge_options.and_then(|mut options| options.remove_entry(MTU_OPTION)));
        let request = NetworkCreateRequest {
            name: NAME.into(),
            options: Some(options),
            ..Default::default()
        };
        // Look it up again: another runner may have created it.
        let created = docker.create_network(request).await;
        found = find_and_deduplicate(docker).await?;
        if found.is_none() {
            created.context(
                "can't create the build network (if br_netfilter is missing, load that module \
                 rather than ignoring the error)",
            )?;
        }
    }
    let network = found.context("the build network was removed")?;
    let peers = network.options.as_ref().and_then(|options| options.get(ICC_OPTION));
    ensure!(
        peers.is_some_and(|allowed| allowed == "false"),
        "the Docker network `{NAME}` lets containers reach each other; remove it"
    );
    network.id.context("the build network has no id")
}

/// Before version 25, the Engine lets two runners each create a network of this name, and then
/// starts no container on either. Every runner keeps the oldest.
async fn find_and_deduplicate(docker: &Docker) -> Result<Option<Network>> {
    let mut networks = find(docker, NAME).await?;
    networks.sort_by(|a, b| (&a.created, &a.id).cmp(&(&b.created, &b.id)));
    for id in networks.iter().skip(1).filter_map(|network| network.id.as_ref()) {
        // Another runner may have removed it first.
        let _ = docker.remove_network(id).await;
    }
    Ok(networks.into_iter().next())
}

async fn find(docker: &Docker, name: &str) -> Result<Vec<Network>> {
    let mut networks = docker.list_networks(None::<ListNetworksOptions>).await?;
    networks.retain(|network| network.name.as_deref() == Some(name));
    Ok(networks)
}
