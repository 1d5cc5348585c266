//! Takes the steps of a plan, and reuses the layers of steps that were taken before.

use super::download::{self, Downloads};
use super::host_tree::HostTree;
use super::selection::Selection;
use super::step_sandbox::{self, StepSandbox};
use super::tree::Tree;
use super::writer::Writer;
use super::{copy, run};
use crate::base::Digester;
use crate::image::Build;
use crate::image::plan::{Action, MountContent, Origin, Plan, Source, Step};
use crate::image::store::{ImageConfig, Store, StoredImage};
use crate::sandbox::Spec;
use crate::sandbox::native::launcher::Launcher;
use crate::sandbox::network::NetworkRules;
use anyhow::{Context, Result, anyhow};
use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};
use tokio::sync::{Mutex as AsyncMutex, OnceCell};
use tokio::task::spawn_blocking;

/// The start of the name of each cached step in the store.
const STEP_PREFIX: &str = "unirun-step:";
/// A command gets this long after the time limit to end, so that the error has its output.
const TIMEOUT_GRACE: Duration = Duration::from_secs(5);

/// A lock for each step that is being taken, so that concurrent builds take it once.
static STEP_LOCKS: Mutex<BTreeMap<String, Weak<AsyncMutex<()>>>> = Mutex::new(BTreeMap::new());

fn lock_for(name: &str) -> Arc<AsyncMutex<()>> {
    let mut locks = STEP_LOCKS.lock().unwrap();
    locks.retain(|_, lock| lock.strong_count() > 0);
    let lock = locks.get(name).and_then(Weak::upgrade).unwrap_or_default();
    locks.insert(name.into(), Arc::downgrade(&lock));
    lock
}

pub async fn find(store: &Arc<Store>, name: &str) -> Result<Option<Arc<StoredImage>>> {
    let (store, name) = (store.clone(), name.to_string());
    spawn_blocking(move || store.find(&name)).await?
}

/// An origin whose files can be read.
pub enum Opened<'a> {
    Context(&'a HostTree),
    Image(Box<StepSandbox>),
}

impl Opened<'_> {
    pub fn tree(&self) -> Tree<'_> {
        match self {
            Self::Context(tree) => Tree::Host(tree),
            Self::Image(step) => Tree::Sandbox(step.sandbox()),
        }
    }
}

/// What a step produces.
pub struct StepResult {
    pub image: Arc<StoredImage>,
    /// The contents of cache mounts, by id.
    pub caches: Vec<(String, Arc<StoredImage>)>,
}

pub struct Builder<'a> {
    launcher: &'a Launcher,
    store: &'a Arc<Store>,
    task: &'a Spec,
    build: &'a Build,
    bases: &'a [Arc<StoredImage>],
    started_at: Instant,
    context: OnceCell<HostTree>,
    scratch: OnceCell<Arc<StoredImage>>,
    /// The finished stages.
    stages: HashMap<usize, Arc<StoredImage>>,
    /// What earlier steps left in each cache mount.
    pub caches: HashMap<String, Arc<StoredImage>>,
}

impl<'a> Builder<'a> {
    pub fn new(
        launcher: &'a Launcher,
        store: &'a Arc<Store>,
        task: &'a Spec,
        build: &'a Build,
        bases: &'a [Arc<StoredImage>],
    ) -> Self {
        Self {
            launcher,
            store,
            task,
            build,
            bases,
            started_at: Instant::now(),
            context: OnceCell::new(),
            scratch: OnceCell::new(),
            stages: HashMap::new(),
            caches: HashMap::new(),
        }
    }

    /// Builds every stage, and stores the last under `name`.
    pub async fn run(mut self, plan: &Plan, name: String) -> Result<Arc<StoredImage>> {
        let mut cache_uses: Vec<_> =
            plan.values().flat_map(|stage| &stage.steps).flat_map(cache_ids).collect();
        for (index, stage) in plan {
            let mut image = self.image_of(stage.base).await?;
            for step in &stage.steps {
                let mut kept: Vec<_> = cache_uses.drain(..cache_ids(step).len()).collect();
                kept.retain(|id| cache_uses.contains(id));
                let limit = self.time_left().saturating_add(TIMEOUT_GRACE);
                let taken = tokio::time::timeout(limit, self.find_or_take(step, &image, &kept));
                let result = taken.await.unwrap_or_else(|_| Err(self.timeout_error()));
                let result = result.with_context(|| step.location.clone())?;
                image = result.image;
                self.caches.extend(result.caches);
            }
            self.stages.insert(*index, image);
        }
        let (index, stage) = plan.last_key_value().context("the Dockerfile has no stage")?;
        self.save(name, self.stages.get(index).cloned(), stage.config.clone()).await
    }

    pub fn time_left(&self) -> Duration {
        self.build.timeout.saturating_sub(self.started_at.elapsed())
    }

    pub fn timeout_error(&self) -> anyhow::Error {
        anyhow!("timed out after {} s (`sandbox.build_timeout`)", self.build.timeout.as_secs())
    }

    /// `kept` are the ids of the step's cache mounts that a later step mounts too.
    async fn find_or_take(
        &self,
        step: &Step,
        parent: &Arc<StoredImage>,
        kept: &[&str],
    ) -> Result<StepResult> {
        let downloads = match &step.action {
            Action::Copy(copy) => {
                let allow_private = self.task.allow_private.clone();
                let rules = NetworkRules { network: self.build.network.into(), allow_private };
                Downloads::fetch(copy, self.store, &rules).await?
            }
            _ => Downloads::default(),
        };
        let name = self.step_name(&step.action, parent, &downloads).await?;
        let lock = lock_for(&name);
        let _guard = lock.lock().await;
        if let Some(result) = self.find_result(&name, kept).await? {
            return Ok(result);
        }

        tracing::debug!("{}: {}", self.build.name(), step.location);
        let has_network = matches!(&step.action, Action::Run(run) if run.network);
        let sandbox = self.start(parent, has_network).await?;
        let mut writer = Writer::new(sandbox.sandbox());
        let mut caches = Vec::new();
        match &step.action {
            Action::Run(command) => {
                let job = run::Job { builder: self, parent, name: &name, kept };
                caches = job.run(command, sandbox.sandbox(), &mut writer).await?;
            }
            Action::Copy(copy) => {
                let from = self.open(copy.from).await?;
                copy::copy(copy, from.tree(), &downloads, &mut writer).await?;
            }
            Action::MakeDir { path, user } => copy::make_workdir(path, user, &mut writer).await?,
        }
        writer.flush().await?;
        Ok(StepResult { image: sandbox.commit(name, parent.clone()).await?, caches })
    }

    async fn find_result(&self, name: &str, kept: &[&str]) -> Result<Option<StepResult>> {
        let Some(image) = find(self.store, name).await? else { return Ok(None) };
        let mut caches = Vec::new();
        for id in kept {
            let Some(cache) = find(self.store, &run::cache_name(name, id)).await? else {
                return Ok(None);
            };
            caches.push((id.to_string(), cache));
        }
        Ok(Some(StepResult { image, caches }))
    }

    /// A name that depends on all of a step's inputs. Of the context, only the files that the step
    /// reads count, so that Dockerfiles with different contexts share their layers.
    async fn step_name(
        &self,
        action: &Action,
        parent: &StoredImage,
        downloads: &Downloads,
    ) -> Result<String> {
        let mut key = Digester::default();
        writeln!(key, "{} {}", env!("CARGO_PKG_VERSION"), parent.id)?;
        serde_json::to_writer(&mut key, action)?;
        for origin in action.origins() {
            if matches!(origin, Origin::Image(_) | Origin::Stage(_)) {
                writeln!(key, "{}", self.image_of(origin).await?.id)?;
            }
        }
        match action {
            Action::Copy(copy) => {
                for source in &copy.sources {
                    if let Source::Url { url, .. } = source {
                        writeln!(
                            key,
                            "{}",
                            downloads.get(url).digest(&download::file_path(url)?)?
                        )?;
                    } else if copy.from == Origin::Context {
                        let context = self.context().await?;
                        for selection in copy::select(Tree::Host(context), copy, source).await? {
                            selection.describe(context, &mut key)?;
                        }
                    }
                }
            }
            Action::Run(run) => {
                for mount in &run.mounts {
                    if let (Origin::Context, MountContent::Path(path)) =
                        (mount.from, &mount.content)
                    {
                        let context = self.context().await?;
                        Selection::whole(Tree::Host(context), path)
                            .await?
                            .describe(context, &mut key)?;
                    }
                    let cache = mount.cache_id.as_ref().and_then(|id| self.caches.get(id));
                    writeln!(key, "{:?}", cache.map(|cache| &cache.id))?;
                }
            }
            Action::MakeDir { .. } => {}
        }
        Ok(format!("{STEP_PREFIX}{}", key.finish_in_full()))
    }

    async fn context(&self) -> Result<&HostTree> {
        let read = async || {
            let context = self.build.context();
            spawn_blocking(move || context.files().map(HostTree::new)).await?
        };
        self.context.get_or_try_init(read).await
    }

    /// The context is no image, so for that this gives the empty one.
    pub async fn image_of(&self, origin: Origin) -> Result<Arc<StoredImage>> {
        match origin {
            Origin::Image(index) => Ok(self.bases[index].clone()),
            Origin::Stage(index) => Ok(self.stages[&index].clone()),
            Origin::Scratch | Origin::Context => {
                let save = || self.save(format!("{STEP_PREFIX}scratch"), None, Default::default());
                self.scratch.get_or_try_init(save).await.cloned()
            }
        }
    }

    pub async fn open(&self, origin: Origin) -> Result<Opened<'_>> {
        match origin {
            Origin::Context => Ok(Opened::Context(self.context().await?)),
            _ => self.open_image(&self.image_of(origin).await?).await,
        }
    }

    pub async fn open_image(&self, image: &Arc<StoredImage>) -> Result<Opened<'_>> {
        Ok(Opened::Image(Box::new(self.start(image, false).await?)))
    }

    pub async fn start(&self, image: &Arc<StoredImage>, has_network: bool) -> Result<StepSandbox> {
        let spec = step_sandbox::spec_for(self.task, has_network);
        StepSandbox::start(self.launcher, self.store, &spec, image).await
    }

    async fn save(
        &self,
        name: String,
        files: Option<Arc<StoredImage>>,
        config: ImageConfig,
    ) -> Result<Arc<StoredImage>> {
        let store = self.store.clone();
        spawn_blocking(move || store.commit(&name, files.as_deref(), None, config)).await?
    }
}

fn cache_ids(step: &Step) -> Vec<&str> {
    match &step.action {
        Action::Run(run) => run.mounts.iter().filter_map(|it| it.cache_id.as_deref()).collect(),
        _ => Vec::new(),
    }
}
