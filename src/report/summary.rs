//! The statistics of a run.

use super::differences::{Difference, Differences};
use super::metrics::{self, MetricStats};
use super::statistics::{Durations, Estimate, PassRate, mean};
use crate::base::episode_outcome::Usage;
use crate::base::outcome::{ErrorKind, Metrics, StopReason};
use crate::results::{EpisodeResult, Labels, Manifest, is_pass};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

pub const FAMILY: &str = "family";
/// The group of the tasks that lack a label.
const UNLABELLED: &str = "(none)";
/// A label with more values than this, or with one value per task, is broken down only on request.
const MAX_DEFAULT_BREAKDOWN_VALUES: usize = 50;
const COMMON_K: [usize; 12] = [1, 2, 4, 5, 8, 10, 16, 32, 64, 100, 128, 256];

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
    /// The mean over scored episodes.
    pub mean_reward: Option<f64>,
    pub mean_reward_stderr: Option<f64>,
    pub mean_reward_interval: Option<[f64; 2]>,
    /// With errors counted as 0.
    pub mean_reward_all: Option<f64>,
    pub mean_accuracy: Option<f64>,
    pub metrics: BTreeMap<String, MetricStats>,
    pub pass_rates: Vec<PassRate>,
    pub tasks: usize,
    /// Tasks with two or more scored samples. For `serve`, the groups that advantages are taken in.
    pub groups: usize,
    /// The groups whose rewards are all equal, which give no learning signal.
    pub zero_variance_groups: usize,
    /// The zero-variance groups in which every sample passes.
    pub all_passed_groups: usize,
    pub mean_group_variance: Option<f64>,
    pub stop_reasons: BTreeMap<StopReason, usize>,
    pub errors_by_kind: BTreeMap<ErrorKind, usize>,
    pub usage: Usage,
    /// The total cost of the `priced` episodes, including their prior attempts.
    pub cost: Option<f64>,
    pub priced: usize,
    /// Episodes that took more than one attempt.
    pub retried: usize,
    pub mean_turns: Option<f64>,
    pub seconds: PhaseDurations,
    /// Statistics by label key, and then by value.
    pub by: BTreeMap<String, BTreeMap<String, LabelStats>>,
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

/// The statistics of the tasks that share a label value.
#[derive(Debug, Serialize)]
pub struct LabelStats {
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
    /// Each metric's values, from the samples that have it.
    pub metrics: BTreeMap<String, Vec<f64>>,
    pub errors: usize,
    /// The digest of a served task with no `stored_id`, whose id differs in each request. The digest
    /// identifies repeats.
    pub served_task: Option<String>,
    /// The task's labels, including its family.
    pub labels: Arc<Labels>,
}

/// The facts about a run that its results do not hold.
#[derive(Default)]
pub struct RunInfo {
    /// The planned number of episodes, or 0 if that is unknown.
    pub planned: usize,
    pub incomplete: Option<String>,
    /// Labels to break the results down by, however many values they have.
    pub by: Vec<String>,
    /// Labels to add to those in the results, by task id.
    pub labels: HashMap<String, Labels>,
}

impl Group {
    /// Adds a sample. One with no reward is an error.
    pub fn add(&mut self, reward: Option<f64>, metrics: &Metrics) {
        let Some(reward) = reward else {
            self.errors += 1;
            return;
        };
        self.rewards.push(reward);
        for (name, value) in metrics {
            self.metrics.entry(name.clone()).or_default().push(*value);
        }
    }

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

/// Estimates the mean reward, with one cluster per task. Repeats of a served task share a cluster.
fn estimate<'a>(groups: impl Iterator<Item = &'a Group>) -> Estimate {
    let mut clusters = Vec::new();
    let mut served = BTreeMap::<_, Vec<f64>>::new();
    for group in groups {
        match &group.served_task {
            Some(digest) => served.entry(digest).or_default().extend(&group.rewards),
            None => clusters.push(&*group.rewards),
        }
    }
    Estimate::of_rewards(clusters.into_iter().chain(served.values().map(Vec::as_slice)))
}

impl LabelStats {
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

/// Accumulates results into a `Summary`.
#[derive(Default)]
pub struct Tally {
    manifest: Manifest,
    run_info: RunInfo,
    summary: Summary,
    group_index: HashMap<String, usize>,
    /// The rewards of a served run, by task id and `group`.
    served_groups: BTreeMap<(String, Option<String>), Group>,
    /// Interned label sets, since most tasks have the same labels as many others.
    labels: HashSet<Arc<Labels>>,
    accuracy_sum: f64,
    turn_sum: f64,
    seconds: [Vec<f64>; 3],
    differences: Differences,
}

impl Tally {
    pub fn new(manifest: Manifest, run_info: RunInfo) -> Self {
        Self { manifest, run_info, ..Self::default() }
    }

    fn group(&mut self, result: &EpisodeResult) -> &mut Group {
        let groups = &mut self.summary.by_task;
        let task_id = &result.id.task_id;
        let index = *self.group_index.entry(task_id.clone()).or_insert_with(|| {
            let mut labels = result.context.labels.clone();
            labels.extend(self.run_info.labels.remove(task_id).unwrap_or_default());
            labels.insert(FAMILY.into(), result.id.family.clone());
            let labels = self.labels.get(&labels).cloned().unwrap_or_else(|| labels.into());
            self.labels.insert(labels.clone());
            let has_request_id = self.manifest.is_served() && result.id.stored_id.is_none();
            let served_task = has_request_id.then(|| result.id.task_digest.clone());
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
        self.group(result).add(result.reward, &result.metrics);
        if self.manifest.is_served() {
            let key = (result.id.task_id.clone(), result.id.group.clone());
            self.served_groups.entry(key).or_default().rewards.extend(result.reward);
        }
        self.differences.add(result);
        let phases = [result.seconds.sandbox, result.seconds.agent, result.seconds.grading];
        for (all, seconds) in self.seconds.iter_mut().zip(phases) {
            all.push(seconds);
        }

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
        self.accuracy_sum += result.accuracy.unwrap_or_default();
        self.turn_sum += f64::from(result.turns);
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

    fn breakdowns(&self) -> BTreeMap<String, BTreeMap<String, LabelStats>> {
        let requested = &self.run_info.by;
        let keys: BTreeSet<_> =
            self.labels.iter().flat_map(|it| it.keys()).chain(requested).collect();
        let breakdown = |key: &String| {
            let mut parts = BTreeMap::<_, Vec<_>>::new();
            for group in &self.summary.by_task {
                parts.entry(group.label(key)).or_default().push(group);
            }
            let max_values =
                MAX_DEFAULT_BREAKDOWN_VALUES.min(self.summary.by_task.len().saturating_sub(1));
            let is_wanted = requested.contains(key) || (2..=max_values).contains(&parts.len());
            let parts =
                parts.iter().map(|(value, groups)| (value.to_string(), LabelStats::of(groups)));
            is_wanted.then(|| (key.clone(), parts.collect()))
        };
        keys.into_iter().filter_map(breakdown).collect()
    }

    pub fn finish(self) -> Summary {
        let groups = &self.summary.by_task;
        let rewards = || groups.iter().map(|group| &*group.rewards);
        let estimate = estimate(groups.iter());
        let average = |sum: f64, count: usize| (count > 0).then(|| sum / count as f64);
        let compared: Vec<_> = if self.manifest.is_served() {
            self.served_groups.values().collect()
        } else {
            groups.iter().collect()
        };
        let uniform = || compared.iter().filter(|group| group.is_uniform());
        let by = self.breakdowns();
        let [sandbox, agent, grading] = self.seconds.map(Durations::of);
        Summary {
            pending: self.run_info.planned.saturating_sub(self.summary.episodes),
            incomplete: self.run_info.incomplete,
            passed: groups.iter().map(Group::passed).sum(),
            mean_reward: estimate.mean,
            mean_reward_stderr: estimate.stderr,
            mean_reward_interval: estimate.interval,
            mean_reward_all: average(
                rewards().flatten().fold(0.0, |sum, reward| sum + reward),
                self.summary.episodes,
            ),
            mean_accuracy: average(self.accuracy_sum, self.summary.scored),
            metrics: metrics::summarize(groups, self.summary.scored),
            pass_rates: sample_counts(groups).filter_map(|k| PassRate::of(k, rewards())).collect(),
            tasks: groups.len(),
            groups: compared.iter().filter(|group| group.rewards.len() > 1).count(),
            zero_variance_groups: uniform().count(),
            all_passed_groups: uniform().filter(|group| group.passed() > 0).count(),
            mean_group_variance: mean(compared.iter().filter_map(|group| group.variance())),
            mean_turns: average(self.turn_sum, self.summary.scored),
            seconds: PhaseDurations { sandbox, agent, grading },
            by,
            differences_from_official: self.differences.finish(&self.manifest),
            ..self.summary
        }
    }
}

/// The values of `k` for pass@k, up to the median number of samples per task.
fn sample_counts(groups: &[Group]) -> impl Iterator<Item = usize> + use<> {
    let mut sizes: Vec<_> = groups.iter().map(|it| it.rewards.len() + it.errors).collect();
    sizes.sort_unstable();
    let median = sizes.get(sizes.len() / 2).copied().unwrap_or(1);
    COMMON_K.into_iter().filter(move |&k| k < median).chain([median])
}
