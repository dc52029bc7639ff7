//! A collective with operands, as a plan has it.

use std::ops::Range;

use super::{Extent, Ids, LayoutId, OpId, OperandId, Plan, PostId, PostKind};
use crate::{CollectiveKind, Dtype, Rank, Reduction};

/// One rank's call of a collective with operands.
///
/// The library is given its operands. Where it only moves data, the [ops](super::Post::ops) of its
/// post say which part goes to which member, so that they are compared like any other message. A
/// reduction has one message on each member that gets a result: from that member's own input to
/// its output. What it carries is the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CollectiveCall {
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
    /// The number that the group gives the rank that calls.
    pub group_rank: u32,
    /// How many members the group has.
    pub members: u32,
    /// Whether it is an all-to-all in which some member lists what it sends or receives. The splits
    /// aren't stored: they are the lengths of its post's ops.
    pub has_splits: bool,
    /// The type of all its elements.
    pub dtype: Dtype,
    /// Its inputs. If it works in place, these are its outputs too.
    pub inputs: Ids<OperandId>,
    /// What follows `into`.
    pub outputs: Ids<OperandId>,
    /// The elements in its inputs.
    pub input_elements: u64,
    /// The elements in its outputs.
    pub output_elements: u64,
}

/// Memory that a collective is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    /// The post of its collective.
    pub post: PostId,
    /// Whether the collective leaves a result in it. If not, it is only read.
    pub is_written: bool,
    /// How many elements it has.
    pub elements: u64,
    /// Its memory, from the first byte to the last.
    pub extent: Extent,
    /// Its shape and strides, where it isn't contiguous.
    pub layout: Option<LayoutId>,
}

impl Plan {
    /// The collective with operands that `post` is.
    #[inline]
    pub fn collective(&self, post: PostId) -> Option<&CollectiveCall> {
        match self[post].kind {
            PostKind::Collective(call) => Some(&self[call]),
            PostKind::Single | PostKind::Batch | PostKind::BareCollective | PostKind::Barrier => {
                None
            }
        }
    }

    /// The collective that `op` is a message of.
    #[inline]
    pub fn collective_of(&self, op: OpId) -> Option<&CollectiveCall> {
        self.collective(self[op].post)
    }

    /// How the collective that `op` is a message of reduces, if it does.
    #[inline]
    pub fn reduction_of(&self, op: OpId) -> Option<Reduction> {
        self.collective_of(op)?.reduction
    }
}

impl CollectiveCall {
    /// Its inputs and then its outputs. There is at least one.
    pub fn operands(&self) -> Ids<OperandId> {
        Ids::new(self.inputs.indices().start, self.outputs.indices().end)
    }

    /// The operand that a reduction leaves its result in.
    pub fn result(&self) -> OperandId {
        if self.outputs.is_empty() { self.inputs.start() } else { self.outputs.start() }
    }

    /// The bytes of each member's input that a reduction makes this member's result from.
    pub fn result_range(&self, plan: &Plan) -> Range<u64> {
        let len = plan[self.result()].extent.len;
        let part = if self.kind == CollectiveKind::ReduceScatter { self.group_rank } else { 0 };
        len * u64::from(part)..len * u64::from(part + 1)
    }

    /// Whether it has several inputs or several outputs.
    pub fn has_lists(&self) -> bool {
        self.inputs.len() > 1 || self.outputs.len() > 1
    }

    /// The operand that lies within the other, at this member's own part of it, as when FSDP
    /// gathers a shard into the buffer that holds it. No other overlap of operands is sound.
    pub fn nested_operand(&self, plan: &Plan) -> Option<OperandId> {
        if self.inputs.len() != 1 || self.outputs.len() != 1 {
            return None;
        }
        let (part, whole) = match self.kind {
            CollectiveKind::AllToAll => return None,
            CollectiveKind::AllGather | CollectiveKind::Gather => (self.inputs, self.outputs),
            _ => (self.outputs, self.inputs),
        };
        let (inner, outer) = (plan[part.start()].extent, plan[whole.start()].extent);
        let parts_before = if self.kind.is_in_place() { 0 } else { self.group_rank };
        let own_part = outer.offset.saturating_add(inner.len.saturating_mul(parts_before.into()));
        (inner.slot == outer.slot && inner.offset == own_part).then_some(part.start())
    }

    /// How many elements an all-to-all sends to the member that its group numbers `group_rank`.
    pub fn sends_to(&self, plan: &Plan, group_rank: u32) -> u64 {
        self.split(plan, self.input_elements, group_rank)
    }

    /// How many elements an all-to-all receives from that member.
    pub fn receives_from(&self, plan: &Plan, group_rank: u32) -> u64 {
        self.split(plan, self.output_elements, self.members + group_rank)
    }

    fn split(&self, plan: &Plan, elements: u64, message: u32) -> u64 {
        if self.has_splits {
            plan[OpId(plan[self.post].ops.start().0 + message)].elements
        } else {
            elements / u64::from(self.members)
        }
    }
}
