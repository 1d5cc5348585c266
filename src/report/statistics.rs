//! Statistics that treat the task, not the episode, as the sampling unit.

use crate::results::is_pass;
use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

/// The probability in each tail of a 95% interval.
const TAIL: f64 = 0.025;

pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) =
        values.into_iter().fold((0.0, 0_usize), |(sum, count), value| (sum + value, count + 1));
    (count > 0).then(|| sum / count as f64)
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Estimate {
    pub mean: Option<f64>,
    /// Like the interval, this needs at least two clusters.
    pub stderr: Option<f64>,
    pub interval: Option<[f64; 2]>,
}

impl Estimate {
    /// The mean of all values, with its cluster-robust (CR1) error and Student's 95% interval.
    pub fn clustered<'a>(clusters: impl Iterator<Item = &'a [f64]> + Clone) -> Self {
        let clusters = clusters.filter(|cluster| !cluster.is_empty());
        let values = clusters.clone().flatten().copied();
        let Some(centre) = mean(values.clone()) else { return Self::default() };
        let count = clusters.clone().count() as f64;
        let Ok(student) = StudentsT::new(0.0, 1.0, count - 1.0) else {
            return Self { mean: Some(centre), ..Self::default() };
        };
        let residual = |cluster: &[f64]| cluster.iter().map(|value| value - centre).sum::<f64>();
        let squares: f64 = clusters.map(|cluster| residual(cluster).powi(2)).sum();
        let stderr = (squares * count / (count - 1.0)).sqrt() / values.count() as f64;
        let margin = stderr * student.inverse_cdf(1.0 - TAIL);
        let interval = [centre - margin, centre + margin];
        Self { mean: Some(centre), stderr: Some(stderr), interval: Some(interval) }
    }

    /// Like `clustered`, but keeps the interval between 0 and 1 if all rewards are.
    pub fn of_rewards<'a>(tasks: impl Iterator<Item = &'a [f64]> + Clone) -> Self {
        let mut estimate = Self::clustered(tasks.clone());
        if tasks.clone().flatten().all(|reward| (0.0..=1.0).contains(reward)) {
            // A few tasks that all pass or all fail have zero variance, but prove little. Use the
            // exact Clopper-Pearson bound for them.
            let exact = TAIL.powf(1.0 / tasks.filter(|task| !task.is_empty()).count() as f64);
            estimate.interval = estimate.interval.map(|interval| match estimate.mean {
                Some(0.0) => [0.0, 1.0 - exact],
                Some(1.0) => [exact, 1.0],
                _ => interval.map(|end| end.clamp(0.0, 1.0)),
            });
        }
        estimate
    }
}

/// The probability that `k` draws without replacement from `all` items are all among `some` of
/// them.
fn all_among(some: usize, all: usize, k: usize) -> f64 {
    (0..k).map(|drawn| some.saturating_sub(drawn) as f64 / (all - drawn) as f64).product()
}

#[derive(Debug, PartialEq, Serialize)]
pub struct PassRate {
    pub k: usize,
    /// The number of tasks with at least `k` scored samples. The others are excluded.
    pub tasks: usize,
    /// The chance that at least one of `k` samples passes.
    pub pass_at_k: f64,
    /// The chance that all `k` do.
    pub pass_hat_k: f64,
}

impl PassRate {
    /// Computes unbiased estimates of pass@k and pass^k.
    pub fn of<'a>(k: usize, tasks: impl Iterator<Item = &'a [f64]>) -> Option<Self> {
        let passed = |rewards: &[f64]| rewards.iter().filter(|reward| is_pass(**reward)).count();
        let counts: Vec<_> =
            tasks.filter(|task| task.len() >= k).map(|task| (passed(task), task.len())).collect();
        let any = counts.iter().map(|&(passed, all)| 1.0 - all_among(all - passed, all, k));
        let every = counts.iter().map(|&(passed, all)| all_among(passed, all, k));
        Some(Self { k, tasks: counts.len(), pass_at_k: mean(any)?, pass_hat_k: mean(every)? })
    }
}

/// A distribution of durations in seconds, with nearest-rank percentiles.
#[derive(Debug, Default, Serialize)]
pub struct Durations {
    pub total: f64,
    pub median: f64,
    pub p95: f64,
    pub max: f64,
}

impl Durations {
    pub fn of(mut seconds: Vec<f64>) -> Self {
        seconds.sort_unstable_by(f64::total_cmp);
        let at = |percent: usize| {
            let rank = (seconds.len() * percent).div_ceil(100);
            seconds.get(rank.saturating_sub(1)).copied().unwrap_or_default()
        };
        let total = seconds.iter().fold(0.0, |sum, part| sum + part);
        Self { total, median: at(50), p95: at(95), max: at(100) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn repeating_samples_does_not_narrow_the_interval() {
        let of = |samples| {
            let tasks = [1.0, 0.0, 1.0, 1.0, 0.0].map(|reward| vec![reward; samples]);
            Estimate::clustered(tasks.iter().map(Vec::as_slice)).interval.unwrap()
        };
        for [low, high] in [of(1), of(50)] {
            assert!((low + 0.080_087).abs() < 1e-6 && (high - 1.280_087).abs() < 1e-6);
        }
    }

    #[test]
    fn very_many_tasks_get_the_normal_interval() {
        let rewards = [0.0, 1.0].repeat(500_000);
        let estimate = Estimate::of_rewards(rewards.chunks(1));
        let margin = (estimate.interval.unwrap()[1] - 0.5) / estimate.stderr.unwrap();
        assert!((margin - 1.96).abs() < 1e-4, "{margin}");
    }

    #[test]
    fn a_perfect_score_on_few_tasks_is_not_certain() {
        let [low, high] = Estimate::of_rewards([&[1.0][..]; 12].into_iter()).interval.unwrap();
        assert!((low - 0.735_352).abs() < 1e-6 && high == 1.0);
        assert_eq!(Estimate::of_rewards([&[1.0, 0.0][..], &[]].into_iter()).interval, None);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn pass_rates_match_an_enumeration_of_all_draws(
            rewards in prop::collection::vec(prop::sample::select(vec![0.0, 0.5, 1.0]), 1..9), k in 1_usize..9,
        ) {
            let passing: u32 = rewards.iter().enumerate().map(|(at, reward)| u32::from(*reward == 1.0) << at).sum();
            let draws = || (0_u32..1 << rewards.len()).filter(|draw| draw.count_ones() as usize == k);
            let any = mean(draws().map(|draw| f64::from(draw & passing != 0)));
            let every = mean(draws().map(|draw| f64::from(draw & passing == draw)));
            match PassRate::of(k, [&*rewards].into_iter()) {
                None => prop_assert_eq!(any, None),
                Some(rate) => prop_assert!(
                    (rate.pass_at_k - any.unwrap()).abs() + (rate.pass_hat_k - every.unwrap()).abs() < 1e-12
                ),
            }
        }
    }
}
