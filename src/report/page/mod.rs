//! `report.html`: a single file that needs no server, network or external code.
//!
//! Episodes are written in chunks to keep memory use flat. A chunk's table rows are always in the
//! page. Its episode views are compressed, and decompressed on demand. Once the page is large, they
//! go into scripts beside it, the only kind of file that a `file:` page may load.

use super::episode_view::EpisodeView;
use super::format::{cause, episode_facts, escape_markup};
use super::summary::Summary;
use super::summary_text;
use crate::base::files::write_atomic_with;
use crate::results::{self, EpisodeResult, Manifest};
use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, write::GzEncoder};
use rayon::prelude::*;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

pub const PAGE: &str = "report.html";
const SIDE_DIR: &str = "report-episodes";
/// Keeps the page small enough to email.
const MAX_INLINE_BYTES: usize = 10 << 20;
const MAX_SECTION_BYTES: usize = 16 << 10;
/// The size of a chunk, counted in turns plus a small overhead per episode.
const CHUNK_WEIGHT: u32 = 600;
/// From this many episodes, writing the page is slow enough to log a message.
const MANY_EPISODES: usize = 10_000;

const BODY: &str = include_str!("body.html");
const STYLE: &str = include_str!("style.css");
const SCRIPT: &str = concat!(
    "'use strict';\n",
    include_str!("dom.js"),
    include_str!("data.js"),
    include_str!("summary.js"),
    include_str!("histogram.js"),
    include_str!("timeline.js"),
    include_str!("lists.js"),
    include_str!("episode.js"),
    include_str!("main.js"),
);

/// The start of the page. Its content security policy allows only the page's own style and script,
/// and the scripts that this one loads.
fn head(title: &str) -> String {
    let [style, script] = [STYLE, SCRIPT].map(|it| BASE64_STANDARD.encode(Sha256::digest(it)));
    let policy = format!(
        "default-src 'none'; base-uri 'none'; form-action 'none'; style-src 'sha256-{style}'; \
         script-src 'sha256-{script}' 'strict-dynamic'"
    );
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"{policy}\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>{} · unirun</title>\n<style>{STYLE}</style>\n{BODY}",
        escape_markup(title)
    )
}

/// Embeds JSON in a script element, escaping `<` so that no text can close it.
fn data_element(class: &str, value: &Value) -> String {
    let json = value.to_string().replace('<', "\\u003c");
    format!("<script type=\"application/json\" class=\"{class}\">{json}</script>\n")
}

fn overview(name: &str, manifest: &Manifest, summary: &Summary) -> Value {
    let settings = &manifest.settings;
    let families = || settings["tasks"].as_object().into_iter().flat_map(|tasks| tasks.values());
    let models: BTreeSet<_> = families().filter_map(|task| task["model"].as_str()).collect();
    let agent = |task: &'_ Value| {
        settings["agent"].as_str().or(task["agent"]["name"].as_str()).map(String::from)
    };
    json!({
        "name": name,
        "models": models,
        "agents": families().filter_map(agent).collect::<BTreeSet<_>>(),
        "dataset": manifest.dataset.file_name().map(|name| name.to_string_lossy()),
        "started": manifest.started_at,
        "settings": settings,
        "mean": summary.mean_reward,
        "interval": summary.mean_reward_interval,
        "gap": summary_text::missing_episodes(summary),
        "facts": summary_text::facts(summary),
        "tables": summary_text::tables(summary),
    })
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

/// Encodes the views of a chunk's episodes as JSON, gzip and base64.
fn pack(run: &Path, chunk: &[EpisodeResult]) -> io::Result<String> {
    let view = |result: &EpisodeResult| {
        let dir = result.id.dir(run);
        (episode_facts(result), EpisodeView::of(&dir, result, MAX_SECTION_BYTES))
    };
    let mut packed = GzEncoder::new(Vec::new(), Compression::new(2));
    packed.write_all(&serde_json::to_vec(&chunk.iter().map(view).collect::<Vec<_>>())?)?;
    Ok(BASE64_STANDARD.encode(packed.finish()?))
}

fn next_chunk(
    results: &mut impl Iterator<Item = io::Result<EpisodeResult>>,
) -> io::Result<Vec<EpisodeResult>> {
    let mut chunk = Vec::new();
    let mut weight = 0;
    while weight < CHUNK_WEIGHT
        && let Some(result) = results.next().transpose()?
    {
        weight += result.turns.min(CHUNK_WEIGHT) + 4;
        chunk.push(result);
    }
    Ok(chunk)
}

struct PageWriter<'a> {
    run: &'a Path,
    page: &'a mut BufWriter<File>,
    inline_bytes_left: usize,
    side_files: HashSet<PathBuf>,
}

impl PageWriter<'_> {
    fn add_chunk(&mut self, rows: Vec<Value>, packed: String) -> io::Result<()> {
        self.inline_bytes_left = self.inline_bytes_left.saturating_sub(packed.len());
        if self.inline_bytes_left > 0 {
            self.page.write_all(data_element("chunk", &json!({"rows": rows})).as_bytes())?;
            return writeln!(self.page, "<script type=\"text/plain\">{packed}</script>");
        }
        // Name the file by its digest, so that an open page never loads a newer run's data.
        let name = format!("{SIDE_DIR}/{}.js", crate::base::digest(&packed));
        fs::create_dir_all(self.run.join(SIDE_DIR))?;
        fs::write(self.run.join(&name), format!("document.currentScript.packed = '{packed}';\n"))?;
        self.side_files.insert(self.run.join(&name));
        self.page.write_all(data_element("chunk", &json!({"rows": rows, "file": name})).as_bytes())
    }

    fn add_episodes(&mut self, summary: &Summary) -> io::Result<()> {
        let mut tasks = HashMap::new();
        let mut listed = Vec::new();
        // Each distinct label set is written once, and tasks refer to it by index.
        let mut labels = Vec::new();
        let mut label_indexes = HashMap::new();
        for (index, group) in summary.by_task.iter().enumerate() {
            tasks.insert(group.task_id.as_str(), index);
            let label_index = *label_indexes.entry(&group.labels).or_insert(labels.len());
            if label_index == labels.len() {
                labels.push(&group.labels);
            }
            listed.push((&group.task_id, label_index));
        }
        self.page.write_all(
            data_element("tasks", &json!({"tasks": listed, "labels": labels})).as_bytes(),
        )?;

        let mut counts = vec![0; tasks.len()];
        let mut row_of = |result: &EpisodeResult| {
            let task = *tasks.get(&*result.id.task_id)?;
            // Each request's samples start at 0, and the page needs a task's to be distinct.
            let sample =
                if result.id.stored_id.is_some() { counts[task] } else { result.id.sample_index };
            counts[task] += 1;
            Some(row(task, sample, result))
        };
        let mut results = results::read_lines(self.run)?.take(summary.episodes);
        loop {
            let chunks = (0..2 * rayon::current_num_threads()).map(|_| next_chunk(&mut results));
            let mut chunks = chunks.collect::<io::Result<Vec<_>>>()?;
            chunks.retain(|chunk| !chunk.is_empty());
            if chunks.is_empty() {
                return Ok(());
            }
            let packed: Vec<_> = chunks.par_iter().map(|chunk| pack(self.run, chunk)).collect();
            for (chunk, packed) in chunks.iter().zip(packed) {
                let rows = chunk.iter().map(&mut row_of).collect::<Option<_>>();
                self.add_chunk(
                    rows.ok_or(io::Error::other("the results changed while the page was written"))?,
                    packed?,
                )?;
            }
        }
    }
}

/// Writes the page. `summary` must describe the run's current `results.jsonl`.
pub fn write_page(run: &Path, summary: &Summary) -> Result<()> {
    if summary.episodes >= MANY_EPISODES {
        tracing::info!("writing {PAGE}; the results are stored");
    }
    let manifest = Manifest::read(run)?.unwrap_or_default();
    let dir = run.canonicalize()?;
    let name = dir.file_name().unwrap_or_default().to_string_lossy();
    let side_files = write_atomic_with(&run.join(PAGE), |page| {
        page.write_all(head(&name).as_bytes())?;
        page.write_all(data_element("run", &overview(&name, &manifest, summary)).as_bytes())?;
        let mut writer = PageWriter {
            run,
            page,
            inline_bytes_left: MAX_INLINE_BYTES,
            side_files: HashSet::new(),
        };
        writer.add_episodes(summary)?;
        writeln!(writer.page, "<script>{SCRIPT}</script>\n</html>")?;
        Ok(writer.side_files)
    })?;

    let side_dir = run.join(SIDE_DIR);
    if side_dir.symlink_metadata().is_ok_and(|it| it.is_dir()) {
        for entry in fs::read_dir(side_dir)? {
            let path = entry?.path();
            if !side_files.contains(&path) {
                fs::remove_file(path)?;
            }
        }
    }
    Ok(())
}
