//! Finds each image once, and pulls it if it must.

use crate::sandbox::image_map::split_tag;
use anyhow::{Context, Result, anyhow};
use bollard::Docker;
use bollard::errors::Error;
use bollard::query_parameters::{CreateImageOptions, InspectImageOptions};
use futures_util::StreamExt;
use serde::Deserialize;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// How long a failure to get an image stands before the image is asked for again.
const FAILURE_STANDS: Duration = Duration::from_secs(60);
/// How long a pull may go without progress.
const PULL_STALL: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PullPolicy {
    #[default]
    Missing,
    Always,
    Never,
}

pub struct Image {
    /// Containers are made from this, so that a tag which moves can't change a run midway.
    pub id: String,
    pub user: String,
    pub env: Vec<(String, String)>,
    pub has_volumes: bool,
}

type Slot = tokio::sync::Mutex<Option<Result<Arc<Image>, (String, Instant)>>>;

pub struct Images {
    docker: Docker,
    policy: PullPolicy,
    slots: Mutex<HashMap<String, Arc<Slot>>>,
    digests: Mutex<BTreeMap<String, String>>,
}

pub fn is_not_found(error: &Error) -> bool {
    matches!(error, Error::DockerResponseServerError { status_code: 404, .. })
}

impl Images {
    pub fn new(docker: Docker, policy: PullPolicy) -> Self {
        Self { docker, policy, slots: Mutex::default(), digests: Mutex::default() }
    }

    pub async fn get(&self, name: &str) -> Result<Arc<Image>> {
        let slot = self.slots.lock().unwrap().entry(name.into()).or_default().clone();
        let mut slot = slot.lock().await;
        slot.take_if(|known| known.as_ref().is_err_and(|(_, at)| at.elapsed() > FAILURE_STANDS));
        let known = match &*slot {
            Some(known) => known,
            None => {
                let image = self.fetch(name).await.map(Arc::new);
                slot.insert(image.map_err(|error| (format!("{error:#}"), Instant::now())))
            }
        };
        known.clone().map_err(|(why, _)| anyhow!("can't get the image {name}: {why}"))
    }

    pub fn digests(&self) -> BTreeMap<String, String> {
        self.digests.lock().unwrap().clone()
    }

    async fn fetch(&self, name: &str) -> Result<Image> {
        let inspect = || self.docker.inspect_image(name, None::<InspectImageOptions>);
        let image = match (self.policy, inspect().await) {
            (PullPolicy::Missing | PullPolicy::Never, Ok(image)) => image,
            (_, Err(error)) if !is_not_found(&error) => return Err(error.into()),
            (PullPolicy::Never, _) => anyhow::bail!("it is not here, and `pull_policy` is `never`"),
            _ => {
                self.pull(name).await?;
                inspect().await?
            }
        };
        let (id, config) = (image.id.context("it has no id")?, image.config.unwrap_or_default());
        self.digests.lock().unwrap().insert(name.into(), id.clone());
        let variable =
            |text: &String| text.split_once('=').map(|(name, value)| (name.into(), value.into()));
        Ok(Image {
            id,
            user: config.user.unwrap_or_default(),
            env: config.env.iter().flatten().filter_map(variable).collect(),
            has_volumes: config.volumes.is_some_and(|volumes| !volumes.is_empty()),
        })
    }

    async fn pull(&self, name: &str) -> Result<()> {
        tracing::info!("pulling {name}");
        let options = CreateImageOptions {
            from_image: Some(name.into()),
            // With no tag at all, the Engine would pull every tag.
            tag: split_tag(name).1.is_empty().then(|| "latest".into()),
            ..Default::default()
        };
        let mut progress = self.docker.create_image(Some(options), None, None);
        while let Some(step) =
            tokio::time::timeout(PULL_STALL, progress.next()).await.context("the pull stalled")?
        {
            step?;
        }
        Ok(())
    }
}
