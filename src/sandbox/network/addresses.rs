//! Decides which IP addresses a sandbox may reach.

use super::config::AddressRange;
use ipnet::IpNet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

/// The IPv4 ranges of private networks and cloud metadata services.
pub const INTERNAL_RANGES: [&str; 8] = [
    "10.0.0.0/8",
    "100.64.0.0/10",
    // Azure's platform services.
    "168.63.129.16/32",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
];

static PRIVATE: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let others = [
        "0.0.0.0/8",
        "127.0.0.0/8",
        // Multicast, reserved and broadcast.
        "224.0.0.0/3",
        // All of IPv6 except 2000::/3, which is global unicast.
        "::/3",
        "4000::/2",
        "8000::/1",
        // Teredo and 6to4, which embed IPv4 addresses.
        "2001::/23",
        "2002::/16",
    ];
    let ranges = INTERNAL_RANGES.iter().chain(&others);
    ranges.map(|range| range.parse().expect("a constant range")).collect()
});
const NAT64_PREFIX: [u16; 6] = [0x64, 0xff9b, 0, 0, 0, 0];
/// Listing the interfaces is slow on a machine with many containers.
const OWN_ADDRESSES_TTL: Duration = Duration::from_secs(5);

/// Whether the address is in `allow_private`, or is public and not this machine's.
pub fn is_permitted(address: IpAddr, allow_private: &[AddressRange]) -> bool {
    let target = embedded_ipv4(address);
    if allow_private.iter().any(|range| range.contains(address) || range.contains(target)) {
        return true;
    }
    !is_private(target) && is_own(target).is_ok_and(|is_own| !is_own)
}

/// The IPv4 address that a mapped or NAT64 address leads to, or else the address itself.
fn embedded_ipv4(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(address) if address.segments().starts_with(&NAT64_PREFIX) => {
            Ipv4Addr::from_bits(address.to_bits() as u32).into()
        }
        _ => address.to_canonical(),
    }
}

fn is_private(address: IpAddr) -> bool {
    PRIVATE.iter().any(|range| range.contains(&address))
}

fn is_own(address: IpAddr) -> io::Result<bool> {
    static CACHE: Mutex<Option<(Instant, Vec<IpAddr>)>> = Mutex::new(None);
    let mut cache = CACHE.lock().unwrap();
    if cache.as_ref().is_none_or(|(listed_at, _)| listed_at.elapsed() > OWN_ADDRESSES_TTL) {
        *cache = Some((Instant::now(), own_addresses()?));
    }
    Ok(cache.as_ref().is_some_and(|(_, own)| own.contains(&address)))
}

/// The addresses of this machine's interfaces.
fn own_addresses() -> io::Result<Vec<IpAddr>> {
    let mut first = std::ptr::null_mut();
    // SAFETY: the call stores a pointer in `first`.
    if unsafe { libc::getifaddrs(&mut first) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let mut addresses = Vec::new();
    // SAFETY: the list is valid until it is freed, and an address has the type of its family.
    unsafe {
        let mut next = first;
        while let Some(interface) = next.as_ref() {
            let address = interface.ifa_addr;
            match address.as_ref().map(|address| i32::from(address.sa_family)) {
                Some(libc::AF_INET) => {
                    let address = address.cast::<libc::sockaddr_in>().read_unaligned().sin_addr;
                    addresses.push(Ipv4Addr::from(address.s_addr.to_ne_bytes()).into());
                }
                Some(libc::AF_INET6) => {
                    let address = address.cast::<libc::sockaddr_in6>().read_unaligned().sin6_addr;
                    addresses.push(Ipv6Addr::from(address.s6_addr).into());
                }
                _ => {}
            }
            next = interface.ifa_next;
        }
        libc::freeifaddrs(first);
    }
    Ok(addresses)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn permits(address: &str, allow_private: &[&str]) -> bool {
        let range = |range: &&str| AddressRange::try_from(range.to_string()).unwrap();
        is_permitted(address.parse().unwrap(), &allow_private.iter().map(range).collect::<Vec<_>>())
    }

    #[test]
    fn private_addresses_and_metadata_services_are_refused() {
        let addresses = "0.0.0.0 10.1.2.3 100.100.100.200 127.0.0.53 168.63.129.16 \
            169.254.169.254 172.31.255.255 192.0.0.192 192.168.0.1 198.19.0.1 224.0.0.1 \
            255.255.255.255 :: ::1 ::10.0.0.1 fd00:ec2::254 fe80::1 fec0::1 ff02::1 \
            64:ff9b:1::a00:1 2001::1 2002:a00:1::1";
        for address in addresses.split_whitespace() {
            assert!(!permits(address, &[]), "{address}");
        }
    }

    #[test]
    fn public_addresses_are_permitted() {
        for address in ["172.32.0.1", "100.128.0.1", "223.255.255.1", "2001:db8::1", "2a00::1"] {
            assert!(permits(address, &[]), "{address}");
        }
    }

    #[test]
    fn allow_private_opens_only_what_it_lists() {
        let listed = ["10.1.0.0/16", "192.168.0.7", "fd00::/64"];
        for address in ["10.1.2.3", "192.168.0.7", "fd00::5", "::ffff:10.1.2.3"] {
            assert!(permits(address, &listed), "{address}");
        }
        for address in ["10.2.0.1", "192.168.0.8", "fd00:1::5"] {
            assert!(!permits(address, &listed), "{address}");
        }
    }

    #[test]
    fn the_machines_own_addresses_are_found() {
        assert!(own_addresses().unwrap().contains(&Ipv4Addr::LOCALHOST.into()));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn an_address_has_the_same_verdict_in_its_ipv6_forms(address: Ipv4Addr) {
            let verdict = permits(&address.to_string(), &[]);
            prop_assert_eq!(permits(&format!("::ffff:{address}"), &[]), verdict);
            prop_assert_eq!(permits(&format!("64:ff9b::{address}"), &[]), verdict);
        }
    }
}
