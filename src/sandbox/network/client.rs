//! HTTP requests that the runner makes on behalf of a sandbox.

use super::NetworkRules;
use super::log::Outcome;
use super::resolver::{Resolver, Route};
use anyhow::{Context, Result, bail};
use reqwest::{Client, Url, redirect};
use std::net::SocketAddr;

/// A client for this one URL. It connects only to the addresses that were checked, and follows no
/// redirect.
pub async fn client_for(url: &Url, rules: &NetworkRules) -> Result<Client> {
    let host = url.host_str().context("the URL has no host")?;
    let resolver = Resolver::new(rules.clone());
    let route = match (host.trim_matches(['[', ']']).parse(), resolver.host_named(host)) {
        (Ok(address), _) => resolver.route_to_address(address),
        (Err(_), Some(named)) => resolver.route_to_host(&named).await,
        (Err(_), None) => Err(Outcome::Refused),
    };
    crate::base::use_ring_for_tls();
    let builder = Client::builder()
        .user_agent(concat!("unirun/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none());
    let builder = match route {
        Ok(Route::Direct(addresses)) => {
            let addresses: Vec<_> = addresses.iter().map(|ip| SocketAddr::new(*ip, 0)).collect();
            builder.no_proxy().resolve_to_addrs(host, &addresses)
        }
        Ok(Route::Proxy(proxy)) => builder.proxy(proxy.for_reqwest()?),
        Err(Outcome::Refused) => bail!(
            "{host} has a private address or this machine's own; to allow that, add it to \
             `sandbox.allow_private`"
        ),
        Err(_) => bail!("can't resolve {host}"),
    };
    Ok(builder.build()?)
}
