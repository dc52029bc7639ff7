//! Shrinks a case by lowering the [`Spec`] of its subject, and building that anew.

use p2pfuzz_schedule::{Direction, Dtype, Rank};
use p2pfuzz_sim::fault::{Facts, Flag, Quantity};

use super::bisect::least;
use super::order::Size;
use super::shrinker::Shrinker;
use super::suspects::{
    cycles, first_failing, is_forced, plain, suspect_specs, with_partners, with_spec,
};
use crate::fuzz::candidate::Case;
use crate::fuzz::compare::Symptom;
use crate::fuzz::property::{Described, Properties, Property, Role};
use crate::fuzz::scenario::{Partner, Spec};

/// Up to this many ranks, every placement of the two ends is tried.
const FEW_RANKS: u32 = 4;

impl Shrinker<'_, '_, '_> {
    /// Replaces the best case with the simplest spec that fails, unless that is larger.
    pub(super) fn rebuild(&mut self) {
        let Case { candidate, failure, .. } = &self.best;
        let start = match self.best.spec {
            Some(_) => Some(self.best.clone()),
            None => {
                let specs = suspect_specs(self.scenario(), &candidate.facts, failure);
                first_failing(self.oracle, &specs, failure)
            }
        };
        let Some(case) = start else { return };
        let Some(spec) = case.spec.clone() else { return self.offer(case) };
        let mut specs = SpecShrinker { shrinker: self, spec, case, stray: None };
        loop {
            let before = specs.spec.clone();
            specs.follow_latest();
            specs.follow_reply();
            specs.complete();
            specs.lower_counts();
            specs.complete();
            specs.lower_placement();
            specs.lower_properties();
            specs.follow_lookalike();
            specs.lower_content();
            if specs.spec == before {
                break;
            }
        }
        let SpecShrinker { case, stray, .. } = specs;
        self.offer(case);
        if let Some(stray) = stray.filter(|it| size(it) < size(&self.best)) {
            self.best = stray;
        }
    }

    fn offer(&mut self, case: Case) {
        if size(&case) <= size(&self.best) {
            self.best = case;
        }
    }
}

fn size(case: &Case) -> Option<Size> {
    case.candidate.scenario.as_ref().map(Size::of)
}

struct SpecShrinker<'s, 'o, 'a, 'b> {
    shrinker: &'s mut Shrinker<'o, 'a, 'b>,
    /// The simplest that fails, and its case.
    spec: Spec,
    case: Case,
    /// The smallest case in which only another message than the subject was harmed.
    stray: Option<Case>,
}

impl SpecShrinker<'_, '_, '_, '_> {
    /// Whether the spec fails with `edit` made to it, which is then kept.
    fn keep(&mut self, edit: impl FnOnce(&mut Spec)) -> bool {
        let spec = self.spec.edited(edit);
        if spec == self.spec {
            return true;
        }
        let Some(candidate) = self.shrinker.oracle.admit(spec.build()) else { return false };
        let case = match candidate.key == self.case.candidate.key {
            true => Some(Case { spec: None, ..self.case.clone() }),
            false => self.shrinker.run(candidate),
        };
        match case.map(|case| with_spec(case, &spec)) {
            Some(case) if case.spec.is_some() => {
                self.spec = spec;
                self.case = case;
                true
            }
            Some(case) if self.stray.as_ref().is_none_or(|it| size(&case) < size(it)) => {
                self.stray = Some(case);
                false
            }
            _ => false,
        }
    }

    /// A stop blames no one message, so it may be a filler further down its channel that fails.
    fn follow_latest(&mut self) {
        let Case { candidate, failure, .. } = &self.case;
        let latest = candidate.described().into_iter().max_by_key(|it| it.facts.nth);
        let is_later =
            |latest: &Described| failure.symptom.is_stop() && latest.facts.nth > self.spec.nth;
        if let (Some(scenario), Some(latest)) = (&candidate.scenario, latest.filter(is_later)) {
            let alone = Spec::of(scenario, &latest).edited(Spec::isolate);
            self.keep(|spec| *spec = alone);
        }
    }

    /// Or it may be the reply, which has the work that is queued at the subject's ranks.
    fn follow_reply(&mut self) {
        let Case { candidate, failure, .. } = &self.case;
        let subject = self.spec.message;
        let is_reply = |it: &Described| {
            !subject.is_self()
                && (it.facts.dst, it.facts.src) == (subject.source, subject.destination)
        };
        let reply =
            candidate.described().into_iter().find(is_reply).filter(|_| failure.symptom.is_stop());
        if let (Some(scenario), Some(reply)) = (&candidate.scenario, reply) {
            let alone = Spec::of(scenario, &reply).edited(Spec::isolate);
            self.keep(|spec| *spec = alone);
        }
    }

    /// A mirror image has the subject's properties, and so has an earlier message from the same
    /// buffer. Where one of those can't be removed, it may be the message that is harmed.
    fn follow_lookalike(&mut self) {
        let Case { candidate, failure, .. } = &self.case;
        let (Some(scenario), Some(own)) = (&candidate.scenario, self.case.subject()) else {
            return;
        };
        let is_image = |it: &Facts| {
            self.spec.partner == Some(Partner::Mirror)
                && (it.src, it.dst) == (own.facts.dst, own.facts.src)
        };
        let is_predecessor = |it: &Facts| {
            self.spec.needs_predecessor()
                && (it.src, it.dst, it.nth + 1) == (own.facts.src, own.facts.dst, own.facts.nth)
        };
        let is_lookalike = |it: &&Described| {
            (is_image(&it.facts) || is_predecessor(&it.facts))
                && candidate.implicates(failure, &it.facts)
        };
        let described = candidate.described();
        let Some(other) = described.iter().rfind(is_lookalike) else { return };
        let mut variants = with_partners(&Spec::of(scenario, other), failure.symptom);
        variants.retain(|spec| matches!(spec.partner, None | Some(Partner::Twin)));
        variants.into_iter().any(|variant| self.keep(|spec| *spec = variant));
    }

    fn complete(&mut self) {
        if let Some(subject) = self.case.subject() {
            self.keep(|spec| spec.complete(&subject));
        }
    }

    /// Each count is lowered while the later ones are held. `nth` comes last, because fillers that
    /// follow the subject have a higher `nth` than it has, and could fail in its place.
    fn lower_counts(&mut self) {
        let order =
            Properties::from(Property::of(Flag::NotLast)) | Property::of(Flag::RecvFirst).into();

        if !self.keep(|spec| spec.partner = None) && self.spec.partner == Some(Partner::Twin) {
            // The twin may be the one that is harmed.
            self.keep(|spec| {
                spec.partner = None;
                spec.nth += 1;
            });
        }
        self.keep(Spec::isolate);
        let unordered = |spec: &mut Spec| {
            spec.partner = spec.partner.filter(|&partner| partner == Partner::Twin);
            spec.remove(order);
            // With a lower `nth`, fillers would follow it and leave it `not-last` all the same.
            spec.nth = spec.nth.max(spec.packed_nth());
        };
        let on_its_channel = |spec: &mut Spec| {
            unordered(spec);
            spec.chunks = spec.most_chunks();
            unordered(spec);
        };
        let off_its_channel = |spec: &mut Spec| {
            spec.chunks = spec.chunks.min(spec.nth);
            unordered(spec);
        };
        // Fillers from the other side are receives listed first, and a stop can't be told from
        // theirs. So a stop is first tried with the subject in that place.
        let as_recv_first = |spec: &mut Spec| {
            spec.ends[Direction::Recv as usize] |= order;
            spec.chunks = spec.most_chunks();
        };
        let may_mislead = self.case.failure.symptom.is_stop() && self.spec.batch_ops > 0;
        let mut is_unordered = self.keep(on_its_channel);
        if !is_unordered {
            let is_reply_needed =
                may_mislead && (self.spec.is_crossed() || self.keep(as_recv_first));
            is_unordered = !is_reply_needed && self.keep(off_its_channel);
        }
        self.keep(|spec| {
            spec.set(Quantity::BatchOps, 0);
            spec.partner = spec.partner.filter(|&partner| partner == Partner::Twin);
            spec.remove(order);
        });
        if !is_unordered && self.spec.batch_ops > 0 {
            // A follower on the subject's own channel is simpler than a reply.
            self.keep(|spec| {
                spec.partner = spec.partner.filter(|&partner| partner == Partner::Twin);
                spec.remove(order);
                spec.ends = spec.ends.map(|end| end | Property::of(Flag::NotLast).into());
            });
        }
        // With all fillers on its channel and before it, each counts toward all four numbers.
        self.keep(|spec| {
            spec.chunks = spec.most_chunks();
            spec.nth = spec.nth.max(spec.packed_nth());
        });
        self.keep(|spec| spec.nth = spec.packed_nth());
        self.keep(|spec| spec.in_flight = spec.batch_ops.max(1));
        if self.spec.batch_ops > 0 {
            let holds_flight = self.spec.in_flight > self.spec.batch_ops;
            let quantity = if holds_flight { Quantity::BatchOps } else { Quantity::InFlight };
            let avoids_defects = !self.shrinker.oracle.avoided.is_empty();
            least(self.spec.batch_ops, |ops| {
                // The fillers that keep `nth` up are batches of one, which a known defect may rule out.
                let without_earlier = |spec: &mut Spec| {
                    spec.set(quantity, ops);
                    spec.nth = spec.nth.min(spec.packed_nth());
                };
                self.keep(|spec| spec.set(quantity, ops))
                    || (avoids_defects && self.keep(without_earlier))
            });
            // The failure may need only that many ops in flight.
            self.keep(|spec| spec.set(Quantity::BatchOps, 1));
        }
        if self.spec.in_flight > self.spec.batch_ops {
            let least_ops = self.spec.batch_ops;
            least(self.spec.in_flight, |ops| self.keep(|spec| spec.in_flight = ops.max(least_ops)));
        }
        // Below the packed `nth` no message is saved.
        let packed = self.spec.packed_nth().min(self.spec.nth);
        if !self.keep(|spec| spec.nth = packed) {
            least(self.spec.nth, |nth| nth > packed && self.keep(|spec| spec.nth = nth));
        }
    }

    fn lower_placement(&mut self) {
        self.keep(Spec::leave_subgroup);
        let Spec { world, message, .. } = self.spec.clone();
        let (source, destination) = (message.source, message.destination);
        let current = (world.ranks, source, destination);
        let is_in_cycle = self.spec.is_crossed();
        let most =
            if message.is_self() { self.shrinker.oracle.limits.max_ranks } else { world.ranks };
        // In a large world, one end stays and the other goes as low as it can.
        let low = |other: Rank| Rank::from(other == 0);
        let one_moved =
            [(source, low(source)), (low(destination), destination), (source, destination)]
                .map(|(source, destination)| (source.max(destination) + 1, source, destination));
        let simpler = placements(most.min(FEW_RANKS), message.is_self())
            .chain(one_moved.into_iter().filter(|_| world.ranks > FEW_RANKS))
            .take_while(|&placement| placement != current);
        for (ranks, source, destination) in simpler.chain([current]) {
            let placed = self.spec.edited(|spec| spec.place(ranks, source, destination));

            let mut variants = vec![placed.clone()];
            if message.is_self() && source != destination && placed.batch_ops > 0 {
                // A send to self has had another op behind it all along.
                let not_last = Properties::from(Property::of(Flag::NotLast));
                variants
                    .push(placed.edited(|spec| spec.ends = spec.ends.map(|end| end | not_last)));
            }
            // Between other ranks, a hang may need another cycle.
            if self.case.failure.symptom == Symptom::Hang
                && placed.batch_ops > 0
                && source != destination
            {
                variants.extend(
                    cycles(&placed).into_iter().filter(|_| is_in_cycle || message.is_self()),
                );
                variants.sort_by_key(|spec| spec.partner == Some(Partner::Mirror));
            }
            if variants.into_iter().any(|variant| self.keep(|spec| *spec = variant)) {
                break;
            }
        }
    }

    fn lower_properties(&mut self) {
        self.keep(|spec| *spec = plain(spec));
        let defaults = Properties::with_role(Role::Default);
        self.keep(|spec| spec.ends = spec.ends.map(|end| end | defaults));
        let removable = Properties::select(|it| it.is_removable() && is_forced(it));
        self.keep(|spec| spec.remove(removable));
        for property in (removable & (self.spec.ends[0] | self.spec.ends[1])).iter() {
            if self.keep(|spec| spec.remove(property.into())) {
                continue;
            }
            // So that one defect has one text, the receiver has it if either end will do.
            for &end in property.ends.iter().rev() {
                let only_there = |spec: &mut Spec| {
                    spec.remove(property.into());
                    spec.ends[end as usize] |= property.into();
                };
                if self.keep(only_there) {
                    break;
                }
            }
        }
    }

    fn lower_content(&mut self) {
        self.keep(|spec| spec.message.elements = spec.message.elements.max(1));
        let own = self.spec.message.dtype;
        for &dtype in Dtype::BASIC.iter().take_while(|&&dtype| dtype != own) {
            if self.keep(|spec| spec.message.retype(dtype)) {
                break;
            }
        }
        if self.spec.message.elements > 0 {
            let elements = self.spec.message.elements;
            least(elements, |lower| self.keep(|spec| spec.message.elements = lower));
        }
    }
}

/// Worlds and the two ranks of a message in them, the simplest first.
fn placements(most_ranks: u32, with_self: bool) -> impl Iterator<Item = (u32, Rank, Rank)> {
    let pairs = (2..=most_ranks).flat_map(|ranks| {
        let all = (0..ranks).flat_map(move |source| (0..ranks).map(move |to| (ranks, source, to)));
        // The pairs of lower ranks were tried in a smaller world, so 0 to 1 stands for them here.
        all.filter(move |&(_, a, b)| a != b && (a.max(b) == ranks - 1 || (a, b) == (0, 1)))
    });
    let selves = (1..=most_ranks).map(|ranks| (ranks, ranks - 1, ranks - 1));
    pairs.chain(selves.filter(move |_| with_self))
}
