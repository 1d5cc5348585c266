//! What episodes cost, and when a run has spent its `--max-cost`.

use super::plan::Plan;
use crate::base::episode_outcome::Usage;
use crate::config::Config;
use crate::model::Price;
use crate::results::EpisodeResult;
use anyhow::{Context, Result};
use std::collections::HashMap;

/// The default has no limit.
#[derive(Default)]
pub struct CostTracker {
    limit: Option<f64>,
    /// By family, for results that were stored with no cost.
    prices: HashMap<String, Price>,
    known: f64,
    /// Each episode of unknown cost counts as much as the most expensive one.
    unknown: usize,
    highest: f64,
    /// An episode has just ended at an unknown cost, and none has a known one.
    has_no_token_counts: bool,
}

impl CostTracker {
    pub fn new(config: &Config, plan: &Plan) -> Result<Self> {
        let limit = config.run.max_cost.map(|amount| amount.0);
        let mut prices = HashMap::new();
        for task in plan.tasks.iter().filter(|_| limit.is_some()) {
            let requirements = &plan.requirements[task.requirements].0;
            if requirements.uses_model && !prices.contains_key(&requirements.family) {
                let price = plan.build(config, task)?.agent.model.price.with_context(|| {
                    format!(
                        "--max-cost needs the price of a million tokens for `{}`, such as \
                         --set 'agent.model.price={{input: 3, output: 15}}'",
                        requirements.family
                    )
                })?;
                prices.insert(requirements.family.clone(), price);
            }
        }
        Ok(Self { limit, prices, known: 0.0, unknown: 0, highest: 0.0, has_no_token_counts: false })
    }

    fn cost_of(&self, result: &EpisodeResult) -> Option<f64> {
        let priced_now = || result.cost_at(self.prices.get(&result.id.family)?);
        let is_free = result
            .earlier
            .iter()
            .map(|it| it.usage)
            .chain([result.usage])
            .all(|it| it == Usage::default());
        result.cost.or_else(priced_now).map(|cost| cost.total).or(is_free.then_some(0.0))
    }

    /// Counts a result that the run directory already had.
    pub fn add(&mut self, result: &EpisodeResult) {
        match self.cost_of(result) {
            Some(cost) => {
                self.known += cost;
                self.highest = self.highest.max(cost);
            }
            None => self.unknown += 1,
        }
    }

    /// Counts a new result, whose cost includes that of the one before it.
    pub fn replace(&mut self, before: Option<&EpisodeResult>, result: &EpisodeResult) {
        match before.map(|before| self.cost_of(before)) {
            Some(Some(cost)) => self.known -= cost,
            Some(None) => self.unknown -= 1,
            None => {}
        }
        self.add(result);
        self.has_no_token_counts =
            (self.has_no_token_counts || self.cost_of(result).is_none()) && self.highest == 0.0;
    }

    /// Why no more episodes may start, if none may.
    pub fn exceeded(&self) -> Option<String> {
        let limit = self.limit?;
        let spent = self.known + self.unknown as f64 * self.highest;
        if self.has_no_token_counts {
            return Some(
                "the model's server gives no token counts, so --max-cost can't be enforced".into(),
            );
        }
        (spent >= limit)
            .then(|| format!("the episodes have cost {spent:.4}, and --max-cost is {limit}"))
    }
}
