//! The byte encoding of the protocol: a frame is a little-endian `u32` length and one value.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::time::Duration;

/// The largest frame that either side accepts.
pub const MAX_FRAME: usize = 64 << 20;
/// The longest list in a frame, which bounds the memory that decoding can take.
pub const MAX_ITEMS: usize = 1 << 16;

pub trait Wire: Sized {
    fn put(&self, out: &mut Vec<u8>);
    /// Reads one value from the front of `input`; `None` if it is malformed.
    fn take(input: &mut &[u8]) -> Option<Self>;
}

/// Encodes a whole frame, including its length.
pub fn encode(value: &impl Wire) -> Vec<u8> {
    let mut frame = vec![0; 4];
    value.put(&mut frame);
    let length = (frame.len() - 4) as u32;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    frame
}

/// Decodes a frame's body, which must hold exactly one value.
pub fn decode<T: Wire>(mut body: &[u8]) -> Option<T> {
    T::take(&mut body).filter(|_| body.is_empty())
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Wire for $type {
            fn put(&self, out: &mut Vec<u8>) {
                out.extend(self.to_le_bytes());
            }
            fn take(input: &mut &[u8]) -> Option<Self> {
                let (bytes, rest) = input.split_first_chunk()?;
                *input = rest;
                Some(Self::from_le_bytes(*bytes))
            }
        }
    )*};
}
integers!(u16, u32, i32, u64, i64);

impl Wire for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        let byte = *input.split_off_first()?;
        (byte <= 1).then_some(byte == 1)
    }
}

fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    (bytes.len() as u32).put(out);
    out.extend_from_slice(bytes);
}

impl Wire for Vec<u8> {
    fn put(&self, out: &mut Vec<u8>) {
        put_bytes(self, out);
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        let length = u32::take(input)? as usize;
        Some(input.split_off(..length)?.to_vec())
    }
}

impl Wire for String {
    fn put(&self, out: &mut Vec<u8>) {
        put_bytes(self.as_bytes(), out);
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        String::from_utf8(Wire::take(input)?).ok()
    }
}

impl Wire for PathBuf {
    fn put(&self, out: &mut Vec<u8>) {
        put_bytes(self.as_os_str().as_bytes(), out);
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        Some(OsString::from_vec(Wire::take(input)?).into())
    }
}

impl Wire for Duration {
    fn put(&self, out: &mut Vec<u8>) {
        u64::try_from(self.as_nanos()).unwrap_or(u64::MAX).put(out);
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        u64::take(input).map(Duration::from_nanos)
    }
}

impl Wire for SocketAddrV4 {
    fn put(&self, out: &mut Vec<u8>) {
        (self.ip().to_bits(), self.port()).put(out);
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        let (address, port) = Wire::take(input)?;
        Some(Self::new(Ipv4Addr::from_bits(address), port))
    }
}

impl Wire for SocketAddr {
    fn put(&self, out: &mut Vec<u8>) {
        self.to_string().put(out);
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        String::take(input)?.parse().ok()
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u32).put(out);
        for item in self {
            item.put(out);
        }
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        let count = u32::take(input).filter(|&count| count as usize <= MAX_ITEMS)?;
        (0..count).map(|_| T::take(input)).collect()
    }
}

impl<T: Wire> Wire for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        if let Some(value) = self {
            value.put(out);
        }
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        if bool::take(input)? { T::take(input).map(Some) } else { Some(None) }
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        Some((A::take(input)?, B::take(input)?))
    }
}

/// Declares a struct that is encoded as its fields in order.
macro_rules! wire_struct {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty),* $(,)? }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Default, PartialEq)]
        pub struct $name { $($(#[$doc])* pub $field: $type),* }

        impl Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $(self.$field.put(out);)*
            }
            fn take(input: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: Wire::take(input)?),* })
            }
        }
    };
}

/// Declares an enum that is encoded as its variant's number, then that variant's fields.
macro_rules! wire_enum {
    ($(#[$meta:meta])* $name:ident {
        $($(#[$doc:meta])* $variant:ident $({ $($field:ident: $type:ty),* })?),* $(,)?
    }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, PartialEq)]
        pub enum $name { $($(#[$doc])* $variant $({ $($field: $type),* })?),* }

        const _: () = {
            enum Tag { $($variant),* }

            impl Wire for $name {
                fn put(&self, out: &mut Vec<u8>) {
                    match self {$(
                        Self::$variant $({ $($field),* })? => {
                            out.push(Tag::$variant as u8);
                            $($($field.put(out);)*)?
                        }
                    )*}
                }
                fn take(input: &mut &[u8]) -> Option<Self> {
                    match *input.split_off_first()? {
                        $(tag if tag == Tag::$variant as u8 => {
                            Some(Self::$variant $({ $($field: Wire::take(input)?),* })?)
                        })*
                        _ => None,
                    }
                }
            }
        };
    };
}

pub(crate) use {wire_enum, wire_struct};
