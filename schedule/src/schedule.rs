//! A schedule as its author wrote it: plain data that anyone may edit.

use std::borrow::Cow;
use std::slice;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{
    Collective, Dtype, GroupId, Invalid, Name, Names, Origins, ProfileName, Rank, Source, limits,
};

/// One list of statements per rank.
///
/// [`Display`](std::fmt::Display) gives the canonical text, and two schedules are equal when their
/// texts are. Names and bounds are checked by [`Plan::lower`](crate::Plan::lower).
#[derive(Clone, Debug, Default)]
pub struct Schedule {
    /// The groups other than `world`.
    pub groups: Vec<Group>,
    /// Each rank's statements.
    pub ranks: Vec<Vec<Statement>>,
    /// The texts of the names used above.
    pub names: Names,
    /// The lines of the user's program that the statements came from.
    pub origins: Origins,
}

/// A `group NAME = ...` line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// Its name.
    pub name: Name,
    /// Its members' global ranks.
    pub members: Vec<Rank>,
    /// `on PROFILE`: the rules that it follows, whichever the rest is judged by.
    pub profile: Option<ProfileName>,
}

/// One statement, and where it came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statement {
    /// What it does.
    pub action: Action,
    /// Where it came from.
    pub source: Source,
    /// The innermost `stream NAME { ... }` around it. Each rank has a `default` and a `host`.
    pub stream: Option<Name>,
}

/// What a statement does. A post with a `handle` is asynchronous; one without is waited at once.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Action {
    /// `buf`
    Buf(Buffer),
    /// An unbatched `send` or `recv`.
    Single { handle: Option<Name>, transfer: Transfer },
    /// `batch { ... }`
    Batch { handle: Option<Name>, members: Vec<Member> },
    /// A collective with operands, such as `all_gather`.
    Collective { handle: Option<Name>, collective: Box<Collective> },
    /// `collective`, which stands for any collective and only has its ordering.
    BareCollective { handle: Option<Name>, group: GroupId, label: Option<Name> },
    /// `barrier`
    Barrier(GroupId),
    /// One handle of a `wait`; `wait a b` is two statements with one span.
    Wait(Name),
    /// `drop`
    Drop(Name),
    /// `read`
    Read(Ref),
    /// `write`
    Write(Ref),
    /// `free`
    Free(Name),
    /// `sync`
    Sync,
    /// `sleep`
    Sleep { micros: u32 },
    /// `record EVENT`
    Record(Name),
    /// `wait_event EVENT`
    WaitEvent(Name),
    /// `wait_stream STREAM`
    WaitStream(Name),
    /// `sync event EVENT`
    SyncEvent(Name),
    /// `sync stream STREAM`
    SyncStream(Name),
}

/// What `buf` allocates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffer {
    /// Its name.
    pub name: Name,
    /// The type of its elements.
    pub dtype: Dtype,
    /// The number of its elements.
    pub len: u64,
    /// Whether every second element is filled with a NaN, an infinity, a subnormal or -0.
    pub specials: bool,
    /// `empty`: whether it is allocated without being filled.
    pub empty: bool,
}

/// Which end of a message an op is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    /// `send`
    Send,
    /// `recv`
    Recv,
}

/// One `send` or `recv`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transfer {
    /// Which of the two it is.
    pub direction: Direction,
    /// The elements sent, or received into.
    pub data: Ref,
    /// The global rank at the other end.
    pub peer: Rank,
    /// `tag N`
    pub tag: u32,
    /// `in GROUP`
    pub group: GroupId,
    /// `as LABEL`
    pub label: Option<Name>,
}

/// A transfer inside a batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// What it does.
    pub transfer: Transfer,
    /// Where it came from.
    pub source: Source,
}

/// Some elements of a buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ref {
    /// The buffer's name.
    pub buffer: Name,
    /// Which elements.
    pub part: Part,
}

/// Which elements of its buffer a [`Ref`] means.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    /// `a`
    Whole,
    /// `a[8..40]`
    Range(std::ops::Range<u64>),
    /// `a[offset=0 shape=4,4 strides=1,4]`
    View(Box<View>),
}

/// A number for each dimension of a view. A `Vec` converts with `into`.
pub type PerDimension = SmallVec<[u64; 2]>;

/// A strided view, in elements, as `torch.as_strided` takes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    /// The index of the first element.
    pub offset: u64,
    /// The size of each dimension.
    pub shape: PerDimension,
    /// The step of each dimension.
    pub strides: PerDimension,
}

impl Schedule {
    /// How many messages it sends, those of collectives included.
    pub fn messages(&self) -> usize {
        let transfers = self.ranks.iter().flatten().flat_map(|line| line.action.transfers());
        let sends = transfers.filter(|transfer| transfer.direction == Direction::Send);
        sends.count() + self.collective_messages()
    }

    /// The `on PROFILE` of `group`.
    #[inline]
    pub fn group_profile(&self, group: GroupId) -> Option<ProfileName> {
        self.groups.get(group.declared_index()?)?.profile
    }

    /// The name that the text gives `group`.
    pub fn group_name(&self, group: GroupId) -> Cow<'_, str> {
        match group.declared_index() {
            None => "world".into(),
            Some(index) => match self.groups.get(index) {
                Some(declared) => self.names.group(declared.name),
                None => format!("#{}", group.0).into(),
            },
        }
    }
}

impl PartialEq for Schedule {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

impl Action {
    /// The sends and receives that it posts.
    pub fn transfers(&self) -> impl Iterator<Item = &Transfer> {
        let (single, members): (&[Transfer], &[Member]) = match self {
            Self::Single { transfer, .. } => (slice::from_ref(transfer), &[]),
            Self::Batch { members, .. } => (&[], members),
            _ => (&[], &[]),
        };
        single.iter().chain(members.iter().map(|member| &member.transfer))
    }

    /// The sends and receives that it posts, for editing.
    pub fn transfers_mut(&mut self) -> impl Iterator<Item = &mut Transfer> {
        let (single, members): (&mut [Transfer], &mut [Member]) = match self {
            Self::Single { transfer, .. } => (slice::from_mut(transfer), &mut []),
            Self::Batch { members, .. } => (&mut [], members),
            _ => (&mut [], &mut []),
        };
        single.iter_mut().chain(members.iter_mut().map(|member| &mut member.transfer))
    }

    /// The collective with operands that it posts.
    pub fn collective(&self) -> Option<&Collective> {
        if let Self::Collective { collective, .. } = self { Some(collective) } else { None }
    }

    /// Every reference to a buffer's elements in it, in the order of the text.
    pub fn refs(&self) -> impl Iterator<Item = &Ref> {
        let (first, second): (&[Ref], &[Ref]) = match self {
            Self::Read(data) | Self::Write(data) => (slice::from_ref(data), &[]),
            Self::Collective { collective, .. } => (&collective.inputs, &collective.outputs),
            Self::Single { .. }
            | Self::Batch { .. }
            | Self::BareCollective { .. }
            | Self::Barrier(_)
            | Self::Buf(_)
            | Self::Free(_)
            | Self::Wait(_)
            | Self::Drop(_)
            | Self::Sync
            | Self::Sleep { .. }
            | Self::Record(_)
            | Self::WaitEvent(_)
            | Self::WaitStream(_)
            | Self::SyncEvent(_)
            | Self::SyncStream(_) => (&[], &[]),
        };
        first.iter().chain(second).chain(self.transfers().map(|transfer| &transfer.data))
    }

    /// Hands `edit` each of [`Action::refs`].
    pub fn edit_refs(&mut self, mut edit: impl FnMut(&mut Ref)) {
        match self {
            Self::Read(data) | Self::Write(data) => edit(data),
            Self::Collective { collective, .. } => {
                collective.inputs.iter_mut().chain(&mut collective.outputs).for_each(edit);
            }
            _ => self.transfers_mut().for_each(|transfer| edit(&mut transfer.data)),
        }
    }

    /// Moves what it posts from each group to the one that `regroup` gives.
    pub fn regroup(&mut self, regroup: impl Fn(GroupId) -> GroupId) {
        match self {
            Self::Collective { collective, .. } => collective.group = regroup(collective.group),
            Self::BareCollective { group, .. } | Self::Barrier(group) => *group = regroup(*group),
            _ => self.transfers_mut().for_each(|it| it.group = regroup(it.group)),
        }
    }

    /// The name that it gives its post.
    pub fn handle(&self) -> Option<Name> {
        match *self {
            Self::Single { handle, .. }
            | Self::Batch { handle, .. }
            | Self::Collective { handle, .. }
            | Self::BareCollective { handle, .. } => handle,
            _ => None,
        }
    }

    /// Where that name is kept, if it is a post that can have one.
    pub fn handle_mut(&mut self) -> Option<&mut Option<Name>> {
        match self {
            Self::Single { handle, .. }
            | Self::Batch { handle, .. }
            | Self::Collective { handle, .. }
            | Self::BareCollective { handle, .. } => Some(handle),
            _ => None,
        }
    }
}

impl Buffer {
    /// One that is filled with plain payload.
    pub fn new(name: Name, dtype: Dtype, len: u64) -> Self {
        Self { name, dtype, len, specials: false, empty: false }
    }
}

impl View {
    pub(crate) fn check_dimension_count(dimensions: usize) -> Result<(), Invalid> {
        let most = limits::VIEW_DIMENSIONS;
        if (1..=most).contains(&dimensions) {
            return Ok(());
        }
        Err(Invalid::new(format!("a view has 1 to {most} dimensions")))
    }
}

impl Direction {
    /// The direction of the other end.
    #[must_use]
    pub fn opposite(self) -> Self {
        match self {
            Self::Send => Self::Recv,
            Self::Recv => Self::Send,
        }
    }
}

impl From<Action> for Statement {
    fn from(action: Action) -> Self {
        Self { action, source: Source::default(), stream: None }
    }
}

impl From<Transfer> for Member {
    fn from(transfer: Transfer) -> Self {
        Self { transfer, source: Source::default() }
    }
}

impl From<Name> for Ref {
    fn from(buffer: Name) -> Self {
        Self { buffer, part: Part::Whole }
    }
}
