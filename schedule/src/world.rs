//! Ranks and their groups.

use serde::{Deserialize, Serialize};

use crate::{Invalid, limits};

/// A process's number in the world, from 0.
pub type Rank = u32;

/// A group: 0 is `world`, and the declared groups follow in order.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct GroupId(pub u32);

impl GroupId {
    /// The group of all ranks.
    pub const WORLD: Self = Self(0);

    /// The id of the declared group at `index`.
    pub fn declared(index: usize) -> Self {
        Self(index as u32 + 1)
    }

    /// Its place among the declared groups; `world` has none.
    pub fn declared_index(self) -> Option<usize> {
        (self.0 as usize).checked_sub(1)
    }
}

/// How many ranks there are, and which groups they form.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct World {
    /// The number of ranks.
    pub ranks: u32,
    /// The members of each group other than `world`, ascending, as torch numbers them.
    pub groups: Vec<Vec<Rank>>,
}

impl World {
    /// Every group, `world` first.
    pub fn group_ids(&self) -> impl Iterator<Item = GroupId> + use<> {
        (0..=self.groups.len() as u32).map(GroupId)
    }

    /// How many members `group` has.
    pub fn size(&self, group: GroupId) -> u32 {
        group.declared_index().map_or(self.ranks, |index| self.groups[index].len() as u32)
    }

    /// The global rank of the member that `group` numbers `group_rank`.
    pub fn member(&self, group: GroupId, group_rank: u32) -> Rank {
        group.declared_index().map_or(group_rank, |index| self.groups[index][group_rank as usize])
    }

    /// The members of `group`, ascending.
    pub fn members(&self, group: GroupId) -> impl ExactSizeIterator<Item = Rank> {
        (0..self.size(group)).map(move |group_rank| self.member(group, group_rank))
    }

    /// The number that `group` gives `rank`, if it is a member.
    pub fn group_rank(&self, group: GroupId, rank: Rank) -> Option<u32> {
        match group.declared_index() {
            None => (rank < self.ranks).then_some(rank),
            Some(index) => Some(self.groups.get(index)?.binary_search(&rank).ok()? as u32),
        }
    }

    pub(crate) fn check_size(ranks: u64) -> Result<u32, Invalid> {
        let most = limits::RANKS;
        (u32::try_from(ranks).ok())
            .filter(|ranks| (1..=most).contains(ranks))
            .ok_or_else(|| Invalid::new(format!("a schedule has 1 to {most} ranks, not {ranks}")))
    }

    pub(crate) fn check_group_count(groups: usize) -> Result<(), Invalid> {
        if groups <= limits::GROUPS {
            return Ok(());
        }
        Err(Invalid::new(format!("a schedule may have {} groups at most", limits::GROUPS)))
    }

    pub(crate) fn sort_members(members: &mut [Rank], ranks: u32) -> Result<(), Invalid> {
        members.sort_unstable();
        if let Some(pair) = members.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(Invalid::new(format!("rank {} is listed twice in the group", pair[0])));
        }
        match members.last() {
            None => Err(Invalid::new("a group needs at least one member")),
            Some(&last) => Self::check_rank(last, ranks),
        }
    }

    pub(crate) fn check_rank(rank: Rank, ranks: u32) -> Result<(), Invalid> {
        if rank < ranks {
            return Ok(());
        }
        let help = format!("the ranks are 0 to {}", ranks - 1);
        Err(Invalid::new(format!("there is no rank {rank}")).help(help))
    }
}
