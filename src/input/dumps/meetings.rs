//! Lines up collectives. Their entries are numbered within the group, so a ring buffer that has
//! wrapped does no harm. What takes care is a member that has no entry with the number.

use p2pfuzz_schedule::Rank;
use rustc_hash::FxHashMap;

use super::history::{Loss, Membership, RecordedCollective, State};
use super::job::{Group, Job, PostRef};

/// One collective of a group.
#[derive(Debug)]
pub(crate) struct Meeting {
    pub group: u32,
    pub seq: u64,
    /// Those that are in the dumps, by rank.
    pub posts: Vec<PostRef>,
    /// Two of them are different calls.
    pub differs: bool,
    /// Some member is known never to have posted it.
    pub surely_lacks_member: bool,
    pub tally: Tally,
}

/// Where the members that have a dump stand, apart from those with an unfinished post.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    pub finished: u32,
    pub absent: u32,
    pub unknown: u32,
}

/// How far a member has come among its group's collectives.
#[derive(Clone, Copy, Debug)]
pub(super) struct Attendance {
    rank: Rank,
    /// It has posted this many at least.
    posted: u64,
    later: Later,
    may_have_lost_open: bool,
}

/// What is known of a member's collectives after those that it surely posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Later {
    None,
    /// It has none open, so it is taken to lack any that nobody has finished. Its latest post has
    /// this number, though perhaps as a send, a receive or a batch.
    NoneOpen(Option<u64>),
    Unknown,
}

enum Standing {
    Finished,
    Absent,
    Unknown,
}

impl Attendance {
    /// `most` is the highest collective that the dumps show, if the group has had nothing else.
    fn new(job: &Job, rank: Rank, group: Option<&Membership>, most: Option<u64>) -> Option<Self> {
        let history = job.history(rank)?;
        let is_whole = !history.is_wrapped && !history.is_filtered;
        let shown = group.map_or(0, |group| group.collectives);
        let enqueued = group.and_then(|group| group.last_enqueued);
        let enqueued = enqueued.map(|last| last + u64::from(job.recorder.is_hook()));
        let (posted, later) = match enqueued.zip(most) {
            _ if group.map_or(is_whole, |group| group.is_counted) => (shown, Later::None),
            _ if history.loss == Loss::Any => (shown, Later::Unknown),
            // It may still count a send or a receive that no dump holds any more.
            Some((enqueued, most)) if enqueued <= most => {
                (shown.max(enqueued), Later::NoneOpen(None))
            }
            _ => (shown, Later::NoneOpen(enqueued)),
        };
        Some(Self { rank, posted, later, may_have_lost_open: history.may_have_lost_open() })
    }

    /// For a collective of which the member has no entry.
    fn standing(self, seq: u64, has_another_finished: bool) -> Standing {
        match self.later {
            _ if seq <= self.posted && self.may_have_lost_open => Standing::Unknown,
            _ if seq <= self.posted => Standing::Finished,
            Later::None => Standing::Absent,
            Later::NoneOpen(_) if has_another_finished => Standing::Finished,
            Later::NoneOpen(latest) if latest != Some(seq) => Standing::Absent,
            Later::NoneOpen(_) | Later::Unknown => Standing::Unknown,
        }
    }
}

impl Job {
    pub(super) fn find_meetings(&mut self) {
        self.take_attendance();
        let surely_posted = |attendance: &[Attendance]| {
            let counted = attendance.iter().filter(|member| member.later == Later::None);
            counted.map(|member| member.posted).min().unwrap_or(u64::MAX)
        };
        let reached: Vec<_> = self.groups.iter().map(|g| surely_posted(&g.attendance)).collect();
        let mut numbers = FxHashMap::default();
        // By meeting: the first call that we know.
        let mut first_calls = Vec::new();
        for (rank, history) in (0..).zip(&mut self.histories) {
            for (index, post) in (0..).zip(history.iter_mut().flat_map(|h| &mut h.posts)) {
                let Some(call) = post.collective().map(RecordedCollective::signature) else {
                    continue;
                };
                let number = *numbers.entry((post.group, post.seq)).or_insert_with(|| {
                    self.meetings.push(Meeting {
                        group: post.group,
                        seq: post.seq,
                        posts: Vec::new(),
                        differs: false,
                        surely_lacks_member: post.seq > reached[post.group as usize],
                        tally: Tally::default(),
                    });
                    first_calls.push(None);
                    self.meetings.len() - 1
                });
                let meeting = &mut self.meetings[number];
                meeting.posts.push(PostRef { rank, index });
                meeting.differs |= call != RecordedCollective::Other
                    && *first_calls[number].get_or_insert(call) != call;
                post.meeting = Some(number as u32);
            }
        }
    }

    fn take_attendance(&mut self) {
        let mut memberships = FxHashMap::default();
        let mut most_collectives = vec![Some(0); self.groups.len()];
        for (rank, history) in self.present() {
            for membership in &history.groups {
                memberships.insert((membership.group, rank), membership);
                let most = &mut most_collectives[membership.group as usize];
                let has_only_collectives = membership.transfer_posts == 0;
                *most =
                    most.filter(|_| has_only_collectives).map(|m| membership.collectives.max(m));
            }
        }
        let of_group = |(number, group): (u32, &Group)| {
            let member = |&rank: &Rank| {
                let membership = memberships.get(&(number, rank)).copied();
                let most = most_collectives[number as usize];
                Attendance::new(self, rank, membership, most)
            };
            let mut attendance: Vec<_> = group.members.iter().filter_map(member).collect();
            attendance.sort_by_key(|member| member.rank);
            attendance
        };
        let attendances: Vec<_> = (0..).zip(&self.groups).map(of_group).collect();
        for (group, attendance) in self.groups.iter_mut().zip(attendances) {
            group.attendance = attendance;
        }
    }

    fn finished_posts(&self, meeting: &Meeting) -> usize {
        meeting.posts.iter().filter(|&&at| self.post(at).state == State::Finished).count()
    }

    /// The members with a dump but no entry for `meeting`.
    fn others(&self, meeting: &Meeting) -> impl Iterator<Item = (Rank, Standing)> {
        let has_finished = self.finished_posts(meeting) > 0;
        let mut posters = meeting.posts.iter().map(|at| at.rank).peekable();
        self.groups[meeting.group as usize].attendance.iter().filter_map(move |member| {
            let has_entry = posters.next_if_eq(&member.rank).is_some();
            (!has_entry).then(|| (member.rank, member.standing(meeting.seq, has_finished)))
        })
    }

    /// Brings the tallies up to date. Of a meeting that is over, only its posts are counted.
    pub(super) fn tally_meetings(&mut self) {
        for number in 0..self.meetings.len() {
            let meeting = &self.meetings[number];
            let finished = self.finished_posts(meeting);
            let mut tally = Tally { finished: finished as u32, ..Tally::default() };
            if finished < meeting.posts.len() {
                self.others(meeting).for_each(|(_, standing)| match standing {
                    Standing::Finished => tally.finished += 1,
                    Standing::Absent => tally.absent += 1,
                    Standing::Unknown => tally.unknown += 1,
                });
            }
            self.meetings[number].tally = tally;
        }
    }

    pub(crate) fn meeting_of(&self, at: PostRef) -> Option<&Meeting> {
        Some(&self.meetings[self.post(at).meeting? as usize])
    }

    /// The members that have a dump, and haven't posted it.
    pub(crate) fn absent_from(&self, meeting: &Meeting) -> Vec<Rank> {
        let others = self.others(meeting);
        others
            .filter(|(_, standing)| matches!(standing, Standing::Absent))
            .map(|(r, _)| r)
            .collect()
    }

    /// Whether every member of its group has a dump.
    pub(crate) fn has_all_dumps(&self, meeting: &Meeting) -> bool {
        let group = &self.groups[meeting.group as usize];
        group.attendance.len() == group.members.len()
    }

    /// Whether some member has finished it, which shows that all have begun it.
    pub(super) fn is_begun_by_all(&self, meeting: &Meeting) -> bool {
        let call = self.post(meeting.posts[0]).collective();
        meeting.tally.finished > 0
            && meeting.tally.absent == 0
            && call.is_some_and(RecordedCollective::needs_all_members)
    }
}
