//! Redirects the outgoing traffic of a network namespace with only loopback to the guest.
//!
//! It has the effect of these commands, which an image may lack:
//!
//! ```text
//! ip address add 198.18.0.2/32 dev lo
//! ip route add default dev lo src 198.18.0.2
//! nft add chain ip unirun output '{ type nat hook output priority -100;
//!     ip daddr 127.0.0.0/8 accept; ip daddr 198.18.0.2 accept;
//!     ip protocol tcp redirect to :TCP; udp dport 53 redirect to :DNS; drop; }'
//! ```
//!
//! The guest's own ports are ephemeral, so a task's server can listen on 53, 80 or 443.

use super::netlink::{self, attribute, nested_attribute, text_attribute};
use super::protocol::{DNS_PORT, HOSTNAME, OWN_ADDRESS, PROXY_DESTINATION, RESOLV_CONF};
use super::sys;
use std::fs;
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, TcpStream, UdpSocket};

const LOOPBACK_INDEX: u32 = 1;
const TABLE: &str = "unirun";
const CHAIN: &str = "output";

const NETLINK_ROUTE: i32 = 0;
const NETLINK_NETFILTER: i32 = 12;
const AF_INET: u8 = 2;
const IPPROTO_TCP: u8 = 6;
const IPPROTO_UDP: u8 = 17;

const RTM_NEWADDR: u16 = 20;
const RTM_NEWROUTE: u16 = 24;
const IFA_LOCAL: u16 = 2;
const RTA_OIF: u16 = 4;
const RTA_PREFSRC: u16 = 7;
const RT_TABLE_MAIN: u8 = 254;
const RTPROT_BOOT: u8 = 3;
const RT_SCOPE_LINK: u8 = 253;
const RTN_UNICAST: u8 = 1;

const NFNL_SUBSYS_NFTABLES: u8 = 10;
const NFNL_MSG_BATCH_BEGIN: u16 = 16;
const NFNL_MSG_BATCH_END: u16 = 17;
const NFT_MSG_NEWTABLE: u8 = 0;
const NFT_MSG_NEWCHAIN: u8 = 3;
const NFT_MSG_NEWRULE: u8 = 6;
const NF_INET_LOCAL_OUT: u32 = 3;
const NF_IP_PRI_NAT_DST: i32 = -100;
const NF_DROP: u32 = 0;
const NF_ACCEPT: u32 = 1;
const NFT_REG_VERDICT: u32 = 0;
const NFT_REG_1: u32 = 1;
const NFT_CMP_EQ: u32 = 0;

// Attributes, from `linux/netfilter/nf_tables.h`.
const NFTA_TABLE_NAME: u16 = 1;
const NFTA_CHAIN_TABLE: u16 = 1;
const NFTA_CHAIN_NAME: u16 = 3;
const NFTA_CHAIN_HOOK: u16 = 4;
const NFTA_CHAIN_TYPE: u16 = 7;
const NFTA_HOOK_HOOKNUM: u16 = 1;
const NFTA_HOOK_PRIORITY: u16 = 2;
const NFTA_RULE_TABLE: u16 = 1;
const NFTA_RULE_CHAIN: u16 = 2;
const NFTA_RULE_EXPRESSIONS: u16 = 4;
const NFTA_LIST_ELEM: u16 = 1;
const NFTA_EXPR_NAME: u16 = 1;
const NFTA_EXPR_DATA: u16 = 2;
const NFTA_PAYLOAD_DREG: u16 = 1;
const NFTA_PAYLOAD_BASE: u16 = 2;
const NFTA_PAYLOAD_OFFSET: u16 = 3;
const NFTA_PAYLOAD_LEN: u16 = 4;
const NFTA_CMP_SREG: u16 = 1;
const NFTA_CMP_OP: u16 = 2;
const NFTA_CMP_DATA: u16 = 3;
const NFTA_IMMEDIATE_DREG: u16 = 1;
const NFTA_IMMEDIATE_DATA: u16 = 2;
const NFTA_DATA_VALUE: u16 = 1;
const NFTA_DATA_VERDICT: u16 = 2;
const NFTA_VERDICT_CODE: u16 = 1;
const NFTA_REDIR_REG_PROTO_MIN: u16 = 1;

/// A field of a packet: its header (1 for IP, 2 for TCP or UDP), and its offset in that.
type Field = (u32, u32);
const PROTOCOL: Field = (1, 9);
const DESTINATION: Field = (1, 16);
const DESTINATION_PORT: Field = (2, 2);

/// The sockets that receive the redirected traffic.
pub struct Redirect {
    pub tcp: TcpListener,
    pub dns: UdpSocket,
    /// Why the rules could not be installed. Clients must then use `tcp` as an HTTP proxy.
    pub failure: Option<String>,
}

impl Redirect {
    /// Installs the rules, and gives up the capability to change them.
    pub fn install() -> io::Result<Self> {
        // A provider that has not isolated the guest must not cost the host its network.
        if fs::read_to_string("/proc/net/route")?.lines().skip(1).any(|it| !it.starts_with("lo\t"))
        {
            return Err(io::Error::other("the guest is not in a network namespace of its own"));
        }
        let tcp = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let dns = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        tcp.set_nonblocking(true)?;
        dns.set_nonblocking(true)?;
        let rules = rules(tcp.local_addr()?.port(), dns.local_addr()?.port());
        let installed = netlink::send(NETLINK_NETFILTER, &rules)
            .and_then(|()| netlink::send(NETLINK_ROUTE, &address_and_route()));
        sys::drop_capability(sys::CAP_NET_ADMIN)?;
        Ok(Self { tcp, dns, failure: installed.err().map(|error| error.to_string()) })
    }

    /// The environment variables that make clients use the proxy. Empty if the rules work.
    pub fn proxy_variables(&self) -> io::Result<Vec<(String, String)>> {
        if self.failure.is_none() {
            return Ok(Vec::new());
        }
        let url = format!("http://{}", self.tcp.local_addr()?);
        let own_hosts = format!("localhost,127.0.0.1,::1,{HOSTNAME}");
        let mut variables = Vec::new();
        for (name, value) in [("http_proxy", &url), ("https_proxy", &url), ("no_proxy", &own_hosts)]
        {
            variables.push((name.into(), value.clone()));
            variables.push((name.to_uppercase(), value.clone()));
        }
        Ok(variables)
    }

    /// Accepts a connection, and finds its destination.
    pub fn accept(&self) -> io::Result<(TcpStream, SocketAddrV4)> {
        let (socket, _) = self.tcp.accept()?;
        if self.failure.is_some() {
            return Ok((socket, PROXY_DESTINATION));
        }
        let destination = sys::original_destination(&socket)?;
        if destination.ip().is_loopback() {
            return Err(io::Error::other("the client connected to the listener itself"));
        }
        Ok((socket, destination))
    }
}

/// Docker leaves `/etc/resolv.conf` empty. The other providers write it themselves.
pub fn write_resolv_conf() {
    if fs::read("/etc/resolv.conf").is_ok_and(|content| content != RESOLV_CONF.as_bytes()) {
        let _ = fs::write("/etc/resolv.conf", RESOLV_CONF);
    }
}

fn address_and_route() -> [Vec<u8>; 2] {
    let index = LOOPBACK_INDEX.to_ne_bytes();
    let own_address = |kind| attribute(kind, &OWN_ADDRESS.octets());
    // `ifaddrmsg`: the family, the prefix length, flags, the scope and the interface.
    let address = [[AF_INET, 32, 0, 0], index].concat();
    // `rtmsg`: the family, an empty prefix, the table, the origin, the scope, the type and flags.
    let route = [AF_INET, 0, 0, 0, RT_TABLE_MAIN, RTPROT_BOOT, RT_SCOPE_LINK, RTN_UNICAST];
    let route = [&route[..], &[0; 4]].concat();
    [
        netlink::message(RTM_NEWADDR, &address, &[own_address(IFA_LOCAL)]),
        netlink::message(
            RTM_NEWROUTE,
            &route,
            &[attribute(RTA_OIF, &index), own_address(RTA_PREFSRC)],
        ),
    ]
}

fn rules(tcp_port: u16, dns_port: u16) -> Vec<Vec<u8>> {
    let batch = |kind| netlink::message(kind, &[0, 0, 0, NFNL_SUBSYS_NFTABLES], &[]);
    let hook = [
        number(NFTA_HOOK_HOOKNUM, NF_INET_LOCAL_OUT),
        number(NFTA_HOOK_PRIORITY, NF_IP_PRI_NAT_DST as u32),
    ];
    let chain = [
        text_attribute(NFTA_CHAIN_TABLE, TABLE),
        text_attribute(NFTA_CHAIN_NAME, CHAIN),
        nested_attribute(NFTA_CHAIN_HOOK, &hook),
        text_attribute(NFTA_CHAIN_TYPE, "nat"),
    ];
    vec![
        batch(NFNL_MSG_BATCH_BEGIN),
        nftables_message(NFT_MSG_NEWTABLE, &[text_attribute(NFTA_TABLE_NAME, TABLE)]),
        nftables_message(NFT_MSG_NEWCHAIN, &chain),
        rule(&[starts_with(DESTINATION, &[127]), verdict(NF_ACCEPT)]),
        rule(&[starts_with(DESTINATION, &OWN_ADDRESS.octets()), verdict(NF_ACCEPT)]),
        rule(&[starts_with(PROTOCOL, &[IPPROTO_TCP]), redirect_to(tcp_port)]),
        rule(&[
            starts_with(PROTOCOL, &[IPPROTO_UDP]),
            starts_with(DESTINATION_PORT, &DNS_PORT.to_be_bytes()),
            redirect_to(dns_port),
        ]),
        // The sender gets an error at once. Without this rule, loopback would answer every ping.
        rule(&[verdict(NF_DROP)]),
        batch(NFNL_MSG_BATCH_END),
    ]
}

fn nftables_message(kind: u8, attributes: &[Vec<u8>]) -> Vec<u8> {
    let kind = u16::from_be_bytes([NFNL_SUBSYS_NFTABLES, kind]);
    netlink::message(kind, &[AF_INET, 0, 0, 0], attributes)
}

fn number(kind: u16, value: u32) -> Vec<u8> {
    attribute(kind, &value.to_be_bytes())
}

fn rule(expressions: &[Vec<u8>]) -> Vec<u8> {
    let attributes = [
        text_attribute(NFTA_RULE_TABLE, TABLE),
        text_attribute(NFTA_RULE_CHAIN, CHAIN),
        nested_attribute(NFTA_RULE_EXPRESSIONS, expressions),
    ];
    nftables_message(NFT_MSG_NEWRULE, &attributes)
}

fn expression(name: &str, attributes: &[Vec<u8>]) -> Vec<u8> {
    let parts =
        [text_attribute(NFTA_EXPR_NAME, name), nested_attribute(NFTA_EXPR_DATA, attributes)];
    nested_attribute(NFTA_LIST_ELEM, &parts)
}

fn starts_with((header, offset): Field, prefix: &[u8]) -> Vec<u8> {
    let load = [
        number(NFTA_PAYLOAD_DREG, NFT_REG_1),
        number(NFTA_PAYLOAD_BASE, header),
        number(NFTA_PAYLOAD_OFFSET, offset),
        number(NFTA_PAYLOAD_LEN, prefix.len() as u32),
    ];
    let compare = [
        number(NFTA_CMP_SREG, NFT_REG_1),
        number(NFTA_CMP_OP, NFT_CMP_EQ),
        nested_attribute(NFTA_CMP_DATA, &[attribute(NFTA_DATA_VALUE, prefix)]),
    ];
    [expression("payload", &load), expression("cmp", &compare)].concat()
}

fn set_register(register: u32, data: Vec<u8>) -> Vec<u8> {
    let data = nested_attribute(NFTA_IMMEDIATE_DATA, &[data]);
    expression("immediate", &[number(NFTA_IMMEDIATE_DREG, register), data])
}

fn verdict(code: u32) -> Vec<u8> {
    let verdict = nested_attribute(NFTA_DATA_VERDICT, &[number(NFTA_VERDICT_CODE, code)]);
    set_register(NFT_REG_VERDICT, verdict)
}

fn redirect_to(port: u16) -> Vec<u8> {
    let port = set_register(NFT_REG_1, attribute(NFTA_DATA_VALUE, &port.to_be_bytes()));
    [port, expression("redir", &[number(NFTA_REDIR_REG_PROTO_MIN, NFT_REG_1)])].concat()
}
