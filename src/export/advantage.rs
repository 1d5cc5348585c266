//! How much better each sample did than the others of its group.

use statrs::statistics::Statistics;

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum Advantage {
    /// The reward less the group's mean, over the group's standard deviation, as in GRPO
    Standardized,
    /// The reward less the group's mean, as in Dr. GRPO
    Centered,
}

/// Keeps rewards that differ only by rounding from becoming a full-sized signal.
const LEAST_DEVIATION: f64 = 1e-6;

pub fn is_uniform(rewards: &[f64]) -> bool {
    rewards.iter().all(|reward| *reward == rewards[0])
}

impl Advantage {
    /// One for each of a group's rewards.
    pub(super) fn of(self, rewards: &[f64]) -> Vec<f64> {
        if is_uniform(rewards) {
            return vec![0.0; rewards.len()];
        }
        let mean = rewards.mean();
        let scale = match self {
            Self::Standardized => rewards.population_std_dev().max(LEAST_DEVIATION),
            Self::Centered => 1.0,
        };
        rewards.iter().map(|reward| (reward - mean) / scale).collect()
    }
}
