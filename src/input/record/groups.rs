//! The groups that the ranks made: which are the same, what they are called, and whether the ranks
//! agree on them.

use p2pfuzz_schedule::{Group, GroupId, Name, OriginId, Origins, ProfileName, Rank, Schedule};
use rustc_hash::FxHashMap;

use super::notes::Notes;
use crate::words;

/// A group, as one rank knows it.
pub(super) struct Declared {
    /// Torch's name, by which its members find each other.
    pub name: String,
    pub members: Vec<Rank>,
    /// The program's `group_desc`, or empty.
    pub description: String,
    pub on_gloo: bool,
}

/// A call of `new_group` that every rank must make alike.
pub(super) struct NewGroup {
    pub members: Vec<Rank>,
    pub origin: Option<OriginId>,
}

/// Gives each group one id for all ranks.
#[derive(Default)]
pub(super) struct Groups {
    declared: Vec<Declared>,
    ids: FxHashMap<(String, Vec<Rank>), GroupId>,
}

impl Declared {
    pub fn new(name: String, members: Vec<Rank>) -> Self {
        Self { name, members, description: String::new(), on_gloo: false }
    }

    fn description(&self) -> Option<&str> {
        let says_nothing = matches!(&*self.description, "" | "undefined" | "world");
        (!says_nothing).then_some(&self.description)
    }
}

impl Groups {
    pub fn id(&mut self, group: Declared) -> GroupId {
        let key = (group.name.clone(), group.members.clone());
        *self.ids.entry(key).or_insert_with(|| {
            self.declared.push(group);
            GroupId::declared(self.declared.len() - 1)
        })
    }

    /// A group is named by its description, and a number too if an earlier group has that name.
    pub fn declare_in(self, schedule: &mut Schedule) {
        let mut uses = FxHashMap::<String, u32>::default();
        for (index, group) in self.declared.into_iter().enumerate() {
            let id = GroupId::declared(index);
            let name = match group.description() {
                Some(description) => schedule.names.intern(&unused(description, &mut uses)),
                None => Name::numbered(id.0),
            };
            let profile = group.on_gloo.then_some(ProfileName::Gloo);
            schedule.groups.push(Group { name, members: group.members, profile });
        }
    }
}

fn unused(wanted: &str, uses: &mut FxHashMap<String, u32>) -> String {
    let mut name = wanted.to_owned();
    while uses.contains_key(&name) {
        let count = uses.entry(wanted.into()).or_default();
        *count += 1;
        name = format!("{wanted}.{count}");
    }
    uses.insert(name.clone(), 1);
    name
}

/// Names each rank's line for the first `new_group` to which they give different ranks.
pub(super) fn note_disagreement(
    ranks: Vec<(Rank, &[NewGroup])>,
    origins: &Origins,
    notes: &mut Notes,
) {
    let nth = |index: usize| {
        ranks.iter().filter_map(move |&(rank, calls)| Some((rank, calls.get(index)?)))
    };
    let disagree = |&index: &usize| {
        let mut members = nth(index).map(|(_, call)| &call.members);
        let first = members.next();
        members.any(|other| Some(other) != first)
    };
    let most = ranks.iter().map(|(_, calls)| calls.len()).max().unwrap_or(0);
    let Some(index) = (0..most).find(disagree) else { return };
    for (rank, call) in nth(index) {
        let message = format!(
            "the ranks disagree on `new_group` call number {}, which here is for {}; every rank \
             must make every group, in the same order",
            index + 1,
            words::ranks(&call.members)
        );
        notes.add(rank, call.origin, origins, &message);
    }
}
