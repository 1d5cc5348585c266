//! One sample of a request, from waiting for its turn to its line of the answer.

use super::request::{Extra, Request};
use super::service::Service;
use super::store::{EpisodeFolder, GroupFolder};
use crate::base::outcome::{Ending, EpisodeError, ErrorKind, Failure, Phases, Work};
use crate::base::text;
use crate::episode::Setting;
use crate::model::tokens::{self, Sequence};
use crate::model::{Endpoint, trace};
use crate::results::{EpisodeId, EpisodeResult};
use crate::runner::Attempts;
use serde::Serialize;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use tokio::sync::OwnedSemaphorePermit;

/// A request that was taken in.
pub struct Batch {
    pub service: Arc<Service>,
    pub request: Request,
    pub rows: Vec<CheckedRow>,
}

pub struct CheckedRow {
    pub task_id: String,
    pub family: String,
    pub digest: String,
    pub warnings: Vec<String>,
    pub endpoint: Option<Arc<Endpoint>>,
}

pub struct Rollout {
    pub batch: Arc<Batch>,
    pub row: usize,
    pub sample: usize,
    pub group: Arc<GroupFolder>,
    pub place: OwnedSemaphorePermit,
}

#[derive(Serialize)]
struct Line<'a> {
    valid: bool,
    #[serde(flatten)]
    result: EpisodeResult,
    #[serde(skip_serializing_if = "Option::is_none")]
    folder: Option<String>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    warnings: &'a [String],
    #[serde(flatten)]
    extras: Extras,
}

#[derive(Default, Serialize)]
struct Extras {
    #[serde(skip_serializing_if = "Option::is_none")]
    sequences: Option<Vec<Sequence>>,
    /// Why there are none.
    #[serde(skip_serializing_if = "Option::is_none")]
    sequences_error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    calls: Option<Vec<tokens::Call>>,
}

/// What would stop a run is only this sample's error, as the next request may be different.
fn error_of(failure: Failure) -> EpisodeError {
    match failure {
        Failure::Episode(error) => error,
        Failure::Settings(message) => EpisodeError { kind: ErrorKind::Model, message },
        other => EpisodeError { kind: ErrorKind::Sandbox, message: other.to_string() },
    }
}

fn failed(id: EpisodeId, failure: Failure) -> EpisodeResult {
    let outcome = Err(error_of(failure));
    EpisodeResult::new(id, Ending { outcome, work: Work::default(), seconds: Phases::default() })
}

/// Whether another attempt would leave a gateway's record of the session as one episode. After a
/// grader's or judge's error, only grading is ever repeated.
fn spares_the_session(result: &EpisodeResult) -> bool {
    let is_of_grading =
        |error: &EpisodeError| matches!(error.kind, ErrorKind::Grader | ErrorKind::Judge);
    result.seconds.agent == 0.0 || result.error.as_ref().is_some_and(is_of_grading)
}

impl Rollout {
    /// The line, and the place in the service that it holds until it is sent.
    pub async fn play(self) -> (Vec<u8>, OwnedSemaphorePermit) {
        let service = self.batch.service.clone();
        let _turn = service.turns.acquire().await;
        let checked = &self.batch.rows[self.row];
        let id = EpisodeId {
            task_id: self.group.stored_id.clone(),
            prompt_index: self.row,
            sample_index: self.sample,
            session_id: self.batch.request.session_id_of(self.row, self.sample),
            family: checked.family.clone(),
            task_digest: checked.digest.clone(),
        };
        let folder = self.group.episode(self.sample);
        // Boxed, so that the thousands that wait are small.
        let played = Box::pin(self.attempt(id.clone(), &folder.path)).await;
        let result = played.unwrap_or_else(|failure| failed(id, failure));
        let reporting = tokio::task::spawn_blocking(|| (self.report(result, folder), self.place));
        reporting.await.expect("reporting does not panic")
    }

    async fn attempt(&self, id: EpisodeId, folder: &Path) -> Result<EpisodeResult, Failure> {
        let Batch { service, request, rows } = &*self.batch;
        let unready = |error| Failure::of(ErrorKind::Sandbox, error);
        let checked = &rows[self.row];
        let config = service.build(&request.rows[self.row], &checked.task_id).map_err(unready)?;
        let (kinds, choices) = service.venue.choose(&config).await.map_err(unready)?;
        self.group.shelf.note_providers(choices)?;
        let setting = Setting {
            stage: &service.venue.stage,
            config: &config,
            agent: &*config.agent.agent,
            kinds: kinds.as_ref(),
            endpoint: checked.endpoint.as_deref(),
            sample: self.sample,
            task_digest: None,
            folder,
        };
        Attempts { run: &self.group.shelf.run, id, setting }
            .play(service.config.run.retries(), |result| {
                request.endpoint.is_none() || spares_the_session(result)
            })
            .await
    }

    fn extras(&self, folder: &Path) -> std::io::Result<Extras> {
        let (request, trace) = (&self.batch.request, folder.join(trace::FILE_NAME));
        let mut extras = Extras::default();
        if request.includes(Extra::Sequences) {
            match tokens::sequences(&trace)? {
                Ok(sequences) => extras.sequences = Some(sequences),
                Err(why) => extras.sequences_error = Some(why),
            }
        }
        if request.includes(Extra::Calls) {
            extras.calls = Some(tokens::calls(&trace)?.collect::<Result<_, _>>()?);
        }
        Ok(extras)
    }

    /// Keeps what is to be kept, and makes the line. It blocks.
    fn report(&self, mut result: EpisodeResult, folder: EpisodeFolder) -> Vec<u8> {
        let (service, checked) = (&self.batch.service, &self.batch.rows[self.row]);
        let extras = result.error.is_none().then(|| self.extras(&folder.path)).transpose();
        let extras = extras.unwrap_or_else(|error| {
            result = failed(result.id.clone(), error.into());
            None
        });
        let mut warnings = checked.warnings.clone();
        let kept = folder.close(&result).unwrap_or_else(|error| {
            tracing::warn!("an episode is not kept: {error}");
            warnings.push(format!("the episode is not kept: {error}"));
            None
        });
        if let Some(error) = &result.error {
            let line = format!("{} (sample {}): {error}", result.id.task_id, self.sample);
            tracing::warn!("{}", text::one_line(&line));
        }
        let valid = result.error.is_none();
        if valid { &service.scored } else { &service.errors }.fetch_add(1, Ordering::Relaxed);

        result.id.task_id = checked.task_id.clone();
        let folder = kept.map(|path| path.display().to_string());
        let line =
            Line { valid, result, folder, warnings: &warnings, extras: extras.unwrap_or_default() };
        let mut line = serde_json::to_vec(&line).expect("its keys are text");
        line.push(b'\n');
        line
    }
}
