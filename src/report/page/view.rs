//! One episode as the pages' scripts read it.

use super::artifacts::{self, Listing};
use super::attachments::{Attachments, Location};
use super::markdown::{self, Token};
use crate::report::episode_view::EpisodeView;
use crate::report::format::episode_facts;
use crate::report::sections::{Section, SectionKind};
use crate::results::{ARTIFACTS, EpisodeResult};
use serde::Serialize;
use std::path::PathBuf;

const MAX_SECTION_BYTES: usize = 16 << 10;

#[derive(Serialize)]
pub struct PageView {
    facts: Vec<(&'static str, String)>,
    transcript: Vec<PageSection>,
    changes: Vec<Section>,
    grading: Vec<Section>,
    log: Vec<Section>,
    files: Listing,
}

#[derive(Serialize)]
struct PageSection {
    #[serde(flatten)]
    section: Section,
    #[serde(skip_serializing_if = "Option::is_none")]
    markdown: Option<Vec<Token>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    media_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<Location>,
}

impl PageSection {
    fn of(mut section: Section, attachments: &mut Attachments) -> Self {
        use SectionKind::{Agent, Reasoning, System, User};
        let is_prose = matches!(section.kind, System | User | Agent | Reasoning);
        let markdown = if is_prose { markdown::tokens(&section.text) } else { None };
        let (media_type, image) = section.image.take().unzip();
        let content = image.and_then(|image| attachments.add(&image));
        if media_type.is_some() && content.is_none() {
            section.text += "; not shown, as the page has no room for it";
        }
        Self { section, markdown, media_type, content }
    }
}

impl PageView {
    /// `dir` is the episode's directory, if the run has one.
    pub fn of(dir: Option<PathBuf>, result: &EpisodeResult, attachments: &mut Attachments) -> Self {
        let EpisodeView { transcript, changes, grading, log } = match &dir {
            Some(dir) => EpisodeView::of(dir, result, MAX_SECTION_BYTES),
            None => EpisodeView::of_result(result, MAX_SECTION_BYTES),
        };
        attachments.start_episode();
        let transcript =
            transcript.into_iter().map(|it| PageSection::of(it, attachments)).collect();
        let files = dir.map(|dir| artifacts::list(&dir.join(ARTIFACTS), attachments));
        let facts = episode_facts(result);
        Self { facts, transcript, changes, grading, log, files: files.unwrap_or_default() }
    }
}
