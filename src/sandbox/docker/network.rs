//! The Docker network that all builds share, on which they can't reach each other.

use anyhow::{Context, Result, ensure};
use bollard::Docker;
use bollard::models::{Network, NetworkCreateRequest};
use bollard::query_parameters::ListNetworksOptions;
use std::collections::HashMap;

const NAME: &str = "unirun";
/// Whether containers on a bridge may talk to each other.
const ICC_OPTION: &str = "com.docker.network.bridge.enable_icc";

const MTU_OPTION: &str = "com.docker.network.driver.mtu";

/// Creates the network if it is missing, and returns its id.
pub async fn shared(docker: &Docker) -> Result<String> {
    let mut found = find(docker, NAME).await?;
    if found.is_none() {
        let mut options = HashMap::from([(ICC_OPTION.into(), "false".into())]);
        // Copy the default bridge's MTU: the daemon applies its setting only there, and downloads
        // hang if the MTU is too large.
        let bridge_options = find(docker, "bridge").await?.and_then(|bridge| bridge.options);
        options.extend(bridge_options.and_then(|mut options| options.remove_entry(MTU_OPTION)));
        let request = NetworkCreateRequest {
            name: NAME.into(),
            options: Some(options),
            ..Default::default()
        };
        // Look it up again: another runner may have created it, and Podman drops unknown options.
        let created = docker.create_network(request).await;
        found = find(docker, NAME).await?;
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

async fn find(docker: &Docker, name: &str) -> Result<Option<Network>> {
    let networks = docker.list_networks(None::<ListNetworksOptions>).await?;
    Ok(networks.into_iter().find(|network| network.name.as_deref() == Some(name)))
}
