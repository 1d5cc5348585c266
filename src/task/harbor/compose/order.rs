//! Reads `depends_on`, and rejects cycles.

use super::networks::split_link;
use super::tables::{DependencyTable, ServiceTable};
use super::{Reader, key_of};
use crate::base::typed;
use crate::sandbox::group::{Condition, ServicePlan};
use std::collections::BTreeSet;

impl Reader<'_> {
    pub(super) fn dependencies(
        &mut self,
        services: &[(String, ServiceTable)],
        index: usize,
    ) -> Vec<(usize, Condition)> {
        let (name, table) = &services[index];
        let mut written = table.depends_on.0.clone();
        for link in &table.links {
            written.entry(split_link(link).0).or_insert(serde_json::Value::Null);
        }
        let mut dependencies = Vec::new();
        for (other, entry) in written {
            let key = key_of(name, &format!("depends_on.{other}"));
            let entry = typed::parse::<Option<DependencyTable>>(entry);
            let entry = self.errors.keep(&key, entry).flatten().unwrap_or_default();
            match services.iter().position(|(name, _)| *name == other) {
                Some(0) if entry.condition == Condition::Completed => {
                    self.errors
                        .add(&key, "`main` runs for the whole episode, so it never completes");
                }
                Some(other) => dependencies.push((other, entry.condition)),
                None if entry.required.is_some_and(|required| !required.0) => {}
                None => self.errors.add(&key, "no such service is started"),
            }
        }
        dependencies
    }

    pub(super) fn reject_cycles(
        &mut self,
        services: &[(String, ServiceTable)],
        plans: &[ServicePlan],
    ) {
        if let Some(index) =
            (0..plans.len()).find(|&it| awaited(plans, it).iter().any(|(other, _)| *other == it))
        {
            self.errors.add(
                &key_of(&services[index].0, "depends_on"),
                "the service depends on itself through a cycle",
            );
        }
    }
}

/// All that a service waits for, directly or through others.
fn awaited(plans: &[ServicePlan], index: usize) -> Vec<(usize, Condition)> {
    let (mut seen, mut pending, mut found) = (BTreeSet::from([index]), vec![index], Vec::new());
    while let Some(next) = pending.pop() {
        found.extend(&plans[next].depends_on);
        pending.extend(plans[next].depends_on.iter().map(|it| it.0).filter(|it| seen.insert(*it)));
    }
    found
}

/// Whether the service `first` has always completed by the time `second` starts.
pub fn completes_before(plans: &[ServicePlan], first: usize, second: usize) -> bool {
    awaited(plans, second).contains(&(first, Condition::Completed))
}
