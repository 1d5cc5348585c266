//! What a run came to.

use super::record::EpisodeResult;
use crate::base::outcome::{ErrorKind, StopReason, Usage};
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Debug, Default, Serialize)]
pub struct Summary {
    pub episodes: usize,
    pub scored: usize,
    pub errors: usize,
    /// Episodes that a resume would run for the first time.
    pub pending: usize,
    pub verify_timed_out: usize,
    pub grader_crashed: usize,
    pub tampered: usize,
    pub forfeited: usize,
    /// Over the scored.
    pub mean_reward: Option<f64>,
    /// With errors counted as 0.
    pub mean_reward_all: Option<f64>,
    pub mean_accuracy: Option<f64>,
    pub tasks: usize,
    /// Tasks with two or more scored samples.
    pub groups: usize,
    /// Those of them whose rewards are all equal, and so teach nothing.
    pub zero_variance_groups: usize,
    pub stop_reasons: BTreeMap<StopReason, usize>,
    pub errors_by_kind: BTreeMap<ErrorKind, usize>,
    pub usage: Usage,
    #[serde(skip)]
    pub by_task: Vec<Group>,
}

/// The samples of one task.
#[derive(Debug, Default)]
pub struct Group {
    pub task_id: String,
    pub rewards: Vec<f64>,
    pub errors: usize,
}

fn mean(sum: f64, count: usize) -> Option<f64> {
    (count > 0).then(|| sum / count as f64)
}

impl Group {
    pub fn mean(&self) -> Option<f64> {
        mean(self.rewards.iter().sum(), self.rewards.len())
    }

    /// The population variance, for two or more rewards.
    pub fn variance(&self) -> Option<f64> {
        let centre = self.mean().filter(|_| self.rewards.len() > 1)?;
        let squares = self.rewards.iter().map(|reward| (reward - centre).powi(2)).sum();
        if self.is_uniform() { Some(0.0) } else { mean(squares, self.rewards.len()) }
    }

    fn is_uniform(&self) -> bool {
        self.rewards.len() > 1 && self.rewards.iter().all(|reward| *reward == self.rewards[0])
    }
}

#[derive(Default)]
pub(super) struct Tally {
    summary: Summary,
    group_of: std::collections::HashMap<String, usize>,
    rewards: f64,
    accuracies: f64,
}

impl Tally {
    pub fn add(&mut self, result: &EpisodeResult) {
        let summary = &mut self.summary;
        let index = *self.group_of.entry(result.id.task_id.clone()).or_insert_with(|| {
            summary.by_task.push(Group { task_id: result.id.task_id.clone(), ..Group::default() });
            summary.by_task.len() - 1
        });
        let group = &mut summary.by_task[index];
        group.rewards.extend(result.reward);
        summary.episodes += 1;
        summary.usage += result.usage;
        if let Some(error) = &result.error {
            group.errors += 1;
            summary.errors += 1;
            *summary.errors_by_kind.entry(error.kind).or_default() += 1;
            return;
        }
        summary.scored += 1;
        self.rewards += result.reward.unwrap_or_default();
        self.accuracies += result.accuracy.unwrap_or_default();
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

    pub fn finish(self, pending: usize) -> Summary {
        let groups = &self.summary.by_task;
        Summary {
            pending,
            mean_reward: mean(self.rewards, self.summary.scored),
            mean_reward_all: mean(self.rewards, self.summary.episodes),
            mean_accuracy: mean(self.accuracies, self.summary.scored),
            tasks: groups.len(),
            groups: groups.iter().filter(|group| group.rewards.len() > 1).count(),
            zero_variance_groups: groups.iter().filter(|group| group.is_uniform()).count(),
            ..self.summary
        }
    }
}
