//! Collectives that move data, as a scenario has them.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use p2pfuzz_schedule::{
    Collective, CollectiveKind, Dtype, GroupId, Plan, Rank, Reduction, Ref, World, plan,
};
use rustc_hash::FxBuildHasher;

use super::{Message, Op, Scenario};

/// What the members of a collective agree on. Their operands follow from that and from the group,
/// so no edit of the ranks can make them disagree. The order of the fields is
/// the order of simplicity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Call {
    pub group: GroupId,
    pub splits: Splits,
    pub dtype: Dtype,
    /// A sum, unless the kind reduces.
    pub reduction: Reduction,
    /// An all-reduce or a reduce has an output of its own.
    pub out_of_place: bool,
    /// The root, for a kind that has one: a rank of the group, modulo its size.
    pub root: u8,
    /// One of [`Call::KINDS`].
    pub kind: CollectiveKind,
    /// The most elements that one member gives another.
    pub elements: u64,
}

/// How an all-to-all divides its operands. The numbers are seeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Splits {
    Even,
    /// Even, but given as splits, for which a library may have another function.
    Listed,
    /// Parts of any length, a quarter of them empty.
    Uneven(u8),
    /// Three quarters of the parts are empty.
    Sparse(u8),
}

impl Call {
    pub const KINDS: [CollectiveKind; 6] = [
        CollectiveKind::AllToAll,
        CollectiveKind::AllGather,
        CollectiveKind::Broadcast,
        CollectiveKind::AllReduce,
        CollectiveKind::ReduceScatter,
        CollectiveKind::Reduce,
    ];

    /// The simplest call of a kind.
    pub fn plain(kind: CollectiveKind, group: GroupId) -> Self {
        Self {
            group,
            splits: Splits::Even,
            dtype: Dtype::U8,
            reduction: Reduction::Sum,
            out_of_place: false,
            root: 0,
            kind,
            elements: 1,
        }
    }

    /// The call nearest to `call`, which is the same for all its members only if its parts are even.
    pub(super) fn lift(plan: &Plan, call: &plan::CollectiveCall) -> Option<Self> {
        let elements = match call.kind {
            CollectiveKind::AllReduce | CollectiveKind::Reduce => call.input_elements,
            CollectiveKind::ReduceScatter => call.output_elements,
            _ => plan[plan[call.post].ops.iter().next()?].elements,
        };
        let is_expressible = Self::KINDS.contains(&call.kind) && !call.has_splits;
        is_expressible.then_some(Self {
            group: plan[call.post].group,
            splits: Splits::Even,
            reduction: call.reduction.unwrap_or(Reduction::Sum),
            out_of_place: call.kind.is_in_place() && !call.outputs.is_empty(),
            dtype: call.dtype,
            root: call.group_root.unwrap_or(0).try_into().ok()?,
            kind: call.kind,
            elements,
        })
    }

    /// The size of its largest part.
    pub fn bytes(&self) -> u64 {
        self.elements * self.dtype.size()
    }

    /// The most memory that its members take together.
    pub fn memory(&self, world: &World) -> u64 {
        let members = u64::from(world.size(self.group));
        Message::memory_for(self.bytes() * members).saturating_mul(members)
    }

    fn root(&self, world: &World) -> Rank {
        world.member(self.group, u32::from(self.root) % world.size(self.group))
    }

    /// How many elements go from one member to another, if the call has that message.
    fn part(&self, world: &World, source: Rank, destination: Rank) -> Option<u64> {
        let most = self.elements;
        let (seed, empty_quarters) = match (self.kind, self.splits) {
            (CollectiveKind::Broadcast, _) => {
                return (source == self.root(world) && source != destination).then_some(most);
            }
            (CollectiveKind::AllToAll, Splits::Uneven(seed)) => (seed, 1),
            (CollectiveKind::AllToAll, Splits::Sparse(seed)) => (seed, 3),
            _ => return Some(most),
        };
        // By group ranks, so that the parts stay as they are when a rank outside the group goes.
        let places =
            [source, destination].map(|rank| world.group_rank(self.group, rank).unwrap_or(0));
        // Hashed only once, the two directions between ranks 0 and 1 would be empty together.
        let hash =
            FxBuildHasher.hash_one(FxBuildHasher.hash_one((seed, places[0], places[1]))) >> 16;
        Some(if hash % 4 < empty_quarters { 0 } else { most - hash / 4 % most.max(1) })
    }

    /// The call of `rank`. `allocate` makes a buffer of so many elements.
    pub(super) fn render(
        &self,
        world: &World,
        rank: Rank,
        mut allocate: impl FnMut(u64) -> Ref,
    ) -> Collective {
        let members = || world.members(self.group);
        let sending = || members().filter_map(|peer| self.part(world, rank, peer));
        let receiving = || members().filter_map(|peer| self.part(world, peer, rank));
        let call = match self.kind {
            CollectiveKind::Broadcast => {
                Collective::broadcast(allocate(self.elements), self.root(world))
            }
            CollectiveKind::AllReduce | CollectiveKind::Reduce => {
                let root = self.kind.has_root().then(|| self.root(world));
                let input = allocate(self.elements);
                let has_output = self.out_of_place && root.is_none_or(|root| root == rank);
                let output = has_output.then(|| allocate(self.elements));
                let mut call = Collective::new(self.kind, [input], output);
                call.root = root;
                call.reducing(self.reduction)
            }
            CollectiveKind::ReduceScatter => {
                Collective::reduce_scatter(allocate(sending().sum()), allocate(self.elements))
                    .reducing(self.reduction)
            }
            CollectiveKind::AllGather => {
                Collective::all_gather(allocate(self.elements), allocate(receiving().sum()))
            }
            _ => {
                let call =
                    Collective::all_to_all(allocate(sending().sum()), allocate(receiving().sum()));
                match self.splits {
                    Splits::Even => call,
                    _ => call.sending(sending()).receiving(receiving()),
                }
            }
        };
        call.in_group(self.group)
    }
}

impl Scenario {
    /// The calls that differ from one another, the simplest first.
    pub fn distinct_calls(&self) -> BTreeSet<Call> {
        self.calls().collect()
    }

    /// Replaces each call of this kind by a batch that moves the same data between the ranks.
    pub fn batch_calls(&mut self, kind: CollectiveKind) {
        let Self { world, lines, .. } = self;
        for line in std::mem::take(lines) {
            let (call, wait) = match line.op {
                Op::Call(call, wait) if call.kind == kind => (call, wait),
                _ => {
                    lines.push(line);
                    continue;
                }
            };
            let members = || world.members(call.group);
            for _ in 0..line.count {
                let batch = Some(u32::MAX - lines.len() as u32);
                let pairs = members().flat_map(|from| members().map(move |to| (from, to)));
                for (from, to) in pairs.filter(|(from, to)| from != to) {
                    let Some(elements) = call.part(world, from, to) else { continue };
                    let mut message = Message::new(from, to, call.group).apart(wait).batched(true);
                    message.ends[0].priority = 1;
                    lines.push(Message { dtype: call.dtype, elements, batch, ..message }.times(1));
                }
            }
        }
    }
}
