//! Is it a rank that stopped? That is one that others wait for, and that waits for nothing itself.

use std::collections::BTreeMap;

use p2pfuzz_schedule::Rank;
use rustc_hash::FxHashSet;

use super::report::describe;
use super::{Answer, Cause, Explanation, Job, Prose, first_open_posts};
use crate::input::dumps::history::{History, Partner, Post, State};
use crate::input::dumps::{PostRef, Stall};
use crate::words;

/// How many ranks get a line on who waits for them.
const EXPLAINED: usize = 4;

pub(super) const SEE_STACKS: &str = "`py-spy dump --pid PID` shows where a live rank is now";

fn idle_ranks(job: &Job) -> FxHashSet<Rank> {
    job.present().filter(|(_, history)| history.is_idle()).map(|(rank, _)| rank).collect()
}

/// The ranks that `owing` gives for the open posts, each with a post that waits for it: a running
/// one if possible. Of a collective, only one post is asked.
fn awaited(job: &Job, owing: impl Fn(PostRef) -> Vec<Rank>) -> BTreeMap<Rank, PostRef> {
    let mut posts: Vec<_> = job.open_posts().collect();
    // Messages come first, since they show the stopped rank's own peers.
    posts.sort_by_key(|(_, post)| (!post.is_running, post.meeting.is_some()));
    let mut meetings = FxHashSet::default();
    posts.retain(|(_, post)| post.meeting.is_none_or(|number| meetings.insert(number)));
    let mut awaited = BTreeMap::new();
    for (at, _) in posts {
        for rank in owing(at) {
            awaited.entry(rank).or_insert(at);
        }
    }
    awaited
}

fn with_waiters(job: &Job, prose: Prose, awaited: &BTreeMap<Rank, PostRef>) -> Prose {
    awaited.iter().take(EXPLAINED).fold(prose, |prose, (rank, &at)| {
        prose.note(format!("rank {}'s {} waits for rank {rank}", at.rank, describe(job, at)))
    })
}

/// Where the others wait for ranks that have nothing unfinished.
pub(super) fn idle(job: &Job, stalls: &[Stall]) -> Option<Answer> {
    let idle = idle_ranks(job);
    let awaited = awaited(job, |at| {
        let ops = job.owner(at).ops_of(job.post(at)).iter();
        let peers = ops.filter(|op| op.partner == Partner::Lacking).map(|op| op.peer);
        let meeting = job.meeting_of(at).filter(|meeting| meeting.tally.absent > 0);
        let members = meeting.into_iter().flat_map(|meeting| job.absent_from(meeting));
        peers.chain(members).filter(|rank| idle.contains(rank)).collect()
    });
    let mut culprits: Vec<_> = awaited.keys().copied().collect();
    let last_post = |&rank: &Rank| {
        Some(PostRef { rank, index: job.history(rank)?.posts.len().checked_sub(1)? as u32 })
    };
    let mut places: Vec<_> = culprits.iter().filter_map(last_post).collect();
    // A waiting rank's stack shows the call that was missed.
    places.extend(awaited.values().next());
    let ranks = words::ranks(&culprits);
    let has = words::agree(culprits.len(), "has", "have");
    if culprits.is_empty() {
        return None;
    }
    if let Some(doubt) = doubt(job, &culprits, idle.len()) {
        let prose = Prose::new(format!("{ranks} {has} not posted what others wait for"));
        let prose = with_waiters(job, prose, &awaited).note(doubt).help(SEE_STACKS);
        places.extend(awaited.values());
        return Some(Answer::unknown(prose, places));
    }
    let prose = Prose::new(format!("{ranks} {has} stopped posting, with nothing unfinished"));
    let mut prose = with_waiters(job, prose, &awaited);
    for stall in stalls.iter().filter(|stall| stall.is_settled) {
        let [rank] = stall.suspects[..] else { continue };
        prose = prose.note(format!("also, rank {rank} is stuck below the schedule"));
        culprits.push(rank);
        places.extend(stall.posts.iter().filter(|at| at.rank == rank));
    }
    let unrecorded = if job.library == "gloo" {
        "in a send or a receive"
    } else {
        "in setting up a communicator"
    };
    let prose = prose
        .help("look at what comes after the last op: an exception, an early exit, data loading or a lock")
        .help(format!("a rank that is blocked {unrecorded}, or in another backend, looks the same"))
        .help(SEE_STACKS);
    Some(Answer::new(Cause::StoppedRank, culprits, places, Explanation::Prose(prose)))
}

/// Why the idle ranks that others wait for may be innocent.
fn doubt(job: &Job, awaited: &[Rank], idle: usize) -> Option<&'static str> {
    let is_unsure =
        |history: &History| history.posts.last().is_some_and(|p| p.state == State::Unsure);
    let any_unsure = awaited.iter().filter_map(|&rank| job.history(rank)).any(is_unsure);
    let hides_messages = job.present().any(|(_, history)| history.has_unrecorded_messages);
    let has_company = idle + job.missing().len() > 1;
    // A filtered dump also hides an op whose call hasn't returned, so missing ranks may be alike.
    let is_filtered = job.present().any(|(_, history)| history.is_filtered);
    let alike = awaited.len() + if is_filtered { job.missing().len() } else { 0 };
    if alike * 2 > job.histories.len() {
        Some("they may be most of the job, so the ranks that wait may have made a call too many")
    } else if any_unsure && (has_company || job.library != "xccl") {
        Some("the dumps don't say whether their last ops finished, so they may be waiting too")
    } else if hides_messages && has_company || job.library == "gloo" && awaited.len() > 1 {
        Some("sends and receives aren't recorded, so they may be waiting in one for another rank")
    } else {
        None
    }
}

/// Whether an unfinished op that couldn't be lined up has an idle peer, which may have stopped.
pub(super) fn may_wait_for_idle(job: &Job) -> bool {
    let idle = idle_ranks(job);
    job.open_posts().any(|(at, post)| {
        let mut ops = job.owner(at).ops_of(post).iter();
        let is_unknown_member =
            job.meeting_of(at).is_some_and(|m| m.tally.unknown > 0 && !idle.is_empty());
        is_unknown_member || ops.any(|op| op.partner == Partner::Unknown && idle.contains(&op.peer))
    })
}

/// Where the others wait for ranks that left no dump. `deadlock` is the one that would explain it
/// instead, if ranks wait for each op at once.
pub(super) fn missing(job: &Job, deadlock: Option<&Answer>) -> Option<Answer> {
    let is_missing = |&rank: &Rank| job.history(rank).is_none();
    let awaited = awaited(job, |at| match job.meeting_of(at) {
        // One meeting of a group tells as much as all of them.
        Some(meeting) if job.post(at).is_running && !job.has_all_dumps(meeting) => {
            job.groups[meeting.group as usize].members.iter().copied().filter(is_missing).collect()
        }
        _ => {
            job.owner(at).ops_of(job.post(at)).iter().map(|op| op.peer).filter(is_missing).collect()
        }
    });
    if awaited.is_empty() {
        return None;
    }
    let culprits: Vec<_> = awaited.keys().copied().collect();
    let title = format!("others wait for {}, which left no dump", words::ranks(&culprits));
    let prose = with_waiters(job, Prose::new(title), &awaited);
    let doubt = match deadlock {
        Some(Answer { culprits, .. }) => {
            format!("if they wait for each op at once, {} also deadlock", words::ranks(culprits))
        }
        None if job.missing().len() > 1 => {
            "one missing rank may only be waiting for another".into()
        }
        None if has_other_suspect(job) => {
            "that doesn't explain every rank, so it may only be waiting for another".into()
        }
        None => {
            let prose =
                prose.help("look in its log for a crash, or for a kill for lack of memory").help(
                    "a rank that is blocked in setting up a communicator may leave no dump either",
                );
            let places = awaited.into_values().collect();
            return Some(Answer::new(
                Cause::StoppedRank,
                culprits,
                places,
                Explanation::Prose(prose),
            ));
        }
    };
    let prose = prose.note(doubt).help("look in the missing ranks' logs for the first to fail");
    Some(Answer::unknown(prose, first_open_posts(job)))
}

/// Whether some rank with a dump isn't seen to wait for another.
fn has_other_suspect(job: &Job) -> bool {
    let is_unexplained = |(at, post): (PostRef, &Post)| {
        let mut ops = job.owner(at).ops_of(post).iter();
        let is_unknown =
            ops.any(|op| op.partner == Partner::Unknown && job.history(op.peer).is_some());
        post.is_running && post.call().is_none() && (is_unknown || job.has_all_partners_running(at))
    };
    job.present().any(|(_, history)| history.is_idle() || history.may_have_lost_open())
        || job.open_posts().any(is_unexplained)
}
