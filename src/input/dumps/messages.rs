//! Lines up sends with receives.
//!
//! Entries don't number a channel's messages, so that is exact only where both ranks' dumps hold
//! every op of the group. Elsewhere it rests on which ops have finished, and on a point in both
//! dumps with nothing in flight. Where those disagree, or leave a choice, the partners are unknown.

use p2pfuzz_schedule::{Direction, Rank};
use rustc_hash::{FxHashMap, FxHashSet};

use super::channel::{Channel, End, Shift, Traffic};
use super::history::{History, Loss, Partner, Post, PostKind, State};
use super::job::Job;

/// What lining up the messages took, and how well it went.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pairing {
    /// Two ranks were taken to run the same rounds.
    pub assumes_rounds: bool,
    /// Nothing was taken to be in flight across a collective.
    pub assumes_quiet_collective: bool,
    /// Ops that have finished were taken to have met each other.
    pub assumes_finished_ends: bool,
    /// The channels on which those assumptions disagree.
    pub contradictions: usize,
    /// The receives that say they have finished, though nothing was sent for them.
    pub impossible_receives: usize,
}

pub(super) struct Matcher<'a> {
    job: &'a Job,
    traffic: FxHashMap<(Rank, u32), Traffic>,
    /// By rank and then by group: its latest meeting that has finished.
    last_meetings: Vec<FxHashMap<u32, u32>>,
    /// The ranks whose unfinished ops say nothing of how far their peers have come.
    unreliable: FxHashSet<Rank>,
}

impl<'a> Matcher<'a> {
    pub fn new(job: &'a Job) -> Self {
        let mut matcher = Self {
            job,
            traffic: FxHashMap::default(),
            last_meetings: vec![FxHashMap::default(); job.histories.len()],
            unreliable: FxHashSet::default(),
        };
        for (rank, history) in job.present() {
            matcher.traffic.extend(traffic(job, history).map(|(group, t)| ((rank, group), t)));
            let mut is_overtaken = false;
            for (post, number) in history.posts.iter().filter_map(|p| Some((p, p.meeting?))) {
                if post.state == State::Finished {
                    matcher.last_meetings[rank as usize].insert(post.group, number);
                }
                is_overtaken |=
                    post.is_open() && job.is_begun_by_all(&job.meetings[number as usize]);
            }
            if is_overtaken || history.loss == Loss::Any {
                matcher.unreliable.insert(rank);
            }
        }
        matcher
    }

    /// The partner of each op, by rank.
    pub fn pair(&self, has_pair_communicators: bool) -> (Vec<Vec<Partner>>, Pairing) {
        let mut channels: FxHashMap<_, [Vec<u32>; 2]> = FxHashMap::default();
        let mut partners = vec![Vec::new(); self.job.histories.len()];
        for (rank, history) in self.job.present() {
            partners[rank as usize] = vec![Partner::Unknown; history.ops.len()];
            for (index, op) in (0..).zip(&history.ops) {
                let post = history.post_of(index);
                let is_apart = has_pair_communicators && post.kind == PostKind::Single;
                let (ranks, side) = match op.direction {
                    Direction::Send => ([rank, op.peer], 0),
                    Direction::Recv => ([op.peer, rank], 1),
                };
                channels.entry((post.group, ranks, is_apart)).or_default()[side].push(index);
            }
        }
        let mut pairing = Pairing::default();
        let (never_used, forgotten) =
            (Traffic { is_whole: true, ..Traffic::default() }, Traffic::default());
        for (&(group, [source, destination], _), [sends, receives]) in &channels {
            let end = |rank, ops| {
                let history = self.job.history(rank)?;
                let is_whole = !history.is_wrapped && !history.is_filtered;
                let unlisted = if is_whole { &never_used } else { &forgotten };
                let traffic = self.traffic.get(&(rank, group)).unwrap_or(unlisted);
                Some(End { rank, history, traffic, ops })
            };
            let Some((sender, receiver)) = end(source, sends).zip(end(destination, receives))
            else {
                continue;
            };
            let channel = Channel { sender, receiver };
            let Some(shift) = self.line_up(&channel, &mut pairing) else { continue };
            for (end, other, shift) in [(sender, receiver, shift), (receiver, sender, -shift)] {
                for (index, &op) in (0..).zip(end.ops) {
                    partners[end.rank as usize][op as usize] =
                        end.partner(op, other, index + shift);
                }
            }
            let unmatched = receiver.finished() as Shift - shift - sender.ops.len() as Shift;
            pairing.impossible_receives += unmatched.max(0) as usize;
        }
        (partners, pairing)
    }

    fn line_up(&self, channel: &Channel<'_>, pairing: &mut Pairing) -> Option<Shift> {
        let Channel { sender, receiver } = *channel;
        // Gloo's receive from any rank may have taken any of the sends.
        if receiver.history.has_unrecorded_messages {
            return None;
        }
        if sender.traffic.is_whole && receiver.traffic.is_whole {
            return Some(0);
        }
        let is_reliable = |end: End<'_>| {
            let is_sure = |&op: &u32| end.history.post_of(op).state != State::Unsure;
            !self.unreliable.contains(&end.rank) && end.ops.iter().all(is_sure)
        };
        let by_progress =
            (is_reliable(sender) && is_reliable(receiver)).then(|| channel.by_progress());
        let by_rounds = channel.by_rounds();
        let shift = match by_rounds.or_else(|| self.by_collective(channel)) {
            Some(shift) => {
                pairing.assumes_rounds |= by_rounds.is_some();
                pairing.assumes_quiet_collective |= by_rounds.is_none();
                let is_possible = by_progress.is_none_or(|range| channel.allows(shift, &range));
                is_possible.then_some(shift)
            }
            None => {
                let range = by_progress?;
                let only = (range.start() == range.end()).then_some(*range.start());
                pairing.assumes_finished_ends = true;
                Some(only.or_else(|| channel.with_idle_peer())?)
            }
        };
        let shift = shift.filter(|&shift| channel.finished_ends_agree(shift));
        pairing.contradictions += usize::from(shift.is_none());
        shift
    }

    /// By the latest collective that both ranks have finished.
    fn by_collective(&self, Channel { sender, receiver }: &Channel<'_>) -> Option<Shift> {
        if sender.history.is_filtered || receiver.history.is_filtered {
            return None;
        }
        let receivers = &self.last_meetings[receiver.rank as usize];
        let both_posts = |(group, &ours): (&u32, &u32)| {
            let latest = [ours, *receivers.get(group)?].map(|n| &self.job.meetings[n as usize]);
            let posts = &latest.into_iter().min_by_key(|meeting| meeting.seq)?.posts;
            let index =
                |rank| Some(posts[posts.binary_search_by_key(&rank, |at| at.rank).ok()?].index);
            Some((index(sender.rank)?, index(receiver.rank)?))
        };
        let (sent, received) =
            self.last_meetings[sender.rank as usize].iter().filter_map(both_posts).max()?;
        Some(receiver.ops_before(received) - sender.ops_before(sent))
    }
}

/// For each group that the rank lists.
fn traffic(job: &Job, history: &History) -> impl Iterator<Item = (u32, Traffic)> {
    let mut by_group: FxHashMap<u32, Vec<u32>> = FxHashMap::default();
    let post = |index: u32| &history.posts[index as usize];
    for (index, next) in (0..).zip(&history.posts).filter(|(_, post)| post.collective().is_none()) {
        let posts = by_group.entry(next.group).or_default();
        if posts.last().is_some_and(|&last| history.next_seq(post(last)) != next.seq) {
            posts.clear();
        }
        posts.push(index);
    }
    history.groups.iter().map(move |group| {
        let posts = by_group.remove(&group.group).unwrap_or_default();
        let last_seq = posts.last().map_or(0, |&last| history.next_seq(post(last)) - 1);
        if !group.is_counted || last_seq != group.transfer_posts {
            return (group.group, Traffic::default());
        }
        let is_pair = job.groups[group.group as usize].members.len() == 2;
        // The hook numbers ops, which says nothing of rounds.
        let round_peers = round_peers(history, &posts, is_pair).filter(|_| !job.recorder.is_hook());
        let round_peers = round_peers.unwrap_or_default();
        let is_whole = posts.first().is_none_or(|&first| post(first).seq == 1);
        (group.group, Traffic { is_whole, posts, round_peers })
    })
}

fn round_peers(history: &History, posts: &[u32], is_pair: bool) -> Option<Vec<Rank>> {
    let mut posts = posts.iter().map(|&index| &history.posts[index as usize]);
    let first = posts.next()?;
    let earlier_posts = first.seq.checked_sub(1)?;
    // Posts of one op each could have gone to any peer.
    let has_batches = first.earlier_ops > earlier_posts || earlier_posts == 0;
    if !first.earlier_ops.is_multiple_of(earlier_posts) || !(has_batches || is_pair) {
        return None;
    }
    let peers_of =
        |post: &Post| history.ops_of(post).iter().map(|op| op.peer).collect::<FxHashSet<_>>();
    let common = posts.fold(peers_of(first), |common, post| &common & &peers_of(post));
    let mut peers = Vec::from_iter(common);
    peers.sort_unstable();
    Some(peers)
}
