//! The one classifier: from what a backend saw to what went wrong.

mod failure;
mod foreign;
mod reading;
mod result;
mod stops;
mod wrong_data;

use p2pfuzz_schedule::plan::{Op, OpId, SlotId, StepId};
use p2pfuzz_schedule::{Direction, Observation, Plan, Rank, Schedule};
use p2pfuzz_sim::{Matching, Profile};

pub use failure::{Failure, Symptom};

/// Tells what went wrong when `plan`, lowered from `schedule` and predicted, was run.
///
/// A rank that didn't finish comes first, then changed guard bytes, then wrong reads.
/// The ids in `observation` must be those of `plan`.
pub fn classify(
    schedule: &Schedule,
    plan: &Plan,
    profile: &Profile,
    observation: Observation,
) -> Option<Failure> {
    if observation.is_clean() {
        return None;
    }
    let matching = &Matching::new(plan, profile);
    let case = Case { schedule, plan, profile, matching, observation: &observation };
    let Diagnosis { symptom, alternatives, rank, step, suspects, diff, summary } =
        stops::diagnose(&case).or_else(|| wrong_data::diagnose(&case))?;
    let first_write = plan.writes.start;
    Some(Failure {
        symptom,
        alternatives,
        rank,
        step,
        suspects,
        diff,
        summary,
        observation,
        first_write,
    })
}

/// One run, and all that is known about it.
struct Case<'a> {
    schedule: &'a Schedule,
    plan: &'a Plan,
    profile: &'a Profile,
    matching: &'a Matching,
    observation: &'a Observation,
}

/// The parts of a [`Failure`] that have to be worked out.
struct Diagnosis {
    symptom: Symptom,
    alternatives: Vec<Symptom>,
    rank: Rank,
    step: Option<StepId>,
    suspects: Vec<OpId>,
    diff: Option<usize>,
    summary: String,
}

impl Case<'_> {
    /// As in "`x`".
    fn buffer(&self, slot: SlotId) -> String {
        format!("`{}`", self.schedule.names.buffer(self.plan[slot].name))
    }

    /// As in "rank 1's receive of `x` from rank 0", or "rank 1's all_to_all into `x` from rank 0".
    fn receive(&self, recv: OpId) -> String {
        let op = &self.plan[recv];
        let (rank, buffer, peer) = (op.rank, self.buffer(op.extent.slot), op.peer);
        match self.plan.collective(op.post).map(|call| call.kind) {
            Some(kind) if kind.reduces() => format!("rank {rank}'s {kind} into {buffer}"),
            Some(kind) => format!("rank {rank}'s {kind} into {buffer} from rank {peer}"),
            None => format!("rank {rank}'s receive of {buffer} from rank {peer}"),
        }
    }

    /// The receiving end of every message, those of collectives included.
    fn receives(&self) -> impl Iterator<Item = OpId> {
        let is_receive = |op: &Op| op.direction == Direction::Recv;
        self.plan.op_ids().iter().filter(move |&op| is_receive(&self.plan[op]))
    }
}
