//! Whether one run is better than another, task by task.

use super::format::{Table, decimal};
use super::scores::Scores;
use super::statistics::{Estimate, mean};
use super::summary::Group;
use crate::base::text;
use crate::results::reward_rules::{ChangedRules, TaskProfile};
use serde::Serialize;
use std::path::PathBuf;

/// Means of the same rewards may differ by this much, as sums depend on their order.
const ROUNDING: f64 = 1e-9;
const MAX_NAMED: usize = 5;

#[derive(Serialize)]
pub struct Side {
    pub path: PathBuf,
    /// The mean of the paired tasks' means.
    pub mean_reward: Option<f64>,
    pub tasks: usize,
    pub errors: usize,
    /// Its tasks that the other side lacks.
    pub own_tasks: Vec<String>,
    pub incomplete: Option<String>,
}

#[derive(Serialize)]
pub struct Change {
    pub task_id: String,
    pub before: f64,
    pub after: f64,
}

#[derive(Serialize)]
pub struct Comparison {
    pub baseline: Side,
    pub candidate: Side,
    /// Those with a scored sample on both sides. Only they count, and each counts once.
    pub paired_tasks: usize,
    /// The candidate's mean less the baseline's.
    pub difference: Option<f64>,
    pub stderr: Option<f64>,
    pub interval: Option<[f64; 2]>,
    pub improved: usize,
    pub regressed: usize,
    /// The largest drop first.
    pub changed: Vec<Change>,
    /// Tasks of both sides that have only errors on one.
    pub unscored_tasks: Vec<String>,
    /// Tasks of which the candidate has fewer samples than of its others, and than the baseline.
    pub short_tasks: Vec<String>,
    pub changed_settings: Vec<String>,
    /// The reward rules under which some of the episodes were scored, and others were not.
    pub changed_rules: ChangedRules,
}

fn samples(group: &Group) -> usize {
    group.rewards.len() + group.errors
}

fn named(tasks: &[String]) -> String {
    let more = if tasks.len() > MAX_NAMED { ", …" } else { "" };
    let names = tasks[..tasks.len().min(MAX_NAMED)].join(", ");
    format!("{} ({}{more})", text::pluralize(tasks.len(), "task"), text::one_line(&names))
}

impl Side {
    fn of(scores: &Scores, other: &Scores, mean_reward: Option<f64>) -> Self {
        let own = scores.tasks.keys().filter(|id| !other.tasks.contains_key(*id));
        Self {
            path: scores.path.clone(),
            mean_reward,
            tasks: scores.tasks.len(),
            errors: scores.tasks.values().map(|group| group.errors).sum(),
            own_tasks: own.cloned().collect(),
            incomplete: scores.gap.clone(),
        }
    }

    fn describe(&self) -> String {
        let errors = format!(", {} left out", text::pluralize(self.errors, "error"));
        let errors = if self.errors > 0 { &errors } else { "" };
        let gap = self.incomplete.iter().map(|gap| format!("; {gap}")).collect::<String>();
        format!("{} ({}{errors}{gap})", decimal(self.mean_reward), self.path.display())
    }
}

impl Change {
    fn size(&self) -> f64 {
        Some(self.after - self.before).filter(|size| size.abs() > ROUNDING).unwrap_or(0.0)
    }
}

impl Comparison {
    pub fn of(baseline: &Scores, candidate: &Scores) -> Self {
        let (mut pairs, mut unscored_tasks, mut short_tasks) = (Vec::new(), Vec::new(), Vec::new());
        let most_samples = candidate.tasks.values().map(samples).max().unwrap_or(0);
        for (task_id, before) in &baseline.tasks {
            let Some(after) = candidate.tasks.get(task_id) else { continue };
            if samples(after) < samples(before).min(most_samples) {
                short_tasks.push(task_id.clone());
            }
            match before.mean().zip(after.mean()) {
                Some((before, after)) => {
                    pairs.push(Change { task_id: task_id.clone(), before, after })
                }
                None => unscored_tasks.push(task_id.clone()),
            }
        }
        let sizes: Vec<_> = pairs.iter().map(Change::size).collect();
        let Estimate { mean: difference, stderr, interval } = Estimate::clustered(sizes.chunks(1));
        let sides = (
            Side::of(baseline, candidate, mean(pairs.iter().map(|pair| pair.before))),
            Side::of(candidate, baseline, mean(pairs.iter().map(|pair| pair.after))),
        );
        pairs.retain(|pair| pair.size() != 0.0);
        pairs.sort_by(|a, b| a.size().total_cmp(&b.size()));

        let (mut changed_settings, mut changed_rules) = (Vec::new(), ChangedRules::default());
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
        Self {
            baseline: sides.0,
            candidate: sides.1,
            paired_tasks: sizes.len(),
            difference,
            stderr,
            interval,
            improved: sizes.iter().filter(|size| **size > 0.0).count(),
            regressed: sizes.iter().filter(|size| **size < 0.0).count(),
            changed: pairs,
            unscored_tasks,
            short_tasks,
            changed_settings,
            changed_rules,
        }
    }

    /// Why a gate must stay shut, errors aside. What is missing could hide any drop.
    pub fn objections(&self, max_drop: f64) -> Vec<String> {
        let lacking = |what: &str, tasks: &[String]| {
            (!tasks.is_empty()).then(|| format!("the candidate lacks {what}{}", named(tasks)))
        };
        let drop = match self.difference {
            None => Some("no task is scored on both sides".into()),
            Some(difference) => (-difference > max_drop + ROUNDING).then(|| {
                format!("the mean reward fell by {:.4}, which is over {max_drop}", -difference)
            }),
        };
        let objections = [
            drop,
            self.candidate
                .incomplete
                .as_ref()
                .map(|gap| format!("the candidate is incomplete: {gap}")),
            lacking("", &self.baseline.own_tasks),
            lacking("samples of ", &self.short_tasks),
        ];
        objections.into_iter().flatten().collect()
    }

    fn difference_in_words(&self) -> String {
        let Some(difference) = self.difference else { return "none can be told".into() };
        let Some([low, high]) = self.interval else { return format!("{difference:+.3}") };
        let verdict = match (low > 0.0, high < 0.0) {
            _ if self.changed.is_empty() => return "none: no task changed".into(),
            (true, _) => "better",
            (_, true) => "worse",
            _ => "within the noise",
        };
        format!("{difference:+.3} (95% interval {low:+.3} to {high:+.3}): {verdict}")
    }

    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let (better, worse) = (self.improved, self.regressed);
        let same = self.paired_tasks - better - worse;
        let paired =
            format!("{} ({better} better, {worse} worse, {same} the same)", self.paired_tasks);
        let mut facts = vec![
            ("Baseline", self.baseline.describe()),
            ("Candidate", self.candidate.describe()),
            ("Difference", self.difference_in_words()),
            ("Paired tasks", paired),
        ];
        let unpaired = [
            ("Only in the baseline", &self.baseline.own_tasks),
            ("Only in the candidate", &self.candidate.own_tasks),
            ("Only errors on a side", &self.unscored_tasks),
        ];
        let unpaired = unpaired.into_iter().filter(|(_, tasks)| !tasks.is_empty());
        facts.extend(unpaired.map(|(name, tasks)| (name, named(tasks))));
        facts.extend(self.changed_settings.iter().map(|change| ("Changed", change.clone())));
        facts
    }

    /// At most `limit` tasks: the largest drops, and the largest gains.
    pub fn changes(&self, limit: usize) -> Table {
        let count = self.changed.len();
        let gains = self.improved.min(limit - self.regressed.min(limit / 2));
        let drops = self.regressed.min(limit - gains);
        let rows = self.changed[..drops].iter().chain(&self.changed[count - gains..]).map(|it| {
            let [before, after] = [it.before, it.after].map(Some).map(decimal);
            [it.task_id.clone(), before, after, format!("{:+.3}", it.size())]
        });
        let title = match count > limit {
            true => format!("The {limit} largest of {count} changes (--json has all)"),
            false => "Changed tasks".into(),
        };
        Table::new(title, ["Task", "Before", "After", "Change"], rows)
    }
}
