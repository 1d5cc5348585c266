//! Pulls images into an OCI layout: a directory of compressed blobs, which any file system can hold.

use super::import::{FULL_NAME, REF_NAME};
use super::manifest::{Descriptor, Digest, Manifest};
use super::registry::{self, RegistryImage};
use crate::base::Digester;
use crate::image::canonical_name;
use crate::image::pull::PullQueue;
use anyhow::{Context, Result, bail};
use oci_client::manifest::OCI_IMAGE_MEDIA_TYPE;
use serde_json::{Value, json};
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use tempfile::NamedTempFile;

const PARTIAL_PREFIX: &str = ".partial-";
/// A download that has not written for this long is dead, on whatever machine it ran.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

pub struct OciLayout {
    dir: PathBuf,
    pulls: PullQueue,
}

impl OciLayout {
    /// Opens a layout, which is created if it does not exist.
    pub fn open(dir: &Path) -> Result<Arc<Self>> {
        let create = || {
            fs::create_dir_all(dir.join("blobs/sha256"))?;
            remove_abandoned_files(dir)?;
            fs::write(dir.join("oci-layout"), r#"{"imageLayoutVersion":"1.0.0"}"#)
        };
        create().with_context(|| format!("can't write to {}", dir.display()))?;
        Ok(Arc::new(Self { dir: dir.into(), pulls: PullQueue::default() }))
    }

    /// The canonical names of the images.
    pub fn names(&self) -> Result<Vec<String>> {
        Ok(self.read_index()?.iter().filter_map(name_of).collect())
    }

    /// Adds an image, and downloads only the blobs that are missing.
    pub async fn pull(self: &Arc<Self>, name: &str, platform: Option<&str>) -> Result<()> {
        let (layout, canonical) = (self.clone(), canonical_name(name));
        registry::pull(&self.pulls, name, platform, move |image| layout.add(&canonical, &image))
            .await
    }

    fn add(&self, name: &str, image: &RegistryImage) -> Result<()> {
        for layer in &image.layers {
            self.add_blob(&layer.digest, || image.downloads.start(layer).take(layer.size))?;
        }
        self.add_blob(&Digest::of(&image.config), || &image.config[..])?;
        let digest = Digest::of(&image.manifest);
        self.add_blob(&digest, || &image.manifest[..])?;

        let manifest: Value = serde_json::from_slice(&image.manifest)?;
        let entry = Descriptor {
            media_type: manifest["mediaType"].as_str().unwrap_or(OCI_IMAGE_MEDIA_TYPE).into(),
            digest,
            size: image.manifest.len() as u64,
            platform: None,
            annotations: Some([FULL_NAME, REF_NAME].map(|key| (key.into(), name.into())).into()),
        };
        // Other threads and processes may be adding images too.
        let lock = File::options().write(true).open(self.dir.join("oci-layout"))?;
        lock.lock().context("can't lock the directory's index")?;
        let mut entries = self.read_index()?;
        entries.retain(|entry| name_of(entry).as_deref() != Some(name));
        entries.push(entry);
        let mut index = self.temporary_file()?;
        index
            .write_all(json!({"schemaVersion": 2, "manifests": entries}).to_string().as_bytes())?;
        persist(index, &self.dir.join("index.json"))
    }

    fn read_index(&self) -> Result<Vec<Descriptor>> {
        let path = self.dir.join("index.json");
        if !path.exists() {
            return Ok(Vec::new());
        }
        match Manifest::parse(&fs::read(&path)?).with_context(|| path.display().to_string())? {
            Manifest::Index(entries) => Ok(entries),
            Manifest::Image { .. } => bail!("{} lists no manifests", path.display()),
        }
    }

    fn add_blob<R: Read>(&self, digest: &Digest, open: impl FnOnce() -> R) -> Result<()> {
        let path = self.dir.join(digest.blob_path());
        if path.exists() {
            return Ok(());
        }
        let (mut content, mut file) = (open(), self.temporary_file()?);
        let mut digester = Digester::default();
        let mut buffer = vec![0; 1 << 20];
        while let size @ 1.. = content.read(&mut buffer)? {
            digester.write_all(&buffer[..size])?;
            file.write_all(&buffer[..size])?;
        }
        let actual = Digest::try_from(format!("sha256:{}", digester.finish_in_full()));
        digest.verify(&actual.map_err(anyhow::Error::msg)?, "the blob")?;
        persist(file, &path)
    }

    /// A file that others can read as the umask allows, so that a team can share the directory.
    fn temporary_file(&self) -> io::Result<NamedTempFile> {
        let mode = Permissions::from_mode(0o666);
        tempfile::Builder::new().prefix(PARTIAL_PREFIX).permissions(mode).tempfile_in(&self.dir)
    }
}

fn remove_abandoned_files(dir: &Path) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(PARTIAL_PREFIX)
            && let Ok(modified) = entry.metadata().and_then(|metadata| metadata.modified())
            && modified.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)
        {
            let _ = fs::remove_file(entry.path());
        }
    }
    Ok(())
}

fn name_of(entry: &Descriptor) -> Option<String> {
    entry.annotation(FULL_NAME).map(canonical_name)
}

fn persist(file: NamedTempFile, path: &Path) -> Result<()> {
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
