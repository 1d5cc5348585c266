//! A model that the runner calls for itself, such as the judge. The operator gives its endpoint and
//! key, so no row can set them and no agent can see them.

use super::config::ModelConfig;
use super::endpoint::Endpoint;
use crate::base::outcome::{ErrorKind, Failure};
use crate::base::typed::{AtLeast, Seconds};
use std::time::Duration;

const RETRIES: u32 = 3;

pub struct AuxiliaryModel {
    pub endpoint: Endpoint,
    pub config: ModelConfig,
    /// The kind of its errors, whose name is also the prefix of its flags.
    kind: ErrorKind,
}

impl AuxiliaryModel {
    /// `timeout` applies to each request.
    pub fn new(kind: ErrorKind, endpoint: Endpoint, timeout: Duration) -> Self {
        let config = ModelConfig {
            request_timeout: Some(Seconds(timeout)),
            max_retries: Some(AtLeast(RETRIES)),
            ..ModelConfig::default()
        };
        Self { endpoint, config, kind }
    }

    /// Converts the failure of a call to an error of this model's kind.
    pub fn attribute(&self, failure: Failure) -> Failure {
        let kind = self.kind;
        match failure {
            Failure::Episode(error) => Failure::of(kind, error.message),
            Failure::Config(cause) => {
                let rejection = cause.lines().next().unwrap_or_default();
                let advice =
                    format!("check --{kind}-base-url, --{kind}-model and the {kind}'s key");
                Failure::of(kind, format!("{rejection}; {advice}"))
            }
            other => other,
        }
    }
}
