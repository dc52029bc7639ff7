//! The bytes that a plan moves or reads without checking them.

use p2pfuzz_schedule::payload::Write;
use p2pfuzz_schedule::plan::{OpId, ReadId, StepKind};
use p2pfuzz_schedule::{Direction, Plan};
use rustc_hash::FxHashSet;

use super::{Predictor, Writer, indices};
use crate::Matching;

impl Predictor {
    /// The reads that should have checked bytes which may hold anything. A buffer that merely ends
    /// with such bytes is no loss, unless a message brought them.
    pub(super) fn undefined_reads(&self, plan: &Plan, matching: &Matching) -> Vec<ReadId> {
        let mut reads = Vec::new();
        for rank in &plan.ranks {
            let finish = rank.steps.iter().rfind(|&step| plan[step].kind == StepKind::Finish);
            reads.extend(rank.reads.iter().filter(|&read| {
                let mut is_undefined = false;
                for piece in &self.found[indices(&self.found_by_read[read.index()])] {
                    if Some(plan[read].step) < finish || matches!(piece.source, Writer::Receive(_))
                    {
                        self.expand(piece, matching, |it| {
                            is_undefined |= it.source == Write::UNKNOWN
                        });
                    }
                }
                is_undefined
            }));
        }
        reads
    }

    /// The receives of the plan last predicted from which no byte gets to a read, by any way.
    pub fn unread(&self, plan: &Plan, matching: &Matching) -> impl Iterator<Item = OpId> {
        let mut is_read = vec![false; plan.ops.len()];
        let mut sources = self.found_by_read.clone();
        // The members of a reduction all have the same sources.
        let mut followed = FxHashSet::default();
        while let Some(found) = sources.pop() {
            for piece in &self.found[indices(&found)] {
                if let Writer::Receive(recv) = piece.source
                    && !std::mem::replace(&mut is_read[recv.index()], true)
                {
                    let upstream = matching.partner(recv).map(|send| self.sources(send, plan));
                    sources.extend(upstream.filter(|it| followed.insert(it.clone())));
                }
            }
        }
        let has_data =
            move |recv| matching.partner(recv).is_some_and(|send| plan[send].extent.len > 0);
        let receives =
            plan.op_ids().iter().filter(move |&op| plan[op].direction == Direction::Recv);
        receives.filter(move |&recv| !is_read[recv.index()] && has_data(recv))
    }
}
