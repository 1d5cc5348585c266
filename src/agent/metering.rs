//! Charges an agent for computing while its clock is paused for a model call.

use crate::model::Budget;
use crate::sandbox::Sandbox;
use std::convert::Infallible;
use std::time::Duration;

const SAMPLES_PER_BUDGET: u32 = 500;
const MIN_INTERVAL: Duration = Duration::from_millis(50);
const MAX_INTERVAL: Duration = Duration::from_secs(2);

/// Runs an agent's work, and meanwhile charges it for computing.
pub async fn metered<T>(
    sandbox: Option<&Sandbox>,
    budget: &Budget,
    work: impl Future<Output = T>,
) -> T {
    tokio::select! {
        biased;
        result = work => result,
        never = charge_computing(sandbox, budget) => match never {},
    }
}

/// Samples the sandbox at random moments during model calls, and charges one interval for each
/// sample that finds it busy. Unlike CPU counters, this also sees short-lived processes.
async fn charge_computing(sandbox: Option<&Sandbox>, budget: &Budget) -> Infallible {
    let Some(sandbox) = sandbox else { return std::future::pending().await };
    let interval = (budget.time / SAMPLES_PER_BUDGET).clamp(MIN_INTERVAL, MAX_INTERVAL);
    // Discard samples from an earlier episode in this sandbox.
    sandbox.take_busy_samples();
    loop {
        tokio::time::sleep(interval.mul_f64(2.0 * fastrand::f64())).await;
        let busy = sandbox.take_busy_samples();
        if busy > 0 {
            budget.charge_computing(interval * busy);
        }
        // Wall-clock time already includes computing.
        let is_charged = budget.includes_model && !budget.time_left().is_zero();
        if budget.is_waiting_for_model() && !is_charged {
            sandbox.sample_activity();
        }
    }
}
