//! What a real backend would take. The figures are rounded from oneCCL's, on one machine.

use std::time::Duration;

use p2pfuzz_schedule::{Observation, Patience, Plan};

pub(super) const LAUNCH: Duration = Duration::from_secs(1);
const RUN_NANOS: u64 = 1_000_000;
const OP_NANOS: u64 = 50_000;

/// A byte takes a nanosecond. A run that stops also waits out its deadline.
pub(super) fn of_run(plan: &Plan, patience: Patience, observation: &Observation) -> Duration {
    // Each message has two ends.
    let bytes = plan.ops.iter().fold(0, |sum: u64, op| sum.saturating_add(op.extent.len / 2));
    let work = (RUN_NANOS + OP_NANOS * plan.ops.len() as u64).saturating_add(bytes);
    let deadline = match patience {
        _ if observation.stops.is_empty() => Duration::ZERO,
        Patience::Normal => Duration::from_millis(300),
        Patience::Long => Duration::from_secs(5),
    };
    Duration::from_nanos(work) + deadline
}
