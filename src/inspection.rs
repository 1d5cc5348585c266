//! Describes a dataset as `run` would see it, in memory that hardly grows with its size.

use crate::base::text::pluralize;
use crate::base::typed::Invalid;
use crate::config::{Config, Resolved, RowError, Sourced};
use crate::dataset::{self, Location, Row};
use crate::runner::Selection;
use anyhow::{Result, bail};
use serde::Serialize;
use serde_json::Value;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

/// Further names in a table of counts are counted together.
const MAX_DISTINCT: usize = 10_000;

#[derive(Debug, Serialize)]
pub struct BadRow {
    pub file: Arc<str>,
    pub line: Option<u64>,
    pub key: String,
    pub problem: String,
}

impl fmt::Display for BadRow {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{}: {}",
            Location { file: self.file.clone(), line: self.line },
            Invalid::new(&self.key, &self.problem)
        )
    }
}

#[derive(Debug, Clone, Copy, Serialize)]
pub struct Range {
    pub min: f64,
    pub max: f64,
}

/// The tables and ranges are of the tasks that `--task` and `--exclude` choose.
#[derive(Debug, Default, Serialize)]
pub struct Inspection {
    pub rows: usize,
    pub valid: usize,
    pub invalid: usize,
    pub repeated_ids: usize,
    pub chosen: usize,
    pub with_solution: usize,
    pub families: BTreeMap<String, usize>,
    pub images: BTreeMap<String, usize>,
    pub agents: BTreeMap<String, usize>,
    pub max_turns: Option<Range>,
    pub timeout: Option<Range>,
    pub verify_timeout: Option<Range>,
    pub prompt_chars: Option<Range>,
    /// The config's keys to which rows give another value.
    pub overrides: BTreeMap<String, usize>,
    pub warnings: BTreeMap<String, usize>,
}

/// What is kept of a row once its task has been dropped.
struct GuestInfo {
    id: String,
    family: String,
    image: Option<String>,
    agent: String,
    has_solution: bool,
    numbers: [Option<f64>; 4],
    overrides: Vec<String>,
    warnings: Vec<String>,
}

fn characters(content: &Value) -> usize {
    match content {
        Value::Array(parts) => parts.iter().map(|part| characters(&part["text"])).sum(),
        _ => content.as_str().map_or(0, |text| text.chars().count()),
    }
}

impl From<Resolved> for GuestInfo {
    fn from(Resolved { task, warnings, overrides }: Resolved) -> Self {
        let settings = &task.settings;
        let prompt: usize =
            settings.prompt.0.iter().map(|message| characters(&message["content"])).sum();
        let seconds =
            [settings.timeout(), settings.verify_timeout()].map(|time| Some(time.as_secs_f64()));
        Self {
            image: settings
                .sandbox
                .image
                .as_ref()
                .and_then(|_| task.specs())
                .map(|[spec, _]| spec.image),
            agent: task.agent.name.clone(),
            has_solution: task.task.has_solution(),
            numbers: [
                settings.turn_cap().map(f64::from),
                seconds[0],
                seconds[1],
                Some(prompt as f64),
            ],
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

impl Inspection {
    fn add(&mut self, facts: GuestInfo) {
        self.chosen += 1;
        self.with_solution += usize::from(facts.has_solution);
        count(&mut self.families, facts.family);
        count(&mut self.agents, facts.agent);
        facts.image.into_iter().for_each(|image| count(&mut self.images, image));
        facts.overrides.into_iter().for_each(|key| count(&mut self.overrides, key));
        facts.warnings.into_iter().for_each(|warning| count(&mut self.warnings, warning));
        let ranges = [
            &mut self.max_turns,
            &mut self.timeout,
            &mut self.verify_timeout,
            &mut self.prompt_chars,
        ];
        for (range, number) in ranges.into_iter().zip(facts.numbers) {
            let Some(number) = number else { continue };
            let Range { min, max } = range.get_or_insert(Range { min: number, max: number });
            (*min, *max) = (min.min(number), max.max(number));
        }
    }
}

/// Where each id was first seen, in 16 bytes an id. Among a million ids, two share a 64-bit
/// digest about once in forty million datasets.
#[derive(Default)]
struct FirstPlaces {
    digests: RandomState,
    files: Vec<Arc<str>>,
    places: HashMap<u64, (u32, u32)>,
}

impl FirstPlaces {
    /// Notes the id, or gives its earlier place.
    fn note(&mut self, id: &str, place: &Location) -> Option<Location> {
        if self.files.last() != Some(&place.file) {
            self.files.push(place.file.clone());
        }
        let here = (self.files.len() as u32 - 1, place.line.unwrap_or(0) as u32);
        let before = self.places.len();
        let (file, line) = *self.places.entry(self.digests.hash_one(id)).or_insert(here);
        let earlier = || Location {
            file: self.files[file as usize].clone(),
            line: (line > 0).then_some(line.into()),
        };
        (self.places.len() == before).then(earlier)
    }
}

pub fn inspect(config: &Config, report: &mut (dyn FnMut(BadRow) + Send)) -> Result<Inspection> {
    let selection = Selection::new(&config.data)?;
    let (mut found, mut first_places) = (Inspection::default(), FirstPlaces::default());
    let work = |index, row: Row| {
        let (id, place) = (row.fallback_id(index), row.place);
        let resolved =
            row.body.parse().map_err(RowError::from).and_then(|row| config.resolve(row, &id));
        (place, resolved.map(GuestInfo::from))
    };
    dataset::scan(config.rows()?, work, |(place, facts)| {
        found.rows += 1;
        let invalid = match facts {
            Err(error) => error.of_row(&place)?,
            Ok(facts) => match first_places.note(&facts.id, &place) {
                Some(first) => {
                    found.repeated_ids += 1;
                    RowError::repeated_id(&facts.id, &first)
                }
                None => {
                    found.valid += 1;
                    if selection.is_candidate(&facts.id) {
                        found.add(facts);
                    }
                    return Ok(());
                }
            },
        };
        found.invalid += 1;
        report(BadRow {
            file: place.file,
            line: place.line,
            key: invalid.key,
            problem: invalid.problem,
        });
        Ok(())
    })?;
    Ok(found)
}

/// The settings of the first valid task with this id.
pub fn explain(config: &Config, id: &str) -> Result<BTreeMap<String, Sourced>> {
    let (mut bad_rows, mut likeliest) = (0, None);
    for (index, row) in config.rows()?.enumerate() {
        let row = row?;
        let fallback = row.fallback_id(index);
        let parsed = row.body.parse().map_err(RowError::from);
        match parsed
            .and_then(|value| Ok((config.resolve(value.clone(), &fallback)?.task.id, value)))
        {
            Ok((found, value)) if found == id => return Ok(config.explain(value, &fallback)?),
            Ok(_) => {}
            Err(error) => {
                let invalid = error.of_row(&row.place)?;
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
