//! Experiments that take one trait away from the minimal schedule.

use p2pfuzz_schedule::{Direction, Dtype};
use p2pfuzz_sim::fault::{Condition, Flag};

use super::Study;
use crate::fuzz::scenario::{Memory, Scenario, Storage, Touch};

struct Trait {
    flag: Flag,
    need: &'static str,
    way_around: &'static str,
    remove: fn(&mut Scenario),
}

fn each_memory(scenario: &mut Scenario, edit: fn(&mut Memory)) {
    scenario.ends_mut().for_each(|end| edit(&mut end.memory));
}

fn in_world(scenario: &mut Scenario) {
    while let Some(group) = scenario.world.group_ids().nth(1) {
        scenario.dissolve_group(group);
    }
}

const TRAITS: [Trait; 13] = [
    Trait {
        flag: Flag::Batched,
        need: "batched",
        way_around: "unbatched",
        remove: Scenario::unbatch,
    },
    Trait {
        flag: Flag::RecvFirst,
        need: "a receive listed before a send",
        way_around: "send listed first",
        remove: |scenario| scenario.list_first(Direction::Send),
    },
    // No edit is tried: shrinking has already tried every other rank as the peer.
    Trait { flag: Flag::ToSelf, need: "a send to self", way_around: "", remove: |_| {} },
    Trait {
        flag: Flag::Subgroup,
        need: "a subgroup",
        way_around: "in the world group",
        remove: in_world,
    },
    Trait {
        flag: Flag::Misaligned,
        need: "an address that is not a multiple of 16",
        way_around: "aligned to 16 bytes",
        remove: |scenario| each_memory(scenario, |memory| memory.lead = 0),
    },
    Trait {
        flag: Flag::Reused,
        need: "a buffer that was freed and allocated again",
        way_around: "nothing freed",
        remove: |scenario| each_memory(scenario, |memory| memory.storage = Storage::Fresh),
    },
    Trait {
        flag: Flag::Shared,
        need: "a buffer that an earlier op used",
        way_around: "a buffer for each op",
        remove: |scenario| each_memory(scenario, |memory| memory.storage = Storage::Fresh),
    },
    Trait {
        flag: Flag::Overwritten,
        need: "the send buffer overwritten right after its wait",
        way_around: "the send buffer left alone",
        remove: |scenario| {
            each_memory(scenario, |memory| memory.touch = memory.touch.min(Touch::Read))
        },
    },
    Trait {
        flag: Flag::SecondWait,
        need: "a second wait",
        way_around: "each handle waited once",
        remove: Scenario::wait_exactly_once,
    },
    Trait {
        flag: Flag::Dropped,
        need: "a dropped handle",
        way_around: "each handle waited",
        remove: Scenario::wait_exactly_once,
    },
    Trait {
        flag: Flag::Strided,
        need: "a transposed view",
        way_around: "contiguous tensors",
        remove: |scenario| {
            scenario.messages.iter_mut().for_each(|message| message.transposed = false)
        },
    },
    Trait {
        flag: Flag::Tagged,
        need: "a tag",
        way_around: "no tag",
        remove: |scenario| scenario.messages.iter_mut().for_each(|message| message.tag = 0),
    },
    Trait {
        flag: Flag::Specials,
        need: "NaNs, infinities or subnormals",
        way_around: "ordinary values",
        remove: |scenario| {
            scenario.messages.iter_mut().for_each(|message| message.specials = false)
        },
    },
];

impl Study<'_, '_, '_> {
    pub(super) fn study_traits(&mut self) {
        let facts = self.facts;
        for Trait { flag, need, way_around, remove } in
            TRAITS.iter().filter(|it| facts.has(it.flag))
        {
            // Shrinking couldn't do without it, so it counts as needed unless shown otherwise.
            let outcome = self.try_edit(remove);
            if !outcome.still_fails() {
                self.note_need(*need, [Condition::Flag(*flag)]);
                self.note_way_around(*way_around, outcome);
            }
        }
        if !facts.has(Flag::Batched) {
            let outcome = self.try_edit(Scenario::batch_singles);
            if outcome.passes() {
                self.note_need("unbatched", [Condition::Flag(Flag::Single)]);
                self.note_way_around("each op in a batch of its own", outcome);
            }
        }
    }

    pub(super) fn study_dtype(&mut self) {
        let own = self.facts.dtype;
        let others = Dtype::ALL.iter().copied().filter(|&dtype| dtype != own);
        let as_wide = others.clone().find(|dtype| dtype.size() == own.size());
        let unlike = if own.size() == 1 { Dtype::F32 } else { Dtype::U8 };
        let mut last = None;
        for dtype in as_wide.into_iter().chain([unlike]) {
            let outcome = self.try_edit(|it| it.messages.iter_mut().for_each(|m| m.retype(dtype)));
            if !outcome.passes() {
                return;
            }
            last = Some(outcome);
        }
        self.note_need(format!("dtype {own}"), [Condition::Dtype(own)]);
        last.into_iter()
            .for_each(|outcome| self.note_way_around(format!("dtype {unlike}"), outcome));
    }
}
