//! What a backend's launches and runs cost. The search has one policy, and these are its inputs.

use std::time::Duration;

use p2pfuzz_schedule::{Capabilities, Plan};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Costs {
    /// Whether the clock says what a run has cost. If not, the figures below do, so that a seed
    /// gives the same campaign on any machine.
    pub is_measured: bool,
    pub launch: Duration,
    run: Duration,
    op: Duration,
    /// What may be spent on repeating a schedule whose failure is thought to be steady.
    pub spare: Duration,
    /// The largest message that an experiment uses, unless the failure has a larger one.
    pub large_bytes: u64,
}

impl Costs {
    /// A launch takes as long as a thousand runs, and bytes take time.
    const REAL: Self = Self {
        is_measured: true,
        launch: Duration::from_secs(1),
        run: Duration::from_millis(1),
        op: Duration::from_micros(50),
        spare: Duration::from_millis(100),
        large_bytes: 1 << 20,
    };
    const SIMULATED: Self = Self {
        is_measured: false,
        launch: Duration::from_micros(1),
        run: Duration::from_micros(3),
        op: Duration::from_nanos(500),
        spare: Duration::from_micros(100),
        large_bytes: 64 << 30,
    };

    pub fn of(capabilities: &Capabilities) -> Self {
        if capabilities.simulated { Self::SIMULATED } else { Self::REAL }
    }

    /// Whether fresh ranks cost so little that a failure is no dearer than a pass.
    pub fn launch_is_cheap(&self) -> bool {
        self.launch <= 10 * self.run
    }

    pub fn of_run(&self, plan: &Plan) -> Duration {
        self.run + self.op * plan.ops.len() as u32
    }
}
