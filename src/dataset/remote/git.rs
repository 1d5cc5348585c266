//! Fetches one commit of a git repository into the cache, without running anything from it.

use super::address::without_credentials;
use crate::base::{digest, text};
use anyhow::{Context, Result, bail, ensure};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// These override the repository's `.gitattributes`, so files are written as they were committed.
const ATTRIBUTES: &str = "* -filter -text -eol -ident -working-tree-encoding\n";
const SETTINGS: [&str; 7] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.symlinks=true",
    "core.sparseCheckout=false",
    "submodule.recurse=false",
    "gc.auto=0",
    "maintenance.auto=false",
];

/// The files of one commit.
#[derive(Clone)]
pub struct Checkout {
    pub dir: PathBuf,
    /// `URL@COMMIT`, without credentials.
    pub pinned: String,
}

/// One repository's part of the cache, which only one process uses at a time.
struct Repository<'a> {
    url: &'a str,
    dir: PathBuf,
    _lock: File,
}

fn is_commit_id(reference: &str) -> bool {
    reference.len() == 40 && reference.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().context("can't run `git`; install it")?;
    if !output.status.success() {
        let message = without_credentials(&String::from_utf8_lossy(&output.stderr));
        bail!("{}", text::one_line(&text::tail(&message.replace('\n', " "), 500)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

impl<'a> Repository<'a> {
    fn open(cache: &Path, url: &'a str) -> Result<Self> {
        let dir = cache.join(digest(without_credentials(url)));
        fs::create_dir_all(dir.join("git/info"))
            .with_context(|| format!("can't create {}", dir.display()))?;
        let lock = File::create(dir.join("lock"))?;
        lock.lock()?;
        Ok(Self { url, dir, _lock: lock })
    }

    fn git(&self) -> Command {
        let mut git = Command::new("git");
        // These are set when unirun itself runs in a git hook.
        for name in ["GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"] {
            git.env_remove(name);
        }
        git.env("GIT_DIR", self.dir.join("git"))
            .env("GIT_ALLOW_PROTOCOL", "https:http:ssh:git:file")
            .env("GIT_TERMINAL_PROMPT", "0")
            .args(SETTINGS.iter().flat_map(|setting| ["-c", setting]))
            .current_dir(&self.dir)
            .stdin(Stdio::null());
        git
    }

    /// Fetches `reference`, and returns its commit. Offline, that is the one of the last fetch.
    fn fetch(&self, reference: &str) -> Result<String> {
        output_of(self.git().args(["init", "--quiet", "--bare", "--template="]))?;
        fs::write(self.dir.join("git/info/attributes"), ATTRIBUTES)?;
        let local = format!("refs/fetched/{}", digest(reference));
        let options = ["--quiet", "--depth=1", "--no-tags", "--no-recurse-submodules"];
        let refspec = format!("+{reference}:{local}");
        let fetched =
            output_of(self.git().arg("fetch").args(options).args(["--", self.url, &refspec]));
        let commit =
            output_of(self.git().args(["rev-parse", "--verify", &format!("{local}^{{commit}}")]));
        match (fetched, commit) {
            (Ok(_), commit) => commit,
            (Err(error), Ok(commit)) => {
                tracing::warn!("can't update `{reference}`, so the cached commit is used: {error}");
                Ok(commit)
            }
            (Err(error), Err(_)) => {
                Err(error.context("check the URL, and name a branch, a tag or a full commit id"))
            }
        }
    }

    /// The directory has the repository's name, which is the id of a task at its top level.
    fn checkout_dir(&self, commit: &str) -> PathBuf {
        let name = text::regex!(r"[/:](\w[\w.-]*?)(?:\.git)?/*$").captures(self.url);
        self.dir.join(commit).join(name.as_ref().map_or("repository", |name| &name[1]))
    }

    fn write_files(&self, commit: &str, dir: &Path) -> Result<()> {
        let scratch = tempfile::tempdir_in(&self.dir)?;
        let files = scratch.path().join("files");
        fs::create_dir(&files)?;
        let mut git = self.git();
        git.env("GIT_WORK_TREE", &files).env("GIT_INDEX_FILE", scratch.path().join("index"));
        output_of(git.args(["read-tree", "--reset", "-u", commit]))?;
        fs::create_dir_all(self.dir.join(commit))?;
        Ok(fs::rename(files, dir)?)
    }

    fn check_out(&self, reference: &str) -> Result<Checkout> {
        let is_cached = is_commit_id(reference) && self.checkout_dir(reference).exists();
        let commit = if is_cached { reference.into() } else { self.fetch(reference)? };
        ensure!(is_commit_id(&commit), "git returned an invalid commit id");
        let dir = self.checkout_dir(&commit);
        if !dir.exists() {
            self.write_files(&commit, &dir)?;
        }
        let pinned = format!("{}@{commit}", without_credentials(self.url));
        if dir.join(".gitmodules").exists() {
            tracing::warn!("{} has submodules, which are left empty", text::one_line(&pinned));
        }
        Ok(Checkout { dir: dir.canonicalize()?, pinned })
    }
}

/// `reference` must have passed `check_reference`.
pub fn check_out(cache: &Path, url: &str, reference: &str) -> Result<Checkout> {
    let shown = text::one_line(&format!("{}@{reference}", without_credentials(url)));
    tracing::debug!("fetching {shown}");
    let checkout = Repository::open(cache, url).and_then(|it| it.check_out(reference));
    checkout.with_context(|| format!("can't fetch {shown}"))
}
