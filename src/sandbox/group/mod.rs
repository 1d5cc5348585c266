//! Groups of sandboxes: the agent's, which is called main, and its sidecars.
//!
//! A group takes one place in the pool, and main's `Sandbox` owns the others, so they start and stop
//! together. Each member has its own files, processes and loopback interface. The network relay
//! carries the TCP connections between them, so no provider needs to know about groups.

mod config;
mod launch;
mod peers;
mod plan;
mod service;
mod sidecar;
mod start;
mod volumes;

pub(crate) use config::{GroupConfig, MAIN, MAX_MEMBERS, Member, SidecarConfig};
pub(super) use launch::launch;
pub(super) use peers::Peers;
pub(crate) use plan::{Condition, Contents, HealthOverride, Restart, ServicePlan, Volume};
pub(super) use service::Service;
pub(crate) use sidecar::Sidecar;
