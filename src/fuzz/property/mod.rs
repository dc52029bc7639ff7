//! What can be true of one end of a message, such as `batched` or `misaligned`.
//!
//! One row of [`table`] says how to detect, force, remove and name a property. The generator,
//! coverage, the shrinker, the experiments and steering all work from the rows.

mod set;
mod table;

use p2pfuzz_schedule::Direction;
use p2pfuzz_sim::fault::{Facts, Flag};

pub(crate) use set::{Properties, Property, set_bits};

use crate::fuzz::generate::Space;
use crate::fuzz::scenario::{DIRECTIONS, End, Message, Scenario};

pub(crate) struct Row {
    /// In a campaign's coverage.
    pub name: &'static str,
    /// After "it needs". Empty if it is never called a need.
    pub need: &'static str,
    /// After "it passes with": what `remove` does.
    pub workaround: &'static str,
    detect: Detect,
    /// Gives an end the property. For [`Scope::Layout`], the layout does that.
    pub force: Edit,
    pub remove: Edit,
    /// The ends that can have it.
    pub ends: &'static [Direction],
    /// What an end that has it has too.
    pub implies: &'static [Flag],
    pub scope: Scope,
    /// What the generator turns on when it aims for the property.
    pub layout: Layout,
    pub frequency: Frequency,
    pub role: Role,
    /// Whether the schedules of a space may have it.
    pub allowed: fn(&Space) -> bool,
}

enum Detect {
    /// The fault language has a word for it, so it can be injected and stored as a condition.
    Flag(Flag),
    Test(fn(&Message, &End) -> bool),
}

/// A change to a scenario. The number picks among equivalent values; 0 is the simplest.
#[derive(Clone, Copy)]
pub(crate) enum Edit {
    None,
    End(fn(&mut End, u8)),
    Message(fn(&mut Message, u8)),
    /// It is made to every message of a batch.
    Batch(fn(&mut Message)),
    /// It can't be made to one message alone.
    Whole(fn(&mut Scenario)),
}

/// For what the generator draws a property.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    Message,
    End,
    Post,
    /// For one end in each phase.
    Phase,
    /// It isn't drawn: it follows from how messages are laid out.
    Layout,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Frequency {
    Common,
    /// It hides other defects, by ordering the ranks or by failing first.
    Rare,
    /// It takes milliseconds on a real backend, or needs something that does.
    Slow,
}

/// What the shrinker does with a property.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// It is removed unless the failure needs it.
    Ordinary,
    /// The same. It uses a buffer at the earliest moment, which shows an op that is done too early.
    EarlyUse,
    /// The simplest message has it.
    Default,
    /// It only shifts timing, and is kept where it makes the failure more frequent.
    Timing,
}

bitflags::bitflags! {
    /// The generator's choices of which messages there are and how they are posted.
    #[derive(Clone, Copy, Debug, Default)]
    pub(crate) struct Layout: u32 {
        const BATCHED = 1 << 0;
        const SHUFFLED = 1 << 1;
        /// One end posts a batch's ops singly.
        const MIXED_POSTING = 1 << 2;
        const SUBGROUP = 1 << 3;
        const TO_SELF = 1 << 4;
        const SAME_CHANNEL = 1 << 5;
        const SAME_SIZE = 1 << 6;
        const EMPTY = 1 << 7;
        const DEFERRED_WAIT = 1 << 8;
        const NEVER_WAITED = 1 << 9;
        const COLLECTIVE = 1 << 10;
        const BARRIER = 1 << 11;
        const SYNC = 1 << 12;
        const ALLOCATE_LATE = 1 << 13;
        const WAITED_LAST = 1 << 14;
    }
}

impl Row {
    pub fn flag(&self) -> Option<Flag> {
        match self.detect {
            Detect::Flag(flag) => Some(flag),
            Detect::Test(_) => None,
        }
    }

    /// Whether shrinking takes it away. Timing is tuned by the failure's rate instead, and the
    /// simplest message has the defaults.
    pub fn is_removable(&self) -> bool {
        matches!(self.role, Role::Ordinary | Role::EarlyUse)
    }

    /// Gives it to those of these `ends` that can have it.
    pub fn force_at(&self, message: &mut Message, ends: &[Direction]) {
        let possible = ends.iter().filter(|end| self.ends.contains(end));
        possible.for_each(|&end| self.force.apply(message, end, 0));
    }

    pub fn remove_at(&self, message: &mut Message, ends: &[Direction]) {
        let possible = ends.iter().filter(|end| self.ends.contains(end));
        possible.for_each(|&end| self.remove.apply(message, end, 0));
    }

    /// Whether one end can be given it, or lose it, while the other stays as it is.
    pub fn can_differ_by_end(&self) -> bool {
        matches!(self.remove, Edit::End(_))
    }

    /// Whether some messages can lose it, and leave those of other batches as they are.
    pub fn has_local_removal(&self) -> bool {
        !matches!(self.remove, Edit::None | Edit::Whole(_))
    }

    pub fn remove_from_message(&self, message: &mut Message) {
        match self.remove {
            Edit::Batch(edit) => edit(message),
            _ => self.remove_at(message, self.ends),
        }
    }

    pub fn remove_from(&self, scenario: &mut Scenario) {
        match self.remove {
            Edit::Whole(edit) => edit(scenario),
            _ => scenario.messages_mut().for_each(|it| self.remove_from_message(it)),
        }
    }
}

impl Edit {
    /// Makes it, if it is an edit of an end or of a message.
    #[inline]
    pub fn apply(self, message: &mut Message, end: Direction, variety: u8) {
        match self {
            Self::End(edit) => edit(&mut message[end], variety),
            Self::Message(edit) => edit(message, variety),
            _ => {}
        }
    }
}

/// One copy of a scenario's message, with all that is true of it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Described {
    pub message: Message,
    pub line: usize,
    /// Among the scenario's ops.
    pub place: u64,
    pub facts: Facts,
    /// The properties of its send, then of its receive.
    pub ends: [Properties; 2],
}

impl Described {
    pub fn properties(&self) -> Properties {
        self.ends[0] | self.ends[1]
    }

    /// Orders messages by how much sets them apart from a plain one, wherever they stand.
    pub fn details(&self) -> impl Ord + use<> {
        let is_own = |it: &Property| it.scope != Scope::Layout && !it.need.is_empty();
        let Facts { bytes, dtype, .. } = self.facts;
        (bytes != 1, bytes, dtype, self.properties().each().filter(is_own).count())
    }
}

/// The scenario's messages. `facts` are all those of its plan, which come in the order of the sends.
pub(crate) fn describe(scenario: &Scenario, facts: &[Facts]) -> impl Iterator<Item = Described> {
    let of_messages = facts.iter().filter(|facts| facts.collective.is_none());
    scenario.sends().zip(of_messages).map(|((message, line, place), &facts)| {
        let ends = DIRECTIONS.map(|end| properties_at(end, &facts, &message));
        Described { message, line, place, facts, ends }
    })
}

fn properties_at(end: Direction, facts: &Facts, message: &Message) -> Properties {
    Properties::select(|row| {
        let holds = match row.detect {
            Detect::Flag(flag) => facts.flags_at(end).has(flag),
            Detect::Test(test) => test(message, &message[end]),
        };
        holds && row.ends.contains(&end)
    })
}

#[cfg(test)]
mod tests {
    use p2pfuzz_schedule::{Dtype, GroupId, Plan, World};
    use p2pfuzz_sim::Profile;

    use super::*;

    fn last_has(property: Property, scenario: &Scenario) -> bool {
        let facts = Facts::of(&Plan::lower(&scenario.to_schedule()).unwrap(), Profile::ONECCL);
        describe(scenario, &facts).last().unwrap().properties().has(property)
    }

    #[test]
    fn each_flag_has_one_row() {
        for &flag in Flag::ALL {
            assert_eq!(Property::all().filter(|it| it.flag() == Some(flag)).count(), 1, "{flag:?}");
        }
    }

    #[test]
    fn a_forced_property_is_detected_and_a_removed_one_is_not() {
        for property in Property::all().filter(|it| !matches!(it.force, Edit::None)) {
            let plain = Message::new(0, 1, GroupId::WORLD);
            let earlier = Message { dtype: Dtype::F32, elements: 4, ..plain };
            let mut forced = earlier;
            property.force_at(&mut forced, property.ends);
            let world = World { ranks: 2, groups: Vec::new() };
            let with = Scenario::new(world, [earlier.times(1), forced.times(1)]);
            let without = with.edited(|it| property.remove_from(it));
            assert!(
                last_has(property, &with) && !last_has(property, &without),
                "{}",
                property.name
            );
        }
    }
}
