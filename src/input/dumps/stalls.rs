//! Finds the unfinished posts that wait for nothing in the schedule.

use p2pfuzz_schedule::Rank;
use rustc_hash::{FxHashMap, FxHashSet};

use super::history::{Call, Partner};
use super::job::{Job, PostRef};
use super::meetings::Meeting;

/// Open posts that meet each other, with every other end either running or finished.
#[derive(Debug)]
pub(crate) struct Stall {
    /// By rank.
    pub posts: Vec<PostRef>,
    /// The ranks of which any one, by being stuck, would explain it all. They ascend.
    pub suspects: Vec<Rank>,
    /// Nothing that the dumps leave out could explain it instead.
    pub is_settled: bool,
}

impl Job {
    pub(crate) fn stalls(&self) -> Vec<Stall> {
        let mut stalls = self.stalled_meetings();
        let mut visited = FxHashSet::default();
        for (at, post) in self.open_posts() {
            if post.is_running && post.call().is_none() && visited.insert(at) {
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
                let is_stalled = self.is_begun_by_all(meeting)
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
            // Gloo retires an op that has timed out like one that has finished.
            let is_settled = if self.library == "gloo" {
                !has_finished
                    && !self.groups[meeting.group as usize].is_inferred
                    && self.has_no_root_or_splits(meeting)
            } else {
                has_finished || self.has_no_root_or_splits(meeting)
            };
            let suspects = self.slowest(posts.iter().map(|at| at.rank).collect(), &posts);
            Stall { posts, suspects, is_settled }
        };
        stuck.into_iter().map(stall).collect()
    }

    fn has_no_root_or_splits(&self, meeting: &Meeting) -> bool {
        meeting.posts.iter().all(|&at| self.post(at).call().is_some_and(Call::needs_all_members))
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
        posts.sort_unstable();
        let common = mentions.into_iter().filter(|&(_, count)| count == posts.len());
        let suspects = self.slowest(common.map(|(rank, _)| rank).collect(), &posts);
        Some(Stall { posts, suspects, is_settled: true })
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
