//! The variations on a minimal case that are run. Each aims to change one thing about its subject.
//! What it really changes is measured, so one that misses its aim can't lead to a false need.

use std::time::Duration;

use p2pfuzz_schedule::{Dtype, Rank};
use p2pfuzz_sim::fault::{Flag, Quantity};

use super::evidence::{Common, Pass};
use crate::fuzz::candidate::{Candidate, Case};
use crate::fuzz::compare::Failure;
use crate::fuzz::oracle::{Answer, Oracle};
use crate::fuzz::property::{Described, Property, Role};
use crate::fuzz::scenario::{DIRECTIONS, Line, Message, Scenario, Wait};
use crate::fuzz::shrink::bisect::{least, without_spare_factors};

/// Few failures have an upper bound, so the search for one ends where a run would cost more than
/// this. Its values grow by `GROWTH` each time.
pub(super) const PROBE_TIME: Duration = Duration::from_millis(500);
pub(super) const GROWTH: u64 = 16;
/// A failure that costs no more than this gets every experiment.
const CHEAP_TIME: Duration = Duration::from_millis(200);
/// The most messages that a probe adds. Where a failure costs a launch, it is the only probe.
const LONGEST_PROBE: u64 = 512;
/// Every pair of this many ranks is tried.
const MOST_RANKS: u32 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Fails,
    Passes,
    Unclear,
}

/// Which sizes fail, where not all do from the least one on.
#[derive(Clone, Copy)]
pub(super) enum Sizes {
    MultiplesOf(u64),
    Irregular,
}

pub(super) struct Experiments<'e, 'a, 'b> {
    pub oracle: &'e mut Oracle<'a, 'b>,
    pub case: &'e Case,
    pub scenario: &'e Scenario,
    /// The message that the claims are about.
    pub subject: Described,
    /// What a failure of the minimal case costs, with any launch.
    pub cost: Duration,
    pub common: Common,
    pub passes: Vec<Pass>,
    pub sizes: Option<Sizes>,
    /// Whether some dtype failed in another way, or couldn't be told.
    pub has_unclear_dtype: bool,
}

impl Experiments<'_, '_, '_> {
    pub fn is_flaky(&self) -> bool {
        self.oracle.is_flaky(self.case)
    }

    /// What shrinking couldn't remove comes first: those experiments pass, and cost no launch.
    pub fn run_all(&mut self) {
        let (defaults, others): (Vec<_>, Vec<_>) =
            self.common.properties().each().partition(|it| it.role == Role::Default);
        others.iter().for_each(|&property| self.remove(property));
        let elements = self.message().elements;
        if elements != 1 {
            self.run(self.resized(elements.abs_diff(1)));
        }
        self.lower_counts();
        self.change_all_defaults(&defaults);
        defaults.iter().for_each(|&property| self.remove(property));
        if !self.is_flaky() {
            self.raise_size();
            self.raise_counts();
        }
        self.change_dtype();
        self.change_ranks();
        self.common.properties().each().for_each(|property| self.move_to_one_end(property));
    }

    /// Runs `scenario`, unless one of its messages is like those that have failed.
    pub fn run(&mut self, scenario: Scenario) -> Outcome {
        let Some(candidate) = self.oracle.admit(scenario) else { return Outcome::Unclear };
        match candidate.described().iter().any(|message| self.common.includes(message)) {
            true => Outcome::Fails,
            false => self.run_candidate(candidate),
        }
    }

    fn run_anyway(&mut self, scenario: Scenario) -> Outcome {
        self.oracle.admit(scenario).map_or(Outcome::Unclear, |it| self.run_candidate(it))
    }

    fn run_candidate(&mut self, candidate: Candidate) -> Outcome {
        match self.oracle.ask(&candidate) {
            Answer::Fails(failure) => {
                self.note_failure(&candidate, &failure);
                Outcome::Fails
            }
            Answer::Passes(_) => {
                let messages = candidate.described();
                self.passes
                    .retain(|pass| pass.candidate.key != candidate.key || pass.removal.is_some());
                self.passes.push(Pass { candidate, messages, proof: None, removal: None });
                Outcome::Passes
            }
            _ => Outcome::Unclear,
        }
    }

    /// Of the messages that may be at fault, the one most like the earlier ones is taken to be.
    pub fn note_failure(&mut self, candidate: &Candidate, failure: &Failure) {
        let messages = candidate.described();
        let blamed = messages.iter().filter(|it| candidate.implicates(failure, &it.facts));
        if let Some(message) = blamed.min_by_key(|it| self.common.distance(it)) {
            self.common.add(message);
        }
    }

    fn edit(&mut self, edit: impl FnOnce(&mut Scenario)) -> Outcome {
        self.run(self.scenario.edited(edit))
    }

    /// The subject as it was asked for, without any workaround.
    fn message(&self) -> Message {
        let (mut scenario, place) = (self.scenario.clone(), self.subject.place);
        let line = scenario.lines_of(place..place + 1).start;
        *scenario.lines[line].message().expect("the subject is a message")
    }

    fn is_cheap(&self) -> bool {
        self.cost <= CHEAP_TIME
    }

    fn remove(&mut self, property: Property) {
        if property.flag() == Some(Flag::Misaligned) {
            // Sent from where an earlier message was, it couldn't be told from a stale copy of that.
            self.edit(|scenario| {
                scenario.ends_mut().for_each(|end| end.lead = end.lead.next_multiple_of(16));
            });
        }
        if self.edit(|scenario| property.remove_from(scenario)) == Outcome::Passes {
            self.passes.last_mut().expect("it has just passed").removal = Some(property);
        }
        if property.flag() == Some(Flag::NotLast) {
            let place = self.subject.place;
            self.edit(|scenario| {
                let own = scenario.lines_of(place..place + 1).start;
                let batch = scenario.lines[own..].chunk_by_mut(Line::same_batch).next();
                batch.expect("it has the subject").rotate_left(1);
            });
        }
        if property.flag() == Some(Flag::Single) {
            // Batches of one may have passed only because a library runs them one after another.
            self.edit(|scenario| {
                let copies = if scenario.ops() == 1 { 2 } else { 1 };
                scenario.lines.iter_mut().for_each(|line| line.count *= copies);
                scenario.messages_mut().for_each(|it| *it = it.apart(Wait::Now).in_new_batch());
            });
        }
    }

    fn move_to_one_end(&mut self, property: Property) {
        let (place, source) = (self.subject.place, self.subject.facts.src);
        for end in DIRECTIONS {
            if property.flag() == Some(Flag::NotLast) {
                // What follows the subject goes the other way, so each rank can list it as it likes.
                self.edit(|scenario| {
                    scenario.edit_messages(place + 1..scenario.ops(), |it| {
                        if it.source == source {
                            *it = it.reversed();
                        }
                        (it[end].priority, it[end.opposite()].priority) = (1, 0);
                    });
                });
            } else if property.can_differ_by_end() && property.ends.len() == 2 {
                self.edit(|scenario| {
                    scenario.messages_mut().for_each(|it| property.remove_at(it, &[end]));
                    scenario.edit_messages(place..place + 1, |it| {
                        property.force_at(it, &[end.opposite()]);
                    });
                });
            }
        }
    }

    /// Each of these edits, made to some of the other messages, lowers some counts and keeps the rest.
    fn lower_counts(&mut self) {
        let edits: [fn(&mut Line); 4] = [
            // Off the channel: fewer before it, and fewer of its own in the batch.
            |line| match line.message_mut() {
                Some(message) if message.is_self() => {
                    message.destination = Rank::from(message.source == 0);
                    line.count *= 2;
                }
                other => other.into_iter().for_each(|it| *it = it.reversed()),
            },
            // Out of the batch, but still in flight.
            |line| line.message_mut().into_iter().for_each(|it| *it = it.apart(Wait::Later)),
            // Out of flight, but still on the channel.
            |line| line.message_mut().into_iter().for_each(|it| *it = it.apart(Wait::Now)),
            |line| line.count = 0,
        ];
        let (scenario, place, ops) = (self.scenario, self.subject.place, self.scenario.ops());
        let max_ranks = self.oracle.limits.max_ranks;
        let earlier = self.message().plain().without_timing().apart(Wait::Now);
        // The first edit is also made with new messages in front, which keep the subject's place.
        for (edit, keeps_place) in [(edits[0], true)].into_iter().chain(edits.map(|it| (it, false)))
        {
            if keeps_place && self.subject.facts.chunks < 2 {
                continue;
            }
            let edited = |others: u64| {
                let before = others.min(place);
                scenario.edited(|scenario| {
                    for ops in [ops - (others - before)..ops, 0..before] {
                        let lines = scenario.lines_of(ops);
                        scenario.lines[lines].iter_mut().for_each(edit);
                    }
                    scenario.lines.insert(0, earlier.times(if keeps_place { before } else { 0 }));
                    scenario.world.ranks = scenario.world.ranks.max(2.min(max_ranks));
                })
            };
            if ops > 1 && self.run(edited(1)) == Outcome::Fails {
                // With most of them reversed, one of those may fail in the subject's place.
                let all = [ops / 2, ops - 1].into_iter();
                if let Some(most) = { all }.find(|&it| self.run(edited(it)) == Outcome::Passes) {
                    least(most, |others| self.run(edited(others)) == Outcome::Passes);
                }
            }
        }
    }

    /// Resizes the messages that are as large as the subject, since a defect may need them equal.
    fn resized(&self, elements: u64) -> Scenario {
        let own = self.message();
        self.scenario.edited(|scenario| {
            for message in scenario.messages_mut() {
                if message.elements == own.elements {
                    message.elements = elements;
                } else if message.bytes() == own.bytes() {
                    message.elements = (elements * own.dtype.size()).div_ceil(message.dtype.size());
                }
            }
        })
    }

    /// Even the simplest message has a size, a dtype and two ranks. A failure rarely needs those, and
    /// each experiment that fails may cost a launch. So they are first changed all at once.
    fn change_all_defaults(&mut self, defaults: &[Property]) {
        if self.is_flaky() {
            return;
        }
        let Message { source, destination, elements, dtype, .. } = self.message();
        let copies = (GROWTH * 2 / self.scenario.ops()).max(1);
        let mut scenario = self.resized(self.larger(elements, self.scenario.ops() * copies));
        for line in &mut scenario.lines {
            line.count *= copies;
            if dtype == Dtype::U8 && line.message().is_some() {
                line.retype(Dtype::F32);
            }
            let Some(message) = line.message_mut() else { continue };
            if self.scenario.ops() == 1 {
                *message = message.apart(Wait::Now).in_new_batch();
            }
        }
        defaults.iter().for_each(|property| property.remove_from(&mut scenario));
        if source == 0 && destination == 1 {
            move_between(&mut scenario, (0, 1), (1, 0));
        }
        self.run(scenario.edited(|_| {}));
    }

    /// `elements` times a power of two, so that `ops` such messages take a few milliseconds.
    fn larger(&self, elements: u64, ops: u64) -> u64 {
        let room = (8 << 20) / ops / self.subject.facts.bytes.max(1);
        elements << room.max(1).ilog2()
    }

    /// Looks for an upper bound on a number, which is `own` in the minimal case.
    fn raise(&mut self, own: u64, first: u64, most: u64, build: impl Fn(&Self, u64) -> Scenario) {
        let run = |this: &mut Self, value| this.run(build(this, value));
        let (mut failing, mut value, passes) = (own, first, self.passes.len());
        // A probe may need no run, and must not then be given the cost of another number's last.
        self.oracle.failure_cost = self.cost;
        loop {
            let outcome = run(self, value);
            let is_next_affordable = self.oracle.failure_cost * GROWTH as u32 <= PROBE_TIME;
            match outcome {
                Outcome::Passes => break,
                Outcome::Fails if value < most && is_next_affordable => {}
                _ => return,
            }
            (failing, value) = (value, value.saturating_mul(GROWTH).min(most));
        }
        // The probes may have left the ranks in a state that spares everything.
        if !self.oracle.needs_fresh_ranks
            && self.is_cheap()
            && self.oracle.sample(&self.case.candidate).failures == 0
        {
            (self.oracle.needs_fresh_ranks, self.oracle.has_varied) = (true, false);
            self.passes.truncate(passes);
            return self.raise(own, first, most, build);
        }
        let edge =
            failing + least(value - failing, |more| run(self, failing + more) == Outcome::Passes);
        // It is a bound only if nothing beyond it fails.
        for beyond in [edge + 1, edge + 2, 2 * (edge - 1), 2 * edge - 1, 3 * (edge - 1)] {
            if beyond > edge && run(self, beyond) == Outcome::Fails {
                return;
            }
        }
    }

    fn raise_size(&mut self) {
        let (own, width) = (self.message().elements, self.subject.facts.dtype.size());
        if own == 0 {
            return;
        }
        let most = self.oracle.limits.bounds.bytes / width;
        let first = self.larger(own, GROWTH * 2 * self.scenario.ops()).max(2 * own);
        self.raise(own, first, most, Self::resized);
        // What looks like an upper bound on the bytes may be one on the elements.
        let largest = self.common.range(Quantity::Bytes).1;
        let mut passed = self.passes.iter().flat_map(|pass| &pass.messages);
        let is_bounded = passed.any(|it| it.facts.bytes > largest);
        let mut wider = self.resized(largest / width);
        wider.messages_mut().for_each(|it| it.dtype = Dtype::I64);
        let counts_elements =
            is_bounded && width < Dtype::I64.size() && self.run_anyway(wider) == Outcome::Fails;
        if counts_elements {
            return self.sizes = Some(Sizes::Irregular);
        }
        let has_gap = own > 1
            && self.run_anyway(self.resized(own + 1)) == Outcome::Passes
            && self
                .passes
                .last()
                .is_some_and(|it| it.messages.iter().any(|it| self.common.includes(it)));
        if has_gap {
            let mut fails = |elements| self.run_anyway(self.resized(elements)) == Outcome::Fails;
            let step = without_spare_factors(own, |step| fails(own + step));
            let is_regular = step > 1
                && (1..=3).all(|steps| fails(own + steps * step) && !fails(own + steps * step + 1));
            self.sizes =
                Some(if is_regular { Sizes::MultiplesOf(step * width) } else { Sizes::Irregular });
        }
    }

    /// Adds copies of the subject: in its batch going either way, in flight, and on its channel. A
    /// failure that costs a launch gets one long probe, which as a rule answers for the rest.
    fn raise_counts(&mut self) {
        let (own, place) = (self.message(), self.subject.place);
        let batch = own.batch.or(Message::NEW_BATCH);
        let is_single = self.common.properties().has(Property::of(Flag::Single));
        let joined = Message { batch, ..own.plain().batched(true) };
        let others = [
            (joined, Quantity::Chunks),
            (joined.reversed(), Quantity::BatchOps),
            (own.plain().apart(Wait::Later), Quantity::InFlight),
            (own.plain().apart(Wait::Now).batched(false), Quantity::Nth),
        ];
        let most = self.oracle.limits.bounds.messages.min(LONGEST_PROBE);
        let first = if self.is_cheap() || self.case.is_cycle() { GROWTH } else { most };
        for (other, quantity) in others {
            let is_open = self.common.range(quantity).1 < first && quantity != Quantity::Nth;
            if !(self.is_cheap() || is_open) || (is_single && other.batch.is_some()) {
                continue;
            }
            self.raise(0, first, most, |this, count| {
                this.scenario.edited(|scenario| {
                    let at = scenario.lines_of(place..place + 1).start;
                    let subject = scenario.lines[at].message_mut().expect("it is a message");
                    match quantity {
                        Quantity::Nth => return scenario.lines.insert(0, other.times(count)),
                        Quantity::InFlight => {
                            *subject = subject.with_ends(|end| end.wait = Wait::Later)
                        }
                        _ => *subject = Message { batch, ..subject.batched(true) },
                    }
                    let end = if other.batch.is_some() { at + 1 } else { scenario.lines.len() };
                    scenario.lines.insert(end, other.times(count));
                })
            });
        }
    }

    fn change_dtype(&mut self) {
        for &dtype in Dtype::BASIC {
            let retype = |it: &mut Message| {
                (it.elements, it.dtype) = (it.bytes().div_ceil(dtype.size()), dtype)
            };
            if self.common.dtype.is_some_and(|own| own != dtype) {
                let place = self.subject.place;
                // The failure may need the messages' dtypes to be the same, or to differ.
                let outcomes = [0..self.scenario.ops(), place..place + 1]
                    .map(|ops| self.edit(|scenario| scenario.edit_messages(ops, retype)));
                self.has_unclear_dtype |= outcomes.contains(&Outcome::Unclear);
            }
        }
    }

    /// Each other world takes a launch, so more ranks are tried only if there is a sign that ranks
    /// matter, or if it costs little.
    fn change_ranks(&mut self) {
        let own = (self.subject.facts.src, self.subject.facts.dst);
        let Some([senders, _]) = &self.common.ranks else { return };
        let mut ranks = self.scenario.world.ranks.max(2).min(self.oracle.limits.max_ranks);
        let mut may_matter = own.0 > 0 || own.1 > 1;
        if senders.len() == 1 && !may_matter {
            let other = if own.0 == own.1 { (ranks - 1, ranks - 1) } else { (own.1, own.0) };
            may_matter = self.edit(|it| move_between(it, own, other)) == Outcome::Passes;
        }
        if may_matter || self.is_cheap() {
            ranks = self.oracle.limits.max_ranks.min(MOST_RANKS);
        }
        let mut tried: Vec<_> = (0..ranks).chain([own.0, own.1]).collect();
        tried.sort_unstable();
        tried.dedup();
        let world = tried[tried.len() - 1] + 1;
        for pair in tried.iter().flat_map(|&source| tried.iter().map(move |&to| (source, to))) {
            if (pair.0 == pair.1) == (own.0 == own.1) {
                self.edit(|scenario| {
                    scenario.world.ranks = scenario.world.ranks.max(world);
                    move_between(scenario, own, pair);
                });
            }
        }
    }
}

/// Moves the two ranks of `own` to those of `other`, and the rest to the places that are left.
fn move_between(scenario: &mut Scenario, own: (Rank, Rank), other: (Rank, Rank)) {
    let ranks = scenario.world.ranks.max(other.0.max(other.1) + 1);
    let mut free = (0..ranks).filter(|&rank| rank != other.0 && rank != other.1);
    let place = |rank| match rank {
        _ if rank == own.0 => Some(other.0),
        _ if rank == own.1 => Some(other.1),
        _ => free.next(),
    };
    let places: Vec<_> = (0..scenario.world.ranks).map(place).collect();
    scenario.move_ranks(ranks, |rank| places[rank as usize]);
}
