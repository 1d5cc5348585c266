//! Checks every row before anything starts, and keeps the chosen ones at hand on disk.

use super::selection::Selection;
use crate::base::outcome::Failure;
use crate::base::{digest, digest_of_json, text, typed};
use crate::config::{Config, RowError, TaskConfig};
use crate::dataset::{self, Location, Row};
use crate::results::reward_rules::TaskProfile;
use crate::sandbox::{SandboxConfig, Spec};
use crate::task::GradingMode;
use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

const MAX_ROWS_NAMED: usize = 20;

pub struct PlannedTask {
    pub id: String,
    /// Its row, from 0.
    pub index: usize,
    pub digest: String,
    /// An index into `Plan::needs`.
    pub(super) needs: usize,
    spooled: Range<u64>,
}

/// What some of the tasks need from outside.
#[derive(PartialEq, Eq, Hash, Clone)]
pub struct Needs {
    pub family: String,
    pub uses_model: bool,
    pub uses_judge: bool,
    /// For the agent and for grading.
    pub specs: Option<[Spec; 2]>,
    pub providers: Vec<String>,
}

impl Needs {
    pub fn of(task: &TaskConfig) -> Self {
        Self {
            family: task.family.clone(),
            uses_model: task.uses_model,
            uses_judge: task.settings.components.judge.is_some(),
            specs: task.specs(),
            providers: task.settings.sandbox.providers(),
        }
    }
}

/// What a task's results rest on, beside its row and the settings.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Sources {
    pub profile: TaskProfile,
    /// Less those that are built, whose Dockerfiles are part of the row or the settings.
    pub images: BTreeSet<String>,
    /// By their places in the settings, as a new version of an agent may have another path.
    pub agent_files: BTreeMap<String, PathBuf>,
    /// The sources of `sandbox.mounts`, by their places in the settings.
    pub mounts: BTreeMap<String, PathBuf>,
}

pub struct Known {
    pub place: Location,
    row_digest: String,
    pub(super) sources: Arc<Sources>,
}

pub struct Plan {
    pub dataset: PathBuf,
    pub dataset_digest: String,
    /// In the order in which they run.
    pub tasks: Vec<PlannedTask>,
    /// Every valid task, chosen or not, by id.
    pub known: HashMap<String, Known>,
    sources: HashSet<Arc<Sources>>,
    settings: SettingsDigests,
    /// Each with a sandbox config that it came from.
    pub(super) needs: Vec<(Needs, Arc<SandboxConfig>)>,
    /// The chosen rows. Memory stays flat, and a dataset that changes mid-run changes nothing.
    spool: File,
}

struct Checked {
    id: String,
    json: Vec<u8>,
    row_digest: String,
    needs: Needs,
    sources: Sources,
    sandbox: Arc<SandboxConfig>,
    warnings: Vec<String>,
    nothing_to_submit: Option<String>,
}

fn check(config: &Config, index: usize, row: Row) -> Result<Checked, RowError> {
    let id = row.fallback_id(index);
    let (value, json) = row.body.parse_and_keep()?;
    let row_digest = digest_of_json(&value);
    let resolved = config.resolve(value, &id)?;
    let task = resolved.task;
    let needs = Needs::of(&task);
    let named_images = needs.specs.iter().flatten().filter(|spec| spec.build.is_none());
    let place = |index| format!("{}.{}[{index}]", task.family, task.agent.name);
    let mount_place = |index| format!("{}.sandbox.mounts[{index}]", task.family);
    let mounts = task.settings.sandbox.mounts.iter().filter(|_| needs.specs.is_some());
    let mount_sources = mounts.map(|mount| mount.source.clone());
    let sources = Sources {
        agent_files: (0..).map(place).zip(task.agent.agent.inputs()).collect(),
        mounts: (0..).map(mount_place).zip(mount_sources).collect(),
        profile: TaskProfile {
            agent: task.agent.name.clone(),
            has_judge: needs.uses_judge,
            is_graded_in_place: task.settings.grading() == GradingMode::InPlace,
            family: task.family,
        },
        images: named_images.map(|spec| spec.image.clone()).collect(),
    };
    let sandbox = task.settings.sandbox;
    Ok(Checked {
        nothing_to_submit: task.agent.agent.nothing_to_submit(&task.id),
        id: task.id,
        json,
        row_digest,
        needs,
        sources,
        sandbox,
        warnings: resolved.warnings,
    })
}

impl Plan {
    pub fn make(config: &Config) -> Result<Self> {
        let path = config.data.dataset.clone().unwrap_or_default();
        let selection = Selection::new(&config.data)?;
        let settings = SettingsDigests::new(config);
        let mut spool =
            BufWriter::new(tempfile::tempfile().context("can't make a temporary file")?);
        let (mut tasks, mut known, mut needs) =
            (Vec::new(), HashMap::<_, Known>::new(), Vec::<(Needs, _)>::new());
        let (mut needs_index, mut spooled, mut whole) = (HashMap::new(), 0, Sha256::new());
        let (mut notes, mut sources, mut has_match) = (Notes::default(), HashSet::new(), false);
        let mut has_submission = false;

        let work = |index, row: Row| (index, row.place.clone(), check(config, index, row));
        dataset::scan(config.rows()?, work, |(index, place, checked)| {
            let unique = checked.and_then(|row| match known.get(&row.id) {
                Some(first) => Err(RowError::repeated_id(&row.id, &first.place).into()),
                None => Ok(row),
            });
            let row = match unique {
                Ok(row) => row,
                Err(error) => {
                    return error.of_row(&place).map(|invalid| notes.bad_row(&place, invalid));
                }
            };
            row.warnings.into_iter().for_each(|warning| notes.warning(&place, warning));
            whole.update(&row.row_digest);
            let shared =
                sources.get(&row.sources).cloned().unwrap_or_else(|| Arc::new(row.sources));
            sources.insert(shared.clone());
            let task = Known { place, row_digest: row.row_digest, sources: shared };
            let task = known.entry(row.id.clone()).or_insert(task);
            has_match = has_match || selection.matches(&row.id);
            let is_past_limit = config.data.shuffle.is_none()
                && config.data.limit.is_some_and(|limit| tasks.len() >= limit.get());
            has_submission |= row.nothing_to_submit.is_none();
            if selection.admits(&row.id) && !is_past_limit {
                if let Some(why) = row.nothing_to_submit {
                    notes.warning(&task.place, why);
                }
                spool.write_all(&row.json).context("can't write to the temporary folder")?;
                let start = spooled;
                spooled += row.json.len() as u64;
                let needs = *needs_index.entry(row.needs).or_insert_with_key(|new| {
                    needs.push((new.clone(), row.sandbox));
                    needs.len() - 1
                });
                tasks.push(PlannedTask {
                    id: row.id,
                    index,
                    digest: settings.task_digest(task),
                    needs,
                    spooled: start..spooled,
                });
            }
            Ok(())
        })?;

        notes.report(config.data.skip_invalid)?;
        ensure!(!known.is_empty(), "the dataset has no valid task");
        ensure!(has_submission, "no prediction matches the id of any task, so nothing was run");
        ensure!(
            has_match,
            "--task and --exclude leave none of the {}{}",
            text::pluralize(known.len(), "task"),
            (config.data.task.first())
                .and_then(|wanted| known.keys().min_by_key(|id| (typed::distance(wanted, id), *id)))
                .map_or(String::new(), |id| format!("; the nearest id is `{id}`"))
        );
        if needs.iter().any(|(needs, _)| needs.uses_judge) {
            config.judge()?;
        }
        selection.arrange(&mut tasks, |task| &task.id);
        let dataset_digest = hex::encode(whole.finalize());
        let spool = spool.into_inner()?;
        Ok(Self { dataset: path, dataset_digest, tasks, known, sources, settings, needs, spool })
    }

    /// Whether a stored result with this digest is of the task as it is now.
    pub(super) fn is_digest_of(&self, task: &Known, stored: &str) -> bool {
        // The first release put every family's settings into each task's digest.
        stored == self.settings.task_digest(task)
            || stored == digest(format!("{}{}", self.settings.whole, task.row_digest))
    }

    pub(super) fn agent_files(&self) -> BTreeSet<(&String, &PathBuf)> {
        self.sources.iter().flat_map(|it| &it.agent_files).collect()
    }

    pub(super) fn mounts(&self) -> BTreeSet<(&String, &PathBuf)> {
        self.sources.iter().flat_map(|it| &it.mounts).collect()
    }

    pub(super) fn profiles(&self) -> Vec<TaskProfile> {
        self.sources.iter().map(|it| it.profile.clone()).collect()
    }

    /// Builds the task anew, as each sample gets its own.
    pub fn build(&self, config: &Config, task: &PlannedTask) -> Result<TaskConfig, Failure> {
        let mut json = vec![0; (task.spooled.end - task.spooled.start) as usize];
        self.spool.read_exact_at(&mut json, task.spooled.start)?;
        let row = serde_json::from_slice(&json).map_err(std::io::Error::from)?;
        drop(json);
        let resolved = config
            .resolve(row, &task.id)
            .map_err(|error| Failure::Config(format!("task {}: {error}", task.id)));
        Ok(resolved?.task)
    }
}

struct SettingsDigests {
    whole: String,
    /// Of the settings without the other families', whose changes are nothing to this one's tasks.
    by_family: HashMap<String, String>,
}

impl SettingsDigests {
    fn new(config: &Config) -> Self {
        let settings = config.settings();
        let of_family = |(family, own): (&String, &Value)| {
            let mut settings = settings.clone();
            settings["tasks"] = json!({family: own});
            (family.clone(), digest(settings.to_string()))
        };
        let by_family =
            settings["tasks"].as_object().into_iter().flatten().map(of_family).collect();
        Self { whole: digest(settings.to_string()), by_family }
    }

    fn task_digest(&self, task: &Known) -> String {
        digest(format!("{}{}", self.by_family[&task.sources.profile.family], task.row_digest))
    }
}

#[derive(Default)]
struct Notes {
    bad_rows: usize,
    named: String,
    /// Each with its first row and its count.
    warnings: BTreeMap<String, (Location, usize)>,
}

impl Notes {
    fn bad_row(&mut self, place: &Location, problem: impl std::fmt::Display) {
        self.bad_rows += 1;
        if self.bad_rows <= MAX_ROWS_NAMED {
            self.named += &format!("\n  {}", text::one_line(&format!("{place}: {problem}")));
        }
    }

    fn warning(&mut self, place: &Location, warning: String) {
        self.warnings.entry(warning).or_insert_with(|| (place.clone(), 0)).1 += 1;
    }

    fn report(mut self, skip_invalid: bool) -> Result<()> {
        for (warning, (first, count)) in self.warnings {
            let others = if count > 1 {
                format!(" (and {})", text::pluralize(count - 1, "more row"))
            } else {
                String::new()
            };
            tracing::warn!("{first}{others}: {warning}");
        }
        if self.bad_rows > MAX_ROWS_NAMED {
            self.named += &format!(
                "\n  and {} more, which `unirun inspect-dataset` lists",
                self.bad_rows - MAX_ROWS_NAMED
            );
        }
        let count = text::pluralize(self.bad_rows, "bad row");
        match self.bad_rows {
            0 => {}
            _ if skip_invalid => tracing::warn!("leaving out {count}:{}", self.named),
            _ => bail!(
                "the dataset has {count}, so nothing was run (--skip-invalid runs the rest):{}",
                self.named
            ),
        }
        Ok(())
    }
}
