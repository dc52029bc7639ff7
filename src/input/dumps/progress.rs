//! Corrects what each rank says of its posts by what its peers have posted.

use p2pfuzz_schedule::Direction;
use p2pfuzz_sim::Profile;
use rustc_hash::FxHashSet;

use super::history::{Op, Partner, Post, RecordedCollective, State};
use super::job::{Job, PostRef};
use super::messages::Matcher;
use super::recorder::Recorder;

impl Job {
    /// Pairs the messages under the one of `profiles` that fits best, and settles every state.
    pub(super) fn settle(&mut self, profiles: &[&'static Profile]) {
        self.profile = profiles[0];
        if self.recorder == Recorder::Gloo {
            self.doubt_last_collectives();
        }
        self.finish_those_in_front();
        self.reopen(|job, at, post| {
            let cannot_finish_alone =
                post.collective().is_some_and(RecordedCollective::needs_all_members);
            job.lacks_member(at) && (cannot_finish_alone || post.state == State::Unsure)
        });
        self.update();
        self.pair_messages(profiles);
        self.finish_those_with_finished_ends();
        self.reopen(|job, at, post| {
            job.lacks(at, Direction::Recv)
                || post.state == State::Unsure && job.lacks(at, Direction::Send)
        });
        if self.open_posts().next().is_none() {
            self.reopen(|job, at, _| job.lacks_member(at) || job.lacks(at, Direction::Send));
            self.has_only_leftovers = true;
        }
        self.reopen_those_behind();
        self.update();
    }

    fn pair_messages(&mut self, profiles: &[&'static Profile]) {
        let matcher = Matcher::new(self);
        let mut best: Option<(usize, _, _, _)> = None;
        for &profile in profiles {
            let (partners, pairing) = matcher.pair(profile.pair_communicators);
            let misfits = pairing.contradictions + pairing.impossible_receives;
            if best.as_ref().is_none_or(|&(fewest, ..)| misfits < fewest) {
                best = Some((misfits, profile, partners, pairing));
            }
            if misfits == 0 {
                break;
            }
        }
        let Some((_, profile, partners, pairing)) = best else { return };
        self.profile = profile;
        self.pairing = pairing;
        for (history, partners) in self.histories.iter_mut().zip(partners) {
            for (op, partner) in history.iter_mut().flat_map(|h| &mut h.ops).zip(partners) {
                op.partner = partner;
            }
        }
    }

    fn lacks_member(&self, at: PostRef) -> bool {
        self.meeting_of(at).is_some_and(|meeting| meeting.surely_lacks_member)
    }

    fn lacks(&self, at: PostRef, direction: Direction) -> bool {
        let mut ops = self.owner(at).ops_of(self.post(at)).iter();
        ops.any(|op| op.direction == direction && op.partner == Partner::Lacking)
    }

    fn set_state(&mut self, posts: Vec<PostRef>, state: State) {
        posts.into_iter().for_each(|at| self.post_mut(at).state = state);
    }

    fn reopen(&mut self, is_unfinished: impl Fn(&Self, PostRef, &Post) -> bool) {
        let posts =
            self.posts().filter(|&(at, post)| !post.is_open() && is_unfinished(self, at, post));
        self.set_state(posts.map(|(at, _)| at).collect(), State::Open);
    }

    /// Gloo retires an op that fails, too. It has surely worked only if some member went on.
    fn doubt_last_collectives(&mut self) {
        let is_last = |at: &PostRef| at.index as usize + 1 == self.owner(*at).posts.len();
        let last = self.meetings.iter().filter(|meeting| meeting.posts.iter().all(is_last));
        let posts = last.flat_map(|meeting| meeting.posts.iter().copied());
        self.set_state(posts.filter(|&at| !self.post(at).is_open()).collect(), State::Unsure);
    }

    /// An unsure post has finished if all its other ends have.
    fn finish_those_with_finished_ends(&mut self) {
        let has_finished = |op: &Op| {
            self.partner_post(op).is_some_and(|other| self.post(other).state == State::Finished)
        };
        let unsure = self.posts().filter(|(_, post)| post.state == State::Unsure);
        let finished = unsure.filter(|&(at, post)| match self.meeting_of(at) {
            Some(meeting) => self.is_begun_by_all(meeting),
            None => self.owner(at).ops_of(post).iter().all(has_finished),
        });
        self.set_state(finished.map(|(at, _)| at).collect(), State::Finished);
    }

    /// An unsure post has finished if a later one on its communicator has.
    fn finish_those_in_front(&mut self) {
        let mut finished = Vec::new();
        for (rank, history) in self.present() {
            let Some(first) = history.posts.iter().position(|p| p.state == State::Unsure) else {
                continue;
            };
            let mut drained = FxHashSet::default();
            for index in (first as u32..history.posts.len() as u32).rev() {
                let at = PostRef { rank, index };
                match self.post(at).state {
                    State::Finished => drop(drained.insert(self.communicator(at))),
                    State::Unsure if drained.contains(&self.communicator(at)) => finished.push(at),
                    _ => {}
                }
            }
        }
        self.set_state(finished, State::Finished);
    }

    /// An unsure post is taken to be open if it follows or meets one that is.
    fn reopen_those_behind(&mut self) {
        let mut unvisited: Vec<_> = self.open_posts().map(|(at, _)| at).collect();
        let mut visited_meetings = FxHashSet::default();
        while let Some(at) = unvisited.pop() {
            let post = self.post(at);
            let mut behind: Vec<_> = self.partner_posts(at).collect();
            if let Some(number) = post.meeting.filter(|&number| visited_meetings.insert(number)) {
                behind.extend(&self.meetings[number as usize].posts);
            }
            if at.index as usize + 1 < self.owner(at).posts.len() {
                behind.push(PostRef { index: at.index + 1, ..at });
            }
            for at in behind {
                if self.post(at).state == State::Unsure {
                    self.post_mut(at).state = State::Open;
                    unvisited.push(at);
                }
            }
        }
    }

    /// The posts that hold the other ends of its sends and receives.
    pub(crate) fn partner_posts(&self, at: PostRef) -> impl Iterator<Item = PostRef> {
        self.owner(at).ops_of(self.post(at)).iter().filter_map(|op| self.partner_post(op))
    }

    pub(crate) fn partner_post(&self, op: &Op) -> Option<PostRef> {
        let Partner::Op(partner) = op.partner else { return None };
        Some(PostRef { rank: op.peer, index: self.history(op.peer)?.ops[partner as usize].post })
    }

    /// Works out again what follows from the states.
    fn update(&mut self) {
        for history in self.histories.iter_mut().flatten() {
            let last_finished =
                history.posts.iter().rposition(|post| post.state == State::Finished);
            // Where a wait blocks the host, posting the next op already shows that there was none.
            let last_reached = if self.profile.waits_on_stream {
                last_finished
            } else {
                history.posts.len().checked_sub(1)
            };
            for (index, post) in history.posts.iter_mut().enumerate() {
                post.is_passed = post.precedes_gap || last_reached.is_some_and(|last| index < last);
                post.is_running = false;
            }
        }
        let mut running = Vec::new();
        for (rank, history) in self.present().filter(|(_, history)| !history.may_have_lost_open()) {
            let mut busy = FxHashSet::default();
            for (index, post) in (0..).zip(&history.posts) {
                let at = PostRef { rank, index };
                if post.state == State::Finished || post.state == State::Unsure && post.is_passed {
                    continue;
                }
                // What lets a later post begin has let this one begin too.
                let is_not_held =
                    busy.is_empty() || post.is_passed || !self.profile.waits_on_stream;
                let is_first = busy.insert(self.communicator(at));
                let has_no_queue = !self.profile.posts_in_order && post.collective().is_none();
                if post.is_open() && is_not_held && (is_first || has_no_queue) {
                    running.push(at);
                }
            }
        }
        running.into_iter().for_each(|at| self.post_mut(at).is_running = true);
        self.tally_meetings();
    }
}
