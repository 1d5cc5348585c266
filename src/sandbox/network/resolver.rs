//! Resolves the names that one sandbox asks for, and checks their addresses against its rules.

use super::config::{AddressRange, HostPattern, Network};
use super::log::Outcome;
use super::proxy::Proxy;
use super::{NetworkRules, addresses};
use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr, ToSocketAddrs};
use std::sync::{Arc, Mutex, Once};
use std::time::{Duration, Instant};
use tokio::sync::{Semaphore, watch};

/// Placeholder addresses come from 198.18.0.0/15, after those of the name server and the sandbox.
const FIRST_PLACEHOLDER: Ipv4Addr = Ipv4Addr::new(198, 18, 1, 0);
const PLACEHOLDERS: u32 = (1 << 17) - 512;
/// With more names, the oldest is forgotten.
const MAX_NAMES: usize = 4096;
/// A lookup occupies a thread, and the runner needs its threads for other work too.
const MAX_LOOKUPS_PER_SANDBOX: usize = 4;
static ALL_LOOKUPS: Semaphore = Semaphore::const_new(192);
const ROUTE_TTL: Duration = Duration::from_secs(30);
const FAILURE_TTL: Duration = Duration::from_secs(1);
/// Behind a proxy, lookups may never be answered, and a client gives up after 5 seconds.
const LOOKUP_TIMEOUT_WITH_PROXY: Duration = Duration::from_secs(2);
/// Names that only a private network has. A proxy is not asked to resolve them.
const PRIVATE_DOMAINS: [&str; 9] =
    ["arpa", "corp", "home", "internal", "lan", "local", "localdomain", "localhost", "svc"];

/// How to reach a host that the rules allow.
#[derive(Clone)]
pub enum Route {
    /// The addresses that were checked, IPv4 first.
    Direct(Vec<IpAddr>),
    Proxy(Proxy),
}

/// A name that the sandbox has looked up.
pub struct Host {
    pub name: String,
    /// The address that the sandbox gets for the name.
    pub placeholder: Ipv4Addr,
    /// The last lookup, and when it expires.
    route: tokio::sync::Mutex<Option<(Result<Route, Outcome>, Instant)>>,
}

#[derive(Default)]
struct Hosts {
    oldest_first: VecDeque<Arc<Host>>,
    next_placeholder: u32,
}

pub struct Resolver {
    network: watch::Sender<Network>,
    allow_private: Vec<AddressRange>,
    hosts: Mutex<Hosts>,
    lookups: Arc<Semaphore>,
}

impl Resolver {
    pub fn new(rules: NetworkRules) -> Self {
        let lookups = Arc::new(Semaphore::new(MAX_LOOKUPS_PER_SANDBOX));
        let NetworkRules { network, allow_private } = rules;
        Self {
            network: watch::Sender::new(network),
            allow_private,
            hosts: Mutex::default(),
            lookups,
        }
    }

    pub fn network(&self) -> Network {
        self.network.borrow().clone()
    }

    pub fn set_network(&self, network: Network) {
        self.network.send_replace(network);
    }

    /// Completes once the network no longer allows all that `earlier` did.
    pub async fn narrowed_from(&self, earlier: &Network) {
        let _ = self.network.subscribe().wait_for(|current| !current.includes(earlier)).await;
    }

    pub fn allows_name(&self, name: &str) -> bool {
        self.network().allows(&HostPattern::Name(name.into()))
    }

    /// Returns `None` if the name is not allowed. Such a name never leaves the runner.
    pub fn host_named(&self, name: &str) -> Option<Arc<Host>> {
        if !self.allows_name(name) {
            return None;
        }
        let mut hosts = self.hosts.lock().unwrap();
        if let Some(known) = hosts.oldest_first.iter().find(|host| host.name == name) {
            return Some(known.clone());
        }
        if hosts.oldest_first.len() == MAX_NAMES {
            hosts.oldest_first.pop_front();
        }
        let placeholder = Ipv4Addr::from_bits(FIRST_PLACEHOLDER.to_bits() + hosts.next_placeholder);
        hosts.next_placeholder = (hosts.next_placeholder + 1) % PLACEHOLDERS;
        let host = Arc::new(Host { name: name.into(), placeholder, route: Default::default() });
        hosts.oldest_first.push_back(host.clone());
        Some(host)
    }

    pub fn host_at(&self, placeholder: Ipv4Addr) -> Option<Arc<Host>> {
        let hosts = self.hosts.lock().unwrap();
        hosts.oldest_first.iter().find(|host| host.placeholder == placeholder).cloned()
    }

    pub async fn route_to_host(&self, host: &Host) -> Result<Route, Outcome> {
        // A client may still know the placeholder from the time of another network.
        if !self.allows_name(&host.name) {
            return Err(Outcome::Refused);
        }
        let mut cached = host.route.lock().await;
        if let Some((route, expires)) = &*cached
            && Instant::now() < *expires
        {
            return route.clone();
        }
        let route = self.find_route(&host.name).await;
        let ttl = if route.is_ok() { ROUTE_TTL } else { FAILURE_TTL };
        *cached = Some((route.clone(), Instant::now() + ttl));
        route
    }

    /// The route to an address that a client used with no name.
    pub fn route_to_address(&self, address: IpAddr) -> Result<Route, Outcome> {
        if !self.network().allows(&HostPattern::Addresses(address.into())) {
            return Err(Outcome::Refused);
        }
        self.check_addresses(&address.to_string(), vec![address])
    }

    async fn find_route(&self, name: &str) -> Result<Route, Outcome> {
        let proxy = Proxy::for_host(name);
        let found = self.look_up(name, proxy.as_ref().map(|_| LOOKUP_TIMEOUT_WITH_PROXY)).await;
        if !found.is_empty() {
            return self.check_addresses(name, found);
        }
        // On some networks only the proxy can resolve public names.
        let may_be_public =
            name.rsplit_once('.').is_some_and(|(_, domain)| !PRIVATE_DOMAINS.contains(&domain));
        proxy.filter(|_| may_be_public).map(Route::Proxy).ok_or(Outcome::Unreachable)
    }

    /// The name's addresses, or none if the lookup fails. The timeout starts with the lookup, so
    /// that a sandbox can't skip the check of a name by queueing other lookups before it.
    async fn look_up(&self, name: &str, timeout: Option<Duration>) -> Vec<IpAddr> {
        let permits = (self.lookups.clone().acquire_owned().await, ALL_LOOKUPS.acquire().await);
        let name = name.to_owned();
        let lookup = tokio::task::spawn_blocking(move || {
            // The thread runs on even if its caller has gone.
            let _permits = permits;
            (name, 0).to_socket_addrs().into_iter().flatten().map(|found| found.ip()).collect()
        });
        match tokio::time::timeout(timeout.unwrap_or(Duration::MAX), lookup).await {
            Ok(Ok(addresses)) => addresses,
            _ => Vec::new(),
        }
    }

    fn check_addresses(&self, host: &str, found: Vec<IpAddr>) -> Result<Route, Outcome> {
        let (mut permitted, refused): (Vec<_>, Vec<_>) = found
            .into_iter()
            .partition(|address| addresses::is_permitted(*address, &self.allow_private));
        let proxy = Proxy::for_host(host);
        // A proxy resolves the name again, and may choose any of its addresses.
        if let Some(address) = refused.first().filter(|_| permitted.is_empty() || proxy.is_some()) {
            warn_of_private_address(host, *address);
            return Err(Outcome::Refused);
        }
        permitted.sort_by_key(IpAddr::is_ipv6);
        Ok(proxy.map_or(Route::Direct(permitted), Route::Proxy))
    }
}

fn warn_of_private_address(host: &str, address: IpAddr) {
    static WARNING: Once = Once::new();
    // Cloud libraries probe the metadata service, which nobody should be advised to open.
    if matches!(address, IpAddr::V4(address) if address.is_link_local()) {
        return;
    }
    WARNING.call_once(|| {
        tracing::warn!(
            "a sandbox was refused access to {host}, because {address} is a private address or this \
             machine's own; if tasks need it, add the address or its range to `sandbox.allow_private`"
        );
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_name_is_forgotten_and_its_address_is_not_given_to_the_next() {
        let rules = NetworkRules { network: Network::Public, allow_private: Vec::new() };
        let resolver = Resolver::new(rules);
        let placeholder =
            |index| resolver.host_named(&format!("{index}.test")).unwrap().placeholder;
        let placeholders: Vec<_> = (0..=MAX_NAMES).map(placeholder).collect();
        assert!(resolver.host_at(placeholders[0]).is_none());
        assert_eq!(resolver.host_at(placeholders[1]).unwrap().name, "1.test");
        assert_eq!(placeholder(MAX_NAMES), placeholders[MAX_NAMES]);
    }
}
