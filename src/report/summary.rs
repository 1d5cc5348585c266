//! What a run came to.

use super::differences::{Difference, Differences};
use super::statistics::{Durations, Estimate, PassRate, mean};
use crate::base::outcome::{ErrorKind, StopReason, Usage};
use crate::results::{EpisodeResult, Labels, Manifest, is_pass};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

pub const FAMILY: &str = "family";
/// The group of the tasks that lack a label.
const UNLABELLED: &str = "(none)";
/// A label with more values, or with one for each task, is broken down only on request.
const MAX_UNASKED_VALUES: usize = 50;
const USUAL_K: [usize; 12] = [1, 2, 4, 5, 8, 10, 16, 32, 64, 100, 128, 256];

#[derive(Debug, Default, Serialize)]
pub struct Summary {
    pub episodes: usize,
    pub scored: usize,
    pub errors: usize,
    /// Episodes that a resume would run for the first time.
    pub pending: usize,
    /// Why episodes may be missing that `pending` can't count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub incomplete: Option<String>,
    pub passed: usize,
    pub verify_timed_out: usize,
    pub grader_crashed: usize,
    pub tampered: usize,
    pub forfeited: usize,
    /// Over the scored.
    pub mean_reward: Option<f64>,
    pub mean_reward_stderr: Option<f64>,
    pub mean_reward_interval: Option<[f64; 2]>,
    /// With errors counted as 0.
    pub mean_reward_all: Option<f64>,
    pub mean_accuracy: Option<f64>,
    pub pass_rates: Vec<PassRate>,
    pub tasks: usize,
    /// Tasks with two or more scored samples.
    pub groups: usize,
    /// Those of them whose rewards are all equal, and so teach nothing.
    pub zero_variance_groups: usize,
    /// Those of these in which every sample passes.
    pub all_passed_groups: usize,
    pub mean_group_variance: Option<f64>,
    pub stop_reasons: BTreeMap<StopReason, usize>,
    pub errors_by_kind: BTreeMap<ErrorKind, usize>,
    pub usage: Usage,
    /// Of the `priced` episodes, their earlier attempts included.
    pub cost: Option<f64>,
    pub priced: usize,
    /// Episodes that took more than one attempt.
    pub retried: usize,
    pub mean_turns: Option<f64>,
    pub seconds: PhaseDurations,
    /// By key, and then by value.
    pub by: BTreeMap<String, BTreeMap<String, Part>>,
    pub differences_from_official: Vec<Difference>,
    #[serde(skip)]
    pub by_task: Vec<Group>,
}

#[derive(Debug, Default, Serialize)]
pub struct PhaseDurations {
    pub sandbox: Durations,
    pub agent: Durations,
    pub grading: Durations,
}

/// The tasks that share a label.
#[derive(Debug, Serialize)]
pub struct Part {
    pub tasks: usize,
    pub scored: usize,
    pub errors: usize,
    pub passed: usize,
    pub mean_reward: Option<f64>,
    pub mean_reward_interval: Option<[f64; 2]>,
}

/// The samples of one task.
#[derive(Debug, Default)]
pub struct Group {
    pub task_id: String,
    pub rewards: Vec<f64>,
    pub errors: usize,
    /// A service stores a task anew each time that it is asked for. This is the same for all of those.
    pub served_task: Option<String>,
    /// Its family is among them.
    pub labels: Arc<Labels>,
}

/// What results alone can't tell of their run.
#[derive(Default)]
pub struct RunInfo {
    /// How many episodes it should have, if that is known.
    pub planned: usize,
    pub incomplete: Option<String>,
    /// Labels to break the results down by, however many values they have.
    pub by: Vec<String>,
    /// By task: labels beside those that its results hold.
    pub labels: HashMap<String, Labels>,
}

impl Group {
    pub fn mean(&self) -> Option<f64> {
        mean(self.rewards.iter().copied())
    }

    pub fn passed(&self) -> usize {
        self.rewards.iter().filter(|reward| is_pass(**reward)).count()
    }

    /// The population variance, for two or more rewards.
    pub fn variance(&self) -> Option<f64> {
        let centre = self.mean().filter(|_| self.rewards.len() > 1)?;
        let squares = self.rewards.iter().map(|reward| (reward - centre).powi(2));
        if self.is_uniform() { Some(0.0) } else { mean(squares) }
    }

    fn is_uniform(&self) -> bool {
        self.rewards.len() > 1 && self.rewards.iter().all(|reward| *reward == self.rewards[0])
    }

    pub fn label(&self, key: &str) -> &str {
        self.labels.get(key).map_or(UNLABELLED, String::as_str)
    }
}

/// The samples of one task are not independent, nor are those of one that a service ran again.
fn estimate<'a>(groups: impl Iterator<Item = &'a Group>) -> Estimate {
    let (mut clusters, mut served) = (Vec::new(), BTreeMap::<_, Vec<f64>>::new());
    for group in groups {
        match &group.served_task {
            Some(digest) => served.entry(digest).or_default().extend(&group.rewards),
            None => clusters.push(&*group.rewards),
        }
    }
    Estimate::of_rewards(clusters.into_iter().chain(served.values().map(Vec::as_slice)))
}

impl Part {
    fn of(groups: &[&Group]) -> Self {
        let estimate = estimate(groups.iter().copied());
        Self {
            tasks: groups.len(),
            scored: groups.iter().map(|group| group.rewards.len()).sum(),
            errors: groups.iter().map(|group| group.errors).sum(),
            passed: groups.iter().map(|group| group.passed()).sum(),
            mean_reward: estimate.mean,
            mean_reward_interval: estimate.interval,
        }
    }
}

#[derive(Default)]
pub struct Tally {
    manifest: Manifest,
    outline: RunInfo,
    summary: Summary,
    group_of: HashMap<String, usize>,
    /// Most tasks share theirs with many others.
    labels: HashSet<Arc<Labels>>,
    accuracies: f64,
    turns: f64,
    seconds: [Vec<f64>; 3],
    differences: Differences,
}

impl Tally {
    pub fn new(manifest: Manifest, outline: RunInfo) -> Self {
        Self { manifest, outline, ..Self::default() }
    }

    fn group(&mut self, result: &EpisodeResult) -> &mut Group {
        let (groups, task_id) = (&mut self.summary.by_task, &result.id.task_id);
        let index = *self.group_of.entry(task_id.clone()).or_insert_with(|| {
            let mut labels = result.context.labels.clone();
            labels.extend(self.outline.labels.remove(task_id).unwrap_or_default());
            labels.insert(FAMILY.into(), result.id.family.clone());
            let labels = self.labels.get(&labels).cloned().unwrap_or_else(|| labels.into());
            self.labels.insert(labels.clone());
            let served_task = self.manifest.is_served().then(|| result.id.task_digest.clone());
            groups.push(Group {
                task_id: task_id.clone(),
                served_task,
                labels,
                ..Group::default()
            });
            groups.len() - 1
        });
        &mut groups[index]
    }

    pub fn add(&mut self, result: &EpisodeResult) {
        let group = self.group(result);
        group.rewards.extend(result.reward);
        group.errors += usize::from(result.error.is_some());
        self.differences.add(result);
        let phases = [result.seconds.sandbox, result.seconds.agent, result.seconds.grading];
        self.seconds.iter_mut().zip(phases).for_each(|(all, seconds)| all.push(seconds));

        let summary = &mut self.summary;
        summary.episodes += 1;
        summary.usage += result.usage;
        summary.retried += usize::from(result.earlier.is_some());
        if let Some(cost) = result.cost {
            *summary.cost.get_or_insert(0.0) += cost.total;
            summary.priced += 1;
        }
        if let Some(error) = &result.error {
            summary.errors += 1;
            *summary.errors_by_kind.entry(error.kind).or_default() += 1;
            return;
        }
        summary.scored += 1;
        self.accuracies += result.accuracy.unwrap_or_default();
        self.turns += f64::from(result.turns);
        for (count, flag) in [
            (&mut summary.verify_timed_out, "verify_timed_out"),
            (&mut summary.grader_crashed, "grader_crashed"),
            (&mut summary.tampered, "tampered"),
            (&mut summary.forfeited, "forfeited"),
        ] {
            *count += usize::from(result.is_flagged(flag));
        }
        if let Some(reason) = result.stop_reason {
            *summary.stop_reasons.entry(reason).or_default() += 1;
        }
    }

    fn breakdowns(&self) -> BTreeMap<String, BTreeMap<String, Part>> {
        let asked = &self.outline.by;
        let keys: BTreeSet<_> = self.labels.iter().flat_map(|it| it.keys()).chain(asked).collect();
        let breakdown = |key: &String| {
            let mut parts = BTreeMap::<_, Vec<_>>::new();
            for group in &self.summary.by_task {
                parts.entry(group.label(key)).or_default().push(group);
            }
            let most = MAX_UNASKED_VALUES.min(self.summary.by_task.len().saturating_sub(1));
            let is_wanted = asked.contains(key) || (2..=most).contains(&parts.len());
            let parts = parts.iter().map(|(value, groups)| (value.to_string(), Part::of(groups)));
            is_wanted.then(|| (key.clone(), parts.collect()))
        };
        keys.into_iter().filter_map(breakdown).collect()
    }

    pub fn finish(self) -> Summary {
        let groups = &self.summary.by_task;
        let rewards = || groups.iter().map(|group| &*group.rewards);
        let estimate = estimate(groups.iter());
        let share = |sum: f64, count: usize| (count > 0).then(|| sum / count as f64);
        let uniform = || groups.iter().filter(|group| group.is_uniform());
        let by = self.breakdowns();
        let [sandbox, agent, grading] = self.seconds.map(Durations::of);
        Summary {
            pending: self.outline.planned.saturating_sub(self.summary.episodes),
            incomplete: self.outline.incomplete,
            passed: groups.iter().map(Group::passed).sum(),
            mean_reward: estimate.mean,
            mean_reward_stderr: estimate.stderr,
            mean_reward_interval: estimate.interval,
            mean_reward_all: share(
                rewards().flatten().fold(0.0, |sum, reward| sum + reward),
                self.summary.episodes,
            ),
            mean_accuracy: share(self.accuracies, self.summary.scored),
            pass_rates: sample_counts(groups).filter_map(|k| PassRate::of(k, rewards())).collect(),
            tasks: groups.len(),
            groups: groups.iter().filter(|group| group.rewards.len() > 1).count(),
            zero_variance_groups: uniform().count(),
            all_passed_groups: uniform().filter(|group| group.passed() > 0).count(),
            mean_group_variance: mean(groups.iter().filter_map(Group::variance)),
            mean_turns: share(self.turns, self.summary.scored),
            seconds: PhaseDurations { sandbox, agent, grading },
            by,
            differences_from_official: self.differences.finish(&self.manifest),
            ..self.summary
        }
    }
}

/// Each `k` of pass@k, up to the number of samples that the median task has.
fn sample_counts(groups: &[Group]) -> impl Iterator<Item = usize> + use<> {
    let mut sizes: Vec<_> = groups.iter().map(|it| it.rewards.len() + it.errors).collect();
    sizes.sort_unstable();
    let most = sizes.get(sizes.len() / 2).copied().unwrap_or(1);
    USUAL_K.into_iter().filter(move |&k| k < most).chain([most])
}
