//! Is it the schedule? The checker judges an excerpt of the job.

use p2pfuzz_schedule::Rank;
use p2pfuzz_sim::Profile;
use p2pfuzz_sim::check::{Deadlock, Problem, Report, Root, Site, Verdict, check};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Answer, Cause, Explanation, Job, waiting_post};
use crate::input::dumps::excerpt::{Excerpt, Wait};
use crate::input::dumps::history::{RecordedCollective, State};
use crate::input::dumps::{Meeting, PostRef};
use crate::{Document, LoadError};

/// An excerpt, and what the checker finds in it.
pub(super) struct Problems {
    pub document: Document,
    pub profile: Profile,
    pub report: Report,
    /// They are problems only if ranks wait for each op at once.
    pub assumes_waits: bool,
    /// By post of the plan.
    sources: Vec<Option<PostRef>>,
}

impl Problems {
    fn find(job: &Job, excerpt: &Excerpt<'_>, kind: Verdict) -> Result<Self, LoadError> {
        // An excerpt starts in the middle of the job, and in the middle of a batch. So it has no
        // set-up or rounds to go by, and whatever it holds was in fact posted.
        let mut profile = job.profile.clone();
        profile.lazy_communicators = false;
        profile.lazy_connections = false;
        profile.batch_rounds = false;
        profile.posts_may_block = false;
        let document = excerpt.document()?;
        let mut report = check(&document.plan, &profile);
        report.problems.retain(|problem| problem.kind() == kind);
        Ok(Self { document, profile, report, assumes_waits: false, sources: excerpt.sources() })
    }

    fn source(&self, site: Site) -> Option<PostRef> {
        match site {
            Site::Op(op) => self.sources[self.document.plan[op].post.index()],
            Site::Operand(operand) => self.sources[self.document.plan[operand].post.index()],
            Site::Post(post) => self.sources[post.index()],
            Site::Step(_) => None,
        }
    }

    fn sources(&self, problem: &Problem) -> Vec<PostRef> {
        problem.sites().into_iter().filter_map(|site| self.source(site)).collect()
    }

    fn deadlocks(&self) -> impl Iterator<Item = &Deadlock> {
        self.report.problems.iter().filter_map(|problem| match problem {
            Problem::Deadlock(deadlock) => Some(&**deadlock),
            _ => None,
        })
    }

    /// The ranks that haven't posted what `root` needs.
    fn lacking(&self, job: &Job, root: &Root) -> Vec<Rank> {
        match *root {
            Root::Cycle(_) => Vec::new(),
            Root::NoPartner { op, .. } => vec![self.document.plan[op].peer],
            Root::Absent { post, .. } => {
                let meeting = self.source(Site::Post(post)).and_then(|at| job.meeting_of(at));
                meeting.map_or(Vec::new(), |meeting| job.absent_from(meeting))
            }
        }
    }

    fn keep(&mut self, is_kept: &[bool]) {
        let mut is_kept = is_kept.iter();
        self.report.problems.retain(|_| is_kept.next() == Some(&true));
    }

    /// Gives nothing if there is no problem.
    fn into_answer(mut self, job: &Job, culprits: Vec<Rank>) -> Option<Answer> {
        let mut places = self.sources(self.report.problems.first()?);
        places.extend(self.report.problems[1..].iter().flat_map(|problem| self.sources(problem)));
        // Of a rank's posts the first is shown, which is where it waits.
        places.sort_unstable();
        if !culprits.is_empty() {
            let shown: FxHashSet<_> = places.iter().map(|at| at.rank).collect();
            let unshown = culprits.iter().filter(|rank| !shown.contains(rank));
            places.extend(unshown.filter_map(|&rank| waiting_post(job, rank)));
        }
        // The job's stuck ranks are listed once, and not by the excerpt's roots.
        for problem in &mut self.report.problems {
            if let Problem::Deadlock(deadlock) = problem {
                deadlock.behind.clear();
            }
        }
        Some(Answer::new(Cause::Schedule, culprits, places, Explanation::Problems(self.into())))
    }
}

pub(super) fn mismatch(job: &Job) -> Result<Option<Answer>, LoadError> {
    let Some(excerpt) = job.mismatched() else { return Ok(None) };
    let problems = Problems::find(job, &excerpt, Verdict::Mismatch)?;
    let at_fault = |problem| {
        let ends = problems.sources(problem);
        match ends.first().and_then(|&at| job.meeting_of(at)) {
            Some(meeting) => minority(job, meeting),
            None => ends.iter().map(|at| at.rank).collect(),
        }
    };
    let culprits = problems.report.problems.iter().flat_map(at_fault).collect();
    Ok(problems.into_answer(job, culprits))
}

/// The members that differ from most of the group, whatever those without an entry called. In a
/// group of two, either may be at fault.
fn minority(job: &Job, meeting: &Meeting) -> Vec<Rank> {
    let signature = |at: &PostRef| job.post(*at).collective().map(RecordedCollective::signature);
    let mut votes: FxHashMap<_, usize> = FxHashMap::default();
    meeting.posts.iter().for_each(|at| *votes.entry(signature(at)).or_default() += 1);
    let group = &job.groups[meeting.group as usize];
    // Any missing rank may be in a subgroup whose members aren't listed.
    let unlisted = if group.is_inferred && !group.is_default() { job.missing().len() } else { 0 };
    let members = group.members.len() + unlisted;
    let unseen = members.saturating_sub(meeting.posts.len());
    let most = votes.values().copied().max().unwrap_or(0);
    let is_outvoted = |at: &&PostRef| {
        let own = votes[&signature(at)];
        members == 2 && unlisted == 0 || own < most && own + unseen <= most
    };
    meeting.posts.iter().filter(is_outvoted).map(|at| at.rank).collect()
}

/// A cycle of waits. An op whose partner isn't posted is on one only if the rank that owes the
/// partner is itself stuck behind that op; otherwise that rank may just have stopped.
pub(super) fn deadlock(job: &Job, wait: Wait) -> Result<Option<Answer>, LoadError> {
    if job.posts().all(|(_, post)| post.state == State::Finished) {
        return Ok(None);
    }
    let mut problems = Problems::find(job, &job.unfinished(wait), Verdict::Deadlock)?;
    problems.assumes_waits = wait == Wait::AtOnce;
    let edges = edges(job, &problems, wait);
    let mut is_root = on_cycles(problems.report.problems.len(), &edges);
    let on_cycle = edges.iter().filter(|edge| is_root[edge.from] && is_root[edge.to]);
    let mut culprits: Vec<_> = on_cycle.map(|edge| edge.rank).collect();
    for (Deadlock { root, .. }, is_root) in problems.deadlocks().zip(&mut is_root) {
        *is_root |= matches!(root, Root::Cycle(_));
        // Those who wait in a collective are only stuck behind those who never join it.
        if *is_root && !matches!(root, Root::Absent { .. }) {
            culprits.extend(root.ranks(&problems.document.plan));
        }
    }
    problems.keep(&is_root);
    // But one of those is on the cycle if it has the other end that a culprit needs in its queue.
    let roots = problems.report.problems.iter().flat_map(|problem| problems.sources(problem));
    let roots: FxHashSet<_> = roots.filter_map(|at| job.post(at).meeting).collect();
    let is_behind_root = |end: &PostRef| {
        let first = waiting_post(job, end.rank).filter(|first| first.index < end.index);
        let meeting = first.and_then(|first| job.post(first).meeting);
        job.post(*end).is_open() && meeting.is_some_and(|number| roots.contains(&number))
    };
    let mut meetings = FxHashSet::default();
    for at in Vec::from_iter(culprits.iter().filter_map(|&rank| waiting_post(job, rank))) {
        let meeting = job.meeting_of(at).filter(|_| meetings.insert(job.post(at).meeting));
        let ends = job.partner_posts(at).chain(meeting.into_iter().flat_map(|m| m.posts.clone()));
        culprits.extend(ends.filter(is_behind_root).map(|end| end.rank));
    }
    Ok(problems.into_answer(job, culprits))
}

/// One root needs a post of `rank`, which is stuck at another, or at the same.
struct Edge {
    from: usize,
    rank: Rank,
    to: usize,
}

fn edges(job: &Job, problems: &Problems, wait: Wait) -> Vec<Edge> {
    // With no waits, a post is held up only by those before it on its communicator.
    let queue = |root: &Root| {
        let waiter = problems.source(root.sites()[0]).filter(|_| wait == Wait::AtEnd);
        waiter.map(|at| job.communicator(at))
    };
    let is_held = |rank: Rank| match wait {
        Wait::AtEnd => job.profile.posts_in_order,
        Wait::AtOnce => waiting_post(job, rank).is_some_and(|at| !job.post(at).is_passed),
    };
    let plan = &problems.document.plan;
    let mut stuck_at = FxHashMap::default();
    for (index, Deadlock { root, behind, .. }) in problems.deadlocks().enumerate() {
        let waiters = match wait {
            Wait::AtEnd => vec![root.sites()[0].rank(plan)],
            Wait::AtOnce => root.ranks(plan),
        };
        let queue = queue(root);
        for &rank in waiters.iter().chain(behind).filter(|&&rank| is_held(rank)) {
            stuck_at.entry((rank, queue)).or_insert_with(Vec::new).push(index);
        }
    }
    let mut edges = Vec::new();
    for (from, Deadlock { root, .. }) in problems.deadlocks().enumerate() {
        let queue = queue(root);
        for rank in problems.lacking(job, root) {
            let roots = stuck_at.get(&(rank, queue)).into_iter().flatten();
            edges.extend(roots.map(|&to| Edge { from, rank, to }));
        }
    }
    edges
}

/// For each node, whether a cycle leads to it and it leads to a cycle.
fn on_cycles(nodes: usize, edges: &[Edge]) -> Vec<bool> {
    let after_cycle = |ends: fn(&Edge) -> (usize, usize)| {
        let (mut incoming, mut outgoing) = (vec![0_usize; nodes], vec![Vec::new(); nodes]);
        for (from, to) in edges.iter().map(ends) {
            incoming[to] += 1;
            outgoing[from].push(to);
        }
        let mut free: Vec<_> = (0..nodes).filter(|&node| incoming[node] == 0).collect();
        while let Some(node) = free.pop() {
            for &to in &outgoing[node] {
                incoming[to] -= 1;
                free.extend((incoming[to] == 0).then_some(to));
            }
        }
        incoming.into_iter().map(|count| count > 0)
    };
    let forwards = after_cycle(|edge| (edge.from, edge.to));
    let backwards = after_cycle(|edge| (edge.to, edge.from));
    forwards.zip(backwards).map(|(a, b)| a && b).collect()
}

/// A send that finished only because it was buffered, where its peer went on without receiving it.
pub(super) fn leftover(job: &Job) -> Result<Option<Answer>, LoadError> {
    if !job.has_only_leftovers {
        return Ok(None);
    }
    let mut problems = Problems::find(job, &job.unfinished(Wait::AtEnd), Verdict::Deadlock)?;
    let mut culprits = Vec::new();
    let is_surplus = |Deadlock { root, .. }: &Deadlock| {
        let Root::NoPartner { op, .. } = *root else { return false };
        let peer = problems.document.plan[op].peer;
        let send = problems.source(Site::Op(op)).filter(|&send| meets_later(job, send, peer));
        culprits.extend(send.into_iter().flat_map(|send| [send.rank, peer]));
        send.is_some()
    };
    let is_surplus: Vec<_> = problems.deadlocks().map(is_surplus).collect();
    problems.keep(&is_surplus);
    Ok(problems.into_answer(job, culprits))
}

/// Whether `peer` has joined in something that came after `at` on that rank.
fn meets_later(job: &Job, at: PostRef, peer: Rank) -> bool {
    (at.index + 1..job.owner(at).posts.len() as u32).any(|index| {
        let later = PostRef { index, ..at };
        match job.meeting_of(later) {
            Some(meeting) => meeting.posts.binary_search_by_key(&peer, |other| other.rank).is_ok(),
            None => job.partner_posts(later).any(|other| other.rank == peer),
        }
    })
}
