//! Writing schedules in Rust.

use std::ops::Range;
use std::time::Duration;

use crate::{
    Action, Buffer, Collective, Direction, Dtype, Group, GroupId, Member, Name, Names, Part, Rank,
    Ref, Schedule, Statement, Transfer,
};

impl Schedule {
    /// A schedule whose ranks do nothing yet.
    ///
    /// ```
    /// use p2pfuzz_schedule::{Dtype, Schedule, Transfer};
    ///
    /// let mut schedule = Schedule::new(2);
    /// for (me, peer) in [(0, 1), (1, 0)] {
    ///     let mut rank = schedule.rank(me);
    ///     let row = rank.buf("row", Dtype::F32, 64);
    ///     let halo = rank.buf("halo", Dtype::F32, 64);
    ///     let h = rank.start_batch("h", [Transfer::send(row, peer), Transfer::recv(halo, peer)]);
    ///     rank.wait(h).read(halo);
    /// }
    /// assert_eq!(schedule.messages(), 2);
    /// ```
    pub fn new(ranks: u32) -> Self {
        Self { ranks: vec![Vec::new(); ranks as usize], ..Self::default() }
    }

    /// Declares a group.
    pub fn group(&mut self, name: &str, members: impl IntoIterator<Item = Rank>) -> GroupId {
        let name = self.names.intern(name);
        self.groups.push(Group { name, members: members.into_iter().collect(), profile: None });
        GroupId::declared(self.groups.len() - 1)
    }

    /// Appends to the statements of `rank`.
    ///
    /// # Panics
    ///
    /// If the schedule has no such rank.
    pub fn rank(&mut self, rank: Rank) -> RankBuilder<'_> {
        RankBuilder { statements: &mut self.ranks[rank as usize], names: &mut self.names }
    }
}

/// Appends statements to one rank; see [`Schedule::new`].
#[derive(Debug)]
pub struct RankBuilder<'a> {
    statements: &'a mut Vec<Statement>,
    names: &'a mut Names,
}

impl RankBuilder<'_> {
    /// Any statement.
    pub fn push(&mut self, statement: impl Into<Statement>) -> &mut Self {
        self.statements.push(statement.into());
        self
    }

    /// The name with this text, for a label or for a buffer or handle named earlier.
    pub fn name(&mut self, text: &str) -> Name {
        self.names.intern(text)
    }

    /// `buf NAME DTYPE[LEN]`
    pub fn buf(&mut self, name: &str, dtype: Dtype, len: u64) -> Name {
        let name = self.name(name);
        self.push(Action::Buf(Buffer::new(name, dtype, len)));
        name
    }

    /// An unbatched send or receive, waited at once.
    pub fn transfer(&mut self, transfer: Transfer) -> &mut Self {
        self.push(Action::Single { handle: None, transfer })
    }

    /// `HANDLE = send ...` or `HANDLE = recv ...`
    pub fn start(&mut self, handle: &str, transfer: Transfer) -> Name {
        let handle = self.name(handle);
        self.push(Action::Single { handle: Some(handle), transfer });
        handle
    }

    /// A batch, waited at once.
    pub fn batch(&mut self, members: impl IntoIterator<Item = Transfer>) -> &mut Self {
        let members = members.into_iter().map(Member::from).collect();
        self.push(Action::Batch { handle: None, members })
    }

    /// `HANDLE = batch { ... }`
    pub fn start_batch(
        &mut self,
        handle: &str,
        members: impl IntoIterator<Item = Transfer>,
    ) -> Name {
        let handle = self.name(handle);
        let members = members.into_iter().map(Member::from).collect();
        self.push(Action::Batch { handle: Some(handle), members });
        handle
    }

    /// A collective with operands, waited at once.
    pub fn collective(&mut self, call: Collective) -> &mut Self {
        self.push(call.action(None))
    }

    /// `HANDLE = all_to_all ...`, or any other collective with operands.
    pub fn start_collective(&mut self, handle: &str, call: Collective) -> Name {
        let handle = self.name(handle);
        self.push(call.action(Some(handle)));
        handle
    }

    /// `wait HANDLE`
    pub fn wait(&mut self, handle: Name) -> &mut Self {
        self.push(Action::Wait(handle))
    }

    /// `read REF`
    pub fn read(&mut self, data: impl Into<Ref>) -> &mut Self {
        self.push(Action::Read(data.into()))
    }

    /// `write REF`
    pub fn write(&mut self, data: impl Into<Ref>) -> &mut Self {
        self.push(Action::Write(data.into()))
    }

    /// `free BUFFER`
    pub fn free(&mut self, buffer: Name) -> &mut Self {
        self.push(Action::Free(buffer))
    }

    /// `barrier in GROUP`
    pub fn barrier(&mut self, group: GroupId) -> &mut Self {
        self.push(Action::Barrier(group))
    }

    /// `sleep DURATION`
    pub fn sleep(&mut self, duration: Duration) -> &mut Self {
        self.push(Action::Sleep { micros: duration.as_micros().try_into().unwrap_or(u32::MAX) })
    }
}

impl Transfer {
    /// A send or a receive, in `world` and with no tag or label.
    pub fn new(direction: Direction, data: impl Into<Ref>, peer: Rank) -> Self {
        Self { direction, data: data.into(), peer, tag: 0, group: GroupId::WORLD, label: None }
    }

    /// `send REF to PEER`
    pub fn send(data: impl Into<Ref>, peer: Rank) -> Self {
        Self::new(Direction::Send, data, peer)
    }

    /// `recv REF from PEER`
    pub fn recv(data: impl Into<Ref>, peer: Rank) -> Self {
        Self::new(Direction::Recv, data, peer)
    }

    /// `tag N`
    #[must_use]
    pub fn tagged(self, tag: u32) -> Self {
        Self { tag, ..self }
    }

    /// `in GROUP`
    #[must_use]
    pub fn in_group(self, group: GroupId) -> Self {
        Self { group, ..self }
    }

    /// `as LABEL`
    #[must_use]
    pub fn labelled(self, label: Name) -> Self {
        Self { label: Some(label), ..self }
    }
}

impl Ref {
    /// `buffer[START..END]`
    pub fn range(buffer: Name, elements: Range<u64>) -> Self {
        Self { buffer, part: Part::Range(elements) }
    }
}
