//! Picks, from a list of providers, the first that works on this machine.

use super::config::{SandboxConfig, Spec};
use super::pool::{BoundSpec, Pool};
use super::provider::{Host, Provider, ProviderEntry};
use crate::base::outcome::Failure;
use crate::base::registry::Registry;
use crate::base::typed::{Invalid, Mapping};
use anyhow::{Result, anyhow, bail, ensure};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The providers that a run has opened.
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

impl SandboxConfig {
    /// Checks the providers' names, and that `sandbox_kwargs` suits one of them.
    pub fn check_providers(&self, registry: &Registry<ProviderEntry>) -> Result<(), Invalid> {
        let mut refusals = Vec::new();
        for name in self.providers() {
            let entry = registry.get(&name).map_err(|invalid| invalid.under("provider"))?;
            refusals.push(entry.validate_options(&self.sandbox_kwargs).err());
        }
        let by_all = refusals.into_iter().collect::<Option<Vec<_>>>();
        // A provider with no options has the least to say.
        let clearest = by_all.and_then(|all| all.into_iter().max_by_key(|it| it.problem.len()));
        clearest.map_or(Ok(()), |invalid| Err(invalid.under("sandbox_kwargs")))
    }
}

impl Providers {
    pub fn new(registry: Registry<ProviderEntry>, host: Host) -> Self {
        Self { registry, host, opened: Vec::new() }
    }

    /// The first of `names` that can make such sandboxes here.
    pub async fn choose(
        &mut self,
        names: &[String],
        options: &Mapping,
        spec: &Spec,
        pool: &Pool,
    ) -> Result<BoundSpec> {
        for mount in &spec.mounts {
            let source = mount.source.canonicalize().unwrap_or_else(|_| mount.source.clone());
            if let Some(hidden) = self
                .host
                .hidden
                .iter()
                .find(|path| path.starts_with(&source) || source.starts_with(path))
            {
                bail!(
                    "`{}`: {} would show {} to the agent; mount less",
                    if mount.is_agents { "agent.files" } else { "sandbox.mounts" },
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
                 list it in .dockerignore, or move the Dockerfile to a directory of its own",
                hidden.display()
            );
        }
        let mut reasons = String::new();
        for (index, name) in names.iter().enumerate() {
            match self.try_one(name, options, spec, pool, index + 1 < names.len()).await {
                Ok(kind) => return Ok(kind),
                Err(reason) => {
                    tracing::debug!("the `{name}` provider is passed over: {reason:#}");
                    reasons += &format!("\n  {name}: {reason:#}");
                }
            }
        }
        bail!("no sandbox provider works here (`sandbox.provider` names the ones to try):{reasons}")
    }

    /// One provider, or why it does not work.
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
            provider.runs_images() || !spec.image_is_required,
            "it runs the host's programs, and the task names the image {}",
            spec.image
        );
        provider.accepts(spec)?;
        provider.verify_isolation(spec).await?;
        let kind = BoundSpec { provider_name: name.into(), provider, spec: spec.clone() };
        // One task's missing image is that task's error, and no verdict on the provider.
        let needs_trial = !kind.provider.runs_images() || (has_fallback && !spec.image_is_required);
        if needs_trial && !opened.has_started_one {
            match pool.warm(&kind).await {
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
        Ok(kind)
    }

    async fn open(&mut self, name: &str, options: &Mapping) -> Result<&mut Opened> {
        let is_it = |opened: &Opened| opened.name == name && opened.options == *options;
        if let Some(index) = self.opened.iter().position(is_it) {
            return Ok(&mut self.opened[index]);
        }
        let parse = self.registry.get(name)?.parse;
        // In a list, the options are meant for another provider if this one refuses them.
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

    /// Opens every provider that works here with its default options, if `is_wanted` by name.
    pub async fn open_all(&mut self, is_wanted: impl Fn(&str) -> bool) {
        for name in self.registry.clone().names().filter(|name| is_wanted(name)) {
            let _ = self.open(name, &Mapping::new()).await;
        }
    }

    /// Lets the providers that did not work be tried again.
    pub fn forget_failures(&mut self) {
        self.opened.retain(|opened| opened.provider.is_ok());
    }

    pub fn can_leave_orphans(&self) -> bool {
        self.working().any(|provider| provider.can_leave_orphans())
    }

    /// Removes what dead runners left, and returns how many sandboxes that was.
    pub async fn remove_orphans(&self) -> Result<usize> {
        let mut count = 0;
        for provider in self.working() {
            count += provider.remove_orphans().await?;
        }
        Ok(count)
    }

    pub fn image_digests(&self) -> BTreeMap<String, String> {
        self.working().flat_map(|provider| provider.image_digests()).collect()
    }

    pub async fn close(&self) {
        for provider in self.working() {
            provider.close().await;
        }
    }
}
