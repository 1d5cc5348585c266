//! Writes a run's episodes into a page, in chunks that keep memory use flat.
//!
//! A chunk's table rows are always in the page. Its views and attachments are in packs, which the
//! browser decompresses on demand.

use super::attachments::Attachments;
use super::document::{Document, PackKind, pack};
use super::view::PageView;
use crate::report::cause::cause;
use crate::report::summary::Group;
use crate::results::EpisodeResult;
use rayon::prelude::*;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::io;
use std::path::Path;

/// The size of a chunk, counted in turns plus a small overhead per episode.
const CHUNK_WEIGHT: u32 = 600;

/// Each task's position in the page's list of tasks.
pub struct TaskIndexes<'a>(HashMap<&'a str, usize>);

/// Writes the list of tasks. A task that comes again keeps its first labels.
pub fn write_tasks<'a>(
    document: &mut Document,
    groups: impl Iterator<Item = &'a Group>,
) -> io::Result<TaskIndexes<'a>> {
    let mut indexes = HashMap::new();
    let mut listed = Vec::new();
    // Each distinct label set is written once, and tasks refer to it by index.
    let mut labels = Vec::new();
    let mut label_indexes = HashMap::new();
    for group in groups {
        indexes.entry(group.task_id.as_str()).or_insert_with(|| {
            let label_index = *label_indexes.entry(&group.labels).or_insert(labels.len());
            if label_index == labels.len() {
                labels.push(&group.labels);
            }
            listed.push((&group.task_id, label_index));
            listed.len() - 1
        });
    }
    document.add_data("tasks", &json!({"tasks": listed, "labels": labels}))?;
    Ok(TaskIndexes(indexes))
}

/// One table row, with the fields in the order that `data.js` expects.
fn row(task: usize, sample: usize, result: &EpisodeResult) -> Value {
    let usage = result.usage;
    let rounded = |seconds: f64| (seconds * 1e3).round() / 1e3;
    let ending = match &result.error {
        Some(error) => Some(format!("{} error", error.kind)),
        None => result.stop_reason.map(|reason| reason.to_string()),
    };
    json!([
        task,
        sample,
        result.reward,
        result.has_passed(),
        ending,
        cause(result),
        result.turns,
        usage.input_tokens.zip(usage.output_tokens).map(|(a, b)| a.saturating_add(b)),
        rounded(result.seconds.sandbox),
        rounded(result.seconds.agent),
        rounded(result.seconds.grading),
        result.context.started_at,
        result.context.ended_at,
    ])
}

/// Where a page's episodes come from.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    /// The run's position in the page.
    pub index: usize,
    /// The run directory, if there is one.
    pub dir: Option<&'a Path>,
    /// The number of episodes in the whole page, which share its space for attachments.
    pub episodes_in_page: usize,
}

impl Source<'_> {
    /// Returns the pack of the chunk's views, and those of their attachments.
    fn pack(self, chunk: &[EpisodeResult]) -> io::Result<(String, Vec<String>)> {
        let mut attachments = Attachments::new(self.episodes_in_page);
        let view = |result: &EpisodeResult| {
            PageView::of(self.dir.map(|run| result.id.dir(run)), result, &mut attachments)
        };
        let views = serde_json::to_vec(&chunk.iter().map(view).collect::<Vec<_>>())?;
        Ok((pack(&views), attachments.finish()))
    }
}

pub struct EpisodeWriter<'a, 'page> {
    document: &'a mut Document<'page>,
    tasks: &'a TaskIndexes<'a>,
    source: Source<'a>,
    /// The number of each task's episodes so far.
    counts: Vec<usize>,
    chunks: Vec<Vec<EpisodeResult>>,
    /// The weight that still fits in the last chunk.
    room: u32,
}

impl<'a, 'page> EpisodeWriter<'a, 'page> {
    pub fn new(
        document: &'a mut Document<'page>,
        tasks: &'a TaskIndexes<'a>,
        source: Source<'a>,
    ) -> Self {
        Self {
            document,
            tasks,
            source,
            counts: vec![0; tasks.0.len()],
            chunks: Vec::new(),
            room: 0,
        }
    }

    /// Skips the result of a task that a run in progress has added since the tasks were listed.
    pub fn add(&mut self, result: EpisodeResult) -> io::Result<()> {
        if !self.tasks.0.contains_key(&*result.id.task_id) {
            return Ok(());
        }
        if self.room == 0 {
            if self.chunks.len() == 2 * rayon::current_num_threads() {
                self.flush()?;
            }
            self.chunks.push(Vec::new());
            self.room = CHUNK_WEIGHT;
        }
        self.room = self.room.saturating_sub(result.turns.saturating_add(4));
        self.chunks.last_mut().expect("there is a chunk with room").push(result);
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.flush()
    }

    fn flush(&mut self) -> io::Result<()> {
        let chunks = std::mem::take(&mut self.chunks);
        let source = self.source;
        let packs: Vec<_> = chunks.par_iter().map(|chunk| source.pack(chunk)).collect();
        for (chunk, packs) in chunks.iter().zip(packs) {
            let (views, attachments) = packs?;
            let rows: Vec<_> = chunk.iter().map(|result| self.row(result)).collect();
            let views = self.document.add_pack(PackKind::Views, &views)?;
            let add = |pack: &String| self.document.add_pack(PackKind::Attachments, pack);
            let attachments = attachments.iter().map(add).collect::<io::Result<Vec<_>>>()?;
            let chunk = json!({"run": source.index, "rows": rows, "views": views, "attachments": attachments});
            self.document.add_data("chunk", &chunk)?;
        }
        Ok(())
    }

    fn row(&mut self, result: &EpisodeResult) -> Value {
        let task = self.tasks.0[&*result.id.task_id];
        // Each request's samples start at 0, and the page needs a task's to be distinct.
        let sample =
            if result.id.stored_id.is_some() { self.counts[task] } else { result.id.sample_index };
        self.counts[task] += 1;
        row(task, sample, result)
    }
}
