//! Socket calls that the standard library lacks.

use super::abi::*;
use super::{checked, owned};
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::net::{SocketAddr, SocketAddrV4, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};

unsafe extern "C" {
    safe fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int;
    fn connect(fd: c_int, address: *const c_void, size: u32) -> c_int;
    fn getsockopt(
        fd: c_int,
        level: c_int,
        name: c_int,
        value: *mut c_void,
        size: *mut u32,
    ) -> c_int;
    fn setsockopt(fd: c_int, level: c_int, name: c_int, value: *const c_void, size: u32) -> c_int;
}

/// A non-blocking socket to the kernel.
pub fn netlink_socket(protocol: c_int) -> io::Result<File> {
    owned(socket(AF_NETLINK, SOCK_RAW | O_NONBLOCK | O_CLOEXEC, protocol))
}

fn set_option(socket: &TcpStream, level: c_int, name: c_int, value: &[c_int]) -> io::Result<()> {
    let size = size_of_val(value) as u32;
    // SAFETY: the size is the slice's.
    checked(unsafe { setsockopt(socket.as_raw_fd(), level, name, value.as_ptr().cast(), size) })
        .map(drop)
}

/// Starts to connect. The socket becomes writable once that has succeeded or failed, which takes
/// at most about 15 seconds.
pub fn start_connecting(address: SocketAddr) -> io::Result<TcpStream> {
    // What follows the family and the port in `sockaddr_in` and `sockaddr_in6`.
    let (family, rest) = match address {
        SocketAddr::V4(address) => (AF_INET, [&address.ip().octets()[..], &[0; 8]].concat()),
        SocketAddr::V6(address) => {
            (AF_INET6, [&[0; 4], &address.ip().octets()[..], &[0; 4]].concat())
        }
    };
    let bytes = [&(family as u16).to_ne_bytes()[..], &address.port().to_be_bytes(), &rest].concat();
    let file = owned(socket(family, SOCK_STREAM | O_NONBLOCK | O_CLOEXEC, 0))?;
    let stream = TcpStream::from(OwnedFd::from(file));
    set_option(&stream, SOL_TCP, TCP_SYNCNT, &[3])?;
    // SAFETY: the size is the vector's.
    match checked(unsafe { connect(stream.as_raw_fd(), bytes.as_ptr().cast(), bytes.len() as u32) })
    {
        Err(error) if error.raw_os_error() != Some(EINPROGRESS) => Err(error),
        _ => Ok(stream),
    }
}

/// Makes closing the socket send a reset.
pub fn reset_on_close(socket: &TcpStream) -> io::Result<()> {
    let linger: Linger = [1, 0];
    set_option(socket, SOL_SOCKET, SO_LINGER, &linger)
}

/// Probes an idle connection at this interval, so that it fails once its peer is gone.
pub fn keep_alive(socket: &TcpStream, seconds: c_int) -> io::Result<()> {
    set_option(socket, SOL_TCP, TCP_KEEPIDLE, &[seconds])?;
    set_option(socket, SOL_TCP, TCP_KEEPINTVL, &[seconds])?;
    set_option(socket, SOL_SOCKET, SO_KEEPALIVE, &[1])
}

/// The address that the client connected to, before nftables redirected it.
pub fn original_destination(socket: &TcpStream) -> io::Result<SocketAddrV4> {
    // `sockaddr_in`: the family, the port, the address and padding.
    let mut bytes = [0u8; 16];
    let mut size = bytes.len() as u32;
    let value = bytes.as_mut_ptr().cast();
    // SAFETY: the size is the array's.
    checked(unsafe { getsockopt(socket.as_raw_fd(), SOL_IP, SO_ORIGINAL_DST, value, &mut size) })?;
    let address = [bytes[4], bytes[5], bytes[6], bytes[7]];
    Ok(SocketAddrV4::new(address.into(), u16::from_be_bytes([bytes[2], bytes[3]])))
}
