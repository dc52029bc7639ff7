//! Collectives with operands.

mod kind;

use smallvec::SmallVec;

pub use kind::{CollectiveKind, Reduction};

use crate::{Action, GroupId, Name, Rank, Ref, Schedule};

/// What a collective reads, or what it writes. Several count as their concatenation.
pub type Operands = SmallVec<[Ref; 1]>;

/// One rank's call of a collective with operands, such as `all_to_all a into x`.
///
/// ```
/// use p2pfuzz_schedule::{Collective, Dtype, Schedule};
///
/// let mut schedule = Schedule::new(2);
/// for me in 0..2 {
///     let mut rank = schedule.rank(me);
///     let a = rank.buf("a", Dtype::F32, 4);
///     let x = rank.buf("x", Dtype::F32, 8);
///     rank.collective(Collective::all_gather(a, x));
/// }
/// assert!(schedule.to_string().ends_with("  all_gather a into x\n"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Collective {
    /// Which collective it is.
    pub kind: CollectiveKind,
    /// What it reads. A call that works in place has only these, and a scatter has them only on
    /// its root.
    pub inputs: Operands,
    /// What follows `into`. A gather has them only on its root.
    pub outputs: Operands,
    /// The global rank of the root, for a kind that has one.
    pub root: Option<Rank>,
    /// `op NAME`, for a kind that reduces.
    pub reduction: Option<Reduction>,
    /// How many elements an all-to-all sends to each member, unless it splits its input evenly.
    pub sending: Option<Vec<u64>>,
    /// How many it receives from each member, unless it splits its output evenly.
    pub receiving: Option<Vec<u64>>,
    /// `in GROUP`
    pub group: GroupId,
    /// `as LABEL`
    pub label: Option<Name>,
}

impl Collective {
    /// A call in `world`, with no root or splits. One that reduces takes the sum.
    pub fn new(
        kind: CollectiveKind,
        inputs: impl IntoIterator<Item = Ref>,
        outputs: impl IntoIterator<Item = Ref>,
    ) -> Self {
        Self {
            kind,
            inputs: inputs.into_iter().collect(),
            outputs: outputs.into_iter().collect(),
            root: None,
            reduction: kind.reduces().then_some(Reduction::Sum),
            sending: None,
            receiving: None,
            group: GroupId::WORLD,
            label: None,
        }
    }

    /// The statement that makes this call. With a handle, it is asynchronous.
    pub fn action(self, handle: Option<Name>) -> Action {
        Action::Collective { handle, collective: Box::new(self) }
    }

    /// `all_to_all INPUT into OUTPUT`
    pub fn all_to_all(input: impl Into<Ref>, output: impl Into<Ref>) -> Self {
        Self::new(CollectiveKind::AllToAll, [input.into()], [output.into()])
    }

    /// `all_gather INPUT into OUTPUT`
    pub fn all_gather(input: impl Into<Ref>, output: impl Into<Ref>) -> Self {
        Self::new(CollectiveKind::AllGather, [input.into()], [output.into()])
    }

    /// `broadcast DATA from ROOT`
    pub fn broadcast(data: impl Into<Ref>, root: Rank) -> Self {
        Self::new(CollectiveKind::Broadcast, [data.into()], []).rooted_at(root)
    }

    /// `all_reduce DATA`
    pub fn all_reduce(data: impl Into<Ref>) -> Self {
        Self::new(CollectiveKind::AllReduce, [data.into()], [])
    }

    /// `reduce DATA to ROOT`
    pub fn reduce(data: impl Into<Ref>, root: Rank) -> Self {
        Self::new(CollectiveKind::Reduce, [data.into()], []).rooted_at(root)
    }

    /// `reduce_scatter INPUT into OUTPUT`
    pub fn reduce_scatter(input: impl Into<Ref>, output: impl Into<Ref>) -> Self {
        Self::new(CollectiveKind::ReduceScatter, [input.into()], [output.into()])
    }

    /// `into OUTPUT`, for a reduction that would otherwise work in place.
    #[must_use]
    pub fn into_output(self, output: impl Into<Ref>) -> Self {
        Self { outputs: [output.into()].into(), ..self }
    }

    /// `sending 2,0,3`
    #[must_use]
    pub fn sending(self, splits: impl IntoIterator<Item = u64>) -> Self {
        Self { sending: Some(splits.into_iter().collect()), ..self }
    }

    /// `receiving 2,2,1`
    #[must_use]
    pub fn receiving(self, splits: impl IntoIterator<Item = u64>) -> Self {
        Self { receiving: Some(splits.into_iter().collect()), ..self }
    }

    /// `from ROOT` or `to ROOT`
    #[must_use]
    pub fn rooted_at(self, root: Rank) -> Self {
        Self { root: Some(root), ..self }
    }

    /// `op NAME`
    #[must_use]
    pub fn reducing(self, reduction: Reduction) -> Self {
        Self { reduction: Some(reduction), ..self }
    }

    /// `in GROUP`
    #[must_use]
    pub fn in_group(self, group: GroupId) -> Self {
        Self { group, ..self }
    }
}

impl Schedule {
    /// How many messages its collectives move their data in.
    pub(crate) fn collective_messages(&self) -> usize {
        let mut messages = 0;
        for (statements, rank) in self.ranks.iter().zip(0..) {
            for call in statements.iter().filter_map(|statement| statement.action.collective()) {
                let group = call.group.declared_index().and_then(|index| self.groups.get(index));
                let members = group.map_or(self.ranks.len(), |group| group.members.len());
                messages += match (call.kind, call.root == Some(rank)) {
                    (CollectiveKind::AllToAll | CollectiveKind::AllGather, _) => members,
                    (CollectiveKind::Scatter, true) => members,
                    (CollectiveKind::Broadcast, true) => members.saturating_sub(1),
                    (CollectiveKind::Gather, _) => 1,
                    _ => 0,
                };
            }
        }
        messages
    }
}
