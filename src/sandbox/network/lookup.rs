//! Looks up a name as a sandbox's programs do: in a hosts file, and with a DNS query.

use super::dns::{CLASS_IN, HEADER_BYTES, RECURSION_DESIRED, TYPE_A, take_u16};
use anyhow::{Context, Result};
use std::net::IpAddr;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// A length byte with these bits starts a two-byte pointer, which ends a name.
const POINTER: u8 = 0xc0;

/// The words of each line, without comments.
fn lines(file: &str) -> impl Iterator<Item = impl Iterator<Item = &str>> {
    file.lines().map(|line| line.split('#').next().unwrap_or_default().split_whitespace())
}

pub fn in_hosts_file(file: &str, host: &str) -> Vec<IpAddr> {
    let found = lines(file).filter_map(|mut words| {
        let address = words.next()?.parse().ok()?;
        words.any(|name| name.eq_ignore_ascii_case(host)).then_some(address)
    });
    found.collect()
}

/// The first name server of a `resolv.conf`.
pub fn name_server(file: &str) -> Option<IpAddr> {
    lines(file).find_map(|mut words| {
        words.next().filter(|key| *key == "nameserver")?;
        words.next()?.parse().ok()
    })
}

/// Asks a name server over TCP for the IPv4 addresses of a host.
pub async fn ask(
    mut server: impl AsyncRead + AsyncWrite + Unpin,
    host: &str,
) -> Result<Vec<IpAddr>> {
    let query = query_for(host).context("the name is too long")?;
    server.write_all(&[&(query.len() as u16).to_be_bytes(), &query[..]].concat()).await?;
    let mut response = vec![0; server.read_u16().await?.into()];
    server.read_exact(&mut response).await?;
    addresses_in(&response).context("the name server's response is malformed")
}

fn query_for(host: &str) -> Option<Vec<u8>> {
    let host = super::config::normalize_name(host)?;
    let mut query = [1, RECURSION_DESIRED, 1, 0, 0, 0].map(u16::to_be_bytes).concat();
    for label in host.split('.').chain([""]) {
        query.push(label.len().try_into().ok()?);
        query.extend(label.as_bytes());
    }
    query.extend([TYPE_A, CLASS_IN].map(u16::to_be_bytes).concat());
    Some(query)
}

fn skip_name(input: &mut &[u8]) -> Option<()> {
    loop {
        match *input.split_off_first()? {
            0 => return Some(()),
            POINTER.. => return input.split_off_first().map(drop),
            length => input.split_off(..usize::from(length))?,
        };
    }
}

fn addresses_in(response: &[u8]) -> Option<Vec<IpAddr>> {
    let (header, mut rest) = response.split_at_checked(HEADER_BYTES)?;
    let mut counts = &header[4..];
    for _question in 0..take_u16(&mut counts)? {
        skip_name(&mut rest)?;
        let _type_and_class = rest.split_off(..4)?;
    }
    let mut addresses = Vec::new();
    for _answer in 0..take_u16(&mut counts)? {
        skip_name(&mut rest)?;
        let record_type = take_u16(&mut rest)?;
        let _class_and_lifetime = rest.split_off(..6)?;
        let length = take_u16(&mut rest)?;
        let data = rest.split_off(..usize::from(length))?;
        if record_type == TYPE_A {
            addresses.push(<[u8; 4]>::try_from(data).ok()?.into());
        }
    }
    Some(addresses)
}

#[cfg(test)]
mod tests {
    use super::super::dns::{Answer, Query};
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_hosts_file_gives_every_address_of_a_name() {
        let file = "# 10.0.0.9 db\n10.0.0.1\tother DB # note\n10.0.0.2 dbx # db\n::1 db";
        let expected: [IpAddr; 2] = ["10.0.0.1", "::1"].map(|it| it.parse().unwrap());
        assert_eq!(in_hosts_file(file, "db"), expected);
    }

    #[test]
    fn an_alias_before_the_address_is_skipped() {
        let mut response = query_for("a.test").unwrap();
        response[7] = 2;
        response.extend([0xc0, 12, 0, 5, 0, 1, 0, 0, 0, 9, 0, 4, 1, b'b', 0xc0, 14]);
        response.extend([1, b'b', 0xc0, 14, 0, 1, 0, 1, 0, 0, 0, 9, 0, 4, 10, 0, 0, 7]);
        assert_eq!(addresses_in(&response), Some(vec![[10, 0, 0, 7].into()]));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_relays_response_is_read_whole_or_not_at_all(
            host in "[a-z][a-z0-9-]{0,20}(\\.[a-z]{1,9}){0,3}", address: [u8; 4], cut in 1..40usize,
        ) {
            let query = query_for(&host).unwrap();
            let query = Query::parse(&query).unwrap();
            prop_assert_eq!(query.name.as_ref(), Some(&host));
            prop_assert_eq!(addresses_in(&query.response(Answer::NoSuchName)), Some(vec![]));
            let response = query.response(Answer::Address(address.into()));
            prop_assert_eq!(addresses_in(&response), Some(vec![address.into()]));
            prop_assert_eq!(addresses_in(&response[..response.len().saturating_sub(cut)]), None);
        }
    }
}
