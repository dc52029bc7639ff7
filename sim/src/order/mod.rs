//! Happens-before: which of a rank's steps are sure to come before which, under every timing.
//!
//! Four rules give the relation:
//!
//! - A stream runs its steps in order, each after all that the host did before queueing it.
//! - A post starts after its stream's earlier steps and, where the profile has posts run in order,
//!   after the previous post on its communicator.
//! - A post is done, as far as a stream knows, only once that stream has waited for it.
//! - A wait, for a post, an event or a stream, orders the stream that waits.
//!   If that is the host, it orders everything queued later.
//!
//! Messages add nothing: a rank can't rely on what another rank happens to have done.
//!
//! Each rule leads from an earlier step of the list to a later one. So one pass over the steps'
//! [effects](Effect) gives every step a vector clock, and the list itself is always one of the
//! orders that the relation allows.

mod clock;

use p2pfuzz_schedule::Plan;
use p2pfuzz_schedule::plan::{Access, Effect, PostId, RankPlan, Signal, StepId, StreamId};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub use clock::Moment;
use clock::{Clock, VectorId, Vectors};

use crate::{CommId, Matching, refill};

/// The relation among the steps of one rank at a time.
#[derive(Clone, Debug)]
pub struct Order<'a> {
    plan: &'a Plan,
    matching: &'a Matching,
    rank: &'a RankPlan,
    vectors: Vectors,
    /// By the rank's step. Empty if it has one stream, which then knows of every earlier step.
    steps: Vec<VectorId>,
    /// By stream: what it knows at the step being looked at.
    streams: Vec<VectorId>,
    /// By the rank's post.
    posts: Vec<PostOrder>,
    /// The waits for a post by streams that aren't ordered after its first wait.
    further_waits: FxHashMap<PostId, SmallVec<[Moment; 2]>>,
    /// By communicator: the latest post on it, if posts run in order there.
    latest_posts: Vec<Option<PostId>>,
    /// The first post that no `sync` has followed.
    unsynced: usize,
}

#[derive(Clone, Copy, Debug)]
struct PostOrder {
    /// The post that must be done before it starts.
    previous: Option<PostId>,
    /// The first wait that it is done by.
    done: Option<Moment>,
}

/// Accesses that end one after another, so that all are over once the last one is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Chain {
    /// A stream's own work, and the posts that only it waits for.
    Stream(StreamId),
    /// A communicator's posts that several streams wait for independently. That happens only where
    /// posts run in order, so they end in the order that they were posted in.
    Comm(CommId),
}

impl<'a> Order<'a> {
    /// For a matched plan. It knows nothing until it has followed a rank.
    pub fn new(plan: &'a Plan, matching: &'a Matching) -> Self {
        Self {
            plan,
            matching,
            rank: &plan.ranks[0],
            vectors: Vectors::default(),
            steps: Vec::new(),
            streams: Vec::new(),
            posts: Vec::new(),
            further_waits: FxHashMap::default(),
            latest_posts: vec![None; matching.comm_count()],
            unsynced: 0,
        }
    }

    /// Works out the relation on `rank`, and forgets that on the previous one. Ranks must ascend.
    pub fn follow(&mut self, rank: &'a RankPlan) {
        (self.rank, self.unsynced) = (rank, 0);
        self.steps.clear();
        self.posts.clear();
        self.further_waits.clear();
        if self.has_streams() {
            self.vectors.reset(rank.streams);
            refill(&mut self.streams, rank.streams.into(), VectorId::default());
        }
        let plan = self.plan;
        for step in rank.steps {
            if self.has_streams() {
                let at = Moment { stream: plan[step].stream, step };
                self.learn(at, self.now(Moment { stream: StreamId::HOST, step }));
                self.steps.push(self.streams[at.stream.index()]);
            }
            plan.effects(step, |effect| match effect {
                Effect::Uses(_) => {}
                Effect::Signals(signal) => self.signal(signal),
                Effect::Waits { waiter, signal } => {
                    self.wait(Moment { stream: waiter, step }, signal)
                }
            });
        }
    }

    /// Whether `earlier` is over before `later` begins. It must not come later in the list.
    pub fn precedes(&self, earlier: Access, later: Access) -> bool {
        let (plan, step) = (self.plan, later.step(self.plan));
        match (earlier.post(plan), later.post(plan)) {
            (Some(a), Some(b)) if a != b && self.run_in_order(a, b) => true,
            (Some(post), _) => self.waits_for(post).any(|wait| self.has_passed(wait, step)),
            (None, _) => self.has_passed(self.end(earlier), step),
        }
    }

    /// The first moment by which `access` is sure to be over.
    #[inline]
    pub fn end(&self, access: Access) -> Moment {
        match access.post(self.plan) {
            Some(post) => self.post(post).done.expect("a rank ends by waiting for everything"),
            None => self.moment(access.step(self.plan)),
        }
    }

    /// Whether `moment` is sure to have passed when `step` begins.
    #[inline]
    pub fn has_passed(&self, moment: Moment, step: StepId) -> bool {
        if !self.has_streams() {
            return moment.step <= step;
        }
        self.vectors.has_passed(moment, self.clock(step))
    }

    /// The chain that `access` is in, and its place there.
    pub(crate) fn chain(&self, access: Access) -> (Chain, StepId) {
        match access.post(self.plan).filter(|post| self.further_waits.contains_key(post)) {
            Some(post) => (Chain::Comm(self.matching.comm(post)), self.plan[post].step),
            None => (Chain::Stream(self.end(access).stream), self.end(access).step),
        }
    }

    #[inline]
    fn signal(&mut self, signal: Signal) {
        match signal {
            Signal::Post(post) => self.start(post),
            // An event needs nothing of its own: it has the clock of the step that records it.
            Signal::Event(_) | Signal::Stream(_) | Signal::Device | Signal::Everything => {}
        }
    }

    #[inline]
    fn start(&mut self, post: PostId) {
        let latest = &mut self.latest_posts[self.matching.comm(post).0 as usize];
        let in_order = self.matching.profile().for_post(&self.plan[post]).posts_in_order;
        let previous = latest.replace(post).filter(|&it| in_order && it >= self.rank.posts.start());
        self.posts.push(PostOrder { previous, done: None });
        // The post learns what the previous one knew, but the stream that posts it doesn't.
        if let Some(previous) = previous.filter(|_| self.has_streams()) {
            let [own, before] = [post, previous].map(|it| self.clock(self.plan[it].step));
            *self.steps.last_mut().expect("a post is a step") = self.vectors.join(own, before);
        }
    }

    #[inline]
    fn wait(&mut self, at: Moment, signal: Signal) {
        match signal {
            Signal::Post(post) => {
                let blocks = self.matching.profile().wait_blocks_host(&self.plan[post]);
                self.wait_for_post(
                    if blocks { Moment { stream: StreamId::HOST, ..at } } else { at },
                    post,
                );
            }
            Signal::Event(event) => {
                if let Some(record) = self.plan[event].step {
                    self.learn(at, self.clock(record));
                }
            }
            Signal::Stream(stream) => self.learn(at, self.now(Moment { stream, ..at })),
            Signal::Device => self.drain(at, self.unsynced, false),
            Signal::Everything => self.drain(at, 0, true),
        }
    }

    #[inline]
    fn wait_for_post(&mut self, mut at: Moment, post: PostId) {
        if self.has_streams() {
            self.learn(at, self.clock(self.plan[post].step));
        } else {
            at.stream = StreamId::DEFAULT;
        }
        // The posts that it had to follow are done too.
        let mut next = Some(post);
        while let Some(post) = next.filter(|&post| !self.knows_is_done(at, post)) {
            let index = post.index() - self.rank.posts.start().index();
            match self.posts[index].done {
                None => self.posts[index].done = Some(at),
                Some(_) => self.further_waits.entry(post).or_default().push(at),
            }
            next = self.posts[index].previous;
        }
    }

    /// Waits for every stream, and for the rank's posts from its `first` on.
    fn drain(&mut self, mut at: Moment, first: usize, completes_all_posts: bool) {
        if self.has_streams() {
            self.streams[at.stream.index()] = self.vectors.everything_up_to(at.step);
        } else {
            at.stream = StreamId::DEFAULT;
        }
        let posts = &self.plan.posts[self.rank.posts.indices()];
        for (order, post) in self.posts[first..].iter_mut().zip(&posts[first..]) {
            if completes_all_posts || self.matching.profile().for_post(post).sync_completes {
                order.done.get_or_insert(at);
            }
        }
        self.unsynced = self.posts.len();
    }

    /// The stream of `at` learns all that `other` knows.
    fn learn(&mut self, at: Moment, other: Clock) {
        self.streams[at.stream.index()] = self.vectors.join(self.now(at), other);
    }

    #[inline]
    fn knows_is_done(&self, at: Moment, post: PostId) -> bool {
        self.post(post).done.is_some()
            && (!self.has_streams()
                || self.waits_for(post).any(|wait| self.vectors.has_passed(wait, self.now(at))))
    }

    fn waits_for(&self, post: PostId) -> impl Iterator<Item = Moment> {
        let further = self.further_waits.get(&post).into_iter().flatten().copied();
        self.post(post).done.into_iter().chain(further)
    }

    fn run_in_order(&self, earlier: PostId, later: PostId) -> bool {
        self.matching.comm(earlier) == self.matching.comm(later)
            && self.post(later).previous.is_some()
    }

    /// The clock of a stream at the step being looked at.
    fn now(&self, at: Moment) -> Clock {
        Clock { at, others: self.streams[at.stream.index()] }
    }

    /// The clock with which `step` begins.
    fn clock(&self, step: StepId) -> Clock {
        let others = self.steps[step.index() - self.rank.steps.start().index()];
        Clock { at: self.moment(step), others }
    }

    #[inline]
    fn moment(&self, step: StepId) -> Moment {
        Moment { stream: self.plan[step].stream, step }
    }

    #[inline]
    fn post(&self, post: PostId) -> &PostOrder {
        &self.posts[post.index() - self.rank.posts.start().index()]
    }

    #[inline]
    fn has_streams(&self) -> bool {
        self.rank.streams > 1
    }
}
