//! Parses a sandbox's DNS queries, and builds the responses.

use super::config::normalize_name;
use std::net::Ipv4Addr;

pub(super) const HEADER_BYTES: usize = 12;
const MAX_LABEL_BYTES: usize = 63;
const MAX_NAME_BYTES: usize = 255;
const TTL_SECONDS: u32 = 60;
pub(super) const TYPE_A: u16 = 1;
const TYPE_AAAA: u16 = 28;
pub(super) const CLASS_IN: u16 = 1;
/// A compressed name that points to the question's.
const SAME_NAME: u16 = 0xc000 | HEADER_BYTES as u16;

const RESPONSE: u16 = 0x8000;
const OPCODE: u16 = 0x7800;
const AUTHORITATIVE: u16 = 0x0400;
pub(super) const RECURSION_DESIRED: u16 = 0x0100;
const RECURSION_AVAILABLE: u16 = 0x0080;
const NXDOMAIN: u16 = 3;

/// A standard query with one question. What follows the question, such as EDNS, is ignored.
#[derive(Debug)]
pub struct Query<'a> {
    id: u16,
    flags: u16,
    /// As the client wrote it. Some clients check that the response repeats its case.
    question: &'a [u8],
    record_type: u16,
    /// In lower case. `None` if it is not a host name.
    pub name: Option<String>,
}

/// What is known about a name.
#[derive(Debug, Clone, Copy)]
pub enum Answer {
    /// The name exists. Only a query for an IPv4 address gets a record.
    Address(Ipv4Addr),
    /// The name has no record of this type.
    NoRecord,
    /// The name does not exist, or is refused.
    NoSuchName,
}

pub(super) fn take_u16(input: &mut &[u8]) -> Option<u16> {
    Some(u16::from_be_bytes(input.split_off(..2)?.try_into().ok()?))
}

impl<'a> Query<'a> {
    /// Returns `None` for any other message, which gets no response.
    pub fn parse(message: &'a [u8]) -> Option<Self> {
        let (mut header, body) = message.split_at_checked(HEADER_BYTES)?;
        let id = take_u16(&mut header)?;
        let flags = take_u16(&mut header)?;
        if flags & (RESPONSE | OPCODE) != 0 || take_u16(&mut header)? != 1 {
            return None;
        }
        let mut rest = body;
        let mut labels = Vec::new();
        loop {
            let length = usize::from(*rest.split_off_first()?);
            if length > MAX_LABEL_BYTES || body.len() - rest.len() > MAX_NAME_BYTES {
                return None;
            }
            if length == 0 {
                break;
            }
            labels.push(String::from_utf8_lossy(rest.split_off(..length)?));
        }
        let record_type = take_u16(&mut rest)?;
        let class = take_u16(&mut rest)?;
        let is_plain = class == CLASS_IN && labels.iter().all(|label| !label.contains('.'));
        let name = normalize_name(&labels.join(".")).filter(|_| is_plain);
        Some(Self { id, flags, question: &body[..body.len() - rest.len()], record_type, name })
    }

    /// Whether the client asks for an IPv4 or an IPv6 address.
    pub fn is_for_address(&self) -> bool {
        matches!(self.record_type, TYPE_A | TYPE_AAAA)
    }

    /// The response. It always fits in a datagram of 512 bytes.
    pub fn response(&self, answer: Answer) -> Vec<u8> {
        let (code, address) = match answer {
            Answer::Address(address) if self.record_type == TYPE_A => (0, Some(address)),
            Answer::Address(_) | Answer::NoRecord => (0, None),
            Answer::NoSuchName => (NXDOMAIN, None),
        };
        let flags = RESPONSE
            | AUTHORITATIVE
            | RECURSION_AVAILABLE
            | (self.flags & RECURSION_DESIRED)
            | code;
        let header = [self.id, flags, 1, address.is_some().into(), 0, 0];
        let mut response = header.map(u16::to_be_bytes).concat();
        response.extend(self.question);
        if let Some(address) = address {
            response.extend([SAME_NAME, TYPE_A, CLASS_IN].map(u16::to_be_bytes).concat());
            response.extend(TTL_SECONDS.to_be_bytes());
            response.extend(4u16.to_be_bytes());
            response.extend(address.octets());
        }
        response
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::vec;
    use proptest::prelude::*;

    const ADDRESS: Answer = Answer::Address(Ipv4Addr::new(198, 18, 1, 0));

    fn query(labels: &[impl AsRef<[u8]>], record_type: u16) -> Vec<u8> {
        let mut message = [7, RECURSION_DESIRED, 1, 0, 0, 0].map(u16::to_be_bytes).concat();
        for label in labels {
            message.push(label.as_ref().len() as u8);
            message.extend(label.as_ref());
        }
        message.push(0);
        message.extend([record_type, CLASS_IN].map(u16::to_be_bytes).concat());
        message
    }

    #[test]
    fn an_ipv6_query_for_a_known_name_gets_no_record_and_no_error() {
        let message = query(&["a", "test"], TYPE_AAAA);
        let response = Query::parse(&message).unwrap().response(ADDRESS);
        assert_eq!(response[..HEADER_BYTES], [0, 7, 0x85, 0x80, 0, 1, 0, 0, 0, 0, 0, 0]);
        assert_eq!(response.len(), message.len());
    }

    #[test]
    fn a_label_with_a_dot_or_a_control_character_is_no_host_name() {
        for label in ["a.b", "a\0", "a\x1b[2J", "a b", "é"] {
            assert_eq!(Query::parse(&query(&[label, "test"], TYPE_A)).unwrap().name, None);
        }
    }

    #[test]
    fn a_response_is_not_answered() {
        let message = query(&["a", "test"], TYPE_A);
        assert!(Query::parse(&Query::parse(&message).unwrap().response(ADDRESS)).is_none());
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_response_repeats_the_question_and_ends_with_the_address(
            labels in vec("[a-zA-Z][a-zA-Z0-9_-]{0,40}", 1..6),
            additional in vec(any::<u8>(), 0..30),
        ) {
            let plain = query(&labels, TYPE_A);
            let message = [&plain[..], &additional].concat();
            let parsed = Query::parse(&message).unwrap();
            prop_assert_eq!(parsed.name.clone(), Some(labels.join(".").to_lowercase()));
            let response = parsed.response(ADDRESS);
            prop_assert_eq!(&response[HEADER_BYTES..plain.len()], &plain[HEADER_BYTES..]);
            prop_assert_eq!(&response[plain.len() + 10..], [0, 4, 198, 18, 1, 0]);
        }

        #[test]
        fn a_truncated_query_is_not_parsed(labels in vec("[a-z]{1,9}", 0..5), cut in 1..17usize) {
            let message = query(&labels, TYPE_A);
            prop_assert!(Query::parse(&message[..message.len() - cut]).is_none());
        }

        #[test]
        fn a_response_fits_in_a_datagram(labels in vec(vec(any::<u8>(), 0..80), 0..12)) {
            if let Some(parsed) = Query::parse(&query(&labels, TYPE_A)) {
                prop_assert!(parsed.response(ADDRESS).len() <= 512);
            }
        }
    }
}
