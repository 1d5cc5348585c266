//! Validates every row before anything starts, and spools the selected ones to a temporary file.

use super::selection::Selection;
use crate::base::outcome::Failure;
use crate::base::{digest, digest_of_json, text, typed};
use crate::config::{self, Config, RowError, TaskConfig};
use crate::dataset::{self, Location, Row};
use crate::results::reward_rules::TaskProfile;
use crate::runtime::Requirements;
use crate::sandbox::SandboxConfig;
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
    /// The index of its row in the dataset.
    pub index: usize,
    pub digest: String,
    /// An index into `Plan::requirements`.
    pub(super) requirements: usize,
    spooled: Range<u64>,
}

/// What a task's results depend on, apart from its row and the settings.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Sources {
    pub profile: TaskProfile,
    /// Without the images that are built, whose Dockerfiles are part of the row or the settings.
    pub images: BTreeSet<String>,
    /// Keyed by their position in the settings, since a new version of an agent may have another path.
    pub agent_files: BTreeMap<String, PathBuf>,
    /// The sources of `sandbox.mounts`, keyed by their position in the settings.
    pub mounts: BTreeMap<String, PathBuf>,
}

pub struct TaskIndexEntry {
    pub place: Location,
    row_digest: String,
    pub(super) sources: Arc<Sources>,
}

pub struct Plan {
    pub dataset: PathBuf,
    pub dataset_digest: String,
    /// In the order in which they run.
    pub tasks: Vec<PlannedTask>,
    /// Every valid task, selected or not, by id.
    pub known: HashMap<String, TaskIndexEntry>,
    sources: HashSet<Arc<Sources>>,
    settings: SettingsDigests,
    /// The distinct requirements, each with the sandbox config of its first task.
    pub(super) requirements: Vec<(Requirements, Arc<SandboxConfig>)>,
    /// The selected rows. This keeps memory flat, and shields the run from changes to the dataset.
    spool: File,
}

struct Checked {
    id: String,
    json: Vec<u8>,
    row_digest: String,
    requirements: Requirements,
    sources: Sources,
    sandbox: Arc<SandboxConfig>,
    warnings: Vec<String>,
    nothing_to_submit: Option<String>,
}

fn check(config: &Config, index: usize, row: Row) -> Result<Checked, RowError> {
    let id = row.fallback_id(index);
    let (value, json) = row.body.parse_and_keep()?;
    let row_digest = digest_of_json(&value);
    let resolved = config::resolve(config, value, &id)?;
    let task = resolved.task;
    let requirements = Requirements::of(&task);
    let specs = || requirements.all_specs();
    let named_images = specs().filter(|spec| spec.build.is_none());
    let place = |index| format!("{}.{}[{index}]", task.family, task.agent.name);
    let mount_place = |index| format!("{}.sandbox.mounts[{index}]", task.family);
    let mounts = task.settings.sandbox.mounts.iter().filter(|_| requirements.specs.is_some());
    let mount_sources = mounts.map(|mount| mount.source.clone());
    let sources = Sources {
        agent_files: (0..).map(place).zip(task.agent.agent.inputs()).collect(),
        mounts: (0..).map(mount_place).zip(mount_sources).collect(),
        profile: TaskProfile {
            agent: task.agent.name.clone(),
            has_judge: requirements.uses_judge,
            is_graded_in_place: task.settings.grading() == GradingMode::InPlace,
            has_network: specs().any(|spec| spec.network.is_enabled()),
            has_native_image: specs().any(|spec| spec.image_is_named)
                && task.settings.sandbox.provider.0.iter().any(|name| name == "native"),
            has_setup: task.settings.setup.is_some(),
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
        requirements,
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
            BufWriter::new(tempfile::tempfile().context("can't create a temporary file")?);
        let mut tasks = Vec::new();
        let mut known = HashMap::<String, TaskIndexEntry>::new();
        let mut requirements = Vec::<(Requirements, _)>::new();
        let mut requirement_indexes = HashMap::new();
        let mut sources = HashSet::new();
        let mut diagnostics = RowDiagnostics::default();
        let mut combined = Sha256::new();
        let mut spooled = 0;
        let mut has_match = false;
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
                    diagnostics.bad_row(&place, error.into_invalid(&place)?);
                    return Ok(());
                }
            };
            for warning in row.warnings {
                diagnostics.warning(&place, warning);
            }
            combined.update(&row.row_digest);
            let shared =
                sources.get(&row.sources).cloned().unwrap_or_else(|| Arc::new(row.sources));
            sources.insert(shared.clone());
            let task = TaskIndexEntry { place, row_digest: row.row_digest, sources: shared };
            let task = known.entry(row.id.clone()).or_insert(task);
            has_match = has_match || selection.matches(&row.id);
            let is_past_limit = config.data.shuffle.is_none()
                && config.data.limit.is_some_and(|limit| tasks.len() >= limit.get());
            has_submission |= row.nothing_to_submit.is_none();
            if selection.is_candidate(&row.id) && !is_past_limit {
                if let Some(why) = row.nothing_to_submit {
                    diagnostics.warning(&task.place, why);
                }
                spool.write_all(&row.json).context("can't write to the temporary directory")?;
                let start = spooled;
                spooled += row.json.len() as u64;
                let requirements =
                    *requirement_indexes.entry(row.requirements).or_insert_with_key(|new| {
                        requirements.push((new.clone(), row.sandbox));
                        requirements.len() - 1
                    });
                tasks.push(PlannedTask {
                    id: row.id,
                    index,
                    digest: settings.task_digest(task),
                    requirements,
                    spooled: start..spooled,
                });
            }
            Ok(())
        })?;

        diagnostics.report(config.data.skip_invalid)?;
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
        if requirements.iter().any(|(requirements, _)| requirements.uses_judge) {
            config.judge()?;
        }
        selection.arrange(&mut tasks, |task| &task.id);
        let dataset_digest = hex::encode(combined.finalize());
        let spool = spool.into_inner()?;
        Ok(Self {
            dataset: path,
            dataset_digest,
            tasks,
            known,
            sources,
            settings,
            requirements,
            spool,
        })
    }

    /// Whether a stored result with this digest is of the task as it is now.
    pub fn is_digest_of(&self, task: &TaskIndexEntry, stored: &str) -> bool {
        // The first release put every family's settings into each task's digest.
        stored == self.settings.task_digest(task)
            || stored == digest(format!("{}{}", self.settings.combined, task.row_digest))
    }

    /// Moves the jobs of each image up to its first, so that the image is needed only once.
    pub(super) fn group_by_image(&self, jobs: &mut [(usize, usize)]) {
        let mut positions = HashMap::new();
        jobs.sort_by_cached_key(|&(task, _)| {
            let (requirements, _) = &self.requirements[self.tasks[task].requirements];
            let image = requirements.specs.as_ref().map(|[agent, _]| &agent.image);
            let next = positions.len();
            *positions.entry(image).or_insert(next)
        });
    }

    /// The images that the selected tasks name or build on, after `image_map`, in order of use.
    pub fn images(&self) -> Vec<String> {
        let mut names = Vec::new();
        for task in &self.tasks {
            for spec in self.requirements[task.requirements].0.all_specs() {
                match &spec.build {
                    Some(build) => names.extend(&build.bases),
                    None if spec.image_is_named => names.push(&spec.image),
                    None => {}
                }
            }
        }
        let mut seen = HashSet::new();
        names.into_iter().filter(|name| seen.insert(*name)).cloned().collect()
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

    /// Reads a task's row back from the spool.
    pub fn row(&self, task: &PlannedTask) -> std::io::Result<Value> {
        let mut json = vec![0; (task.spooled.end - task.spooled.start) as usize];
        self.spool.read_exact_at(&mut json, task.spooled.start)?;
        Ok(serde_json::from_slice(&json)?)
    }

    /// Builds the task again from its row, since each sample gets its own.
    pub fn build(&self, config: &Config, task: &PlannedTask) -> Result<TaskConfig, Failure> {
        let resolved = config::resolve(config, self.row(task)?, &task.id)
            .map_err(|error| Failure::Config(format!("task {}: {error}", task.id)));
        Ok(resolved?.task)
    }
}

struct SettingsDigests {
    combined: String,
    /// The digest of each family's settings, which changes to other families do not affect.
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
        Self { combined: digest(settings.to_string()), by_family }
    }

    fn task_digest(&self, task: &TaskIndexEntry) -> String {
        digest(format!("{}{}", self.by_family[&task.sources.profile.family], task.row_digest))
    }
}

#[derive(Default)]
struct RowDiagnostics {
    bad_rows: usize,
    named: String,
    /// Each warning with its first row and its number of rows.
    warnings: BTreeMap<String, (Location, usize)>,
}

impl RowDiagnostics {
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
