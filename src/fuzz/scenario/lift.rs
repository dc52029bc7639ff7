//! From any sound schedule to the scenario nearest to it.
//!
//! Posts, waits and messages carry over exactly. Which ops share which memory carries over only
//! roughly, so a scenario lifted from a failing schedule has to be run to see if it still fails.

use p2pfuzz_schedule::plan::{OpId, PostId, PostKind, SlotId, StepKind, StreamId};
use p2pfuzz_schedule::{Direction, Plan};
use p2pfuzz_sim::fault::Flag;
use p2pfuzz_sim::{Matching, Profile};

use super::render::ALIGNMENT;
use super::{
    Call, End, Handle, Item, Message, MessageId, PostKey, PostedOn, Scenario, Storage, Usage,
};

impl Scenario {
    /// Ops with no partner are left out, and a collective that no [`Call`] expresses becomes bare.
    pub fn lift(plan: &Plan, profile: &Profile) -> Self {
        let mut lifter = Lifter {
            plan,
            scenario: Self::new(plan.world.clone()),
            message_of: vec![None; plan.ops.len()],
            last_user: vec![None; plan.slots.len()],
            is_sent_or_received: vec![false; plan.slots.len()],
            pending: Usage::default(),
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
    /// By slot.
    is_sent_or_received: Vec<bool>,
    /// The syncs, sleeps and busy work since the rank's last end. The next end gets them.
    pending: Usage,
}

impl Lifter<'_> {
    fn lift_messages(&mut self, matching: &Matching) {
        let plan = self.plan;
        for (_, extent) in plan.posted_extents() {
            self.is_sent_or_received[extent.slot.index()] = true;
        }
        for id in plan.op_ids().iter().filter(|&id| plan[id].direction == Direction::Send) {
            let Some(partner) = matching.partner(id).filter(|_| plan.collective_of(id).is_none())
            else {
                continue;
            };
            let (send, message) = (&plan[id], Some(self.scenario.messages.len() as MessageId));
            (self.message_of[id.index()], self.message_of[partner.index()]) = (message, message);
            self.scenario.messages.push(Message {
                tag: send.tag,
                dtype: send.dtype,
                elements: send.elements,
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
        // By key: where the post starts in the program, and whether it has its `Item::Wait`.
        let mut posts: Vec<(usize, bool)> = Vec::new();
        self.pending = Usage::default();
        for step in plan.ranks[rank].steps {
            match plan[step].kind {
                StepKind::Post(post) => {
                    posts.push((program.len(), false));
                    self.pending.posted_on = match plan[step].stream {
                        StreamId::DEFAULT => PostedOn::Default,
                        _ => self.pending.posted_on.max(PostedOn::Side),
                    };
                    self.lift_post(post, key(post), &mut program);
                }
                kind @ (StepKind::Wait(post) | StepKind::Drop(post)) => {
                    let (start, is_handled) = &mut posts[key(post) as usize];
                    let handle = match (kind, *is_handled) {
                        (StepKind::Wait(_), false) => Handle::Waited,
                        (StepKind::Wait(_), true) => Handle::WaitedTwice,
                        (_, false) => Handle::Dropped,
                        (_, true) => continue,
                    };
                    if let Some(end) = program.get_mut(*start).and_then(Item::end_mut) {
                        end.usage.handle = handle;
                        end.usage.waited_aside |= plan[step].stream != StreamId::DEFAULT;
                    }
                    if !std::mem::replace(is_handled, true) {
                        program.push(Item::Wait(key(post)));
                    }
                }
                StepKind::Read(read) => {
                    self.edit_last_user(plan[read].extent.slot, &mut program, |it| it.read = true);
                }
                StepKind::Fill(fill) => {
                    let extent = plan[fill].extent;
                    self.note_fill(extent.slot, extent.len, &program);
                    self.edit_last_user(extent.slot, &mut program, |it| it.overwrite = true);
                }
                StepKind::Free(slot) => {
                    self.edit_last_user(slot, &mut program, |it| it.overwrite = true);
                }
                StepKind::Alloc(slot) => self.note_fill(slot, plan[slot].bytes, &program),
                StepKind::Sync => self.pending.synced = true,
                StepKind::Sleep(_) => self.pending.late = true,
                StepKind::Record(_) => {}
                StepKind::WaitStream(_) => self.pending.posted_on = PostedOn::Side,
                StepKind::WaitEvent(_) => self.pending.posted_on = PostedOn::SideAfterEvent,
                StepKind::SyncStream(_) => self.pending.posted_on = PostedOn::SideAfterStreamSync,
                StepKind::SyncEvent(_) => self.pending.posted_on = PostedOn::SideAfterEventSync,
                StepKind::Finish => break,
            }
        }
        self.scenario.programs[rank] = program;
    }

    fn lift_post(&mut self, id: PostId, key: PostKey, program: &mut Vec<Item>) {
        let post = &self.plan[id];
        match post.kind {
            PostKind::Barrier => program.push(Item::Barrier(post.group)),
            PostKind::Collective(_) | PostKind::BareCollective => {
                let call = self.plan.collective(id).and_then(|call| Call::lift(self.plan, call));
                program
                    .push(call.map_or(Item::Collective(key, post.group), |it| Item::Call(key, it)));
            }
            PostKind::Single | PostKind::Batch => {
                post.ops.iter().for_each(|op| self.lift_op(op, key, program));
            }
        }
    }

    fn lift_op(&mut self, id: OpId, post: PostKey, program: &mut Vec<Item>) {
        let Some(message) = self.message_of[id.index()] else { return };
        let plan = self.plan;
        let op = &plan[id];
        let slot = &plan[op.extent.slot];
        let previous = self.last_user[op.extent.slot.index()].replace((id, program.len()));
        let storage = match previous {
            Some((earlier, _)) if plan[earlier].extent.range().end == op.extent.offset => {
                Storage::Adjacent
            }
            Some(_) => Storage::Shared,
            None if slot.replaces.is_some() => Storage::Reused,
            None => Storage::Fresh,
        };
        let lead = match storage {
            Storage::Adjacent => 0,
            _ => (op.extent.offset % ALIGNMENT / op.dtype.size()) as u8,
        };
        let specials = slot.write.specials.is_some();
        program.push(Item::End(End {
            direction: op.direction,
            batched: plan[op.post].kind == PostKind::Batch,
            post,
            message,
            usage: Usage { storage, lead, specials, ..std::mem::take(&mut self.pending) },
        }));
    }

    fn note_fill(&mut self, slot: SlotId, bytes: u64, program: &[Item]) {
        self.pending.synced = false;
        if !self.is_sent_or_received[slot.index()] {
            self.pending.busy |= bytes >= Flag::BUSY_BYTES;
        } else if self.last_user[slot.index()].is_none() {
            self.scenario.allocate_late |= !program.is_empty();
        }
    }

    fn edit_last_user(&self, slot: SlotId, program: &mut [Item], edit: fn(&mut Usage)) {
        if let Some(end) = self.last_user[slot.index()].and_then(|(_, at)| program[at].end_mut()) {
            edit(&mut end.usage);
        }
    }
}
