//! Posting and waiting on side streams.
//!
//! A side stream first catches up with the default one, and the default one waits for whatever a
//! side stream has waited for or written. So the default stream still orders everything, and no
//! choice of streams can give a race.

use p2pfuzz_schedule::{Action, Name, Names, Statement};

/// The stream that a post is made on, and how that comes after the default stream's earlier work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum PostedOn {
    #[default]
    Default,
    /// A side stream, after `wait_stream`.
    Side,
    SideAfterEvent,
    SideAfterStreamSync,
    SideAfterEventSync,
}

impl PostedOn {
    /// Whether the host waits for the default stream.
    pub fn is_after_sync(self) -> bool {
        matches!(self, Self::SideAfterStreamSync | Self::SideAfterEventSync)
    }
}

/// Writes the statements that go with a post or a wait on a side stream.
pub(super) struct SideStreams<'a> {
    pub out: &'a mut Vec<Statement>,
    pub names: &'a mut Names,
}

impl SideStreams<'_> {
    pub fn post(&mut self, post: Action, posted_on: PostedOn) {
        let [default, side, event] = ["default", "s", "e"].map(|it| self.names.intern(it));
        if matches!(posted_on, PostedOn::SideAfterEvent | PostedOn::SideAfterEventSync) {
            self.push(Action::Record(event), None);
        }
        match posted_on {
            PostedOn::Default => return self.push(post, None),
            PostedOn::Side => self.push(Action::WaitStream(default), Some(side)),
            PostedOn::SideAfterEvent => self.push(Action::WaitEvent(event), Some(side)),
            PostedOn::SideAfterStreamSync => self.push(Action::SyncStream(default), None),
            PostedOn::SideAfterEventSync => self.push(Action::SyncEvent(event), None),
        }
        self.push(post, Some(side));
    }

    /// Moves the statements from `first` on, a wait and what follows it, to a stream of their own.
    pub fn move_wait(&mut self, first: usize) {
        let [default, side] = ["default", "t"].map(|it| self.names.intern(it));
        // The wait itself orders a read, but a write must also follow the default stream's reads.
        if self.out[first..].iter().any(|it| matches!(it.action, Action::Write(_))) {
            self.out.insert(first, Action::WaitStream(default).into());
        }
        self.out[first..].iter_mut().for_each(|statement| statement.stream = Some(side));
        self.push(Action::WaitStream(side), None);
    }

    fn push(&mut self, action: Action, stream: Option<Name>) {
        self.out.push(Statement { stream, ..action.into() });
    }
}
