//! Has the daemon build a Dockerfile whose base images are all here.

use super::network;
use super::pull::plainly;
use crate::base::text;
use crate::image::Build;
use anyhow::{Result, anyhow, ensure};
use bollard::Docker;
use bollard::errors::Error;
use bollard::query_parameters::{BuildImageOptions, BuilderVersion};
use futures_util::StreamExt;
use std::time::{Duration, Instant};

const OUTPUT_CHARACTERS: usize = 1000;

fn explain(error: Error) -> anyhow::Error {
    match error {
        // A quiet build sends its progress only once it has failed.
        Error::JsonDataError { .. } | Error::JsonSerdeError { .. } => {
            anyhow!("BuildKit stopped; `docker build` on the Dockerfile's folder shows why")
        }
        other => plainly(other),
    }
}

pub async fn build(
    docker: &Docker,
    build: &Build,
    tag: &str,
    platform: &str,
    uses_buildkit: bool,
) -> Result<()> {
    ensure!(
        build.network || !build.adds_url,
        "its Dockerfile may ADD a URL, and builds have no network (`sandbox.build_network`)"
    );
    let network = match build.network {
        // It takes no other.
        true if uses_buildkit => "default".into(),
        true => network::shared(docker).await?,
        false => "none".into(),
    };
    let options = BuildImageOptions {
        t: Some(tag.into()),
        networkmode: Some(network),
        platform: platform.into(),
        // The client can't read BuildKit's progress, so that builder is used only where needed.
        version: match uses_buildkit {
            true => BuilderVersion::BuilderBuildKit,
            false => BuilderVersion::BuilderV1,
        },
        q: uses_buildkit,
        rm: true,
        forcerm: true,
        ..Default::default()
    };
    tracing::info!("building {tag}");
    let (began, mut output) = (Instant::now(), String::new());
    let docker = docker.clone().with_timeout(build.timeout + Duration::from_secs(1));
    let mut steps = docker.build_image(
        options,
        None,
        Some(bollard::body_full(build.archive(uses_buildkit)?.into())),
    );
    let follow = async {
        while let Some(step) = steps.next().await {
            let printed = step.map_err(explain)?.stream.unwrap_or_default();
            output += &console::strip_ansi_codes(&printed);
            if output.len() > 64 * OUTPUT_CHARACTERS {
                output = text::tail(&output, OUTPUT_CHARACTERS) + "\n";
            }
        }
        anyhow::Ok(())
    };
    let built = tokio::time::timeout(build.timeout, follow).await.unwrap_or_else(|_| {
        Err(anyhow!("it took over {} s (`sandbox.build_timeout`)", build.timeout.as_secs()))
    });
    built.map_err(|error| {
        anyhow!("the build failed: {error:#}\n{}", text::tail(&output, OUTPUT_CHARACTERS))
    })?;
    tracing::info!("built {tag} in {:.0} s", began.elapsed().as_secs_f64());
    Ok(())
}
