//! The values of `sandbox.network`, `grading_network` and `sandbox.allow_private`.

use crate::base::text;
use crate::base::typed::{self, Invalid};
use ipnet::IpNet;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

const MAX_NAME_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;
const MAX_PATTERNS: usize = 10_000;

/// What a sandbox may connect to. In a config it is `false`, `true` or `{allow: [...]}`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "Value")]
pub enum Network {
    /// Nothing but the sandbox's own loopback interface.
    #[default]
    Disabled,
    /// Every public host.
    Public,
    /// The public hosts that match one of these patterns.
    AllowList(Arc<[HostPattern]>),
}

crate::base::schema::describe!(Network, |_| {
    "type": ["boolean", "object"],
    "properties": {"allow": {"type": "array", "items": {"type": "string"}}},
    "required": ["allow"],
    "additionalProperties": false
});

impl Network {
    /// Whether the sandbox can reach anything outside itself.
    pub fn is_enabled(&self) -> bool {
        *self != Self::Disabled
    }

    /// Whether only listed hosts can be reached.
    pub fn is_allow_list(&self) -> bool {
        matches!(self, Self::AllowList(_))
    }

    /// Whether the host is allowed, provided that its address is public.
    pub(super) fn allows(&self, host: &HostPattern) -> bool {
        match self {
            Self::Disabled => false,
            Self::Public => true,
            Self::AllowList(patterns) => patterns.iter().any(|pattern| pattern.covers(host)),
        }
    }

    /// Whether this network allows every host that `other` allows.
    pub(super) fn includes(&self, other: &Self) -> bool {
        match other {
            Self::Disabled => true,
            Self::Public => *self == Self::Public,
            Self::AllowList(patterns) => self == other || patterns.iter().all(|it| self.allows(it)),
        }
    }

    /// The hosts that both networks allow.
    pub(crate) fn intersection(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Disabled, _) | (_, Self::Disabled) => Self::Disabled,
            (Self::Public, narrower) | (narrower, Self::Public) => narrower.clone(),
            _ if self == other => self.clone(),
            (Self::AllowList(ours), Self::AllowList(theirs)) => {
                let mut common: Vec<_> = ours.iter().filter(|it| other.allows(it)).collect();
                for pattern in theirs.iter().filter(|it| self.allows(it)) {
                    if !common.iter().any(|known| known.covers(pattern)) {
                        common.push(pattern);
                    }
                }
                Self::AllowList(common.into_iter().cloned().collect())
            }
        }
    }
}

impl From<bool> for Network {
    fn from(is_enabled: bool) -> Self {
        if is_enabled { Self::Public } else { Self::Disabled }
    }
}

impl TryFrom<Value> for Network {
    type Error = Invalid;

    fn try_from(value: Value) -> Result<Self, Invalid> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Listed {
            allow: Vec<HostPattern>,
        }

        if let Value::Bool(is_enabled) = value {
            return Ok(is_enabled.into());
        }
        if !value.is_object() {
            let found = text::excerpt(&value.to_string(), 80);
            let problem = format!("expected true, false or {{allow: [HOST, ...]}}; found {found}");
            return Err(Invalid::new("", problem));
        }
        let Listed { allow } = typed::parse(value)?;
        if allow.len() > MAX_PATTERNS {
            return Err(Invalid::new("allow", format!("the limit is {MAX_PATTERNS} hosts")));
        }
        Ok(Self::AllowList(allow.into()))
    }
}

impl Serialize for Network {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::AllowList(patterns) => {
                let patterns: Vec<_> = patterns.iter().map(ToString::to_string).collect();
                json!({"allow": patterns}).serialize(serializer)
            }
            _ => self.is_enabled().serialize(serializer),
        }
    }
}

/// An entry of an allow-list. Names are in lower case, with no final dot.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub enum HostPattern {
    /// Exactly this name.
    Name(String),
    /// Every name below this one, at any depth. It is written `*.name`.
    Subdomains(String),
    /// Addresses that a client connects to with no name.
    Addresses(AddressRange),
}

impl HostPattern {
    /// Whether this pattern matches every host that `other` matches.
    fn covers(&self, other: &Self) -> bool {
        let is_below = |name: &str, parent: &str| {
            name.strip_suffix(parent).is_some_and(|labels| labels.ends_with('.'))
        };
        match (self, other) {
            (Self::Subdomains(parent), Self::Name(name)) => is_below(name, parent),
            (Self::Subdomains(parent), Self::Subdomains(name)) => {
                name == parent || is_below(name, parent)
            }
            (Self::Addresses(range), Self::Addresses(other)) => range.0.contains(&other.0),
            _ => self == other,
        }
    }
}

impl TryFrom<String> for HostPattern {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        if let Ok(range) = AddressRange::try_from(written.clone()) {
            if range.0.addr().is_ipv6() {
                return Err("a sandbox has no IPv6 address; list the host's name".into());
            }
            return Ok(Self::Addresses(range));
        }
        let pattern = match written.strip_prefix("*.") {
            Some(parent) => normalize_name(parent).map(Self::Subdomains),
            None => normalize_name(&written).map(Self::Name),
        };
        pattern.ok_or_else(|| {
            format!(
                "{:?} is not a host; write `pypi.org`, `*.pypi.org` or an IPv4 address or range, \
                 with no scheme, port or path",
                text::excerpt(&written, 80)
            )
        })
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => out.write_str(name),
            Self::Subdomains(parent) => write!(out, "*.{parent}"),
            Self::Addresses(range) => range.fmt(out),
        }
    }
}

/// Returns a host name in lower case and with no final dot, or `None` if it is not one. The last
/// label can't start with a digit, since resolvers read `127.1` and `0x7f000001` as addresses.
pub fn normalize_name(name: &str) -> Option<String> {
    let name = name.strip_suffix('.').unwrap_or(name);
    let is_label = |label: &str| {
        (1..=MAX_LABEL_BYTES).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let is_numeric = name.rsplit('.').next()?.starts_with(|first: char| first.is_ascii_digit());
    let is_valid = name.len() <= MAX_NAME_BYTES && name.split('.').all(is_label) && !is_numeric;
    is_valid.then(|| name.to_ascii_lowercase())
}

/// An IP address, or a range in CIDR notation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct AddressRange(IpNet);

crate::base::schema::describe!(AddressRange, |_| {"type": "string"});

impl AddressRange {
    /// Whether the address is in the range.
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.contains(&address)
    }

    /// The range in CIDR notation, even if it is one address.
    pub fn to_cidr(&self) -> String {
        self.0.to_string()
    }
}

impl From<IpAddr> for AddressRange {
    fn from(address: IpAddr) -> Self {
        Self(address.into())
    }
}

impl TryFrom<String> for AddressRange {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        if let Ok(address) = written.parse::<IpAddr>() {
            return Ok(address.into());
        }
        match written.parse::<IpNet>() {
            Ok(range) => Ok(Self(range.trunc())),
            Err(_) => Err(format!(
                "{:?} is not an address or a CIDR range, such as `10.1.2.3` or `10.1.0.0/16`",
                text::excerpt(&written, 80)
            )),
        }
    }
}

impl fmt::Display for AddressRange {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.prefix_len() == self.0.max_prefix_len() {
            self.0.addr().fmt(out)
        } else {
            self.0.fmt(out)
        }
    }
}
