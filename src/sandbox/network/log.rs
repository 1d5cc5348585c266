//! The hosts that a sandbox tried to reach, for a result's `info.network`.

use crate::base::text;
use serde::Serialize;
use std::collections::BTreeSet;

/// The most hosts in each list.
const MAX_HOSTS: usize = 100;
const MAX_HOST_CHARS: usize = 253;

/// What became of an attempt to reach a host.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outcome {
    Reached,
    /// The sandbox's rules don't allow it.
    Refused,
    /// It is allowed, but has no address or did not accept the connection.
    Unreachable,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct NetworkLog {
    reached: BTreeSet<String>,
    refused: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    unreachable: BTreeSet<String>,
    /// A list was full, so hosts are missing.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    truncated: bool,
}

impl NetworkLog {
    pub(super) fn record(&mut self, host: &str, outcome: Outcome) {
        let hosts = match outcome {
            Outcome::Reached => &mut self.reached,
            Outcome::Refused => &mut self.refused,
            Outcome::Unreachable => &mut self.unreachable,
        };
        let host = text::excerpt(&text::one_line(host), MAX_HOST_CHARS);
        if hosts.len() < MAX_HOSTS {
            hosts.insert(host);
        } else if !hosts.contains(&host) {
            self.truncated = true;
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Adds the hosts of another log.
    pub fn merge(&mut self, other: Self) {
        self.truncated |= other.truncated;
        let lists = [
            (other.reached, Outcome::Reached),
            (other.refused, Outcome::Refused),
            (other.unreachable, Outcome::Unreachable),
        ];
        for (hosts, outcome) in lists {
            for host in hosts {
                self.record(&host, outcome);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_refusals_do_not_hide_a_host_that_was_reached() {
        let mut log = NetworkLog::default();
        for index in 0..1000 {
            log.record(&format!("{index}.test"), Outcome::Refused);
        }
        log.record("a.test", Outcome::Reached);
        assert_eq!((log.reached.len(), log.refused.len(), log.truncated), (1, MAX_HOSTS, true));
    }

    #[test]
    fn control_characters_are_escaped() {
        let mut log = NetworkLog::default();
        log.record("a\x1b[2J\nb", Outcome::Refused);
        assert_eq!(log.refused.first().unwrap(), r"a\u{1b}[2J\nb");
    }
}
