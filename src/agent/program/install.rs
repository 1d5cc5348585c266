//! Installs a preset's program once on the host, for sandboxes to mount.

use crate::sandbox::Mount;
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

const DIR_IN_SANDBOX: &str = "/opt/unirun";

/// An agent's official package on PyPI.
pub struct Package {
    pub name: &'static str,
    pub distribution: &'static str,
    /// The version that the preset is tested with.
    pub version: &'static str,
    /// Whether to also install a Python interpreter, which runs in any image with glibc.
    pub needs_python: bool,
    /// The program's path, relative to the installation directory.
    pub program: &'static str,
}

fn dir_of(package: &Package) -> Option<PathBuf> {
    let data = crate::base::user_dir("XDG_DATA_HOME", ".local/share")?;
    Some(data.join("agents").join(package.name))
}

/// Returns the mount of an installed agent, and the path of its program in the sandbox.
pub(super) fn find(package: &Package) -> Option<(Mount, String)> {
    // Resolve the `current` link now, so that a run keeps the version that it started with.
    let source = dir_of(package)?.join("current").canonicalize().ok()?;
    let target = Path::new(DIR_IN_SANDBOX).join(package.name);
    let program = target.join(package.program).display().to_string();
    Some((Mount::for_agent(source, target), program))
}

/// Installs a version if it is missing, makes it the current one, and returns its directory.
pub fn install(package: &Package, version: Option<&str>) -> Result<PathBuf> {
    let version = version.unwrap_or(package.version);
    let is_plain = |c: char| c.is_ascii_alphanumeric() || ".+".contains(c);
    let is_version =
        version.starts_with(|c: char| c.is_ascii_digit()) && version.chars().all(is_plain);
    ensure!(is_version, "invalid version {version:?}; expected one such as {}", package.version);
    let parent = dir_of(package).context("set HOME or XDG_DATA_HOME")?;
    fs::create_dir_all(&parent).with_context(|| format!("can't create {}", parent.display()))?;

    let dir = parent.join(version);
    let staging = tempfile::tempdir_in(&parent)?;
    if !dir.exists() {
        let new = staging.path().join("new");
        fetch(package, version, &new)?;
        let program = package.program;
        ensure!(new.join(program).exists(), "{} {version} has no {program}", package.distribution);
        fs::rename(new, &dir)?;
    }
    let link = staging.path().join("current");
    std::os::unix::fs::symlink(version, &link)?;
    fs::rename(link, parent.join("current"))?;
    Ok(dir)
}

fn fetch(package: &Package, version: &str, dir: &Path) -> Result<()> {
    let requirement = format!("{}=={version}", package.distribution);
    let pip = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", &requirement];
    if package.needs_python {
        let create =
            "create --yes --quiet --override-channels --channel conda-forge python=3.12 pip";
        run(Command::new("micromamba").args(create.split(' ')).arg("--prefix").arg(dir))?;
        return run(Command::new(dir.join(package.program)).arg("-I").args(pip));
    }
    let platform = format!("--platform=manylinux_2_17_{}", env::consts::ARCH);
    run(Command::new("python3")
        .args(pip)
        .args(["--no-deps", "--only-binary=:all:", &platform, "--target"])
        .arg(dir))
}

fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command
        .env("PIP_ROOT_USER_ACTION", "ignore")
        .stdin(Stdio::null())
        .stdout(io::stderr())
        .status();
    let status = status
        .with_context(|| format!("can't run `{program}`, which is needed to install this agent"))?;
    ensure!(status.success(), "`{program}` failed ({status})");
    Ok(())
}
