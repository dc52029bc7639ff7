//! Writes part of a job as a schedule, for the checker to judge and for users to export.

mod text;

use p2pfuzz_schedule::{Direction, Rank};
use rustc_hash::FxHashSet;

use super::history::{Data, Frame, Op, Partner, Post, PostKind, RecordedCollective, State};
use super::job::{Job, PostRef};
use super::meetings::Meeting;
use super::stalls::Stall;
use crate::{Document, LoadError};

/// Some of a job's posts, by rank.
pub(crate) struct Excerpt<'a> {
    job: &'a Job,
    statements: Vec<Vec<Statement<'a>>>,
    /// The job's rank for each rank of the schedule.
    pub ranks: Vec<Rank>,
}

struct Statement<'a> {
    /// The post that it stands for, if that is in a dump.
    source: Option<PostRef>,
    group: u32,
    kind: PostKind,
    transfers: Vec<Transfer<'a>>,
    /// For a collective, the call of its lowest member.
    first_call: Option<RecordedCollective>,
    /// It is an unfinished collective on which the members agree.
    is_open_and_sound: bool,
    wait: Wait,
}

struct Transfer<'a> {
    direction: Direction,
    peer: Rank,
    data: Data,
    origin: Option<&'a Frame>,
}

/// Dumps don't record waits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wait {
    /// As most programs do.
    AtOnce,
    /// This holds nothing up, so a deadlock that remains needs no assumption.
    AtEnd,
}

impl Job {
    /// The ops that matter most, as a schedule: those that mismatch; or else those that could
    /// finish but don't; or else all that are unfinished; or else all that can be matched.
    pub fn document(&self) -> Result<Document, LoadError> {
        let stalled = || Some(self.stalls()).filter(|s| !s.is_empty()).map(|s| self.stalled(&s));
        let unfinished = || self.open_posts().next().map(|_| self.unfinished(Wait::AtOnce));
        let excerpt = self.mismatched().or_else(stalled).or_else(unfinished);
        excerpt.unwrap_or_else(|| self.matched()).document()
    }

    /// The first ends that differ in each group and between each two ranks. Later ones may only
    /// follow from those.
    pub(crate) fn mismatched(&self) -> Option<Excerpt<'_>> {
        let mut meetings: Vec<_> = self.meetings.iter().filter(|meeting| meeting.differs).collect();
        meetings.sort_by_key(|meeting| (meeting.group, meeting.seq));
        meetings.dedup_by_key(|meeting| meeting.group);
        let meetings: FxHashSet<_> = meetings.iter().map(|m| (m.group, m.seq)).collect();
        let (mut channels, mut ops) = (FxHashSet::default(), FxHashSet::default());
        for (rank, history) in self.present() {
            for (index, op) in
                (0..).zip(&history.ops).filter(|(_, op)| op.direction == Direction::Send)
            {
                let (Partner::Op(other), Some(peer)) = (op.partner, self.history(op.peer)) else {
                    continue;
                };
                let expected = peer.ops[other as usize].data;
                // Tags aren't recorded, and may pair the receive with another of the sends.
                let fits = |send: &Op| {
                    (send.direction, send.peer, send.data) == (op.direction, op.peer, expected)
                };
                let has_match =
                    fits(op) || (self.profile.tags_select && history.ops.iter().any(fits));
                if !has_match && channels.insert((rank, op.peer)) {
                    ops.extend([(rank, index), (op.peer, other)]);
                }
            }
        }
        (!meetings.is_empty() || !ops.is_empty()).then(|| {
            self.select(
                |_, op| matches!(op.partner, Partner::Op(other) if ops.contains(&(op.peer, other))),
                |meeting| meetings.contains(&(meeting.group, meeting.seq)),
                |_| Wait::AtEnd,
            )
        })
    }

    /// What is open at every end; or, if nothing is open, what is unsure at every end.
    pub(crate) fn unfinished(&self, wait: Wait) -> Excerpt<'_> {
        let state = if self.open_posts().next().is_some() { State::Open } else { State::Unsure };
        let counts = |post: &Post| post.state == state;
        let wait_for = |post: &Post| if post.is_passed { Wait::AtEnd } else { wait };
        let keeps_op = |post: &Post, op: &Op| match self.partner_post(op) {
            Some(other) => counts(post) && counts(self.post(other)),
            // An op that its rank has gone past is not what the rank waits for.
            None => {
                let may_block = wait_for(post) == wait || self.has_only_leftovers;
                counts(post) && op.partner == Partner::Lacking && may_block
            }
        };
        let keeps_meeting = |meeting: &Meeting| {
            meeting.tally.finished + meeting.tally.unknown == 0
                && meeting.posts.iter().all(|&at| counts(self.post(at)))
        };
        self.select(keeps_op, keeps_meeting, wait_for)
    }

    /// Everything whose ends are all in the dumps.
    fn matched(&self) -> Excerpt<'_> {
        let is_whole = |meeting: &Meeting| {
            meeting.posts.len() == self.groups[meeting.group as usize].attendance.len()
        };
        self.select(|_, op| matches!(op.partner, Partner::Op(_)), is_whole, |_| Wait::AtEnd)
    }

    /// The posts of `stalls` with all their other ends, on as few ranks as that takes.
    pub(crate) fn stalled(&self, stalls: &[Stall]) -> Excerpt<'_> {
        let mut statements: Vec<Vec<_>> = self.histories.iter().map(|_| Vec::new()).collect();
        for stall in stalls {
            let first = stall.posts[0];
            if let Some(meeting) = self.meeting_of(first) {
                for &rank in &*self.groups[meeting.group as usize].members {
                    let own = meeting.posts.binary_search_by_key(&rank, |at| at.rank).ok();
                    let source = own.map(|index| meeting.posts[index]);
                    let statement = self.statement(source.unwrap_or(first), |_| true, Wait::AtEnd);
                    statements[rank as usize].push(Statement { source, ..statement });
                }
                continue;
            }
            for &at in &stall.posts {
                statements[at.rank as usize].push(self.statement(at, |_| true, Wait::AtEnd));
                for (peer, ends) in self.finished_ends(at) {
                    statements[peer as usize].push(ends);
                }
            }
        }
        let ranks = (0..).zip(&statements).filter(|(_, own)| !own.is_empty());
        Excerpt { job: self, ranks: ranks.map(|(rank, _)| rank).collect(), statements }
    }

    /// For each peer, one post with the other ends of `at` that have finished.
    fn finished_ends(&self, at: PostRef) -> Vec<(Rank, Statement<'_>)> {
        let is_finished =
            |op: &Op| self.partner_post(op).is_none_or(|other| !self.post(other).is_open());
        let Statement { group, kind, mut transfers, wait, .. } =
            self.statement(at, is_finished, Wait::AtEnd);
        transfers.sort_by_key(|transfer| transfer.peer);
        let opposite = |end: &Transfer<'_>| Transfer {
            direction: end.direction.opposite(),
            peer: at.rank,
            data: end.data,
            origin: None,
        };
        let post = |ends: &[Transfer<'_>]| {
            let transfers = ends.iter().map(opposite).collect();
            (
                ends[0].peer,
                Statement {
                    source: None,
                    group,
                    kind,
                    transfers,
                    first_call: None,
                    is_open_and_sound: false,
                    wait,
                },
            )
        };
        transfers.chunk_by(|a, b| a.peer == b.peer).map(post).collect()
    }

    fn select(
        &self,
        keeps_op: impl Fn(&Post, &Op) -> bool,
        keeps_meeting: impl Fn(&Meeting) -> bool,
        wait_for: impl Fn(&Post) -> Wait,
    ) -> Excerpt<'_> {
        let kept_meetings: Vec<_> = self.meetings.iter().map(keeps_meeting).collect();
        let mut statements: Vec<Vec<_>> = self.histories.iter().map(|_| Vec::new()).collect();
        for (at, post) in self.posts() {
            let is_kept = match post.meeting {
                Some(number) => kept_meetings[number as usize],
                None => self.owner(at).ops_of(post).iter().any(|op| keeps_op(post, op)),
            };
            if is_kept {
                let statement = self.statement(at, |op| keeps_op(post, op), wait_for(post));
                statements[at.rank as usize].push(statement);
            }
        }
        Excerpt { job: self, statements, ranks: (0..self.histories.len() as Rank).collect() }
    }

    fn statement(&self, at: PostRef, keeps: impl Fn(&Op) -> bool, wait: Wait) -> Statement<'_> {
        let (history, post) = (self.owner(at), self.post(at));
        let transfers = history.ops_of(post).iter().filter(|op| keeps(op)).map(|op| Transfer {
            direction: op.direction,
            peer: op.peer,
            data: op.data,
            origin: history.stacks[op.stack as usize].first(),
        });
        Statement {
            source: Some(at),
            group: post.group,
            kind: post.kind,
            transfers: transfers.collect(),
            first_call: self
                .meeting_of(at)
                .and_then(|meeting| self.post(meeting.posts[0]).collective()),
            is_open_and_sound: post.is_open() && self.meeting_of(at).is_some_and(|m| !m.differs),
            wait,
        }
    }
}

impl Excerpt<'_> {
    /// For each post of the schedule's plan, the job's post that it stands for.
    pub fn sources(&self) -> Vec<Option<PostRef>> {
        self.statements.iter().flatten().map(|statement| statement.source).collect()
    }
}
