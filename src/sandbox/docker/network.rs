//! The one network that all sandboxes with a network share. A network for each would use up the
//! daemon's address pools.

use anyhow::{Context, Result, ensure};
use bollard::Docker;
use bollard::models::NetworkCreateRequest;
use bollard::query_parameters::ListNetworksOptions;

const NAME: &str = "unirun";
/// Whether containers on a bridge may talk to each other.
const PEERS_OPTION: &str = "com.docker.network.bridge.enable_icc";

/// Makes the network if it is missing, and returns its id.
pub async fn shared(docker: &Docker) -> Result<String> {
    if let Some(id) = find(docker).await? {
        return Ok(id);
    }
    let request = NetworkCreateRequest {
        name: NAME.into(),
        options: Some([(PEERS_OPTION.into(), "false".into())].into()),
        ..Default::default()
    };
    match docker.create_network(request).await {
        Ok(created) => Ok(created.id),
        // Another runner may have made it meanwhile.
        Err(error) => find(docker).await?.ok_or(error).context("can't make the sandboxes' network"),
    }
}

async fn find(docker: &Docker) -> Result<Option<String>> {
    let networks = docker.list_networks(None::<ListNetworksOptions>).await?;
    let Some(network) = networks.into_iter().find(|network| network.name.as_deref() == Some(NAME))
    else {
        return Ok(None);
    };
    let peers = network.options.as_ref().and_then(|options| options.get(PEERS_OPTION));
    ensure!(
        peers.is_some_and(|allowed| allowed == "false"),
        "the Docker network `{NAME}` lets containers reach each other; remove it"
    );
    Ok(network.id)
}
