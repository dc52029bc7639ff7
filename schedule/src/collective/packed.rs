//! How a [`Collective`] is stored in an [`Action`], which can gain no variant.
//!
//! It is a batch whose members have labels that no text can spell. First comes a member for each
//! operand: a send for an input, and a receive for an output. Any splits follow, as the shape of a
//! view. Each member's `peer` is the root, and its `tag` holds the rest. So a statement is still
//! whole in itself, and can be moved or copied like any other. Only this file knows all that.

use super::{Collective, CollectiveKind, Reduction};
use crate::{Action, Direction, Member, Name, Part, PerDimension, Ref, Transfer, View};

impl Collective {
    /// The statement that makes this call. With a handle, it is asynchronous.
    pub fn action(self, handle: Option<Name>) -> Action {
        let reduction = self.reduction.map_or(0, |reduction| reduction as u8 + 1);
        let tag = u32::from_le_bytes([self.kind as u8, reduction, self.root.is_some().into(), 0]);
        let (peer, group) = (self.root.unwrap_or(0), self.group);
        let member = |direction, label, data| {
            Member::from(Transfer { direction, data, peer, tag, group, label: Some(label) })
        };
        let inputs = self.inputs.into_iter().map(|it| member(Direction::Send, Name::OPERAND, it));
        let outputs = self.outputs.into_iter().map(|it| member(Direction::Recv, Name::OPERAND, it));
        let sending = self.sending.map(|it| member(Direction::Send, Name::SPLITS, as_view(it)));
        let receiving = self.receiving.map(|it| member(Direction::Recv, Name::SPLITS, as_view(it)));
        let members = inputs.chain(outputs).chain(sending).chain(receiving).collect();
        Action::Batch { handle, members }
    }
}

fn as_view(splits: Vec<u64>) -> Ref {
    let view = View { offset: 0, shape: splits.into(), strides: PerDimension::new() };
    Ref { buffer: Name::SPLITS, part: Part::View(Box::new(view)) }
}

impl Action {
    /// Whether it is a collective with operands. Such a statement is stored as an
    /// [`Action::Batch`], so ask this before looking at a batch's members.
    #[inline]
    pub fn is_collective_call(&self) -> bool {
        !self.packed().is_empty()
    }

    /// The collective with operands that it is.
    pub fn collective(&self) -> Option<Collective> {
        let first = &self.packed().first()?.transfer;
        let [kind, reduction, has_root, _] = first.tag.to_le_bytes();
        let mut call = Collective::new(*CollectiveKind::ALL.get(usize::from(kind))?, [], []);
        call.root = (has_root != 0).then_some(first.peer);
        call.group = first.group;
        call.reduction = match reduction.checked_sub(1) {
            Some(index) => Some(*Reduction::ALL.get(usize::from(index))?),
            None => None,
        };
        for Member { transfer, .. } in self.packed() {
            let (operands, splits) = match transfer.direction {
                Direction::Send => (&mut call.inputs, &mut call.sending),
                Direction::Recv => (&mut call.outputs, &mut call.receiving),
            };
            match &transfer.data.part {
                Part::View(view) if transfer.label == Some(Name::SPLITS) => {
                    *splits = Some(view.shape.to_vec());
                }
                _ => operands.push(transfer.data.clone()),
            }
        }
        Some(call)
    }

    /// Every reference to a buffer's elements in it.
    pub fn refs(&self) -> impl Iterator<Item = &Ref> {
        let (single, members) = match self {
            Self::Read(data) | Self::Write(data) => (Some(data), &[][..]),
            Self::Single { transfer, .. } => (Some(&transfer.data), &[][..]),
            Self::Batch { members, .. } => (None, &members[..]),
            _ => (None, &[][..]),
        };
        let of_members = members.iter().map(|member| &member.transfer.data);
        single.into_iter().chain(of_members.filter(|data| data.buffer != Name::SPLITS))
    }

    /// Every reference to a buffer's elements in it, for editing.
    pub fn refs_mut(&mut self) -> impl Iterator<Item = &mut Ref> {
        let (single, members) = match self {
            Self::Read(data) | Self::Write(data) => (Some(data), &mut [][..]),
            Self::Single { transfer, .. } => (Some(&mut transfer.data), &mut [][..]),
            Self::Batch { members, .. } => (None, &mut members[..]),
            _ => (None, &mut [][..]),
        };
        let of_members = members.iter_mut().map(|member| &mut member.transfer.data);
        single.into_iter().chain(of_members.filter(|data| data.buffer != Name::SPLITS))
    }

    /// The members that stand for a collective; none for any other statement.
    #[inline]
    fn packed(&self) -> &[Member] {
        let is_operand = |member: &Member| member.transfer.label == Some(Name::OPERAND);
        match self {
            Self::Batch { members, .. } if members.first().is_some_and(is_operand) => members,
            _ => &[],
        }
    }
}
