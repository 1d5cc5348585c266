//! Sorts a Compose file's keys into those that are read, ignored and refused.

use crate::base::typed::{Invalid, Mapping};
use serde_json::Value;

pub const HOST_FILES: &str = "it would reach the host's files";
pub const PRIVILEGE: &str = "it would give the task privileges on the host";
pub const HOST_NETWORK: &str = "it would reach the host's network";
pub const UNSUPPORTED: &str = "it is not supported; run this task with Harbor itself";

/// The keys of one kind of mapping that are not read.
pub struct Rules {
    /// They don't change what a task's programs can do.
    ignored: &'static [&'static str],
    /// Each reason, with its keys.
    refused: &'static [(&'static str, &'static [&'static str])],
}

pub const TOP_LEVEL: Rules =
    Rules { ignored: &["name", "version"], refused: &[(UNSUPPORTED, &["include", "models"])] };

pub const SERVICE: Rules = Rules {
    ignored: &[
        "annotations",
        "attach",
        "cpu_shares",
        "develop",
        "domainname",
        "init",
        "labels",
        "logging",
        "mem_reservation",
        "mem_swappiness",
        "memswap_limit",
        "platform",
        "profiles",
        "pull_policy",
        "shm_size",
        "stop_grace_period",
        "stop_signal",
        "ulimits",
    ],
    refused: &[
        (HOST_FILES, &["credential_spec", "label_file", "use_api_socket"]),
        (
            PRIVILEGE,
            &[
                "cap_add",
                "cgroup",
                "cgroup_parent",
                "device_cgroup_rules",
                "devices",
                "oom_kill_disable",
                "oom_score_adj",
                "post_start",
                "pre_stop",
                "privileged",
                "provider",
                "runtime",
                "security_opt",
                "sysctls",
                "userns_mode",
                "uts",
            ],
        ),
        (HOST_NETWORK, &["external_links"]),
        ("services can't share namespaces with each other or the host", &["ipc", "pid"]),
        ("services can't share files with each other or the host", &["volumes_from"]),
        (
            "unirun resolves names itself; use `aliases`",
            &["dns", "dns_opt", "dns_search", "extra_hosts"],
        ),
        (UNSUPPORTED, &["extends", "gpus", "group_add", "mac_address", "models", "storage_opt"]),
    ],
};

pub const BUILD: Rules = Rules {
    ignored: &["cache_from", "cache_to", "labels", "no_cache", "platforms", "pull", "tags"],
    refused: &[
        (HOST_FILES, &["additional_contexts", "secrets", "ssh"]),
        (PRIVILEGE, &["entitlements", "privileged"]),
        (HOST_NETWORK, &["extra_hosts", "network"]),
    ],
};

pub const DEPLOY: Rules =
    Rules { ignored: &["labels", "mode"], refused: &[(UNSUPPORTED, &["restart_policy"])] };

pub const RESERVATIONS: Rules =
    Rules { ignored: &["cpus", "memory"], refused: &[(PRIVILEGE, &["devices"])] };

/// An `external` network becomes the episode's own.
pub const NETWORK: Rules = Rules {
    ignored: &["attachable", "driver_opts", "enable_ipv4", "external", "ipam", "labels", "name"],
    refused: &[(UNSUPPORTED, &["enable_ipv6"])],
};

pub const ATTACHMENT: Rules = Rules {
    ignored: &["gw_priority", "priority"],
    refused: &[("unirun chooses the addresses; use the name", &["ipv4_address", "ipv6_address"])],
};

pub const VOLUME: Rules =
    Rules { ignored: &["labels", "name"], refused: &[(HOST_FILES, &["driver_opts", "external"])] };

pub const SECRET: Rules =
    Rules { ignored: &["labels", "name"], refused: &[(HOST_FILES, &["external"])] };

impl Rules {
    /// Removes every key except the `known` ones, and adds an error for each that is refused or
    /// unknown. A key that is false or empty asks for nothing.
    pub fn filter(&self, mapping: &mut Mapping, known: &[&str], errors: &mut Vec<Invalid>) {
        mapping.retain(|key, value| {
            if known.contains(&key.as_str()) {
                return !value.is_null();
            }
            match self.refused.iter().find(|(_, keys)| keys.contains(&key.as_str())) {
                Some(_) if asks_for_nothing(value) => {}
                Some((reason, _)) => errors.push(Invalid::new(key, *reason)),
                None if key.starts_with("x-") || self.ignored.contains(&key.as_str()) => {}
                None => errors.push(Invalid::unknown_key(key, known.iter().copied())),
            }
            false
        });
    }
}

pub fn asks_for_nothing(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::String(text) => text.is_empty() || text == "false",
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.is_empty(),
        _ => false,
    }
}
