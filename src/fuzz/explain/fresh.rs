//! The check on an explanation: a schedule that is built from the needs alone has to fail too.

use p2pfuzz_sim::fault::{Comparison, Condition, Flag, Quantity};

use super::{Experiments, Outcome, conditions_of};
use crate::fuzz::property::{Layout, Properties, Property, Role, Scope};
use crate::fuzz::scenario::Spec;

impl Experiments<'_, '_, '_> {
    /// Whether it fails; nothing if that couldn't be told.
    pub(super) fn try_fresh_schedule(&mut self) -> Option<bool> {
        let spec = self.spec_of_needs();
        let candidate = self.oracle.admit(spec.build())?;
        // A hang's partner lists a send behind the receive, so whether it takes a send stays open. A
        // receive there may hold the batch back as well, so that message is at risk too.
        for claim in self.untested.iter_mut().filter(|_| spec.is_crossed()) {
            claim.conditions.retain(|it| *it != Condition::Flag(Flag::RecvFirst));
        }
        // What the needs imply, such as the batch of a send to self, is no open question.
        if let Some(facts) = candidate.facts.iter().find(|facts| spec.is_subject(facts)) {
            let is_implied = |condition: &Condition| match *condition {
                Condition::Flag(flag) => {
                    Property::of(flag).role != Role::Default && facts.has(flag)
                }
                Condition::Compare(_, Comparison::AtLeast, _) => condition.holds(facts),
                _ => false,
            };
            self.untested
                .retain(|it| it.conditions.is_empty() || !it.conditions.iter().all(is_implied));
        }
        match self.run(candidate, 1.0) {
            Outcome::Fails(_) => Some(true),
            Outcome::Passes(..) => Some(false),
            Outcome::Unclear | Outcome::Confounded => None,
        }
    }

    /// The plainest message, with the subject's value for each thing that is needed. It also keeps
    /// what shifts the timing, without which a race might not show.
    fn spec_of_needs(&self) -> Spec {
        let own = Spec::of(self.scenario, &self.subject);
        let needed = self.needed_properties;
        let kept = needed | Properties::with_role(Role::Timing);
        let mut spec = Spec::plain();
        spec.ends = [0, 1].map(|end| spec.ends[end] | (own.ends[end] & kept));
        spec.partner = self.case.spec.as_ref().and_then(|spec| spec.partner);
        let conditions = conditions_of(&self.needs).0;

        let is_about_route = |property: Property| {
            property.scope == Scope::Layout
                && property.layout.intersects(Layout::SUBGROUP | Layout::TO_SELF)
        };
        let names_ranks = (conditions.iter())
            .any(|it| matches!(it, Condition::Compare(Quantity::Src | Quantity::Dst, ..)));
        if names_ranks || needed.iter().any(is_about_route) || self.oracle.limits.max_ranks == 1 {
            spec.world = own.world;
            spec.message.source = own.message.source;
            spec.message.destination = own.message.destination;
            spec.message.group = own.message.group;
        }
        if needed.contains(Property::of(Flag::Batched)) || spec.message.is_self() {
            spec.batch_ops = 1;
        }
        // These two properties exist only for some dtypes and sizes.
        if needed.contains(Property::of(Flag::Specials)) {
            spec.message.dtype = own.message.dtype;
        }
        if needed.contains(Property::of(Flag::Strided)) {
            spec.message.elements = own.message.elements;
        }
        for condition in conditions {
            match condition {
                Condition::Dtype(dtype) => spec.message.dtype = dtype,
                Condition::Compare(Quantity::Bytes, Comparison::Greater | Comparison::Equal, _) => {
                    spec.message.dtype = own.message.dtype;
                    spec.message.elements = own.message.elements;
                }
                Condition::Compare(Quantity::Nth, Comparison::AtLeast, nth) => spec.nth = nth,
                Condition::Compare(Quantity::InFlight, Comparison::AtLeast, ops) => {
                    spec.in_flight = ops
                }
                Condition::Compare(Quantity::Chunks, Comparison::AtLeast, chunks) => {
                    spec.chunks = chunks
                }
                Condition::Compare(Quantity::BatchOps, Comparison::AtLeast, ops) => {
                    spec.batch_ops = ops
                }
                _ => {}
            }
        }
        spec
    }
}
