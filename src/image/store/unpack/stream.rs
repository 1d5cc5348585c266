//! Decompresses and verifies a layer on one thread, while another reads its tar archive.

use super::read::MAX_LAYER_BYTES;
use crate::image::store::manifest::{Descriptor, Digest};
use anyhow::{Result, ensure};
use sha2::{Digest as _, Sha256};
use std::io::{self, BufReader, Cursor, Read};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;

const CHUNK_BYTES: usize = 256 << 10;
/// Enough to keep decompressing while the reader works through a run of small files.
const QUEUED_CHUNKS: usize = 64;
const GZIP: &[u8] = b"\x1f\x8b\x08";
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";

pub struct Expected<'a> {
    pub blob: Option<&'a Descriptor>,
    pub diff_id: &'a Digest,
}

pub fn is_compressed(start: &[u8]) -> bool {
    start.starts_with(GZIP) || is_zstd(start)
}

fn is_zstd(start: &[u8]) -> bool {
    let is_skippable_frame = matches!(start, [0x50..=0x5f, 0x2a, 0x4d, 0x18]);
    start == ZSTD || is_skippable_frame
}

/// Recognizes gzip and zstd by their first bytes, since media types are often wrong.
pub fn decompress<'a>(mut input: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut start = Vec::new();
    input.by_ref().take(4).read_to_end(&mut start)?;
    let input = BufReader::with_capacity(CHUNK_BYTES, Cursor::new(start.clone()).chain(input));
    Ok(if start.starts_with(GZIP) {
        Box::new(flate2::bufread::MultiGzDecoder::new(input))
    } else if is_zstd(&start) {
        Box::new(zstd::Decoder::with_buffer(input)?)
    } else {
        Box::new(input)
    })
}

/// Calls `read` with the tar archive in `blob`. Returns its result only if both digests match.
pub fn read_verified<T>(
    blob: impl Read + Send,
    expected: Expected,
    is_cancelled: &AtomicBool,
    read: impl FnOnce(&mut dyn Read) -> Result<T>,
) -> Result<T> {
    thread::scope(|scope| {
        let (sender, chunks) = mpsc::sync_channel(QUEUED_CHUNKS);
        let producer = scope.spawn(move || produce(blob, &expected, is_cancelled, &sender));
        let mut tar = ChunkReader { chunks, current: Cursor::default() };
        let result = read(&mut tar);
        if result.is_ok() {
            // The digests also cover the padding after the last entry.
            tar.chunks.iter().for_each(drop);
        }
        drop(tar);
        // A broken download also breaks the archive, and is the better explanation.
        producer.join().expect("decompression does not panic")?;
        result
    })
}

/// Stops early, with no error, if the receiver has.
fn produce(
    blob: impl Read,
    expected: &Expected,
    is_cancelled: &AtomicBool,
    chunks: &SyncSender<Vec<u8>>,
) -> Result<()> {
    // The digest of an uncompressed blob is the diff id, so hashing it once is enough.
    let to_verify = expected.blob.filter(|blob| blob.digest != *expected.diff_id);
    let limit = expected.blob.map_or(u64::MAX, |blob| blob.size.saturating_add(1));
    let mut blob =
        HashingReader { inner: blob.take(limit), hasher: to_verify.map(|_| Sha256::new()) };
    let mut tar = decompress(&mut blob)?;
    let mut hasher = Sha256::new();
    let mut total = 0;
    loop {
        ensure!(!is_cancelled.load(Ordering::Relaxed), "another layer failed");
        let mut chunk = vec![0; CHUNK_BYTES];
        let size = fill(&mut tar, &mut chunk)?;
        if size == 0 {
            break;
        }
        chunk.truncate(size);
        total += size as u64;
        ensure!(total <= MAX_LAYER_BYTES, "the layer is larger than {} GB", MAX_LAYER_BYTES >> 30);
        hasher.update(&chunk);
        if chunks.send(chunk).is_err() {
            return Ok(());
        }
    }
    drop(tar);
    if let Some((descriptor, hasher)) = to_verify.zip(blob.hasher) {
        descriptor.digest.verify(&Digest::from_hasher(hasher), "the blob")?;
    }
    expected.diff_id.verify(&Digest::from_hasher(hasher), "the layer's content")
}

/// Reads until `buffer` is full or the input ends.
fn fill(input: &mut dyn Read, buffer: &mut [u8]) -> io::Result<usize> {
    let mut size = 0;
    while size < buffer.len() {
        match input.read(&mut buffer[size..])? {
            0 => break,
            more => size += more,
        }
    }
    Ok(size)
}

struct HashingReader<R> {
    inner: R,
    hasher: Option<Sha256>,
}

impl<R: Read> Read for HashingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let size = self.inner.read(buffer)?;
        if let Some(hasher) = &mut self.hasher {
            hasher.update(&buffer[..size]);
        }
        Ok(size)
    }
}

struct ChunkReader {
    chunks: Receiver<Vec<u8>>,
    current: Cursor<Vec<u8>>,
}

impl Read for ChunkReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64 {
            self.current = Cursor::new(self.chunks.recv().unwrap_or_default());
        }
        self.current.read(buffer)
    }
}
