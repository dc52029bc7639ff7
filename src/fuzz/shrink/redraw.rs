//! Shrinks by drawing the blamed message anew, as a sketch, and lowering the sketch's numbers.

use std::cmp::Reverse;

use p2pfuzz_schedule::{Dtype, GroupId, Rank};
use p2pfuzz_sim::fault::Facts;
use rustc_hash::{FxHashMap, FxHashSet};

use super::bisect::least;
use super::lab::facts_of;
use super::moves::{MEMORY_EDITS, MESSAGE_EDITS};
use super::search::Search;
use super::sketch::{Company, Ending, Side, Sketch};
use crate::fuzz::compare::Symptom;
use crate::fuzz::scenario::Memory;

/// How many different messages are sketched before giving up.
const MOST_SUSPECTS: usize = 3;
const MANY_MESSAGES: usize = 32;
/// Up to this many ranks, every placement of the two ends is tried.
const FEW_RANKS: u32 = 4;

impl Search<'_, '_, '_> {
    /// Gives the simplest failing sketch, if the failure can be sketched at all.
    pub fn redraw(&mut self) -> Option<Sketch> {
        let suspects = self.suspect_sketches();
        let sketch = suspects.iter().find_map(|suspect| {
            self.surroundings(suspect).into_iter().find(|sketch| self.try_sketch(sketch))
        })?;
        let mut lowering = Lowering { search: self, sketch };
        loop {
            let before = lowering.sketch.clone();
            lowering.lower_surroundings();
            lowering.lower_placement();
            lowering.lower_content();
            lowering.lower_reply();
            if lowering.sketch == before {
                return Some(before);
            }
        }
    }

    fn try_sketch(&mut self, sketch: &Sketch) -> bool {
        self.try_any(sketch.scenario())
    }

    /// The blamed messages, then those that shrinking has left most unlike filler.
    fn suspect_sketches(&self) -> Vec<Sketch> {
        let facts = facts_of(&self.best.to_schedule(), self.lab.profile());
        let by_recv: FxHashMap<_, _> = facts.iter().map(|facts| (facts.recv, facts)).collect();
        let blamed = self.failure.suspects.iter().filter_map(|recv| by_recv.get(recv).copied());
        let mut oddest: Vec<_> = facts.iter().collect();
        oddest.sort_by_key(|facts| Reverse((facts.bytes != 1, facts.flags().bits().count_ones())));

        let message_of = self.best.messages_by_op();
        let id = |facts: &Facts| message_of[facts.recv.index()];
        let mut seen = FxHashSet::default();
        let mut is_new =
            |facts: &&Facts| seen.insert((*self.best.message(id(facts)), facts.flags()));
        // Runs are cheaper than any other way to take a large schedule apart.
        let most = if facts.len() > MANY_MESSAGES { MOST_SUSPECTS * 8 } else { MOST_SUSPECTS };
        let mut chosen: Vec<_> = blamed.filter(&mut is_new).take(most).collect();
        if facts.len() > MANY_MESSAGES {
            // Filler is all alike but for its place, and a hang in a long run blames all of it.
            let latest = facts.iter().max_by_key(|facts| facts.nth);
            let widest = facts.iter().max_by_key(|facts| (facts.batch_ops, facts.nth));
            let at = chosen.len().min(MOST_SUSPECTS);
            chosen.splice(at..at, latest.into_iter().chain(widest));
        }
        chosen.extend(oddest.into_iter().filter(is_new).take(MOST_SUSPECTS - 1));

        let is_about_timing = self.lab.depends_on_timing();
        let sketches = chosen.into_iter().map(|facts| Sketch::of(&self.best, id(facts), facts));
        sketches.map(|sketch| if is_about_timing { sketch.watched() } else { sketch }).collect()
    }

    /// What to try around one message, the simplest first.
    fn surroundings(&self, full: &Sketch) -> Vec<Sketch> {
        let mut companies = vec![Company::Alone];
        if self.lab.symptom == Symptom::WrongMessage {
            companies.push(Company::Twin);
        }
        let is_about_order = matches!(self.lab.symptom, Symptom::Hang | Symptom::Late);
        if is_about_order && full.batched && full.batch_ops > 1 {
            companies.extend(Company::REPLIES);
        }
        let with_each_company = |sketch: Sketch| {
            let is_self = sketch.message.is_self();
            let suits = move |company: &Company| !is_self || !company.is_reply();
            companies
                .iter()
                .copied()
                .filter(suits)
                .map(move |company| Sketch { company, ..sketch.clone() })
        };
        let mut sketches = vec![full.bare().plain(), full.bare(), full.clone()];
        if full.message.is_self() && self.lab.limits.max_ranks > 1 {
            // A send to self may stand for an exchange between two ranks, which says more.
            let source = full.message.source;
            let apart = sketches
                .iter()
                .map(|sketch| sketch.placed((2.max(source + 1), source, Rank::from(source == 0))));
            sketches = apart.chain(sketches.iter().cloned()).collect();
        }
        sketches.into_iter().flat_map(with_each_company).collect()
    }
}

struct Lowering<'s, 'l, 'a, 'b> {
    search: &'s mut Search<'l, 'a, 'b>,
    /// The simplest that fails.
    sketch: Sketch,
}

impl Lowering<'_, '_, '_, '_> {
    /// Whether the sketch fails with `edit` made to it, which is then kept.
    fn keep(&mut self, edit: impl FnOnce(&mut Sketch)) -> bool {
        let mut edited = self.sketch.clone();
        edit(&mut edited);
        let fails = edited == self.sketch
            || edited.scenario() == self.sketch.scenario()
            || self.search.try_sketch(&edited);
        if fails {
            self.sketch = edited;
        }
        fails
    }

    fn lower_number(&mut self, number: fn(&mut Sketch) -> &mut u64) {
        least(*number(&mut self.sketch), |lower| self.keep(|sketch| *number(sketch) = lower));
    }

    fn lower_surroundings(&mut self) {
        self.keep(|sketch| *sketch = Sketch { company: sketch.company, ..sketch.bare() });
        self.keep(|sketch| sketch.company = Company::Alone);
        if !self.sketch.company.is_reply() {
            self.keep(|sketch| {
                (sketch.batched, sketch.batch_ops, sketch.not_last) = (false, 1, false)
            });
        }
        self.keep(|sketch| (sketch.batch_ops, sketch.not_last) = (1, false));
        self.lower_number(|sketch| &mut sketch.nth);
        self.lower_number(|sketch| &mut sketch.batch_ops);
        self.keep(|sketch| sketch.not_last = false);
        if matches!(self.sketch.company, Company::Reply(_)) {
            let (own, twin) = (self.sketch.company, [Company::Twin]);
            let simpler =
                twin.into_iter().chain(Company::REPLIES).take_while(|&other| other != own);
            simpler.into_iter().any(|company| self.keep(|sketch| sketch.company = company));
        }
    }

    /// A reply of one byte is smaller than one like the message, where the ends may differ so.
    fn lower_reply(&mut self) {
        if matches!(self.sketch.company, Company::Reply(_)) && self.sketch.message.bytes() > 1 {
            let early =
                Company::REPLIES.into_iter().filter(|it| matches!(it, Company::EarlyReply(_)));
            early.into_iter().any(|company| self.keep(|sketch| sketch.company = company));
        }
    }

    fn lower_placement(&mut self) {
        self.keep(|sketch| {
            (sketch.message.group, sketch.world.groups) = (GroupId::WORLD, Vec::new())
        });
        let Sketch { world, message, .. } = self.sketch.clone();
        let current = (world.ranks, message.source, message.destination);
        let most = if message.is_self() { self.search.lab.limits.max_ranks } else { world.ranks };
        // In a larger world, one end stays and the other goes as low as it can.
        let (source, destination) = (message.source, message.destination);
        let low = |other: Rank| Rank::from(other == 0);
        let one_moved =
            [(source, low(source)), (low(destination), destination), (source, destination)]
                .map(|(source, destination)| (source.max(destination) + 1, source, destination));
        let mut simpler = placements(most.min(FEW_RANKS), message.is_self())
            .chain(one_moved.into_iter().filter(|_| world.ranks > FEW_RANKS))
            .take_while(|&placement| placement != current);
        let place = |placement| move |sketch: &mut Sketch| *sketch = sketch.placed(placement);
        if !simpler.any(|placement| self.keep(place(placement))) {
            self.keep(place(current));
        }
    }

    fn lower_content(&mut self) {
        self.keep(|sketch| *sketch = sketch.plain());
        self.lower_sides(|side| side.ending, |side, ending| side.ending = ending, Ending::Waited);
        self.keep(|sketch| {
            sketch.sides.iter_mut().for_each(|side| side.memory = Memory::default())
        });
        for edit in MEMORY_EDITS {
            if !self.keep(|sketch| sketch.sides.iter_mut().for_each(|side| edit(&mut side.memory)))
            {
                (0..2)
                    .for_each(|side| _ = self.keep(|sketch| edit(&mut sketch.sides[side].memory)));
            }
        }
        self.lower_sides(|side| side.memory.lead, |side, lead| side.memory.lead = lead, 0);
        self.lower_sides(
            |s| s.memory.storage,
            |s, storage| s.memory.storage = storage,
            Default::default(),
        );
        for edit in MESSAGE_EDITS {
            self.keep(|sketch| edit(&mut sketch.message));
        }
        let own = self.sketch.message.dtype;
        let mut simpler = Dtype::ALL.iter().take_while(|&&dtype| dtype != own);
        simpler.any(|&dtype| self.keep(|sketch| sketch.message.retype(dtype)));
        if self.sketch.message.elements > 0 {
            self.lower_number(|sketch| &mut sketch.message.elements);
        }
    }

    /// Removes an oddity from both ends, or else has it at the receiver's alone, or the sender's.
    fn lower_sides<T: Copy + PartialEq>(
        &mut self,
        get: fn(&Side) -> T,
        set: fn(&mut Side, T),
        plain: T,
    ) {
        let Some(odd) = self.sketch.sides.iter().rev().map(get).find(|&value| value != plain)
        else {
            return;
        };
        [[plain, plain], [plain, odd], [odd, plain]].into_iter().any(|values| {
            self.keep(|sketch| {
                sketch.sides.iter_mut().zip(values).for_each(|(side, v)| set(side, v))
            })
        });
    }
}

/// Worlds and the two ranks of a message in them, the simplest first.
fn placements(most_ranks: u32, with_self: bool) -> impl Iterator<Item = (u32, Rank, Rank)> {
    let pairs = (2..=most_ranks).flat_map(|ranks| {
        let all = (0..ranks).flat_map(move |source| (0..ranks).map(move |to| (ranks, source, to)));
        // A smaller world has shown what the lower ranks do, so one pair stands for them.
        all.filter(move |&(_, a, b)| a != b && (a.max(b) == ranks - 1 || (a, b) == (0, 1)))
    });
    let selves = (1..=most_ranks).map(|ranks| (ranks, ranks - 1, ranks - 1));
    pairs.chain(selves.filter(move |_| with_self))
}
