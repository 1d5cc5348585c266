//! The members of a group, and the names by which they reach each other.

use crate::sandbox::config::{ReadOnly, SandboxConfig, Spec};
use crate::sandbox::network::Network;
use std::collections::BTreeMap;
use std::path::Path;

/// The name of a group's first member, in which the agent works.
pub const MAIN: &str = "main";
pub const MAX_MEMBERS: usize = 32;

/// A sandbox's place in its group.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Member {
    pub name: String,
    /// The index of each member that this one can reach, by host name in lower case.
    pub hosts: BTreeMap<String, usize>,
    /// It reaches nothing outside the group, whatever the task's network.
    pub is_offline: bool,
}

#[derive(Debug, Clone)]
pub struct SidecarConfig {
    pub member: Member,
    pub sandbox: SandboxConfig,
}

#[derive(Debug, Clone)]
pub struct GroupConfig {
    pub main: Member,
    pub sidecars: Vec<SidecarConfig>,
}

impl GroupConfig {
    /// Adds the sidecars to main's spec. They get its network.
    pub(in crate::sandbox) fn apply(&self, mut main: Spec) -> Spec {
        let network = main.network.clone();
        let network_of = |member: &Member| {
            if member.is_offline { Network::Disabled } else { network.clone() }
        };
        for SidecarConfig { member, sandbox } in &self.sidecars {
            let spec = sandbox.spec(Path::new("."), ReadOnly::No, network_of(member));
            main.sidecars.push(Spec { member: Some(member.clone()), ..spec });
        }
        Spec { network: network_of(&self.main), member: Some(self.main.clone()), ..main }
    }
}

impl Spec {
    /// This spec, and then those of its sidecars.
    pub(crate) fn members(&self) -> impl Iterator<Item = &Spec> {
        std::iter::once(self).chain(&self.sidecars)
    }

    /// Whether the sandbox can connect to other members of its group.
    pub(crate) fn has_peers(&self) -> bool {
        self.member.as_ref().is_some_and(|member| !member.hosts.is_empty())
    }
}
