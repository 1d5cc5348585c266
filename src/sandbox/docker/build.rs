//! Builds a Dockerfile on the daemon. Its base images must already be present.

use super::engine::Engine;
use super::network;
use super::pull::daemon_error;
use crate::base::text;
use crate::image::Build;
use anyhow::{Result, anyhow, ensure};
use bollard::errors::Error;
use bollard::query_parameters::{BuildImageOptions, BuilderVersion};
use bollard::{BollardRequest, Docker};
use futures_util::StreamExt;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use std::time::{Duration, Instant};

const OUTPUT_CHARACTERS: usize = 1000;

fn build_error(error: Error) -> anyhow::Error {
    match error {
        // A quiet build sends its progress only once it has failed.
        Error::JsonDataError { .. } | Error::JsonSerdeError { .. } => {
            anyhow!("BuildKit failed; run `docker build` in the Dockerfile's directory to see why")
        }
        other => daemon_error(other),
    }
}

/// Without this parameter of its own, Podman builds in the host's network namespace.
fn with_private_network(mut request: BollardRequest) -> BollardRequest {
    let options = r#"[{"Name":"network","Host":false}]"#;
    let options = utf8_percent_encode(options, NON_ALPHANUMERIC);
    let uri = format!("{}&nsoptions={options}", request.uri());
    *request.uri_mut() = uri.parse().expect("an encoded parameter keeps a URI valid");
    request
}

pub async fn build(
    docker: &Docker,
    engine: Engine,
    build: &Build,
    tag: &str,
    platform: &str,
    uses_buildkit: bool,
) -> Result<()> {
    ensure!(
        build.network || !build.adds_url,
        "the Dockerfile may ADD a URL, but builds have no network (`sandbox.build_network`)"
    );
    let mut docker = docker.clone().with_timeout(build.timeout + Duration::from_secs(1));
    let network = if engine == Engine::Podman {
        docker = docker.with_request_modifier(with_private_network);
        // Podman takes any other name, even `none`, for its default.
        if build.network { "NetworkEnabled" } else { "NetworkDisabled" }.into()
    } else if !build.network {
        "none".into()
    } else if uses_buildkit {
        // BuildKit does not accept a custom network.
        "default".into()
    } else {
        network::shared(&docker).await?
    };
    let options = BuildImageOptions {
        t: Some(tag.into()),
        networkmode: Some(network),
        platform: platform.into(),
        // The client can't parse BuildKit's progress, so BuildKit is used only when required.
        version: if uses_buildkit {
            BuilderVersion::BuilderBuildKit
        } else {
            BuilderVersion::BuilderV1
        },
        q: uses_buildkit,
        rm: true,
        forcerm: true,
        ..Default::default()
    };
    tracing::info!("building {tag}");
    let started_at = Instant::now();
    let mut output = String::new();
    let mut steps = docker.build_image(
        options,
        None,
        Some(bollard::body_full(build.archive(uses_buildkit)?.into())),
    );
    let follow = async {
        while let Some(step) = steps.next().await {
            let printed = step.map_err(build_error)?.stream.unwrap_or_default();
            output += &console::strip_ansi_codes(&printed);
            if output.len() > 64 * OUTPUT_CHARACTERS {
                output = text::tail(&output, OUTPUT_CHARACTERS) + "\n";
            }
        }
        anyhow::Ok(())
    };
    let built = tokio::time::timeout(build.timeout, follow).await.unwrap_or_else(|_| {
        Err(anyhow!("timed out after {} s (`sandbox.build_timeout`)", build.timeout.as_secs()))
    });
    built.map_err(|error| {
        anyhow!("the build failed: {error:#}\n{}", text::tail(&output, OUTPUT_CHARACTERS))
    })?;
    tracing::info!("built {tag} in {:.0} s", started_at.elapsed().as_secs_f64());
    Ok(())
}
