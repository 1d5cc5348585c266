//! Describes what commands can leave in the network namespace, so that a reset notices it.

use std::fs;

fn read(name: &str) -> String {
    fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default()
}

/// `tunnel_connections` is how many connections the guest itself has accepted or made, between
/// two ends at 127.0.0.1.
pub fn describe(tunnel_connections: u64) -> String {
    let traffic = if has_used_loopback() { traffic_effects(tunnel_connections) } else { [0; 6] };
    // A flow label outlives its socket, and needs no traffic.
    format!("{traffic:?} {}", read("ip6_flowlabel"))
}

/// This is much cheaper to read than the counters.
fn has_used_loopback() -> bool {
    number_after(&read("dev"), &["lo:"]) != 0
}

fn traffic_effects(tunnel_connections: u64) -> [u64; 6] {
    let (sockets, counters) = (read("sockstat"), read("snmp"));
    let counter = |protocol, name| in_table(&counters, protocol, name);
    let connections =
        counter("Tcp:", "ActiveOpens").saturating_sub(counter("Tcp:", "AttemptFails"));
    [
        // Connections in TIME_WAIT outlive their processes, and keep their ports.
        number_after(&sockets, &["tw"]),
        // The kernel keeps TCP metrics for each pair of addresses, and any user can list them.
        connections.abs_diff(tunnel_connections),
        // An ICMP message can add an exception to the routes.
        counter("Icmp:", "InMsgs"),
        number_after(&read("snmp6"), &["Icmp6InMsgs"]),
        // Fragments wait for the rest of their packet.
        number_after(&sockets, &["FRAG:", "inuse"]),
        number_after(&read("sockstat6"), &["FRAG6:", "inuse"]),
    ]
}

/// The number that follows these words, or 0.
fn number_after(text: &str, words: &[&str]) -> u64 {
    let all: Vec<_> = text.split_whitespace().collect();
    let found = all.windows(words.len() + 1).find(|window| window.starts_with(words));
    found.and_then(|window| window[words.len()].parse().ok()).unwrap_or(0)
}

/// A counter of `/proc/net/snmp`, where each protocol has a line of names and a line of values.
fn in_table(table: &str, protocol: &str, name: &str) -> u64 {
    let mut lines = table.lines().filter(|line| line.starts_with(protocol));
    let mut words = || lines.next().unwrap_or_default().split_whitespace();
    let found = words().zip(words()).find(|(column, _)| *column == name);
    found.and_then(|(_, value)| value.parse().ok()).unwrap_or(0)
}
