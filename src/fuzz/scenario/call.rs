//! Collectives that move data, as a scenario has them.

use std::hash::BuildHasher;

use p2pfuzz_schedule::{
    Collective, CollectiveKind, Dtype, GroupId, Plan, Rank, Reduction, Ref, World, plan,
};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{DIRECTIONS, End, Item, Message, MessageId, Scenario, Usage};

/// What the members of a collective agree on. Each has a copy, and its operands follow from that
/// and from the group, so no edit of the ranks can make them disagree. The order of the fields is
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
    pub elements: u32,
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
            elements: elements.try_into().ok()?,
        })
    }

    /// The size of its largest part.
    pub fn bytes(&self) -> u64 {
        u64::from(self.elements) * self.dtype.size()
    }

    /// Takes another dtype, with at least as many bytes as before.
    pub fn retype(&mut self, dtype: Dtype) {
        self.elements = self.bytes().div_ceil(dtype.size()).try_into().unwrap_or(u32::MAX);
        self.dtype = dtype;
    }

    /// The most memory that one member takes.
    pub fn memory(&self, world: &World) -> u64 {
        Message::memory_for(self.bytes() * u64::from(world.size(self.group)))
    }

    fn root(&self, world: &World) -> Rank {
        world.member(self.group, u32::from(self.root) % world.size(self.group))
    }

    /// How many elements go from one member to another, if the call has that message.
    fn part(&self, world: &World, source: Rank, destination: Rank) -> Option<u64> {
        let most = u64::from(self.elements);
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
                Collective::broadcast(allocate(self.elements.into()), self.root(world))
            }
            CollectiveKind::AllReduce | CollectiveKind::Reduce => {
                let root = self.kind.has_root().then(|| self.root(world));
                let input = allocate(self.elements.into());
                let has_output = self.out_of_place && root.is_none_or(|root| root == rank);
                let output = has_output.then(|| allocate(self.elements.into()));
                let mut call = Collective::new(self.kind, [input], output);
                call.root = root;
                call.reducing(self.reduction)
            }
            CollectiveKind::ReduceScatter => Collective::reduce_scatter(
                allocate(sending().sum()),
                allocate(self.elements.into()),
            )
            .reducing(self.reduction),
            CollectiveKind::AllGather => {
                Collective::all_gather(allocate(self.elements.into()), allocate(receiving().sum()))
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
    /// Each member's copy of each call.
    pub fn calls(&self) -> impl Iterator<Item = Call> {
        self.items().filter_map(|item| match *item {
            Item::Call(_, call) => Some(call),
            _ => None,
        })
    }

    /// The calls that differ from one another, the simplest first.
    pub fn distinct_calls(&self) -> Vec<Call> {
        let mut calls: Vec<_> = self.calls().collect();
        calls.sort_unstable();
        calls.dedup();
        calls
    }

    /// Replaces each call of this kind by a batch that moves the same data between the ranks.
    pub fn batch_calls(&mut self, kind: CollectiveKind) {
        let Self { world, messages, programs, .. } = self;
        let mut ids = FxHashMap::default();
        for (program, rank) in programs.iter_mut().zip(0..) {
            let mut turns = vec![0; world.groups.len() + 1];
            for item in std::mem::take(program) {
                let (post, call) = match item {
                    Item::Call(post, call) if call.kind == kind => (post, call),
                    _ => {
                        program.push(item);
                        continue;
                    }
                };
                let turn = &mut turns[call.group.0 as usize];
                *turn += 1;
                for (direction, is_send) in DIRECTIONS.into_iter().zip([true, false]) {
                    for peer in world.members(call.group).filter(|&peer| peer != rank) {
                        let (source, destination) =
                            if is_send { (rank, peer) } else { (peer, rank) };
                        let Some(elements) = call.part(world, source, destination) else {
                            continue;
                        };
                        let route = Message::plain(source, destination, call.group);
                        let message = *ids.entry((route, *turn)).or_insert_with(|| {
                            messages.push(Message { dtype: call.dtype, elements, ..route });
                            messages.len() as MessageId - 1
                        });
                        let usage = Usage::default();
                        program.push(Item::End(End {
                            direction,
                            batched: true,
                            post,
                            message,
                            usage,
                        }));
                    }
                }
            }
        }
    }
}
