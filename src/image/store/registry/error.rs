//! The errors of a registry, in words that a user can act on.

use crate::base::text;
use crate::image::pull::Cause;
use oci_client::errors::{OciDistributionError, OciErrorCode};
use std::io;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct RegistryError {
    cause: Cause,
    message: String,
    /// No answer came, or the one with which an HTTPS server rejects plain HTTP.
    may_need_tls: bool,
}

impl RegistryError {
    fn new(cause: Cause, message: &str) -> Self {
        Self { cause, message: text::one_line(&text::excerpt(message, 400)), may_need_tls: false }
    }

    /// A download that broke off, stalled, or did not match its digest.
    pub fn interrupted(error: io::Error) -> Self {
        let message = format!("the download failed: {:#}", anyhow::Error::new(error));
        Self::new(Cause::Interrupted, &message)
    }

    pub fn may_need_tls(&self) -> bool {
        self.may_need_tls
    }
}

impl From<OciDistributionError> for RegistryError {
    fn from(error: OciDistributionError) -> Self {
        use OciDistributionError as Oci;
        match error {
            Oci::UnauthorizedError { .. } => {
                Self::new(Cause::Unauthorized, "the registry refused access to the image")
            }
            Oci::AuthenticationFailure(reason) => {
                let cause = Cause::from_message(&reason).unwrap_or(Cause::Unauthorized);
                Self::new(cause, &format!("the registry refused the login: {}", reason.trim()))
            }
            Oci::RegistryError { envelope, .. } => {
                let Some(error) = envelope.errors.first() else {
                    return Self::new(Cause::Other, "the registry refused the request");
                };
                let (cause, summary) = match error.code {
                    OciErrorCode::Toomanyrequests => (Cause::RateLimit, "limits the rate of pulls"),
                    OciErrorCode::Unauthorized | OciErrorCode::Denied => {
                        (Cause::Unauthorized, "refused access to the image")
                    }
                    OciErrorCode::ManifestUnknown
                    | OciErrorCode::NameUnknown
                    | OciErrorCode::NotFound => (Cause::Other, "has no such image"),
                    _ => (Cause::Other, "refused the request"),
                };
                Self::new(cause, &format!("the registry {summary}: {}", error.message))
            }
            Oci::ServerError { code, message, .. } => {
                let cause = match code {
                    429 => Cause::RateLimit,
                    403 => Cause::Unauthorized,
                    500.. => Cause::Interrupted,
                    _ => Cause::Other,
                };
                let message = format!("the registry answered with status {code}: {message}");
                Self { may_need_tls: code == 400, ..Self::new(cause, &message) }
            }
            Oci::RequestError(error) => {
                let cause = if error.is_connect() { Cause::Other } else { Cause::Interrupted };
                // The URL of a redirect may contain a signature.
                let host = error.url().map_or("", |url| url.authority()).to_string();
                let reason = anyhow::Error::new(error.without_url());
                let message = format!("can't reach the registry {host}: {reason:#}");
                Self { may_need_tls: true, ..Self::new(cause, &message) }
            }
            other => Self::new(Cause::Other, &format!("the registry's answer is invalid: {other}")),
        }
    }
}

/// Goes by type, never by text, because an error may quote names from a layer.
pub fn cause_of(error: &anyhow::Error) -> Cause {
    let registry_error = error.chain().find_map(|error| {
        let wrapped = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
        wrapped.map_or(error.downcast_ref::<RegistryError>(), |inner| inner.downcast_ref())
    });
    registry_error.map_or(Cause::Other, |error| error.cause)
}
