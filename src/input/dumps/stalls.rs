//! Finds the unfinished posts that wait for nothing in the schedule.

use p2pfuzz_schedule::Rank;
use rustc_hash::{FxHashMap, FxHashSet};

use super::history::{Op, Partner, RecordedCollective, State};
use super::job::{Job, PostRef};
use super::meetings::Meeting;
use super::recorder::Recorder;

/// Open posts that meet each other, with every other end either running or finished.
#[derive(Debug)]
pub(crate) struct Stall {
    /// By rank.
    pub posts: Vec<PostRef>,
    /// The ranks of which any one, by being stuck, would explain it all. They ascend.
    pub suspects: Vec<Rank>,
    pub doubt: Option<Doubt>,
}

/// What the dumps leave out, that could explain a stall with no fault in the backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Doubt {
    RootsOrSplits,
    /// Who else is in the group, and whether a member's op has failed.
    Members,
    /// Which message each receive selects, and whether it has been waited for.
    Tags,
    /// Where one batch ends and the next begins.
    Batches,
}

impl Job {
    pub(crate) fn stalls(&self) -> Vec<Stall> {
        let mut stalls = self.stalled_meetings();
        let mut visited = FxHashSet::default();
        for (at, post) in self.open_posts() {
            if post.is_running && post.collective().is_none() && visited.insert(at) {
                stalls.extend(self.stalled_messages(at, &mut visited));
            }
        }
        stalls.sort_by_key(|stall| stall.posts[0]);
        stalls
    }

    /// Whether its own sends and receives wait for nothing.
    pub(crate) fn has_all_partners_running(&self, at: PostRef) -> bool {
        self.owner(at).ops_of(self.post(at)).iter().all(|op| match self.partner_post(op) {
            Some(other) => self.post(other).is_running || !self.post(other).is_open(),
            None => op.partner == Partner::Gone,
        })
    }

    fn stalled_meetings(&self) -> Vec<Stall> {
        let mut stuck: FxHashMap<u32, Vec<PostRef>> = FxHashMap::default();
        let mut are_running: FxHashMap<u32, bool> = FxHashMap::default();
        for (rank, history) in self.present() {
            // A rank's later collectives are only stuck behind its first.
            let first = history.open_posts().find_map(|(index, post)| {
                let number = post.meeting?;
                let meeting = &self.meetings[number as usize];
                // A member without a dump may have died halfway, after some had all they needed.
                let is_stalled = self.is_begun_by_all(meeting) && self.has_all_dumps(meeting)
                    || post.is_running
                        && *are_running
                            .entry(number)
                            .or_insert_with(|| self.is_running_on_all(meeting));
                is_stalled.then_some((number, index))
            });
            if let Some((number, index)) = first {
                stuck.entry(number).or_default().push(PostRef { rank, index });
            }
        }
        let stall = |(number, posts): (u32, Vec<PostRef>)| {
            let meeting = &self.meetings[number as usize];
            let has_finished = meeting.tally.finished > 0;
            let is_inferred = self.groups[meeting.group as usize].is_inferred;
            let doubt = if self.recorder == Recorder::Gloo && (has_finished || is_inferred) {
                Some(Doubt::Members)
            } else {
                (!has_finished && !self.has_no_root_or_splits(meeting))
                    .then_some(Doubt::RootsOrSplits)
            };
            let suspects = self.slowest(posts.iter().map(|at| at.rank).collect(), &posts);
            Stall { posts, suspects, doubt }
        };
        stuck.into_iter().map(stall).collect()
    }

    fn has_no_root_or_splits(&self, meeting: &Meeting) -> bool {
        meeting.posts.iter().all(|&at| {
            self.post(at).collective().is_some_and(RecordedCollective::needs_all_members)
        })
    }

    fn is_running_on_all(&self, meeting: &Meeting) -> bool {
        let mut posts = meeting.posts.iter().map(|&at| self.post(at));
        meeting.tally.absent + meeting.tally.unknown == 0
            && self.has_all_dumps(meeting)
            && posts.all(|post| post.is_running || !post.is_open())
    }

    /// The running posts that are linked to `first` by messages, if none of them waits for more.
    fn stalled_messages(&self, first: PostRef, visited: &mut FxHashSet<PostRef>) -> Option<Stall> {
        let mut posts = vec![first];
        // How many of the posts each rank has, or has an unfinished message with.
        let mut mentions: FxHashMap<Rank, usize> = FxHashMap::default();
        let mut next = 0;
        while let Some(&at) = posts.get(next) {
            let partners: Vec<_> =
                self.partner_posts(at).filter(|&p| self.post(p).is_running).collect();
            let ranks: FxHashSet<_> = partners.iter().chain([&at]).map(|at| at.rank).collect();
            ranks.into_iter().for_each(|rank| *mentions.entry(rank).or_default() += 1);
            posts.extend(partners.into_iter().filter(|&partner| visited.insert(partner)));
            next += 1;
        }
        if !posts.iter().all(|&at| self.has_all_partners_running(at)) {
            return None;
        }
        // Its ends may be gone only because the ranks were wrongly taken to run the same rounds.
        let mut ops = self.owner(first).ops_of(self.post(first)).iter();
        if self.pairing.assumes_rounds && ops.all(|op| op.partner == Partner::Gone) {
            return None;
        }
        posts.sort_unstable();
        let common = mentions.into_iter().filter(|&(_, count)| count == posts.len());
        let suspects = self.slowest(common.map(|(rank, _)| rank).collect(), &posts);
        let doubt = if self.profile.tags_select {
            Some(Doubt::Tags)
        } else {
            posts.iter().any(|&at| self.may_be_several_batches(at)).then_some(Doubt::Batches)
        };
        Some(Stall { posts, suspects, doubt })
    }

    /// The hook's ops are joined into batches by guesswork, which may hide a deadlock among them.
    /// There is none if the same lines have got through the same ops before.
    fn may_be_several_batches(&self, at: PostRef) -> bool {
        let history = self.owner(at);
        let ops = history.ops_of(self.post(at));
        if !self.recorder.is_hook() || ops.len() == 1 {
            return false;
        }
        let site = |op: &Op| (op.stack, op.direction, op.peer);
        let finished = history.posts.iter().filter(|post| post.state == State::Finished);
        let passed: FxHashSet<_> =
            finished.flat_map(|post| history.ops_of(post)).map(site).collect();
        self.stack(at).is_empty() || !ops.iter().all(|op| passed.contains(&site(op)))
    }

    /// The ranks whose device hasn't begun its post, where others' have; or else `suspects`.
    fn slowest(&self, mut suspects: Vec<Rank>, posts: &[PostRef]) -> Vec<Rank> {
        let unstarted = posts.iter().filter(|&&at| !self.post(at).has_started);
        let unstarted: Vec<_> = unstarted.map(|at| at.rank).collect();
        if (1..posts.len()).contains(&unstarted.len()) {
            suspects = unstarted;
        }
        suspects.sort_unstable();
        suspects.dedup();
        suspects
    }
}
