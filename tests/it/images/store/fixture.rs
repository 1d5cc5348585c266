//! Builds layers and images, including broken ones.

use crate::images::HOST_ARCHITECTURE;
use crate::support::*;
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use tar::{EntryType, Header};

pub const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub const INDEX: &str = "application/vnd.oci.image.index.v1+json";

pub fn sha256(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

pub fn random_bytes(count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    fastrand::fill(&mut bytes);
    bytes
}

/// A tar archive whose names are not checked.
#[derive(Default, Clone)]
pub struct Layer(pub Vec<u8>);

impl Layer {
    /// BusyBox, with a link for each of its programs.
    pub fn busybox() -> Self {
        let program = std::fs::read("/bin/busybox").unwrap();
        let layer = Self::default().file_with("bin/busybox", &program, |it| it.set_mode(0o755));
        let applets = "sh cat chmod cmp cp dd du ls stat tar id wc grep".split(' ');
        applets.fold(layer, |layer, name| layer.symlink(&format!("bin/{name}"), "busybox"))
    }

    pub fn file(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.file_with(path, content.as_ref(), |_| {})
    }

    pub fn file_with(mut self, path: &str, content: &[u8], edit: impl FnOnce(&mut Header)) -> Self {
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_mode(0o644);
        header.set_size(content.len() as u64);
        edit(&mut header);
        header.set_cksum();
        self.0.extend(header.as_bytes());
        self.0.extend(content);
        self.0.resize(self.0.len().next_multiple_of(512), 0);
        self
    }

    pub fn entry(self, path: &str, kind: EntryType, mode: u32, owner: u64) -> Self {
        self.file_with(path, b"", |header| {
            header.set_entry_type(kind);
            header.set_mode(mode);
            header.set_uid(owner);
            header.set_gid(owner);
        })
    }

    pub fn symlink(self, path: &str, target: &str) -> Self {
        self.link(path, EntryType::Symlink, target)
    }

    pub fn link(self, path: &str, kind: EntryType, target: &str) -> Self {
        self.file_with(path, b"", |header| {
            header.set_entry_type(kind);
            header.set_link_name_literal(target).unwrap();
        })
    }

    /// PAX records for the next entry.
    pub fn pax(mut self, records: &[(&str, &[u8])]) -> Self {
        let mut tar = tar::Builder::new(Vec::new());
        tar.append_pax_extensions(records.iter().copied()).unwrap();
        self.0.extend(tar.get_ref());
        self
    }
}

/// An image's documents and blobs.
#[derive(Clone)]
pub struct Image {
    pub config: Value,
    /// The digest that the manifest gives for each layer, and its blob.
    pub layers: Vec<(String, Vec<u8>)>,
}

impl Image {
    pub fn new(layers: &[Layer]) -> Self {
        Self::compressed(layers, gzip)
    }

    pub fn compressed(layers: &[Layer], compress: fn(&[u8]) -> Vec<u8>) -> Self {
        let diff_ids: Vec<_> = layers.iter().map(|layer| sha256(&layer.0)).collect();
        let config = json!({
            "architecture": HOST_ARCHITECTURE, "os": "linux", "config": {},
            "rootfs": {"type": "layers", "diff_ids": diff_ids},
        });
        let blobs = layers.iter().map(|layer| compress(&layer.0));
        Self { config, layers: blobs.map(|blob| (sha256(&blob), blob)).collect() }
    }

    pub fn id(&self) -> String {
        sha256(self.config.to_string().as_bytes())
    }

    pub fn manifest(&self) -> Value {
        let describe = |(digest, blob): &(String, Vec<u8>)| {
            let kind = "application/vnd.oci.image.layer.v1.tar+gzip";
            json!({"mediaType": kind, "digest": digest, "size": blob.len()})
        };
        json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": descriptor("application/vnd.oci.image.config.v1+json", &self.config),
            "layers": self.layers.iter().map(describe).collect::<Vec<_>>(),
        })
    }

    /// The config and the layers, by digest.
    pub fn blobs(&self) -> BTreeMap<String, Vec<u8>> {
        let config = (self.id(), self.config.to_string().into_bytes());
        self.layers.iter().cloned().chain([config]).collect()
    }

    /// The files of an OCI layout.
    fn layout(&self, name: &str) -> Vec<(String, Vec<u8>)> {
        let manifest = self.manifest().to_string().into_bytes();
        let annotations = json!({"annotations": {"org.opencontainers.image.ref.name": name}});
        let entry = with(descriptor(MANIFEST, &self.manifest()), annotations);
        let index = json!({"schemaVersion": 2, "manifests": [entry]}).to_string();
        let blobs = self.blobs().into_iter().chain([(sha256(&manifest), manifest)]);
        let blobs =
            blobs.map(|(digest, blob)| (format!("blobs/{}", digest.replace(':', "/")), blob));
        blobs.chain([("index.json".into(), index.into())]).collect()
    }

    pub fn write_layout(&self, dir: &Path, name: &str) {
        std::fs::create_dir_all(dir.join("blobs/sha256")).unwrap();
        for (path, content) in self.layout(name) {
            std::fs::write(dir.join(path), content).unwrap();
        }
    }

    pub fn oci_archive(&self, name: &str) -> Vec<u8> {
        let add =
            |tar: Layer, (path, content): (String, _)| tar.file(&format!("./{path}"), content);
        self.layout(name).into_iter().fold(Layer::default(), add).0
    }
}

pub fn descriptor(media_type: &str, document: &Value) -> Value {
    let text = document.to_string();
    json!({"mediaType": media_type, "digest": sha256(text.as_bytes()), "size": text.len()})
}
