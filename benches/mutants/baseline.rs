//! What people run today instead of a search.

use p2pfuzz::schedule::{Backend, Dtype, Launch, Patience, Plan, Schedule, Transfer};
use p2pfuzz::sim::fault::Fault;
use p2pfuzz::sim::machine::Simulator;
use p2pfuzz::sim::predict::predict;

use crate::model::{MOST_RANKS, PROFILE};

/// Fixed schedules of one world, run over and over on one launch.
pub struct Baseline {
    pub name: &'static str,
    plans: Vec<Plan>,
}

impl Baseline {
    pub fn all() -> [Self; 2] {
        let halos = [
            include_str!("../../examples/cases/b60-3-halo-single.p2p"),
            include_str!("../../examples/cases/b60-4-halo-batched.p2p"),
        ];
        let halos = halos.map(|text| text.parse().expect("the examples are well formed"));
        let sizes = (3..=30).map(|power| 1 << power);
        let rings =
            sizes.flat_map(|bytes| Dtype::BASIC.iter().map(move |&dtype| ring(dtype, bytes)));
        [
            Self::new("the B60 report's valid tests", halos),
            Self::new("a ring swept as nccl-tests does", rings),
        ]
    }

    fn new(name: &'static str, schedules: impl IntoIterator<Item = Schedule>) -> Self {
        let prepare = |schedule| {
            let mut plan = Plan::lower(&schedule).expect("the baselines are well formed");
            predict(&mut plan, PROFILE).expect("the baselines are small");
            plan
        };
        Self { name, plans: schedules.into_iter().map(prepare).collect() }
    }

    /// Whether any of so many runs fails. Each has fresh payloads, as in a campaign.
    pub fn finds(&self, fault: &Fault, seed: u64, runs: u64) -> bool {
        let mut plans = self.plans.clone();
        let mut simulator = Simulator::new(PROFILE, vec![fault.clone()]);
        simulator.launch(&Launch::new(plans[0].world.clone(), seed)).expect("the simulator starts");
        let mut next_write = 1;
        (0..self.plans.len()).cycle().take(runs as usize).any(|index| {
            let plan = &mut plans[index];
            plan.renumber_writes(next_write);
            next_write = plan.writes.end;
            !simulator.run(plan, Patience::Normal).expect("the plans have one world").is_clean()
        })
    }
}

/// Each rank sends to the next and receives from the previous, in one batch.
fn ring(dtype: Dtype, bytes: u64) -> Schedule {
    let mut schedule = Schedule::new(MOST_RANKS);
    for me in 0..MOST_RANKS {
        let mut rank = schedule.rank(me);
        let [out, into] = ["out", "into"].map(|name| rank.buf(name, dtype, bytes / dtype.size()));
        let (next, previous) = ((me + 1) % MOST_RANKS, (me + MOST_RANKS - 1) % MOST_RANKS);
        rank.batch([Transfer::send(out, next), Transfer::recv(into, previous)]);
    }
    schedule
}
