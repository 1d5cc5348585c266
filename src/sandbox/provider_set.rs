//! The providers that a run has opened, and the selection of the first one that works.

use super::config::{IMAGE_PROVIDERS, Spec};
use super::pool::{BoundSpec, Pool};
use super::provider::{Host, Provider, ProviderEntry};
use crate::base::outcome::Failure;
use crate::base::registry::Registry;
use crate::base::text;
use crate::base::typed::Mapping;
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::path::PathBuf;
use std::sync::Arc;

/// Opens providers on demand, and caches them by name and options.
pub struct Providers {
    registry: Registry<ProviderEntry>,
    host: Host,
    opened: Vec<Opened>,
}

struct Opened {
    name: String,
    options: Mapping,
    provider: Result<Arc<dyn Provider>, String>,
    has_started_one: bool,
}

impl Providers {
    pub(crate) fn new(registry: Registry<ProviderEntry>, host: Host) -> Self {
        Self { registry, host, opened: Vec::new() }
    }

    /// Selects the first of `names` that can create a sandbox for `spec` on this machine.
    pub async fn choose(
        &mut self,
        names: &[String],
        options: &Mapping,
        spec: &Spec,
        pool: &Pool,
    ) -> Result<BoundSpec> {
        self.reject_exposed_paths(spec)?;
        let mut reasons = String::new();
        // Both of these would fail to pull an image that does not exist, so neither is tried out.
        let may_try_out = names != IMAGE_PROVIDERS;
        for (index, name) in names.iter().enumerate() {
            let has_fallback = may_try_out && index + 1 < names.len();
            match self.try_one(name, options, spec, pool, has_fallback).await {
                Ok(bound) => return Ok(bound),
                Err(reason) => {
                    tracing::debug!("skipping the `{name}` provider: {reason:#}");
                    reasons += &format!("\n  {name}: {reason:#}");
                }
            }
        }
        bail!("no sandbox provider works here (`sandbox.provider` lists the ones to try):{reasons}")
    }

    /// Fails if a mount or a Dockerfile would expose one of the host's hidden paths.
    fn reject_exposed_paths(&self, spec: &Spec) -> Result<()> {
        for mount in &spec.mounts {
            let source = mount.source.canonicalize().unwrap_or_else(|_| mount.source.clone());
            let overlaps = |path: &&PathBuf| path.starts_with(&source) || source.starts_with(path);
            if let Some(hidden) = self.host.hidden.iter().find(overlaps) {
                bail!(
                    "`{}`: {} would expose {} to the agent; mount a narrower path",
                    if mount.is_for_agent { "agent.files" } else { "sandbox.mounts" },
                    source.display(),
                    hidden.display()
                );
            }
        }
        if let Some(build) = &spec.build
            && let Some(hidden) = self.host.hidden.iter().find(|path| build.copies(path))
        {
            bail!(
                "`sandbox.dockerfile` copies {} into the image, where the agent would see it; \
                 list it in .dockerignore, or move the Dockerfile to its own directory",
                hidden.display()
            );
        }
        Ok(())
    }

    /// Binds `spec` to one provider, or fails with the reason why that provider can't be used.
    pub async fn try_one(
        &mut self,
        name: &str,
        options: &Mapping,
        spec: &Spec,
        pool: &Pool,
        has_fallback: bool,
    ) -> Result<BoundSpec> {
        let opened = self.open(name, options).await?;
        let provider = opened.provider.clone().map_err(|reason| anyhow!(reason))?;
        ensure!(
            provider.uses_image(spec) || !spec.image_is_required,
            "this provider runs the host's programs, but the task requires the image {}",
            spec.image
        );
        spec.members().try_for_each(|member| provider.accepts(member))?;
        if let gpus @ 1.. = spec.limits.gpus {
            let need = || format!("a task needs {}", text::pluralize(gpus as usize, "GPU"));
            provider.check_gpus(gpus).await.with_context(need)?;
        }
        provider.verify_isolation(spec).await?;
        let bound = BoundSpec { provider_name: name.into(), provider, spec: spec.clone() };
        // A task's missing image is an error of that task, and must not disqualify the provider.
        let needs_test_start =
            !bound.provider.uses_image(spec) || (has_fallback && !spec.image_is_required);
        if needs_test_start && !opened.has_started_one {
            match pool.warm(&bound).await {
                Ok(()) => opened.has_started_one = true,
                Err(failure) => {
                    let reason = match failure {
                        Failure::Episode(error) => error.message,
                        other => other.to_string(),
                    };
                    opened.provider = Err(reason.clone());
                    bail!(reason);
                }
            }
        }
        Ok(bound)
    }

    async fn open(&mut self, name: &str, options: &Mapping) -> Result<&mut Opened> {
        let is_match = |opened: &Opened| opened.name == name && opened.options == *options;
        if let Some(index) = self.opened.iter().position(is_match) {
            return Ok(&mut self.opened[index]);
        }
        let parse = self.registry.get(name)?.parse;
        // If this provider rejects the options, they are meant for another one in the list.
        let config = parse(options.clone()).or_else(|_| parse(Mapping::new()))?;
        let provider = config.open(&self.host).await.map_err(|error| format!("{error:#}"));
        Ok(self.opened.push_mut(Opened {
            name: name.into(),
            options: options.clone(),
            provider,
            has_started_one: false,
        }))
    }

    fn working(&self) -> impl Iterator<Item = &Arc<dyn Provider>> {
        self.opened.iter().filter_map(|opened| opened.provider.as_ref().ok())
    }

    /// Opens, with default options, every provider whose name `is_wanted` accepts.
    pub async fn open_all(&mut self, is_wanted: impl Fn(&str) -> bool) {
        for name in self.registry.clone().names().filter(|name| is_wanted(name)) {
            let _ = self.open(name, &Mapping::new()).await;
        }
    }

    /// Forgets the providers that failed, so that the next selection retries them.
    pub fn forget_failures(&mut self) {
        self.opened.retain(|opened| opened.provider.is_ok());
    }

    /// Removes the sandboxes of dead runners, and returns their number.
    pub async fn remove_orphans(&self) -> Result<usize> {
        let mut count = 0;
        for provider in self.working() {
            count += provider.remove_orphans().await?;
        }
        Ok(count)
    }

    /// Removes whatever is left of this process's sandboxes.
    pub async fn close(&self) {
        for provider in self.working() {
            provider.close().await;
        }
    }
}
