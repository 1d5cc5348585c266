//! Carries out a `RUN`.

use super::builder::Builder;
use super::host_tree::now;
use super::mounts::{self, Mounted};
use super::tree::Tree;
use super::writer::Writer;
use crate::base::{digest, text};
use crate::guest::protocol::FileEdit;
use crate::image::plan::{Mount, MountContent, Origin, Run};
use crate::image::store::StoredImage;
use crate::sandbox::{Exec, ExecLimits, Output, Sandbox};
use anyhow::{Result, bail};
use std::path::Path;
use std::sync::Arc;

/// How much of the end of each output stream an error shows.
const OUTPUT_CHARACTERS: usize = 1000;
/// Where the image that holds a cache mount's contents has them.
const CACHE_PATH: &str = "/cache";

/// The name of the image with what the step `step_name` left in a cache mount.
pub fn cache_name(step_name: &str, id: &str) -> String {
    format!("{step_name}-{}", digest(id))
}

pub struct Job<'a> {
    pub builder: &'a Builder<'a>,
    /// The image that the step starts from.
    pub parent: &'a Arc<StoredImage>,
    /// The step's name in the store.
    pub name: &'a str,
    /// The ids of the cache mounts whose contents a later step needs.
    pub kept: &'a [&'a str],
}

impl Job<'_> {
    /// Returns the contents of the `kept` caches.
    pub async fn run(
        &self,
        run: &Run,
        sandbox: &Sandbox,
        writer: &mut Writer<'_>,
    ) -> Result<Vec<(String, Arc<StoredImage>)>> {
        let mut mounted = Vec::new();
        for mount in &run.mounts {
            mounted.push(self.mount(mount, writer).await?);
        }
        writer.make_dirs(&run.workdir, (0, 0), 0o755).await?;
        if let Some((path, script)) = &run.script {
            writer.push(path, FileEdit::CreateFile { bytes: script.clone().into() }).await?;
            let metadata = FileEdit::SetMetadata { owner: (0, 0), mode: 0o755, modified: now() };
            writer.push(path, metadata).await?;
        }
        writer.flush().await?;
        self.execute(run, sandbox).await?;

        let mut caches = Vec::new();
        if mounted.is_empty() {
            return Ok(caches);
        }
        sandbox.kill_processes().await?;
        let before = self.builder.open_image(self.parent).await?;
        for (mount, mounted) in run.mounts.iter().zip(mounted).rev() {
            if let Some(id) = mount.cache_id.as_ref().filter(|id| self.kept.contains(&id.as_str()))
            {
                let cache = self.save_cache(id, writer.tree().await?, &mounted.target).await?;
                caches.push((id.clone(), cache));
            }
            mounted.undo(before.tree(), writer).await?;
        }
        Ok(caches)
    }

    async fn mount(&self, mount: &Mount, writer: &mut Writer<'_>) -> Result<Mounted> {
        if let Some(cache) = mount.cache_id.as_ref().and_then(|id| self.builder.caches.get(id)) {
            let from = self.builder.open_image(cache).await?;
            let content = MountContent::Path(CACHE_PATH.into());
            return Mounted::new(&mount.target, from.tree(), &content, writer).await;
        }
        let from = self.builder.open(mount.from).await?;
        Mounted::new(&mount.target, from.tree(), &mount.content, writer).await
    }

    async fn save_cache(&self, id: &str, from: Tree<'_>, dir: &Path) -> Result<Arc<StoredImage>> {
        let empty = self.builder.image_of(Origin::Scratch).await?;
        let holder = self.builder.start(&empty, false).await?;
        let mut writer = Writer::new(holder.sandbox());
        mounts::copy_whole(from, dir, CACHE_PATH.as_ref(), &mut writer).await?;
        writer.flush().await?;
        holder.commit(cache_name(self.name, id), empty).await
    }

    async fn execute(&self, run: &Run, sandbox: &Sandbox) -> Result<()> {
        let exec = Exec {
            argv: run.argv.clone(),
            cwd: Some(run.workdir.clone()),
            user: Some(run.user.clone()),
            env: run.env.clone(),
            bounds: ExecLimits { timeout: self.builder.time_left(), output_bytes: 16 << 10 },
            ..Exec::default()
        };
        let output = sandbox.exec(exec).await?;
        if output.timed_out {
            bail!("{}\n{}", self.builder.timeout_error(), end_of(&output));
        }
        if let Some(limit) = &output.limit_hit {
            bail!("the command hit a limit: {limit}\n{}", end_of(&output));
        }
        if output.exit_code != 0 {
            bail!("the command exited with {}\n{}", output.exit_code, end_of(&output));
        }
        Ok(())
    }
}

fn end_of(output: &Output) -> String {
    let tails = [&output.stdout, &output.stderr]
        .map(|stream| text::tail(&console::strip_ansi_codes(&stream.text()), OUTPUT_CHARACTERS));
    tails.join("\n").trim().into()
}
