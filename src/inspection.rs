//! Describes a dataset as `run` would see it, in nearly constant memory.

use crate::base::text::{self, pluralize};
use crate::base::typed::Invalid;
use crate::config::{self, Config, Resolved, RowError, Sourced};
use crate::dataset::{self, Location, Row};
use crate::runner::Selection;
use crate::sandbox::Limits;
use anyhow::{Result, bail};
use serde::Serialize;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

/// The maximum number of names in a table of counts. Any further ones are counted together.
const MAX_DISTINCT: usize = 10_000;
const MAX_REASON_CHARS: usize = 200;

#[derive(Debug, Serialize)]
pub struct BadRow {
    pub file: Arc<str>,
    pub line: Option<u64>,
    #[serde(flatten)]
    pub first: Reason,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_reasons: Vec<Reason>,
}

#[derive(Debug, Serialize)]
pub struct Reason {
    pub key: String,
    pub problem: String,
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        Invalid::new(&self.key, &self.problem).fmt(out)
    }
}

impl BadRow {
    fn new(place: Location, invalid: Invalid) -> Self {
        let mut reasons =
            invalid.into_reasons().map(|it| Reason { key: it.key, problem: it.problem });
        let first = reasons.next().expect("an error is its own first reason");
        Self { file: place.file, line: place.line, first, other_reasons: reasons.collect() }
    }

    fn reasons(&self) -> impl Iterator<Item = &Reason> {
        std::iter::once(&self.first).chain(&self.other_reasons)
    }

    /// One line for each reason.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let place = Location { file: self.file.clone(), line: self.line };
        self.reasons().map(move |reason| format!("{place}: {reason}"))
    }

    /// The reasons without the positions that differ between rows with the same fault.
    fn kinds(&self) -> BTreeSet<String> {
        let position = text::regex!(r"\[\d+\]|(?: at)? (?:line|column) \d+");
        let kind = |reason: &Reason| {
            let reason = reason.to_string().replace(&*self.file, "");
            text::excerpt(&position.replace_all(&reason, ""), MAX_REASON_CHARS)
        };
        self.reasons().map(kind).collect()
    }
}

#[derive(Debug, Clone, Copy, Serialize)]
pub struct Range {
    pub min: f64,
    pub max: f64,
}

/// Statistics of a dataset. The tables and ranges cover the tasks that `--task` and `--exclude`
/// select.
#[derive(Debug, Default, Serialize)]
pub struct Inspection {
    pub rows: usize,
    pub valid: usize,
    pub invalid: usize,
    pub repeated_ids: usize,
    /// The number of bad rows for each reason, apart from repeated ids. A row may have several.
    pub refusals: BTreeMap<String, usize>,
    pub chosen: usize,
    pub with_solution: usize,
    pub families: BTreeMap<String, usize>,
    pub images: BTreeMap<String, usize>,
    pub agents: BTreeMap<String, usize>,
    pub max_turns: Option<Range>,
    pub timeout: Option<Range>,
    pub verify_timeout: Option<Range>,
    pub cpus: Option<Range>,
    pub memory_mb: Option<Range>,
    pub storage_mb: Option<Range>,
    pub gpus: Option<Range>,
    pub prompt_chars: Option<Range>,
    /// The config keys that rows override.
    pub overrides: BTreeMap<String, usize>,
    pub warnings: BTreeMap<String, usize>,
}

/// The properties of a task that the statistics need.
struct TaskStats {
    id: String,
    family: String,
    /// The named images of the agent's sandbox and its sidecars.
    images: BTreeSet<String>,
    agent: String,
    has_solution: bool,
    max_turns: Option<f64>,
    timeout: f64,
    verify_timeout: f64,
    /// Of the agent's sandbox and the grader's.
    limits: Option<[Limits; 2]>,
    prompt_chars: f64,
    overrides: Vec<String>,
    warnings: Vec<String>,
}

fn characters(content: &Value) -> usize {
    match content {
        Value::Array(parts) => parts.iter().map(|part| characters(&part["text"])).sum(),
        _ => content.as_str().map_or(0, |text| text.chars().count()),
    }
}

impl From<Resolved> for TaskStats {
    fn from(Resolved { task, warnings, overrides }: Resolved) -> Self {
        let settings = &task.settings;
        let prompt: usize =
            settings.prompt.0.iter().map(|message| characters(&message["content"])).sum();
        let specs = task.specs();
        let mut images = BTreeSet::new();
        if let Some([main, _]) = &specs {
            let named = main.sidecars.iter().filter(|spec| spec.build.is_none());
            images.extend(
                named
                    .chain(settings.sandbox.image.as_ref().and(Some(main)))
                    .map(|it| it.image.clone()),
            );
        }

        Self {
            limits: specs.as_ref().map(|specs| specs.each_ref().map(|spec| spec.limits)),
            images,
            agent: task.agent.name.clone(),
            has_solution: task.task.has_solution(),
            max_turns: settings.turn_cap().map(f64::from),
            timeout: settings.timeout().as_secs_f64(),
            verify_timeout: settings.verify_timeout().as_secs_f64(),
            prompt_chars: prompt as f64,
            id: task.id,
            family: task.family,
            overrides,
            warnings,
        }
    }
}

fn count(table: &mut BTreeMap<String, usize>, name: String) {
    let has_room = table.len() < MAX_DISTINCT || table.contains_key(&name);
    *table.entry(if has_room { name } else { "(others)".into() }).or_default() += 1;
}

fn extend_range(range: &mut Option<Range>, value: f64) {
    let range = range.get_or_insert(Range { min: value, max: value });
    range.min = range.min.min(value);
    range.max = range.max.max(value);
}

impl Inspection {
    fn add(&mut self, task: TaskStats) {
        self.chosen += 1;
        self.with_solution += usize::from(task.has_solution);
        count(&mut self.families, task.family);
        count(&mut self.agents, task.agent);
        for image in task.images {
            count(&mut self.images, image);
        }
        for key in task.overrides {
            count(&mut self.overrides, key);
        }
        for warning in task.warnings {
            count(&mut self.warnings, warning);
        }
        if let Some(max_turns) = task.max_turns {
            extend_range(&mut self.max_turns, max_turns);
        }
        for limits in task.limits.into_iter().flatten() {
            extend_range(&mut self.gpus, limits.gpus.into());
            extend_range(&mut self.cpus, limits.cpu_thousandths as f64 / 1e3);
            extend_range(&mut self.memory_mb, (limits.memory_bytes >> 20) as f64);
            extend_range(&mut self.storage_mb, (limits.storage_bytes >> 20) as f64);
        }
        extend_range(&mut self.timeout, task.timeout);
        extend_range(&mut self.verify_timeout, task.verify_timeout);
        extend_range(&mut self.prompt_chars, task.prompt_chars);
    }
}

/// The location where each id was first seen, in 16 bytes per id. With a million ids, a 64-bit hash
/// collision occurs in about one dataset in forty million.
#[derive(Default)]
struct SeenIds {
    hasher: RandomState,
    files: Vec<Arc<str>>,
    locations: HashMap<u64, (u32, u32)>,
}

impl SeenIds {
    /// Records an id. Returns its first location if it was seen before.
    fn insert(&mut self, id: &str, place: &Location) -> Option<Location> {
        if self.files.last() != Some(&place.file) {
            self.files.push(place.file.clone());
        }
        let here = (self.files.len() as u32 - 1, place.line.unwrap_or(0) as u32);
        let before = self.locations.len();
        let (file, line) = *self.locations.entry(self.hasher.hash_one(id)).or_insert(here);
        let earlier = || Location {
            file: self.files[file as usize].clone(),
            line: (line > 0).then_some(line.into()),
        };
        (self.locations.len() == before).then(earlier)
    }
}

pub fn inspect(config: &Config, report: &mut (dyn FnMut(BadRow) + Send)) -> Result<Inspection> {
    let selection = Selection::new(&config.data)?;
    let mut found = Inspection::default();
    let mut seen_ids = SeenIds::default();
    let work = |index, row: Row| {
        let id = row.fallback_id(index);
        let place = row.place;
        let resolved = row
            .body
            .parse()
            .map_err(RowError::from)
            .and_then(|row| config::resolve(config, row, &id));
        (place, resolved.map(TaskStats::from))
    };
    dataset::scan(config.rows()?, work, |(place, task)| {
        found.rows += 1;
        let bad_row = match task {
            Err(error) => {
                let bad_row = BadRow::new(place.clone(), error.into_invalid(&place)?);
                for kind in bad_row.kinds() {
                    count(&mut found.refusals, kind);
                }
                bad_row
            }
            Ok(task) => match seen_ids.insert(&task.id, &place) {
                Some(first) => {
                    found.repeated_ids += 1;
                    BadRow::new(place, RowError::repeated_id(&task.id, &first))
                }
                None => {
                    found.valid += 1;
                    if selection.is_candidate(&task.id) {
                        found.add(task);
                    }
                    return Ok(());
                }
            },
        };
        found.invalid += 1;
        report(bad_row);
        Ok(())
    })?;
    Ok(found)
}

/// The settings of the first valid task with this id.
pub fn explain(config: &Config, id: &str) -> Result<BTreeMap<String, Sourced>> {
    let mut bad_rows = 0;
    let mut likeliest = None;
    for (index, row) in config.rows()?.enumerate() {
        let row = row?;
        let fallback = row.fallback_id(index);
        let parsed = row.body.parse().map_err(RowError::from);
        match parsed.and_then(|value| {
            Ok((config::resolve(config, value.clone(), &fallback)?.task.id, value))
        }) {
            Ok((found, value)) if found == id => {
                return Ok(config::explain(config, value, &fallback)?);
            }
            Ok(_) => {}
            Err(error) => {
                let invalid = error.into_invalid(&row.place)?;
                bad_rows += 1;
                if bad_rows == 1 || fallback == id {
                    likeliest = Some(format!("{}: {invalid}", row.place));
                }
            }
        }
    }
    let hint = likeliest.map(|bad| {
        format!("; the dataset has {}, such as\n  {bad}", pluralize(bad_rows, "bad row"))
    });
    bail!("no valid task has the id `{id}`{}", hint.unwrap_or_default())
}
