//! GNU tar's sparse files in PAX archives, formats 0.0, 0.1 and 1.0. The `tar` crate expands only
//! the older kind that has its own entry type.

use anyhow::{Context, Result, ensure};
use std::io::{self, Read};

const INVALID: &str = "the sparse map is invalid";
const MAX_REGIONS: u64 = 1 << 20;

/// The `GNU.sparse.*` extensions of an entry.
#[derive(Default)]
pub struct PaxSparse {
    pub name: Option<Vec<u8>>,
    pub real_size: Option<u64>,
    /// The offset and the length of each region of data, in turn.
    map: Vec<u64>,
    /// In format 1.0, the map precedes the data.
    is_map_in_data: bool,
}

impl PaxSparse {
    pub fn set(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        match key {
            b"name" => self.name = Some(value.into()),
            b"size" | b"realsize" => self.real_size = Some(parse_number(value)?),
            b"major" => self.is_map_in_data = value == b"1",
            b"offset" | b"numbytes" | b"map" => {
                for number in value.split(|&byte| byte == b',') {
                    self.map.push(parse_number(number)?);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// The file's content, with zeros for its holes. The caller must stop at `real_size`.
    pub fn expand(mut self, mut data: impl Read) -> Result<impl Read> {
        if self.is_map_in_data {
            self.map = read_map(&mut data)?;
        }
        let mut regions = Vec::new();
        let mut end = 0;
        for &[offset, length] in self.map.as_chunks().0 {
            ensure!(offset >= end, INVALID);
            end = offset.checked_add(length).context(INVALID)?;
            regions.push(offset..end);
        }
        ensure!(Some(end) <= self.real_size, INVALID);
        regions.reverse();
        Ok(Expanded { data, regions, position: 0 })
    }
}

fn parse_number(digits: &[u8]) -> Result<u64> {
    super::pax::parse(digits).context(INVALID)
}

/// Reads a count and then that many pairs, one number to a line, padded to a whole block.
fn read_map(data: &mut impl Read) -> Result<Vec<u64>> {
    let mut numbers = Vec::new();
    let mut line = Vec::new();
    loop {
        let mut block = [0; 512];
        data.read_exact(&mut block).context(INVALID)?;
        for byte in block {
            if byte != b'\n' {
                line.push(byte);
                ensure!(line.len() <= 20, INVALID);
                continue;
            }
            numbers.push(parse_number(&line)?);
            line.clear();
            ensure!(numbers[0] <= MAX_REGIONS, "the file has more than {MAX_REGIONS} holes");
            if numbers.len() as u64 == 1 + 2 * numbers[0] {
                return Ok(numbers.split_off(1));
            }
        }
    }
}

struct Expanded<R> {
    data: R,
    /// The regions that have not been read, last first.
    regions: Vec<std::ops::Range<u64>>,
    position: u64,
}

impl<R: Read> Read for Expanded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.regions.pop_if(|region| region.end <= self.position).is_some() {}
        let next = self.regions.last().cloned().unwrap_or(u64::MAX..u64::MAX);
        let size = if self.position < next.start {
            io::repeat(0).take(next.start - self.position).read(buffer)?
        } else {
            self.data.by_ref().take(next.end - self.position).read(buffer)?
        };
        self.position += size as u64;
        Ok(size)
    }
}
