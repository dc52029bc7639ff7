//! From any sound schedule to the scenario nearest to it.
//!
//! Posts, waits and messages carry over exactly. Which ops share which memory carries over only
//! roughly, so a scenario lifted from a failing schedule has to be run to see if it still fails.

use p2pfuzz_schedule::plan::{OpId, PostId, PostKind, SlotId, StepKind};
use p2pfuzz_schedule::{Direction, Plan};
use p2pfuzz_sim::{Matching, Profile};

use super::{End, Item, Memory, Message, MessageId, Scenario, Storage, Touch};

/// Libraries tell addresses apart modulo this.
const ALIGNMENT: u64 = 16;

impl Scenario {
    /// Ops with no partner are left out.
    pub fn lift(plan: &Plan, profile: &Profile) -> Self {
        let mut lifter = Lifter {
            plan,
            scenario: Self::new(plan.world.clone()),
            message_of: vec![None; plan.ops.len()],
            last_user: vec![None; plan.slots.len()],
        };
        lifter.lift_messages(&Matching::new(plan, profile));
        (0..plan.ranks.len()).for_each(|rank| lifter.lift_rank(rank));
        lifter.scenario.normalize();
        lifter.scenario
    }
}

struct Lifter<'a> {
    plan: &'a Plan,
    scenario: Scenario,
    /// By op.
    message_of: Vec<Option<MessageId>>,
    /// By slot: the latest op in it, and that op's place in its rank's program.
    last_user: Vec<Option<(OpId, usize)>>,
}

impl Lifter<'_> {
    fn lift_messages(&mut self, matching: &Matching) {
        let plan = self.plan;
        for id in plan.op_ids().iter().filter(|&id| plan[id].direction == Direction::Send) {
            let Some(partner) = matching.partner(id) else { continue };
            let (send, message) = (&plan[id], Some(self.scenario.messages.len() as MessageId));
            (self.message_of[id.index()], self.message_of[partner.index()]) = (message, message);
            self.scenario.messages.push(Message {
                tag: send.tag,
                dtype: send.dtype,
                elements: send.elements,
                specials: plan[send.extent.slot].write.specials.is_some(),
                transposed: send.layout.is_some(),
                longer_receive: plan[partner].elements > send.elements,
                ..Message::plain(send.rank, send.peer, plan[send.post].group)
            });
        }
    }

    fn lift_rank(&mut self, rank: usize) {
        let plan = self.plan;
        let key = |post: PostId| post.0 - plan.ranks[rank].posts.start().0;
        let mut program = Vec::new();
        for step in plan.ranks[rank].steps {
            match plan[step].kind {
                StepKind::Post(post) => match plan[post].kind {
                    PostKind::Barrier => program.push(Item::Barrier(plan[post].group)),
                    PostKind::Collective => {
                        program.push(Item::Collective(key(post), plan[post].group))
                    }
                    PostKind::Single | PostKind::Batch => {
                        plan[post]
                            .ops
                            .iter()
                            .for_each(|op| self.lift_op(op, key(post), &mut program));
                    }
                },
                StepKind::Wait(post) => program.push(Item::Wait(key(post))),
                StepKind::Drop(post) => program.push(Item::Drop(key(post))),
                StepKind::Read(read) => {
                    self.touch(plan[read].extent.slot, Touch::Read, &mut program)
                }
                StepKind::Fill(fill) => {
                    self.touch(plan[fill].extent.slot, Touch::Overwrite, &mut program);
                }
                StepKind::Free(slot) => self.touch(slot, Touch::Overwrite, &mut program),
                StepKind::Alloc(_) => self.scenario.allocate_late |= !program.is_empty(),
                StepKind::Sync => program.push(Item::Sync),
                StepKind::Sleep(micros) => program.push(Item::Sleep(micros)),
                StepKind::Finish => break,
            }
        }
        self.scenario.programs[rank] = program;
    }

    fn lift_op(&mut self, id: OpId, post: u32, program: &mut Vec<Item>) {
        let Some(message) = self.message_of[id.index()] else { return };
        let (plan, op) = (self.plan, &self.plan[id]);
        let previous = self.last_user[op.extent.slot.index()].replace((id, program.len()));
        let follows = |earlier: OpId| {
            plan[earlier].post == op.post && plan[earlier].extent.range().end == op.extent.offset
        };
        let storage = match previous {
            Some((earlier, _)) if follows(earlier) => Storage::Adjacent,
            Some(_) => Storage::Shared,
            None if plan[op.extent.slot].replaces.is_some() => Storage::Reused,
            None => Storage::Fresh,
        };
        let lead = match storage {
            Storage::Adjacent => 0,
            _ => (op.extent.offset % ALIGNMENT / op.dtype.size()) as u8,
        };
        program.push(Item::End(End {
            direction: op.direction,
            batched: plan[op.post].kind == PostKind::Batch,
            post,
            message,
            memory: Memory { lead, storage, touch: Touch::Nothing },
        }));
    }

    fn touch(&self, slot: SlotId, touch: Touch, program: &mut [Item]) {
        if let Some(end) = self.last_user[slot.index()].and_then(|(_, at)| program[at].end_mut()) {
            end.memory.touch = end.memory.touch.max(touch);
        }
    }
}
