//! Finds each image once, pulls or builds it if it must, and keeps to the disk budget.

use super::build;
use super::daemon::Daemon;
use super::image::{Image, Platform};
use super::ledger::{Ledger, Record};
use super::pull::{self, Puller};
use crate::base::{cores, digest};
use crate::image::{Build, PullPolicy, registry_of};
use crate::sandbox::config::Spec;
use anyhow::{Context, Result, anyhow, ensure};
use bollard::Docker;
use bollard::errors::Error;
use bollard::models::{ImageInspect, ImageSummary};
use bollard::query_parameters::{InspectImageOptions, ListImagesOptions, RemoveImageOptions};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::sync::{OnceCell, Semaphore};

/// How long a failure to get an image stands before the image is asked for again.
const FAILURE_CACHE_TTL: Duration = Duration::from_secs(60);
const REGISTRY_DEADLINE: Duration = Duration::from_secs(10);

/// An image is in use while anything but its slot holds it.
type Slot = tokio::sync::Mutex<Option<Result<Arc<Image>, (String, Instant)>>>;

pub struct Images {
    docker: Docker,
    policy: PullPolicy,
    platform: Platform,
    budget_bytes: u64,
    puller: Puller,
    builds: Semaphore,
    ledger: Ledger,
    daemon: Arc<Daemon>,
    /// The daemon's name, once this run has brought it an image.
    brought_to: OnceCell<String>,
    /// The run's images that no episode has started in yet. They are not evicted.
    awaited: Mutex<HashSet<String>>,
    evicting: tokio::sync::Mutex<()>,
    slots: Mutex<HashMap<String, Arc<Slot>>>,
    digests: Mutex<BTreeMap<String, String>>,
}

pub fn is_not_found(error: &Error) -> bool {
    matches!(error, Error::DockerResponseServerError { status_code: 404, .. })
}

impl Images {
    pub fn new(
        docker: Docker,
        daemon: Arc<Daemon>,
        policy: PullPolicy,
        platform: Platform,
        budget_bytes: u64,
    ) -> Self {
        Self {
            puller: Puller::new(docker.clone(), platform.named.clone().unwrap_or_default()),
            builds: Semaphore::new(cores().clamp(2, 8)),
            ledger: Ledger::open(),
            daemon,
            brought_to: OnceCell::new(),
            awaited: Mutex::default(),
            evicting: tokio::sync::Mutex::default(),
            slots: Mutex::default(),
            digests: Mutex::default(),
            docker,
            policy,
            platform,
            budget_bytes,
        }
    }

    pub fn digests(&self) -> BTreeMap<String, String> {
        self.digests.lock().unwrap().clone()
    }

    /// Refuses an image for another processor. Asking a registry counts against its rate limit, so
    /// of the images that are not here, one speaks for each registry.
    pub async fn prefetch_images(&self, specs: &[Spec]) -> Result<()> {
        self.awaited.lock().unwrap().extend(specs.iter().map(|spec| spec.image.clone()));
        let (mut seen, mut asked) = (HashSet::new(), HashSet::new());
        let names = specs.iter().flat_map(|spec| {
            spec.build.as_ref().map_or(std::slice::from_ref(&spec.image), |build| &build.bases)
        });
        for name in names.filter(|name| seen.insert(*name)) {
            let refusal = || format!("can't run the image {name}");
            match self.inspect(name).await {
                Ok(Some(found)) if self.policy != PullPolicy::Always => {
                    let image = Image::read(name, found, &self.platform).with_context(refusal)?;
                    self.slot(name).lock().await.get_or_insert(Ok(Arc::new(image)));
                }
                Ok(_) if self.policy != PullPolicy::Never && asked.insert(registry_of(name)) => {
                    let login = pull::login_for(name).await;
                    let ask = self.docker.inspect_registry_image(name, login);
                    if let Ok(Ok(found)) = tokio::time::timeout(REGISTRY_DEADLINE, ask).await {
                        let offered = found.platforms.iter().flat_map(|it| &it.architecture);
                        self.platform.check(offered).with_context(refusal)?;
                    }
                }
                // Any other trouble is the error of that image's tasks alone.
                _ => {}
            }
        }
        Ok(())
    }

    pub async fn get(&self, spec: &Spec) -> Result<Arc<Image>> {
        match &spec.build {
            Some(build) => self.once(&spec.image, self.find_or_build(&spec.image, build)).await,
            None => self.once(&spec.image, self.find_or_pull(&spec.image)).await,
        }
    }

    pub fn note_use(&self, name: &str) {
        self.awaited.lock().unwrap().remove(name);
    }

    /// For an image that someone else has removed.
    pub async fn forget(&self, name: &str) {
        *self.slot(name).lock().await = None;
    }

    fn slot(&self, name: &str) -> Arc<Slot> {
        self.slots.lock().unwrap().entry(name.into()).or_default().clone()
    }

    async fn once(
        &self,
        name: &str,
        fetch: impl Future<Output = Result<Image>>,
    ) -> Result<Arc<Image>> {
        let slot = self.slot(name);
        let mut slot = slot.lock().await;
        slot.take_if(|known| known.as_ref().is_err_and(|(_, at)| at.elapsed() > FAILURE_CACHE_TTL));
        let known = match &*slot {
            Some(known) => known,
            None => {
                let image = Box::pin(fetch).await.map(Arc::new);
                slot.insert(image.map_err(|error| (format!("{error:#}"), Instant::now())))
            }
        };
        let image =
            known.clone().map_err(|(why, _)| anyhow!("can't get the image {name}: {why}"))?;
        // An image that was evicted, or that the containerd store dropped for a new one, is looked up again.
        let mut digests = self.digests.lock().unwrap();
        let is_same =
            name.starts_with(Build::PREFIX) || digests.get(name).is_none_or(|id| *id == image.id);
        ensure!(is_same, "the image {name} has changed since this process began to use it");
        digests.insert(name.into(), image.id.clone());
        self.ledger.touch(&image.tag);
        Ok(image)
    }

    pub async fn inspect(&self, name: &str) -> Result<Option<ImageInspect>> {
        match self.docker.inspect_image(name, None::<InspectImageOptions>).await {
            Err(error) if is_not_found(&error) => Ok(None),
            found => Ok(Some(found?)),
        }
    }

    async fn find_or_pull(&self, name: &str) -> Result<Image> {
        let found = match self.inspect(name).await? {
            Some(found) if self.policy != PullPolicy::Always => {
                return Image::read(name, found, &self.platform);
            }
            found => found,
        };
        ensure!(self.policy != PullPolicy::Never, "it is not here, and `pull_policy` is `never`");
        // Removing a name can take the user's references by digest along.
        let mut users: HashSet<_> = self.list(None).await?.into_iter().map(|it| it.id).collect();
        let daemon = self.daemon.name().await?;
        self.ledger
            .records()
            .iter()
            .filter(|it| it.daemon == daemon)
            .for_each(|it| _ = users.remove(&it.id));
        let is_users_name = found.and_then(|it| it.id).is_some_and(|id| users.contains(&id));
        self.puller.pull(name).await?;
        self.admit(name, |id| !is_users_name && !users.contains(id), 0).await
    }

    async fn list(&self, name: Option<&str>) -> Result<Vec<ImageSummary>> {
        let filters = name.map(|name| [("reference".into(), vec![name.into()])].into());
        Ok(self
            .docker
            .list_images(Some(ListImagesOptions { filters, ..Default::default() }))
            .await?)
    }

    async fn find_or_build(&self, name: &str, build: &Build) -> Result<Image> {
        let mut bases = Vec::new();
        for base in &build.bases {
            bases.push(self.once(base, self.find_or_pull(base)).await?);
        }
        // A base that has changed calls for a new build, and so does another builder.
        let uses_buildkit =
            build.needs_buildkit(bases.iter().any(|base| !base.startup.user.is_empty()));
        let ids: String = bases
            .iter()
            .map(|base| base.id.as_str())
            .chain(uses_buildkit.then_some("BuildKit"))
            .collect();
        let tag = format!("{name}-{}", &digest(ids)[..8]);
        let image = match self.inspect(&tag).await? {
            Some(found) => Image::read(&tag, found, &self.platform)?,
            None => {
                let _turn = self.builds.acquire().await?;
                let platform = self.platform.named.as_deref().unwrap_or_default();
                build::build(&self.docker, build, &tag, platform, uses_buildkit).await?;
                let shared = if let [only] = bases.as_slice() { only.bytes } else { 0 };
                self.admit(&tag, |_| true, shared).await?
            }
        };
        Ok(Image { _bases: bases, ..image })
    }

    /// Takes in an image that has just arrived. `shared` of its bytes were here before.
    async fn admit(&self, tag: &str, is_ours: impl Fn(&str) -> bool, shared: u64) -> Result<Image> {
        let found = self.inspect(tag).await?.context("it was removed as soon as it arrived")?;
        let id = found.id.clone().unwrap_or_default();
        if is_ours(&id) {
            // On the containerd store only the list counts the unpacked layers too.
            let listed =
                self.list(Some(tag)).await.unwrap_or_default().into_iter().filter(|it| it.id == id);
            let size = listed.map(|it| it.size).chain(found.size).max().unwrap_or(0);
            let bytes = size.unsigned_abs().saturating_sub(shared).max(1);
            let daemon = self.brought_to.get_or_try_init(|| self.daemon.name()).await?.clone();
            self.ledger.add(&Record { name: tag.into(), id, bytes, daemon });
            self.evict(Some(tag)).await;
        }
        Image::read(tag, found, &self.platform)
    }

    /// Evicts what is over the budget, and tells whether it is kept to. A run that has brought
    /// nothing removes nothing.
    pub async fn make_room(&self) -> bool {
        !self.brought_to.initialized() || self.evict(None).await
    }

    async fn evict(&self, spared: Option<&str>) -> bool {
        let _alone = self.evicting.lock().await;
        let mut records = self.ledger.records();
        records.retain(|record| Some(&record.daemon) == self.brought_to.get());
        let mut total: u64 = records.iter().map(|record| record.bytes).sum();
        records.retain(|record| Some(record.name.as_str()) != spared);
        // A base is free only once its builds are gone, so it gets a second turn.
        for _ in 0..2 {
            for record in std::mem::take(&mut records) {
                if total > self.budget_bytes && self.remove(&record).await {
                    self.ledger.remove(&record.name);
                    total -= record.bytes;
                } else {
                    records.push(record);
                }
            }
        }
        total <= self.budget_bytes
    }

    /// Tells whether the image is no longer unirun's to count.
    async fn remove(&self, record: &Record) -> bool {
        let is_build = |(name, _): &(&str, &str)| name.starts_with(Build::PREFIX);
        let name = record.name.rsplit_once('-').filter(is_build).map_or(&*record.name, |it| it.0);
        let slot = self.slot(name);
        // A slot that is locked is being filled.
        let Ok(mut slot) = slot.try_lock() else { return false };
        let is_in_use = slot.iter().flatten().any(|image| Arc::strong_count(image) > 1);
        if is_in_use || self.awaited.lock().unwrap().contains(name) {
            return false;
        }
        match self.inspect(&record.name).await {
            Ok(Some(found)) if found.id.as_ref() == Some(&record.id) => {}
            found => return found.is_ok(),
        }
        // Without force, the daemon keeps an image that anyone's container uses.
        let removal = self.docker.remove_image(&record.name, None::<RemoveImageOptions>, None);
        let is_removed = removal.await.is_ok();
        if is_removed {
            tracing::info!("removed {} to keep to `image_budget_mb`", record.name);
            *slot = None;
        }
        is_removed
    }
}
