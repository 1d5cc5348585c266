//! Finds the server name (SNI) in the first bytes that a TLS client sends.
//!
//! A TLS library would reject clients of versions that it does not speak, which a task may need.

/// Real ones have a few kilobytes.
const MAX_HELLO_BYTES: usize = 64 << 10;
const RECORD_TYPES: std::ops::RangeInclusive<u8> = 20..=24;
const HANDSHAKE_RECORD: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const SERVER_NAME_EXTENSION: [u8; 2] = [0, 0];

/// What the start of a connection is.
#[derive(Debug, PartialEq)]
pub enum FirstBytes {
    /// More bytes are needed to tell.
    Incomplete,
    /// It is another protocol.
    NotTls,
    /// It starts like TLS, but is no valid ClientHello.
    Malformed,
    /// A ClientHello, with every name in it. Clients send one name or none.
    Hello(Vec<String>),
}

/// Classifies the bytes that a client has sent so far.
pub fn inspect(bytes: &[u8]) -> FirstBytes {
    if bytes.first().is_some_and(|first| !RECORD_TYPES.contains(first)) {
        return FirstBytes::NotTls;
    }
    // A message can be split over several records.
    let mut handshake = Vec::new();
    let mut records = bytes;
    while let Some(&record_type) = records.first() {
        if record_type != HANDSHAKE_RECORD {
            return FirstBytes::Malformed;
        }
        let Some(fragment) = records.split_off(..3).and_then(|_| take_prefixed(&mut records, 2))
        else {
            break;
        };
        handshake.extend(fragment);
        let Some((&CLIENT_HELLO, mut message)) = handshake.split_first() else {
            return FirstBytes::Malformed;
        };
        if let Some(hello) = take_prefixed(&mut message, 3) {
            return server_names(hello).map_or(FirstBytes::Malformed, FirstBytes::Hello);
        }
    }
    if bytes.len() > MAX_HELLO_BYTES { FirstBytes::Malformed } else { FirstBytes::Incomplete }
}

/// Whether the bytes so far match the record header that every real client starts with.
pub fn has_usual_header(bytes: &[u8]) -> bool {
    matches!(bytes, [HANDSHAKE_RECORD] | [HANDSHAKE_RECORD, 3] | [HANDSHAKE_RECORD, 3, 1..=4, ..])
}

/// Takes a field that starts with its length, in `width` bytes.
fn take_prefixed<'a>(input: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length =
        input.split_off(..width)?.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
    input.split_off(..length)
}

fn server_names(mut hello: &[u8]) -> Option<Vec<String>> {
    // The version and the random bytes, then the session id, the ciphers and the compression.
    hello.split_off(..34)?;
    for width in [1, 2, 1] {
        take_prefixed(&mut hello, width)?;
    }
    let mut extensions = if hello.is_empty() { hello } else { take_prefixed(&mut hello, 2)? };
    let mut names = Vec::new();
    while !extensions.is_empty() {
        let extension_type = extensions.split_off(..2)?;
        let mut data = take_prefixed(&mut extensions, 2)?;
        if extension_type == SERVER_NAME_EXTENSION {
            let mut list = take_prefixed(&mut data, 2)?;
            while let Some(_name_type) = list.split_off_first() {
                names.push(String::from_utf8_lossy(take_prefixed(&mut list, 2)?).into_owned());
            }
        }
    }
    Some(names)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::sync::Arc;

    /// The first record of a real client.
    fn client_hello(host: &str) -> Vec<u8> {
        crate::base::use_ring_for_tls();
        let provider = rustls::crypto::CryptoProvider::get_default().unwrap().clone();
        let config = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(rustls::RootCertStore::empty())
            .with_no_client_auth();
        let name = host.to_string().try_into().unwrap();
        let mut bytes = Vec::new();
        rustls::ClientConnection::new(Arc::new(config), name)
            .unwrap()
            .write_tls(&mut bytes)
            .unwrap();
        bytes
    }

    fn split_into_records(record: &[u8], size: usize) -> Vec<u8> {
        let with_header =
            |part: &[u8]| [&record[..3], &(part.len() as u16).to_be_bytes(), part].concat();
        record[5..].chunks(size).flat_map(with_header).collect()
    }

    #[test]
    fn a_client_of_an_address_sends_no_name() {
        assert_eq!(inspect(&client_hello("203.0.113.1")), FirstBytes::Hello(Vec::new()));
    }

    #[test]
    fn other_protocols_are_recognized_by_their_first_byte() {
        assert_eq!(inspect(b"G"), FirstBytes::NotTls);
    }

    #[test]
    fn a_record_before_the_hello_is_malformed() {
        for record in [&[21, 3, 1, 0, 2, 1, 90][..], &[22, 3, 1, 0, 0]] {
            assert_eq!(inspect(&[record, &client_hello("a.test")].concat()), FirstBytes::Malformed);
        }
    }

    #[test]
    fn an_endless_hello_is_malformed() {
        let mut record = vec![22, 3, 1, 0, 0, CLIENT_HELLO, 255, 255, 255];
        record.resize(2 * MAX_HELLO_BYTES, 0);
        assert_eq!(inspect(&split_into_records(&record, 1000)), FirstBytes::Malformed);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_name_is_found_however_the_hello_is_split(
            host in "[a-z]{1,20}\\.[a-z]{2,9}",
            size in 1..400usize,
            cut: prop::sample::Index,
        ) {
            let bytes = split_into_records(&client_hello(&host), size);
            prop_assert_eq!(inspect(&bytes[..cut.index(bytes.len())]), FirstBytes::Incomplete);
            prop_assert_eq!(inspect(&bytes), FirstBytes::Hello(vec![host]));
        }
    }
}
