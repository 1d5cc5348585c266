//! Compares the rewards of two runs, task by task.

use super::format::{Table, decimal};
use super::metrics::{self, MetricChange};
use super::scores::Scores;
use super::statistics::{Estimate, mean};
use super::summary::Group;
use crate::base::text;
use crate::results::reward_rules::{ChangedRules, TaskProfile};
use serde::Serialize;
use std::collections::BTreeMap;
use std::path::PathBuf;

/// The tolerance for comparing means, since floating-point sums depend on their order.
const TOLERANCE: f64 = 1e-9;
const MAX_TASKS_LISTED: usize = 5;

#[derive(Serialize)]
pub struct Side {
    pub path: PathBuf,
    /// The mean of the paired tasks' means.
    pub mean_reward: Option<f64>,
    pub tasks: usize,
    pub errors: usize,
    /// The tasks that only this side has.
    pub own_tasks: Vec<String>,
    pub incomplete: Option<String>,
}

#[derive(Serialize)]
pub struct TaskChange {
    pub task_id: String,
    pub before: f64,
    pub after: f64,
}

#[derive(Serialize)]
pub struct Comparison {
    pub baseline: Side,
    pub candidate: Side,
    /// The number of tasks with a scored sample on both sides. Only these count, each once.
    pub paired_tasks: usize,
    /// The candidate's mean minus the baseline's.
    pub difference: Option<f64>,
    pub stderr: Option<f64>,
    pub interval: Option<[f64; 2]>,
    pub improved: usize,
    pub regressed: usize,
    pub metrics: BTreeMap<String, MetricChange>,
    /// The tasks whose mean changed, largest drop first.
    pub changed: Vec<TaskChange>,
    /// Tasks that both sides have, but with only errors on one side.
    pub unscored_tasks: Vec<String>,
    /// Tasks with fewer samples in the candidate than in the baseline and in its other tasks.
    pub short_tasks: Vec<String>,
    pub changed_settings: Vec<String>,
    /// The reward rules under which some of the episodes were scored, and others were not.
    pub changed_rules: ChangedRules,
}

fn samples(group: &Group) -> usize {
    group.rewards.len() + group.errors
}

fn list_tasks(tasks: &[String]) -> String {
    let more = if tasks.len() > MAX_TASKS_LISTED { ", …" } else { "" };
    let names = tasks[..tasks.len().min(MAX_TASKS_LISTED)].join(", ");
    format!("{} ({}{more})", text::pluralize(tasks.len(), "task"), text::one_line(&names))
}

/// What the interval of a difference says about the candidate.
pub fn verdict([low, high]: [f64; 2]) -> &'static str {
    if low > 0.0 {
        "better"
    } else if high < 0.0 {
        "worse"
    } else {
        "within the noise"
    }
}

impl Side {
    fn of(scores: &Scores, other: &Scores, mean_reward: Option<f64>) -> Self {
        let own = scores.tasks.keys().filter(|id| !other.tasks.contains_key(*id));
        Self {
            path: scores.path.clone(),
            mean_reward,
            tasks: scores.tasks.len(),
            errors: scores.summary.errors,
            own_tasks: own.cloned().collect(),
            incomplete: scores.missing_episodes.clone(),
        }
    }

    fn describe(&self) -> String {
        let errors = format!(", {} left out", text::pluralize(self.errors, "error"));
        let errors = if self.errors > 0 { &errors } else { "" };
        let missing_episodes = self
            .incomplete
            .iter()
            .map(|missing_episodes| format!("; {missing_episodes}"))
            .collect::<String>();
        format!("{} ({}{errors}{missing_episodes})", decimal(self.mean_reward), self.path.display())
    }
}

impl TaskChange {
    fn size(&self) -> f64 {
        let size = self.after - self.before;
        if size.abs() > TOLERANCE { size } else { 0.0 }
    }
}

impl Comparison {
    pub fn of(baseline: &Scores, candidate: &Scores) -> Self {
        let mut pairs = Vec::new();
        let mut unscored_tasks = Vec::new();
        let mut short_tasks = Vec::new();
        let most_samples = candidate.tasks.values().map(samples).max().unwrap_or(0);
        for (task_id, before) in &baseline.tasks {
            let Some(after) = candidate.tasks.get(task_id) else { continue };
            if samples(after) < samples(before).min(most_samples) {
                short_tasks.push(task_id.clone());
            }
            match before.mean().zip(after.mean()) {
                Some((before, after)) => {
                    pairs.push(TaskChange { task_id: task_id.clone(), before, after })
                }
                None => unscored_tasks.push(task_id.clone()),
            }
        }
        let sizes: Vec<_> = pairs.iter().map(TaskChange::size).collect();
        let Estimate { mean: difference, stderr, interval } = Estimate::clustered(sizes.chunks(1));
        let baseline_mean = mean(pairs.iter().map(|pair| pair.before));
        let candidate_mean = mean(pairs.iter().map(|pair| pair.after));
        pairs.retain(|pair| pair.size() != 0.0);
        pairs.sort_by(|a, b| a.size().total_cmp(&b.size()));

        let mut changed_settings = Vec::new();
        let mut changed_rules = ChangedRules::default();
        if let Some((was, now)) = baseline.manifest.as_ref().zip(candidate.manifest.as_ref()) {
            changed_settings = was.changed_settings(&now.settings);
            let mut versions = was.reward_rules.clone();
            versions.merge(&now.reward_rules);
            let profiles = [was, now].map(|run| TaskProfile::all_in(&run.settings));
            changed_rules = versions.changes(&profiles.concat());
            if was.dataset_digest != now.dataset_digest {
                changed_settings.push("the dataset, whose tasks are paired by id".into());
            }
        }
        let in_both =
            baseline.tasks.iter().filter_map(|(id, it)| Some((it, candidate.tasks.get(id)?)));
        Self {
            baseline: Side::of(baseline, candidate, baseline_mean),
            candidate: Side::of(candidate, baseline, candidate_mean),
            paired_tasks: sizes.len(),
            difference,
            stderr,
            interval,
            improved: sizes.iter().filter(|size| **size > 0.0).count(),
            regressed: sizes.iter().filter(|size| **size < 0.0).count(),
            metrics: metrics::compare(in_both),
            changed: pairs,
            unscored_tasks,
            short_tasks,
            changed_settings,
            changed_rules,
        }
    }

    /// The reasons to fail `--max-drop`, other than errors. Missing episodes count, since they
    /// could hide a drop.
    pub fn objections(&self, max_drop: f64) -> Vec<String> {
        let lacking = |what: &str, tasks: &[String]| {
            (!tasks.is_empty()).then(|| format!("the candidate lacks {what}{}", list_tasks(tasks)))
        };
        let drop = match self.difference {
            None => Some("no task is scored on both sides".into()),
            Some(difference) => (-difference > max_drop + TOLERANCE).then(|| {
                format!("the mean reward fell by {:.4}, which is over {max_drop}", -difference)
            }),
        };
        let objections = [
            drop,
            self.candidate
                .incomplete
                .as_ref()
                .map(|missing_episodes| format!("the candidate is incomplete: {missing_episodes}")),
            lacking("", &self.baseline.own_tasks),
            lacking("samples of ", &self.short_tasks),
        ];
        objections.into_iter().flatten().collect()
    }

    fn describe_difference(&self) -> String {
        let Some(difference) = self.difference else { return "unknown".into() };
        let Some([low, high]) = self.interval else { return format!("{difference:+.3}") };
        if self.changed.is_empty() {
            return "none: no task changed".into();
        }
        let verdict = verdict([low, high]);
        format!("{difference:+.3} (95% interval {low:+.3} to {high:+.3}): {verdict}")
    }

    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let better = self.improved;
        let worse = self.regressed;
        let same = self.paired_tasks - better - worse;
        let paired =
            format!("{} ({better} better, {worse} worse, {same} the same)", self.paired_tasks);
        let mut facts = vec![
            ("Baseline", self.baseline.describe()),
            ("Candidate", self.candidate.describe()),
            ("Difference", self.describe_difference()),
            ("Paired tasks", paired),
        ];
        let unpaired = [
            ("Only in the baseline", &self.baseline.own_tasks),
            ("Only in the candidate", &self.candidate.own_tasks),
            ("Only errors on a side", &self.unscored_tasks),
        ];
        let unpaired = unpaired.into_iter().filter(|(_, tasks)| !tasks.is_empty());
        facts.extend(unpaired.map(|(name, tasks)| (name, list_tasks(tasks))));
        facts.extend(self.changed_settings.iter().map(|change| ("Changed", change.clone())));
        facts
    }

    pub fn metric_changes(&self) -> Table {
        metrics::comparison_table(&self.metrics)
    }

    /// A table of the largest drops and gains, with at most `limit` rows.
    pub fn changes(&self, limit: usize) -> Table {
        let count = self.changed.len();
        let gains = self.improved.min(limit - self.regressed.min(limit / 2));
        let drops = self.regressed.min(limit - gains);
        let rows = self.changed[..drops].iter().chain(&self.changed[count - gains..]).map(|it| {
            let [before, after] = [it.before, it.after].map(Some).map(decimal);
            [it.task_id.clone(), before, after, format!("{:+.3}", it.size())]
        });
        let title = if count > limit {
            format!("The {limit} largest of {count} changes (--json has all)")
        } else {
            "Changed tasks".into()
        };
        Table::new(title, ["Task", "Before", "After", "Change"], rows)
    }
}
