//! Streams blobs from the async client to the threads that unpack them.

use super::Repository;
use super::error::RegistryError;
use crate::image::pull::Progress;
use crate::image::store::manifest::Descriptor;
use crate::image::store::unpack::{Blob, BlobSource};
use anyhow::{Result, bail};
use bytes::{Buf, Bytes};
use futures_util::TryStreamExt;
use std::io::{self, Read};
use std::sync::Arc;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

/// How far a download may run ahead of its reader. A chunk has at most about 400 KB.
const QUEUED_CHUNKS: usize = 32;

pub struct Downloads {
    repository: Repository,
    progress: Arc<Progress>,
    cancel: CancellationToken,
    runtime: Handle,
}

impl Downloads {
    pub(super) fn new(
        repository: Repository,
        progress: Arc<Progress>,
        cancel: CancellationToken,
    ) -> Self {
        Self { repository, progress, cancel, runtime: Handle::current() }
    }

    /// Starts a download. The reader must not be used on an async thread.
    pub fn start(&self, blob: &Descriptor) -> impl Read + Send + use<> {
        let (sender, chunks) = mpsc::channel(QUEUED_CHUNKS);
        let (repository, progress, blob) =
            (self.repository.clone(), self.progress.clone(), blob.clone());
        self.runtime.spawn(self.cancel.clone().run_until_cancelled_owned(async move {
            let last = forward(&repository, &blob, &progress, &sender).await;
            let _ = sender.send(last.map(|()| None)).await;
        }));
        Download { chunks, current: Some(Bytes::new()) }
    }
}

impl BlobSource for Downloads {
    fn open(&self, blob: &Blob) -> Result<Box<dyn Read + Send + '_>> {
        match blob {
            Blob::Described(descriptor) => Ok(Box::new(self.start(descriptor))),
            Blob::File { path, .. } => bail!("a registry has no file {path:?}"),
        }
    }

    fn cancel(&self) {
        self.cancel.cancel();
    }
}

/// `None` marks the end of the blob.
type Chunk = Result<Option<Bytes>, RegistryError>;

async fn forward(
    repository: &Repository,
    blob: &Descriptor,
    progress: &Progress,
    chunks: &mpsc::Sender<Chunk>,
) -> Result<(), RegistryError> {
    let digest = blob.digest.as_str();
    let mut stream = repository.client.pull_blob_stream(&repository.reference, digest).await?;
    let mut done = 0;
    while let Some(chunk) = stream.try_next().await.map_err(RegistryError::interrupted)? {
        done += chunk.len() as u64;
        progress.set(digest, done, blob.size);
        progress.log_if_due();
        if chunks.send(Ok(Some(chunk))).await.is_err() {
            break;
        }
    }
    Ok(())
}

struct Download {
    chunks: mpsc::Receiver<Chunk>,
    current: Option<Bytes>,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.as_ref().is_some_and(Bytes::is_empty) {
            let next = self.chunks.blocking_recv();
            let next = next.ok_or_else(|| io::Error::other("the pull was cancelled"))?;
            self.current = next.map_err(io::Error::other)?;
        }
        self.current.as_mut().map_or(Ok(0), |chunk| chunk.reader().read(buffer))
    }
}
