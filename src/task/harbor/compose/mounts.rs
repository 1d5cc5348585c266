//! Turns mounts into copies, and refuses those for which a copy would behave differently.

use super::directory::TASK_ROOT;
use super::keys::{self, HOST_FILES};
use super::order::completes_before;
use super::tables::{FileTable, SecretTable, ServiceTable, VolumeTable};
use super::values::Flag;
use super::{Reader, key_of};
use crate::base::text;
use crate::base::typed::{self, Invalid};
use crate::files::Entry;
use crate::sandbox::group::{Contents, ServicePlan, Volume};
use crate::task::normalize_path;
use serde::Deserialize;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

/// Harbor's log directories: the middle of their variables' names, and their path in main.
pub const LOG_MOUNTS: [(&str, &str); 3] = [
    ("AGENT_LOGS", "/logs/agent"),
    ("ARTIFACTS", "/logs/artifacts"),
    ("VERIFIER_LOGS", "/logs/verifier"),
];
/// Together with a task's other files, the copies are held in memory.
const MAX_COPIED_BYTES: usize = 256 << 20;

/// A sidecar's directory whose files are added to one of main's log directories.
#[derive(Clone)]
pub struct LogMount {
    pub service: String,
    pub path: PathBuf,
    pub path_in_main: &'static str,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MountTable {
    #[serde(rename = "type")]
    kind: String,
    source: String,
    target: String,
    read_only: Flag,
    volume: Value,
}

/// What several mounts may have in common.
#[derive(Clone, PartialEq)]
enum Origin {
    Path(PathBuf),
    Named(String),
    Own,
}

struct Mount {
    service: usize,
    key: String,
    origin: Origin,
    volume: Volume,
}

impl Origin {
    fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Path(ours), Self::Path(theirs)) => {
                ours.starts_with(theirs) || theirs.starts_with(ours)
            }
            (Self::Named(ours), Self::Named(theirs)) => ours == theirs,
            _ => false,
        }
    }
}

impl MountTable {
    fn read(written: &Value) -> Result<Self, Invalid> {
        let Value::String(short) = written else { return typed::parse(written.clone()) };
        let (source, target, options) = match short.split(':').collect::<Vec<_>>()[..] {
            [target] => ("", target, ""),
            [source, target] if !source.is_empty() => (source, target, ""),
            [source, target, options] if !source.is_empty() => (source, target, options),
            _ => return Err(Invalid::new("", "expected SOURCE:TARGET, or SOURCE:TARGET:ro")),
        };
        Ok(Self {
            kind: if source.starts_with(['.', '/', '~']) { "bind" } else { "volume" }.into(),
            source: source.into(),
            target: target.into(),
            read_only: Flag(options.split(',').any(|option| option == "ro")),
            volume: Value::Null,
        })
    }
}

fn read_target(written: &str) -> Result<PathBuf, Invalid> {
    let relative = written.strip_prefix('/').and_then(|path| normalize_path(path).ok());
    let target = relative.map(|path| Path::new("/").join(path));
    let is_reserved =
        |path: &Path| path.starts_with("/proc") || path.starts_with("/sys") || path == "/dev";
    target.filter(|path| path.file_name().is_some() && !is_reserved(path)).ok_or_else(|| {
        Invalid::new("", format!("a mount can't have the target {:?}", text::excerpt(written, 200)))
    })
}

impl Reader<'_> {
    /// Adds each service's volumes to its plan. Returns the sidecars' log mounts.
    pub(super) fn mounts(
        &mut self,
        services: &[(String, ServiceTable)],
        file: &FileTable,
        plans: &mut [ServicePlan],
    ) -> Vec<LogMount> {
        for (name, written) in &file.volumes {
            let key = format!("volumes.{name}");
            let VolumeTable { driver } = self.errors.read(&key, written.clone(), &keys::VOLUME);
            if driver.is_some_and(|driver| driver != "local") {
                self.errors.add(&format!("{key}.driver"), HOST_FILES);
            }
        }
        let (mut mounts, mut log_mounts) = (Vec::new(), Vec::new());
        for (service, (name, table)) in services.iter().enumerate() {
            let lists = [
                ("volumes", &table.volumes),
                ("configs", &table.configs),
                ("secrets", &table.secrets),
            ];
            let scratch =
                |path: &String| json!({"type": "tmpfs", "target": path.split(':').next()});
            let tmpfs = table.tmpfs.0.iter().map(scratch).collect();
            for (list, entries) in lists.into_iter().chain([("tmpfs", &tmpfs)]) {
                for (index, written) in entries.iter().enumerate() {
                    let key = key_of(name, &format!("{list}[{index}]"));
                    let read = match list {
                        "configs" | "secrets" => self.secret(list, written, file).map(Some),
                        _ => self.volume(
                            written,
                            file,
                            (service > 0).then_some(name),
                            &mut log_mounts,
                        ),
                    };
                    if let Some((origin, volume)) = self.errors.keep(&key, read).flatten() {
                        // Of two mounts at one target, the later one applies.
                        mounts.retain(|it: &Mount| {
                            (it.service, &it.volume.target) != (service, &volume.target)
                        });
                        mounts.push(Mount { service, key, origin, volume });
                    }
                }
            }
        }
        let left_by: Vec<_> =
            mounts.iter().map(|mount| last_writer(mount, &mounts, plans)).collect();
        for (mut mount, left_by) in mounts.into_iter().zip(left_by) {
            if let Some(contents) = self.errors.keep(&mount.key, left_by).flatten() {
                mount.volume.contents = contents;
            }
            plans[mount.service].volumes.push(mount.volume);
        }
        for plan in plans {
            plan.volumes.sort_by(|first, second| first.target.cmp(&second.target));
        }
        log_mounts
    }

    /// Returns `None` for a mount that main has anyway. `sidecar` is the service's name unless it is
    /// main.
    fn volume(
        &mut self,
        written: &Value,
        file: &FileTable,
        sidecar: Option<&String>,
        log_mounts: &mut Vec<LogMount>,
    ) -> Result<Option<(Origin, Volume)>, Invalid> {
        let MountTable { kind, source, target, read_only, volume } = MountTable::read(written)?;
        let target = read_target(&target)?;
        let log_dir = source.strip_prefix(TASK_ROOT).and_then(|path| {
            LOG_MOUNTS.into_iter().map(|it| it.1).find(|dir| Path::new(dir) == Path::new(path))
        });
        let (origin, contents) = match (kind.as_str(), log_dir, sidecar) {
            ("bind", Some(dir), None) if target == Path::new(dir) => return Ok(None),
            ("bind", Some(dir), None) => {
                (Origin::Own, Contents::File(Entry::Link { target: dir.into() }))
            }
            ("bind", Some(_), Some(_)) if read_only.0 => {
                return Err(Invalid::new(
                    "",
                    "a sidecar can add to main's logs, but can't read them",
                ));
            }
            ("bind", Some(path_in_main), Some(service)) => {
                log_mounts.push(LogMount {
                    service: service.clone(),
                    path: target.clone(),
                    path_in_main,
                });
                (Origin::Own, Contents::Scratch)
            }
            ("bind", None, _) => {
                let resolved = self.dir.resolve(&source)?;
                (Origin::Path(resolved.as_str().into()), self.copy(&resolved)?)
            }
            ("volume", ..) if !volume["subpath"].is_null() => {
                return Err(Invalid::new("volume.subpath", keys::UNSUPPORTED));
            }
            ("volume", ..) if source.is_empty() => (Origin::Own, Contents::OfImage),
            ("volume", ..) if file.volumes.contains_key(&source) => {
                (Origin::Named(source), Contents::OfImage)
            }
            ("volume", ..) => {
                return Err(Invalid::new("", "the top-level `volumes` has no such volume"));
            }
            ("tmpfs", ..) => (Origin::Own, Contents::Scratch),
            _ => return Err(Invalid::new("type", "expected `bind`, `volume` or `tmpfs`")),
        };
        // Harbor's own mounts replace the task's at the same target.
        if sidecar.is_none() && LOG_MOUNTS.iter().any(|(_, dir)| target == Path::new(dir)) {
            return Ok(None);
        }
        Ok(Some((origin, Volume { target, contents, is_read_only: read_only.0 })))
    }

    /// As on Docker, a path that does not exist is an empty directory.
    fn copy(&mut self, resolved: &str) -> Result<Contents, Invalid> {
        let size = |entry: &Entry| match entry {
            Entry::File { content, .. } => content.len() + 512,
            _ => 512,
        };
        if self.copied_bytes > MAX_COPIED_BYTES {
            let problem =
                format!("the mounts are over {} MB; put them in an image", MAX_COPIED_BYTES >> 20);
            return Err(Invalid::new("", problem));
        }
        if let Some(file) = self.dir.file(resolved) {
            self.copied_bytes += size(file);
            return Ok(Contents::File(file.clone()));
        }
        let files = self.dir.below(resolved);
        self.copied_bytes += files.values().map(size).sum::<usize>();
        Ok(Contents::Dir(files))
    }

    /// Reads an entry of a service's `configs` or `secrets`.
    fn secret(
        &mut self,
        list: &str,
        written: &Value,
        file: &FileTable,
    ) -> Result<(Origin, Volume), Invalid> {
        let written =
            if written.is_string() { json!({"source": written}) } else { written.clone() };
        let MountTable { source, target, .. } = typed::parse(written)?;
        let (declared, dir) =
            if list == "configs" { (&file.configs, "/") } else { (&file.secrets, "/run/secrets") };
        let declared = declared.get(&source).cloned();
        let declared = declared
            .ok_or_else(|| Invalid::new("", format!("the top-level `{list}` has no such entry")))?;
        let table: SecretTable =
            self.errors.read(&format!("{list}.{source}"), declared, &keys::SECRET);
        let contents = match table.file {
            Some(path) => {
                let resolved = self.dir.resolve(&path)?;
                self.dir.file(&resolved).ok_or_else(|| self.dir.missing(&path))?;
                self.copy(&resolved)?
            }
            None => {
                let variable = table.environment.and_then(|name| self.scope.get_or_warn(&name));
                Contents::File(Entry::file(
                    table.content.as_deref().or(variable).unwrap_or_default(),
                ))
            }
        };
        let target = Path::new(dir).join(if target.is_empty() { source } else { target });
        let target = read_target(&target.to_string_lossy())?;
        Ok((Origin::Own, Volume { target, contents, is_read_only: true }))
    }
}

/// What an earlier service leaves in this mount, if any does. Fails if a service could write to it
/// while this one runs, since a copy would not show that.
fn last_writer(
    mount: &Mount,
    all: &[Mount],
    plans: &[ServicePlan],
) -> Result<Option<Contents>, Invalid> {
    let mut last: Option<&Mount> = None;
    for other in all {
        let is_writer = !other.volume.is_read_only && other.origin.overlaps(&mount.origin);
        if !is_writer
            || other.service == mount.service
            || completes_before(plans, mount.service, other.service)
        {
            continue;
        }
        let is_file = matches!(mount.volume.contents, Contents::File(_));
        if is_file
            || other.origin != mount.origin
            || !completes_before(plans, other.service, mount.service)
        {
            return Err(Invalid::new(
                "",
                "another service can write to these files, and running services can't share files; \
                 mount them with `:ro`, or wait for it with `service_completed_successfully`",
            ));
        }
        if last.is_none_or(|last| completes_before(plans, last.service, other.service)) {
            last = Some(other);
        }
    }
    Ok(last.map(|last| Contents::LeftBy(last.service, last.volume.target.clone())))
}
