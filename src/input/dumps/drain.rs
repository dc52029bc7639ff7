//! Asks whether a job would go on if the ranks that we can't see into did their part.
//!
//! Dumps don't record waits, so a deadlock that rests on assumed waits may be none: its ops may be
//! asynchronous, and only wait for a rank that has died. To find out, the open posts are finished
//! one by one. A post may finish when all its ends can start, but only if something that has now
//! moved can have been holding it up. Otherwise it would have finished already.

use std::collections::VecDeque;

use p2pfuzz_schedule::Rank;
use rustc_hash::{FxHashMap, FxHashSet};

use super::history::Partner;
use super::job::{Communicator, Job, PostRef};
use super::stalls::Stall;

/// What one end of an op means for its finishing. The greatest of its ends decides.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum End {
    /// It has been running all along.
    Running,
    /// It can start now, and may have been held up before.
    Released,
    Blocked,
}

struct Drain<'a> {
    job: &'a Job,
    /// The indices of the posts that are still open, where posts run in order.
    queues: FxHashMap<(Rank, Communicator), VecDeque<u32>>,
    /// By rank: the lowest index of the posts that the drain has finished.
    first_finished: FxHashMap<Rank, u32>,
    finished: FxHashSet<PostRef>,
}

impl Job {
    /// Whether any of `posts` could be waiting only for `stalls`, or for ranks that are idle or
    /// whose open posts are lost.
    pub(crate) fn could_drain(&self, posts: &[PostRef], stalls: &[Stall]) -> bool {
        let (queues, first_finished, finished) = Default::default();
        let mut drain = Drain { job: self, queues, first_finished, finished };
        // The open posts of a collective finish together.
        let mut pending: FxHashMap<Result<u32, PostRef>, Vec<PostRef>> = FxHashMap::default();
        for (at, post) in self.open_posts() {
            pending.entry(post.meeting.ok_or(at)).or_default().push(at);
            if self.profile.posts_in_order {
                let queue = drain.queues.entry((at.rank, self.communicator(at)));
                queue.or_default().push_back(at.index);
            }
        }
        let mut pending: Vec<_> = pending.into_values().collect();
        pending.sort_by_key(|together| (together[0].index, together[0].rank));
        stalls.iter().flat_map(|stall| &stall.posts).for_each(|&at| drain.finish(at));
        while !posts.iter().any(|at| drain.finished.contains(at)) {
            let before = pending.len();
            pending.retain(|together| {
                let can_finish = drain.ends(together).max() == Some(End::Released);
                together.iter().filter(|_| can_finish).for_each(|&at| drain.finish(at));
                !can_finish
            });
            if pending.len() == before {
                return false;
            }
        }
        true
    }
}

impl Drain<'_> {
    fn finish(&mut self, at: PostRef) {
        self.finished.insert(at);
        let first = self.first_finished.entry(at.rank).or_insert(at.index);
        *first = at.index.min(*first);
        if let Some(queue) = self.queues.get_mut(&(at.rank, self.job.communicator(at))) {
            queue.pop_front_if(|first| *first == at.index);
        }
    }

    fn ends(&self, together: &[PostRef]) -> impl Iterator<Item = End> {
        let (job, at) = (self.job, together[0]);
        let messages = job.owner(at).ops_of(job.post(at)).iter().map(move |op| {
            match (job.partner_post(op), op.partner) {
                (Some(other), _) if job.post(other).is_open() => self.posted(other),
                (_, Partner::Lacking) => self.unposted(op.peer, at),
                (_, Partner::Unknown) if self.is_free(op.peer) => End::Released,
                _ => End::Running,
            }
        });
        let members = job.meeting_of(at).into_iter().flat_map(move |meeting| {
            let is_partly_unseen = !job.has_all_dumps(meeting) || meeting.tally.unknown > 0;
            let absent = job.absent_from(meeting).into_iter();
            let absent = absent.map(move |rank| self.unposted(rank, at));
            absent.chain(is_partly_unseen.then_some(End::Released))
        });
        together.iter().map(|&at| self.posted(at)).chain(messages).chain(members)
    }

    fn first_in_queue(&self, rank: Rank, like: PostRef) -> Option<u32> {
        self.queues.get(&(rank, self.job.communicator(like)))?.front().copied()
    }

    fn posted(&self, at: PostRef) -> End {
        if self.first_in_queue(at.rank, at).is_some_and(|first| first < at.index) {
            End::Blocked
        } else if self.first_finished.get(&at.rank).is_some_and(|&first| first <= at.index) {
            End::Released
        } else {
            End::Running
        }
    }

    /// The end of `other` that `rank` has yet to post.
    fn unposted(&self, rank: Rank, other: PostRef) -> End {
        let can_start = self.is_free(rank) && self.first_in_queue(rank, other).is_none();
        if can_start { End::Released } else { End::Blocked }
    }

    /// Whether its host could go on. One with open posts is waiting for at least one of them.
    fn is_free(&self, rank: Rank) -> bool {
        let history = self.job.history(rank);
        self.first_finished.contains_key(&rank)
            || history.is_none_or(|history| history.may_have_lost_open() || history.is_idle())
    }
}
