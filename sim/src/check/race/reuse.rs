//! Races between an `empty` buffer and the earlier owners of its storage.
//!
//! An allocator may hand out any block that its stream has freed, at any offset. Any other buffer
//! is filled on that stream first, so whatever follows the fill also follows the earlier owners.

use p2pfuzz_schedule::Plan;
use p2pfuzz_schedule::plan::{Access, RankPlan, StepKind};

use super::Race;
use crate::order::Order;

/// Of some accesses, the last in each [chain](Order::chain). All are over once these are.
#[derive(Clone, Default)]
struct Latest(Vec<Access>);

impl Latest {
    fn add(&mut self, access: Access, order: &Order<'_>) {
        let (chain, place) = order.chain(access);
        match self.0.iter_mut().find(|old| order.chain(**old).0 == chain) {
            Some(old) if order.chain(*old).1 <= place => *old = access,
            Some(_) => {}
            None => self.0.push(access),
        }
    }
}

#[derive(Clone, Default)]
struct Slot {
    own_uses: Latest,
    earlier_owners: Latest,
}

pub(super) fn races(plan: &Plan, rank: &RankPlan, order: &Order<'_>) -> Vec<Race> {
    let mut races = Vec::new();
    if rank.streams == 1 || !rank.slots.iter().any(|slot| plan[slot].is_unfilled) {
        return races;
    }
    let first = rank.slots.start().index();
    let mut slots = vec![Slot::default(); rank.slots.len()];
    // By stream: the uses of all that it has freed.
    let mut freed = vec![Latest::default(); rank.streams.into()];
    for step in rank.steps {
        let freed = &mut freed[plan[step].stream.index()];
        match plan[step].kind {
            StepKind::Alloc(slot) if plan[slot].is_unfilled => {
                slots[slot.index() - first].earlier_owners = freed.clone();
            }
            StepKind::Free(slot) => {
                let Slot { own_uses, .. } = std::mem::take(&mut slots[slot.index() - first]);
                own_uses.0.into_iter().for_each(|access| freed.add(access, order));
            }
            _ => plan.uses(step, |used| {
                if used.bytes.is_empty() {
                    return;
                }
                let (slot, later) = (&mut slots[used.slot.index() - first], used.access);
                let earlier = slot.earlier_owners.0.iter().find(|&&it| !order.precedes(it, later));
                races.extend(earlier.map(|&earlier| Race {
                    earlier,
                    later,
                    until: order.end(earlier).step,
                }));
                slot.own_uses.add(later, order);
            }),
        }
    }
    races
}
