//! The ranks, groups and favoured channel of one launch.

use p2pfuzz_schedule::{GroupId, Rank, World};
use p2pfuzz_sim::profile::SelfSend;
use rand::Rng;

use super::{Random, Space};

#[derive(Clone, Debug)]
pub(crate) struct Topology {
    pub world: World,
    /// A channel that gets most of the messages, so that its counters run high.
    pub focus: Option<Focus>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Focus {
    pub group: GroupId,
    pub source: Rank,
    pub destination: Rank,
    /// Batched and unbatched ops may be on different communicators.
    pub batched: bool,
}

impl Topology {
    pub fn of(world: World) -> Self {
        Self { world, focus: None }
    }

    /// A topology with no focus.
    pub fn draw(space: &Space, random: &mut Random) -> Self {
        let fewest = space.min_ranks.max(2).min(space.max_ranks);
        let ranks = if random.random() {
            space.max_ranks
        } else {
            random.random_range(fewest..=space.max_ranks)
        };
        let groups = (0..random.random_range(1..=2)).map(|_| draw_members(ranks, random)).collect();
        Self::of(World { ranks, groups })
    }

    /// All the ranks, with a group of one, a group of two and a larger one, as far as they go.
    pub fn with_many_groups(space: &Space, random: &mut Random) -> Self {
        let ranks = space.max_ranks;
        let sizes = [1, 2, random.random_range(3..ranks.max(4))];
        let sizes = sizes.into_iter().filter(|&size| size < ranks);
        Self::of(World { ranks, groups: sizes.map(|size| sample(ranks, size, random)).collect() })
    }

    /// A topology whose focus is the `turn`-th of a rotation through the kinds of channel.
    pub fn focused(space: &Space, turn: u64, random: &mut Random) -> Self {
        let ranks = space.max_ranks;
        let may_send_to_self = space.profile.self_send != SelfSend::Never;
        let pair = turn % u64::from(ranks).pow(2);
        let source = (pair % u64::from(ranks)) as Rank;
        let mut destination = (source + 1 + (pair / u64::from(ranks)) as Rank) % ranks;
        if source == destination && !may_send_to_self {
            destination = (source + 1) % ranks;
        }
        let batched = source == destination || random.random();

        let mut members = draw_members(ranks, random);
        members.extend([source, destination]);
        members.sort_unstable();
        members.dedup();
        let group = if random.random() { GroupId::declared(0) } else { GroupId::WORLD };
        let focus = Some(Focus { group, source, destination, batched });
        Self { world: World { ranks, groups: vec![members] }, focus }
    }
}

fn draw_members(ranks: u32, random: &mut Random) -> Vec<Rank> {
    sample(ranks, random.random_range(ranks.min(2)..=ranks), random)
}

fn sample(ranks: u32, size: u32, random: &mut Random) -> Vec<Rank> {
    let chosen = rand::seq::index::sample(random, ranks as usize, size as usize);
    let mut members: Vec<_> = chosen.into_iter().map(|rank| rank as Rank).collect();
    members.sort_unstable();
    members
}
