//! Advantages: each sample's reward relative to the others in its group.

use statrs::statistics::Statistics;

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum Advantage {
    /// The reward minus the group's mean, divided by its standard deviation, as in GRPO
    Standardized,
    /// The reward minus the group's mean, as in Dr. GRPO
    Centered,
}

/// Prevents rounding differences between rewards from being scaled up to full-sized advantages.
const MIN_DEVIATION: f64 = 1e-6;

pub fn is_uniform(rewards: &[f64]) -> bool {
    rewards.iter().all(|reward| *reward == rewards[0])
}

impl Advantage {
    /// Returns the advantage of each reward in a group.
    pub(super) fn of(self, rewards: &[f64]) -> Vec<f64> {
        if is_uniform(rewards) {
            return vec![0.0; rewards.len()];
        }
        let mean = rewards.mean();
        let scale = match self {
            Self::Standardized => rewards.population_std_dev().max(MIN_DEVIATION),
            Self::Centered => 1.0,
        };
        rewards.iter().map(|reward| (reward - mean) / scale).collect()
    }
}
