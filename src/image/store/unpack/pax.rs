//! The PAX records of a tar entry. The `tar` crate splits them at line breaks, which file names and
//! binary attributes may contain, so they are parsed here from the raw headers.

use anyhow::{Context, Result};
use std::cell::RefCell;
use std::io::{self, Read};
use std::str::FromStr;

/// The limit on the headers of one entry, which the parser keeps in memory.
const MAX_HEADER_BYTES: usize = 4 << 20;
const BLOCK_BYTES: usize = 512;
const INVALID: &str = "the PAX header is invalid";

/// Keeps a copy of what is read while `headers` is set.
pub struct HeaderRecorder<'a> {
    pub inner: &'a mut dyn Read,
    pub headers: &'a RefCell<Option<Vec<u8>>>,
}

impl Read for HeaderRecorder<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let size = self.inner.read(buffer)?;
        if let Some(headers) = &mut *self.headers.borrow_mut() {
            headers.extend(&buffer[..size]);
            if headers.len() > MAX_HEADER_BYTES {
                let limit = MAX_HEADER_BYTES >> 20;
                return Err(io::Error::other(format!("a header is larger than {limit} MB")));
            }
        }
        Ok(size)
    }
}

/// The keys and values in `headers`, which are the bytes between the content of two entries.
pub fn records(headers: &[u8]) -> Result<Vec<(&[u8], &[u8])>> {
    let mut data = find_data(headers).context(INVALID)?;
    let mut records = Vec::new();
    while !data.is_empty() {
        records.push(take_record(&mut data).context(INVALID)?);
    }
    Ok(records)
}

fn find_data(headers: &[u8]) -> Option<&[u8]> {
    // They start with the padding of the previous entry.
    let mut rest = &headers[headers.len() % BLOCK_BYTES..];
    while rest.len() > BLOCK_BYTES {
        let (header, after) = rest.split_at(BLOCK_BYTES);
        let header = tar::Header::from_byte_slice(header);
        let size = usize::try_from(header.entry_size().ok()?).ok()?;
        match header.entry_type() {
            tar::EntryType::XHeader => return after.get(..size),
            tar::EntryType::GNULongName | tar::EntryType::GNULongLink => {
                rest = after.get(size.checked_next_multiple_of(BLOCK_BYTES)?..)?;
            }
            _ => break,
        }
    }
    Some(&[])
}

/// A record is `LENGTH KEY=VALUE` and a line break, and its length counts all of that.
fn take_record<'a>(data: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let space = memchr::memchr(b' ', data)?;
    let length = parse(&data[..space])?;
    let record = data.split_off(..length)?.get(space + 1..)?.strip_suffix(b"\n")?;
    let equals = memchr::memchr(b'=', record)?;
    Some((&record[..equals], &record[equals + 1..]))
}

pub fn parse<T: FromStr>(value: &[u8]) -> Option<T> {
    str::from_utf8(value).ok()?.parse().ok()
}

/// Parses seconds with an optional fraction.
pub fn parse_time(value: &[u8]) -> Option<(i64, u32)> {
    let text = str::from_utf8(value).ok()?;
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    Some((seconds.parse().ok()?, format!("{fraction:0<9.9}").parse().ok()?))
}
