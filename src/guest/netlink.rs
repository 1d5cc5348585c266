//! Builds and sends netlink messages.

use super::sys;
use std::io::{self, ErrorKind, Read, Write};

const HEADER_BYTES: usize = 16;
const NLMSG_ERROR: u16 = 2;
const NLM_F_REQUEST: u16 = 0x1;
const NLM_F_CREATE: u16 = 0x400;
const NLM_F_APPEND: u16 = 0x800;
const NLA_F_NESTED: u16 = 0x8000;

pub fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = 4 + value.len() as u16;
    let mut bytes = [&length.to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

pub fn text_attribute(kind: u16, value: &str) -> Vec<u8> {
    attribute(kind, &[value.as_bytes(), &[0]].concat())
}

pub fn nested_attribute(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | NLA_F_NESTED, &attributes.concat())
}

/// A request to create something. `header` is the struct that this kind of message starts with.
pub fn message(kind: u16, header: &[u8], attributes: &[Vec<u8>]) -> Vec<u8> {
    let body = [header, &attributes.concat()].concat();
    let mut bytes = Vec::new();
    bytes.extend(((HEADER_BYTES + body.len()) as u32).to_ne_bytes());
    bytes.extend(kind.to_ne_bytes());
    bytes.extend((NLM_F_REQUEST | NLM_F_CREATE | NLM_F_APPEND).to_ne_bytes());
    // The sequence number and the sender.
    bytes.extend([0; 8]);
    bytes.extend(body);
    bytes
}

/// Sends the messages, and returns the kernel's first error.
pub fn send(protocol: i32, messages: &[Vec<u8>]) -> io::Result<()> {
    let mut socket = sys::netlink_socket(protocol)?;
    socket.write_all(&messages.concat())?;
    // The kernel has handled them when the write returns, and it replies only to those that failed.
    let mut reply = [0; 1024];
    match socket.read(&mut reply) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(()),
        Err(error) => Err(error),
        Ok(_) if reply[4..6] == NLMSG_ERROR.to_ne_bytes() => {
            let code = [0, 1, 2, 3].map(|index| reply[HEADER_BYTES + index]);
            Err(io::Error::from_raw_os_error(-i32::from_ne_bytes(code)))
        }
        Ok(_) => Err(io::Error::other("the kernel sent an unexpected netlink reply")),
    }
}
