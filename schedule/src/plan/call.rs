//! A collective with operands, as a plan has it.

use super::{Ids, Op, OpId, Plan, Post, PostId, PostKind};
use crate::{CollectiveKind, Direction, Dtype, Name, ProfileName, Rank, Reduction};

/// What a [`Post`] has no field for. It is kept in the private part of [`Post::ops`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Attributes {
    pub kind: Option<CollectiveKind>,
    pub reduction: Option<Reduction>,
    pub has_splits: bool,
    pub profile: Option<ProfileName>,
}

/// One rank's call of a collective with operands; see [`Plan::call`].
///
/// The ops of its post are first its operands, and then its messages. An operand is a send if the
/// call only reads it, and else a receive; it has no other end. The messages say where each part
/// of the data goes, so that it is predicted and compared like that of any send.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    /// Its post.
    pub post: PostId,
    /// Which collective it is.
    pub kind: CollectiveKind,
    /// How it reduces, if it does.
    pub reduction: Option<Reduction>,
    /// The global rank of its root, if it has one.
    pub root: Option<Rank>,
    /// The number that the group gives the root.
    pub group_root: Option<u32>,
    /// Whether it is an all-to-all in which some member lists what it sends or receives.
    pub has_splits: bool,
    plan: &'a Plan,
    /// The indices of its first input, first output and first message, and one past its last op.
    bounds: [usize; 4],
}

impl Post {
    /// Whether it meets all of its group: a barrier, or a collective with or without operands.
    #[inline]
    pub fn is_collective(&self) -> bool {
        matches!(self.kind, PostKind::Collective | PostKind::Barrier)
    }

    /// The sends and receives that it was given: its ops, unless it is a collective.
    #[inline]
    pub fn transfers(&self) -> Ids<OpId> {
        if self.is_collective() { Ids::new(0, 0) } else { self.ops }
    }

    /// Which collective with operands it is.
    #[inline]
    pub fn call_kind(&self) -> Option<CollectiveKind> {
        self.ops.attributes.kind
    }

    /// The profile that its group follows, if the group names one.
    #[inline]
    pub fn profile(&self) -> Option<ProfileName> {
        self.ops.attributes.profile
    }
}

impl Op {
    /// Whether it is an operand of a collective, and so no end of a message.
    #[inline]
    pub fn is_operand(&self) -> bool {
        self.label == Some(Name::OPERAND)
    }
}

impl Plan {
    /// The collective with operands that `post` is.
    #[inline]
    pub fn call(&self, post: PostId) -> Option<Call<'_>> {
        self[post].call_kind().map(|kind| Call::new(self, post, kind))
    }

    /// The collective that `op` is an operand or a message of.
    #[inline]
    pub fn call_of(&self, op: OpId) -> Option<Call<'_>> {
        self.call(self[op].post)
    }
}

impl<'a> Call<'a> {
    fn new(plan: &'a Plan, post: PostId, kind: CollectiveKind) -> Self {
        let Attributes { reduction, has_splits, .. } = plan[post].ops.attributes;
        let all = plan[post].ops.indices();
        let ops = &plan.ops[all.clone()];
        let operands = ops.partition_point(Op::is_operand);
        let is_input = |op: &Op| kind.is_in_place() || op.direction == Direction::Send;
        let inputs = ops[..operands].partition_point(is_input);
        Self {
            post,
            kind,
            reduction,
            root: kind.has_root().then_some(ops[0].peer),
            group_root: kind.has_root().then_some(ops[0].group_peer),
            has_splits,
            plan,
            bounds: [all.start, all.start + inputs, all.start + operands, all.end],
        }
    }

    /// Its inputs, or the operands of a kind that works in place.
    pub fn inputs(&self) -> Ids<OpId> {
        Ids::new(self.bounds[0], self.bounds[1])
    }

    /// Its outputs; none for a kind that works in place.
    pub fn outputs(&self) -> Ids<OpId> {
        Ids::new(self.bounds[1], self.bounds[2])
    }

    /// Its inputs and then its outputs. There is at least one.
    pub fn operands(&self) -> Ids<OpId> {
        Ids::new(self.bounds[0], self.bounds[2])
    }

    /// Its sends and then its receives, each by ascending peer. A reduction has none. In a plan
    /// past [`COLLECTIVE_MESSAGES`](crate::limits::COLLECTIVE_MESSAGES), only calls with splits do.
    pub fn messages(&self) -> Ids<OpId> {
        Ids::new(self.bounds[2], self.bounds[3])
    }

    /// The type of all its elements.
    pub fn dtype(&self) -> Dtype {
        self.plan[self.operands().start()].dtype
    }

    /// Whether it has several inputs or several outputs.
    pub fn has_lists(&self) -> bool {
        self.inputs().len() > 1 || self.outputs().len() > 1
    }

    /// The operand that lies within the other, at this member's own part of it, as when FSDP
    /// gathers a shard into the buffer that holds it. No other overlap of operands is sound.
    pub fn nested_operand(&self) -> Option<OpId> {
        if self.inputs().len() != 1 || self.outputs().len() != 1 {
            return None;
        }
        let (part, whole) = match self.kind {
            CollectiveKind::AllToAll => return None,
            CollectiveKind::AllGather | CollectiveKind::Gather => (self.inputs(), self.outputs()),
            _ => (self.outputs(), self.inputs()),
        };
        let post = &self.plan[self.post];
        let me = self.plan.world.group_rank(post.group, post.rank)?;
        let (inner, outer) = (self.plan[part.start()].extent, self.plan[whole.start()].extent);
        let own_part = outer.offset.saturating_add(inner.len.saturating_mul(me.into()));
        (inner.slot == outer.slot && inner.offset == own_part).then_some(part.start())
    }

    /// The elements in its inputs.
    pub fn input_elements(&self) -> u64 {
        self.elements(self.inputs())
    }

    /// The elements in its outputs.
    pub fn output_elements(&self) -> u64 {
        self.elements(self.outputs())
    }

    /// How many elements an all-to-all sends to the member that its group numbers `group_rank`.
    pub fn sends_to(&self, group_rank: u32) -> u64 {
        self.split(self.inputs(), group_rank)
    }

    /// How many elements an all-to-all receives from that member.
    pub fn receives_from(&self, group_rank: u32) -> u64 {
        self.split(self.outputs(), self.members() + group_rank)
    }

    fn split(&self, operands: Ids<OpId>, message: u32) -> u64 {
        if self.has_splits {
            self.plan.ops[self.bounds[2] + message as usize].elements
        } else {
            self.elements(operands) / u64::from(self.members())
        }
    }

    fn members(&self) -> u32 {
        self.plan.world.size(self.plan[self.post].group)
    }

    fn elements(&self, operands: Ids<OpId>) -> u64 {
        operands.iter().map(|op| self.plan[op].elements).fold(0, u64::saturating_add)
    }
}
