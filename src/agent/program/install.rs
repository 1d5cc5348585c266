//! Installs a preset's program once on the host, for sandboxes to mount.

use crate::sandbox::Mount;
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

const DIR_IN_SANDBOX: &str = "/opt/unirun";
const PYTHON: &str = "3.12";
/// The oldest C library that an agent must run on, as a minor version of glibc 2.
const GLIBC: u32 = 17;
/// The same for the dependencies of a Python agent, some of which have no older wheels.
const DEPENDENCY_GLIBC: u32 = 28;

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

/// The platform of the sandboxes that an agent is installed for.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Platform {
    #[value(name = "linux/amd64")]
    Amd64,
    #[value(name = "linux/arm64")]
    Arm64,
}

impl Platform {
    /// Linux on this machine's processor.
    fn of_host() -> Option<Self> {
        [Self::Amd64, Self::Arm64].into_iter().find(|it| it.processor() == env::consts::ARCH)
    }

    fn runs_on_host(self) -> bool {
        cfg!(target_os = "linux") && Self::of_host() == Some(self)
    }

    fn processor(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    fn conda_name(self) -> &'static str {
        match self {
            Self::Amd64 => "linux-64",
            Self::Arm64 => "linux-aarch64",
        }
    }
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
pub fn install(
    package: &Package,
    version: Option<&str>,
    platform: Option<Platform>,
) -> Result<PathBuf> {
    let platform = platform
        .or_else(Platform::of_host)
        .context("no agent is published for this processor; set --platform")?;
    let version = version.unwrap_or(package.version);
    let is_plain = |c: char| c.is_ascii_alphanumeric() || ".+".contains(c);
    let is_version =
        version.starts_with(|c: char| c.is_ascii_digit()) && version.chars().all(is_plain);
    ensure!(is_version, "invalid version {version:?}; expected one such as {}", package.version);
    let parent = dir_of(package).context("set HOME or XDG_DATA_HOME")?;
    fs::create_dir_all(&parent).with_context(|| format!("can't create {}", parent.display()))?;

    let name = if platform.runs_on_host() {
        version.into()
    } else {
        format!("{version}-linux-{}", platform.processor())
    };
    let dir = parent.join(&name);
    let staging = tempfile::tempdir_in(&parent)?;
    if !dir.exists() {
        let new = staging.path().join("new");
        fetch(package, version, platform, &new)?;
        let program = package.program;
        ensure!(new.join(program).exists(), "{} {version} has no {program}", package.distribution);
        fs::rename(new, &dir)?;
    }
    let link = staging.path().join("current");
    std::os::unix::fs::symlink(name, &link)?;
    fs::rename(link, parent.join("current"))?;
    Ok(dir)
}

fn fetch(package: &Package, version: &str, platform: Platform, dir: &Path) -> Result<()> {
    let requirement = format!("{}=={version}", package.distribution);
    let pip = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", &requirement];
    let mut host_pip = Command::new("python3");
    host_pip.args(pip).arg("--only-binary=:all:");
    let wheels_for = |glibc| format!("--platform=manylinux_2_{glibc}_{}", platform.processor());
    if !package.needs_python {
        return run(host_pip.args(["--no-deps", &wheels_for(GLIBC), "--target"]).arg(dir));
    }

    let mut conda = Command::new("micromamba");
    conda.args("create --yes --quiet --override-channels --channel conda-forge".split(' '));
    conda.args([&format!("python={PYTHON}"), "--platform", platform.conda_name()]);
    conda.arg("--prefix").arg(dir);
    if platform.runs_on_host() {
        run(conda.arg("pip"))?;
        return run(Command::new(dir.join(package.program)).arg("-I").args(pip));
    }
    run(conda.env("CONDA_OVERRIDE_GLIBC", format!("2.{GLIBC}")))?;
    // The new interpreter can't run here. Given a platform, pip takes no older one for granted.
    host_pip.args((GLIBC..=DEPENDENCY_GLIBC).map(wheels_for));
    host_pip.arg(format!("--platform=manylinux2014_{}", platform.processor()));
    host_pip.args(["--python-version", PYTHON, "--no-compile", "--target"]);
    run(host_pip.arg(dir.join(format!("lib/python{PYTHON}/site-packages"))))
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
