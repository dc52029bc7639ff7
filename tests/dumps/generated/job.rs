//! Draws a job with one known fault, and runs it until it stands still.
//!
//! Every rank takes its part in a list of events, in the list's order, so without the fault the job
//! finishes. A device runs one event at a time, and a host may post a few more.

use p2pfuzz::dumps::Cause;
use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};

/// Bytes, and too many to be buffered.
pub const ELEMENTS: u64 = 1 << 23;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    AllReduce,
    /// From its first member to its second.
    Message,
    /// Its two members each post a batch, with a send and a receive.
    Exchange,
}

/// Something that finishes on all its members at once.
#[derive(Clone, Debug)]
pub struct Event {
    pub kind: Kind,
    pub group: usize,
    pub members: Vec<usize>,
}

/// A rank's part in an event.
#[derive(Clone, Copy, Debug)]
pub struct Post {
    pub event: usize,
    pub elements: u64,
}

#[derive(Clone, Debug)]
pub struct Program {
    /// The first is the world.
    pub groups: Vec<Vec<usize>>,
    pub events: Vec<Event>,
}

#[derive(Debug)]
pub struct Run {
    pub program: Program,
    /// By rank.
    pub posts: Vec<Vec<Post>>,
    /// By rank: how many of its posts have finished.
    pub finished: Vec<usize>,
    pub cause: Cause,
    /// The ranks that the fault was put on.
    pub culprits: Vec<usize>,
}

fn some_of(ranks: &[usize], count: usize, rng: &mut impl Rng) -> Vec<usize> {
    let mut ranks = ranks.to_vec();
    ranks.shuffle(rng);
    ranks.truncate(count);
    ranks
}

impl Program {
    pub fn draw(kinds: &[Kind], rng: &mut impl Rng) -> Self {
        let world: Vec<_> = (0..rng.random_range(2..=6)).collect();
        let mut groups = vec![world.clone()];
        for _ in 0..2 {
            groups.push(some_of(&world, rng.random_range(2..=4), rng));
        }
        groups.iter_mut().for_each(|group| group.sort_unstable());
        let mut events = vec![Event { kind: Kind::AllReduce, group: 0, members: world }];
        for _ in 0..rng.random_range(2..9) {
            let (kind, group) = (*kinds.choose(rng).unwrap(), rng.random_range(0..groups.len()));
            let count = if kind == Kind::AllReduce { usize::MAX } else { 2 };
            events.push(Event { kind, group, members: some_of(&groups[group], count, rng) });
        }
        Self { groups, events }
    }

    pub fn ranks(&self) -> usize {
        self.groups[0].len()
    }

    /// As in `4:Message[2, 0]@1`, for event 4 in group 1.
    pub fn describe(&self, event: usize) -> String {
        let Event { kind, group, members } = &self.events[event];
        format!("{event}:{kind:?}{members:?}@{group}")
    }

    /// An event for the first two members of `event`, which can't be taken for it.
    fn crossing(&self, event: &Event, rng: &mut impl Rng) -> Event {
        let pair = vec![event.members[1], event.members[0]];
        let group = rng.random_range(0..self.groups.len());
        let members = self.groups[group].clone();
        let shared: Vec<_> = members.iter().filter(|rank| event.members.contains(rank)).collect();
        if group != event.group && shared.len() == 2 && pair.iter().all(|r| shared.contains(&r)) {
            Event { kind: Kind::AllReduce, group, members }
        } else {
            Event { kind: Kind::Message, group: event.group, members: pair }
        }
    }

    /// On Gloo a host waits for each op, and a message of the wrong size ends the process.
    pub fn run(mut self, is_gloo: bool, rng: &mut impl Rng) -> Run {
        let at = rng.random_range(1..self.events.len());
        let event = self.events[at].clone();
        let (first, fault) = (event.members[0], rng.random_range(0..9));
        let is_crossed = matches!(fault, 0 | 1) && event.kind != Kind::Exchange;
        if is_crossed {
            let crossing = self.crossing(&event, rng);
            self.events.insert(at + 1, crossing);
        }
        let mut posts = vec![Vec::new(); self.ranks()];
        for (event, Event { members, .. }) in self.events.iter().enumerate() {
            members.iter().for_each(|&rank| posts[rank].push(Post { event, elements: ELEMENTS }));
        }
        let index = posts[first].iter().position(|post| post.event == at).unwrap();
        let (cause, culprits) = match fault {
            _ if is_crossed => {
                posts[first].swap(index, index + 1);
                (Cause::Schedule, event.members[..2].to_vec())
            }
            2 if !is_gloo || event.kind == Kind::AllReduce => {
                posts[first][index].elements += 1;
                // Of two ranks that differ, either may be wrong.
                let count = if event.members.len() == 2 { 2 } else { 1 };
                (Cause::Schedule, event.members[..count].to_vec())
            }
            3 | 4 => (Cause::Backend, event.members.clone()),
            5..=7 => {
                posts[first].truncate(index);
                let second = if fault == 7 { rng.random_range(0..self.ranks()) } else { first };
                let kept = rng.random_range(1..=posts[second].len());
                posts[second].truncate(if second == first { index } else { kept });
                (Cause::StoppedRank, vec![first, second])
            }
            _ => (Cause::None, Vec::new()),
        };

        let mut finished = vec![0; self.ranks()];
        for (number, Event { members, .. }) in self.events.iter().enumerate() {
            let is_next = |&rank: &usize| {
                let next = posts[rank].get(finished[rank]);
                next.is_some_and(|post| (post.event, post.elements) == (number, ELEMENTS))
            };
            if members.iter().all(is_next) && !(cause == Cause::Backend && number == at) {
                members.iter().for_each(|&rank| finished[rank] += 1);
            }
        }
        for (posts, finished) in posts.iter_mut().zip(&finished) {
            let ahead = if is_gloo { 0 } else { *[0, 0, 1, 1, 1, 2].choose(rng).unwrap() };
            posts.truncate(finished + 1 + ahead);
        }
        Run { program: self, posts, finished, cause, culprits }
    }
}

impl Run {
    pub fn open_posts(&self, rank: usize) -> &[Post] {
        &self.posts[rank][self.finished[rank]..]
    }
}
