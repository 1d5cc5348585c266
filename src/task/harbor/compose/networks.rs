//! Works out which services reach which, and by what names.

use super::keys::{self, HOST_NETWORK};
use super::tables::{AttachmentTable, NetworkTable, ServiceTable};
use super::{Reader, key_of};
use crate::base::text;
use crate::base::typed::Mapping;
use crate::sandbox::group::Member;
use crate::sandbox::network::normalize_name;
use std::collections::BTreeMap;

const DEFAULT: &str = "default";

/// The networks of one service, each with the service's host names on it.
type Attachments = BTreeMap<String, Vec<String>>;

/// The service and the host name in an entry of `links`.
pub fn split_link(link: &str) -> (&str, &str) {
    link.split_once(':').unwrap_or((link, link))
}

impl Reader<'_> {
    pub(super) fn members(
        &mut self,
        services: &[(String, ServiceTable)],
        declared: Mapping,
    ) -> Vec<Member> {
        let mut is_internal = BTreeMap::from([(DEFAULT.to_string(), false)]);
        for (name, written) in declared {
            let key = format!("networks.{name}");
            let table: NetworkTable = self.errors.read(&key, written, &keys::NETWORK);
            if table.driver.is_some_and(|driver| driver != "bridge") {
                self.errors.add(&format!("{key}.driver"), HOST_NETWORK);
            }
            is_internal.insert(name, table.internal.0);
        }
        let attachments: Vec<_> = services
            .iter()
            .map(|(name, table)| self.attachments(name, table, &is_internal))
            .collect();

        let mut members = Vec::new();
        for ((name, table), own) in services.iter().zip(&attachments) {
            let mut hosts = BTreeMap::new();
            for (index, other) in attachments.iter().enumerate().filter(|_| services.len() > 1) {
                let shared = other.iter().filter(|(network, _)| own.contains_key(*network));
                let mut names: Vec<_> = shared.flat_map(|(_, names)| names.clone()).collect();
                if !names.is_empty() {
                    let links = table.links.iter().map(|link| split_link(link));
                    let links = links.filter(|(target, _)| *target == services[index].0);
                    names.extend(links.filter_map(|(_, alias)| normalize_name(alias)));
                }
                for host in names {
                    if *hosts.entry(host.clone()).or_insert(index) != index {
                        let problem = format!("the host name `{host}` belongs to two services");
                        self.errors.add(&key_of(&services[index].0, "networks"), problem);
                    }
                }
            }
            let is_offline = own.keys().all(|network| is_internal.get(network) == Some(&true));
            members.push(Member { name: name.clone(), hosts, is_offline });
        }
        members
    }

    fn attachments(
        &mut self,
        name: &str,
        table: &ServiceTable,
        known: &BTreeMap<String, bool>,
    ) -> Attachments {
        for (key, ports) in [("expose", &table.expose), ("ports", &table.ports)] {
            if ports.iter().any(|port| port.to_string().contains("udp")) {
                self.errors
                    .add(&key_of(name, key), "services reach each other only by TCP, not UDP");
            }
        }
        let mode_key = key_of(name, "network_mode");
        match table.network_mode.as_deref() {
            None | Some("" | "bridge" | DEFAULT) => {}
            Some("none") => return Attachments::new(),
            Some(mode) if mode.starts_with("service:") => {
                self.errors
                    .add(&mode_key, "services can't share a loopback interface; use the name");
            }
            Some(_) => self.errors.add(&mode_key, HOST_NETWORK),
        }
        let mut networks = table.networks.0.clone();
        if networks.is_empty() {
            networks.insert(DEFAULT.into(), Default::default());
        }
        let mut attachments = Attachments::new();
        for (network, written) in networks {
            let key = key_of(name, &format!("networks.{network}"));
            if !known.contains_key(&network) {
                self.errors.add(&key, "the top-level `networks` has no such network");
            }
            let AttachmentTable { aliases } = self.errors.read(&key, written, &keys::ATTACHMENT);
            let others = aliases.iter().chain(&table.hostname).chain(&table.container_name);
            let mut names = Vec::new();
            for host in others.map(|it| it.0.as_str()).chain([name]) {
                match normalize_name(host) {
                    Some(host) => names.push(host),
                    None => {
                        let host = text::excerpt(host, 80);
                        let problem =
                            format!("{host:?} is not a host name, or looks like an address");
                        self.errors.add(&key, problem);
                    }
                }
            }
            attachments.insert(network, names);
        }
        attachments
    }
}
