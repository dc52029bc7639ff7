//! Is it a rank that stopped? That is one that others wait for, and that waits for nothing itself.

use std::collections::BTreeMap;

use p2pfuzz_schedule::Rank;
use rustc_hash::FxHashSet;

use super::report::describe;
use super::{Answer, Cause, Explanation, Job, Prose, Unproven, gaps};
use crate::input::dumps::history::{History, Partner, State};
use crate::input::dumps::{PostRef, Recorder, Stall};
use crate::words;

/// How many ranks get a line on who waits for them.
const EXPLAINED: usize = 4;

pub(super) const IN_OWN_CODE: &str = "it has exited, or `py-spy dump` shows it outside any wait";

/// The ranks that `owing` gives for the open posts, each with a post that waits for it: a running
/// one if possible. Of a collective, only one post is asked.
pub(super) fn awaited(job: &Job, owing: impl Fn(PostRef) -> Vec<Rank>) -> BTreeMap<Rank, PostRef> {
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

/// A line for each of the first few, on who waits for it.
pub(super) fn waiters(job: &Job, awaited: &BTreeMap<Rank, PostRef>) -> Vec<String> {
    let line = |(rank, &at): (_, &PostRef)| {
        format!("rank {}'s {} waits for rank {rank}", at.rank, describe(job, at))
    };
    awaited.iter().take(EXPLAINED).map(line).collect()
}

/// Where the others wait for ranks that have nothing unfinished.
pub(super) fn answer(job: &Job, stalls: &[Stall], unproven: &mut Unproven) -> Option<Answer> {
    let idle = FxHashSet::from_iter(job.ranks_where(History::is_idle));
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
    add_other_readings(job, &culprits, idle.len(), unproven);
    if !unproven.prose.readings.is_empty() {
        unproven.add(
            Cause::StoppedRank,
            &culprits,
            format!("{ranks} {has} stopped posting"),
            IN_OWN_CODE,
        );
        unproven.prose.readings.rotate_right(1);
        unproven.prose.notes.extend(waiters(job, &awaited));
        unproven.places.extend(places.into_iter().chain(awaited.into_values()));
        return None;
    }
    let mut prose = Prose::new(format!("{ranks} {has} stopped posting, with nothing unfinished"));
    prose.notes = waiters(job, &awaited);
    for stall in stalls.iter().filter(|stall| stall.doubt.is_none()) {
        let [rank] = stall.suspects[..] else { continue };
        prose = prose.note(format!("also, rank {rank} is stuck below the schedule"));
        culprits.push(rank);
        places.extend(stall.posts.iter().filter(|at| at.rank == rank));
    }
    let unrecorded = if job.recorder == Recorder::Gloo {
        "in a send or a receive"
    } else {
        "in setting up a communicator"
    };
    let prose = prose
        .help("look at what comes after the last op: an exception, an early exit, data loading or a lock")
        .help(format!("a rank that is blocked {unrecorded}, or in another backend, looks the same"))
        .help("`py-spy dump --pid PID` shows where a live rank is now");
    Some(Answer::new(Cause::StoppedRank, culprits, places, Explanation::Prose(prose)))
}

/// The ways in which the idle ranks that others wait for may be innocent.
fn add_other_readings(job: &Job, awaited: &[Rank], idle: usize, unproven: &mut Unproven) {
    let ranks = words::ranks(awaited);
    let missing = job.missing().len();
    // A filtered dump also hides an op whose call hasn't returned, so any missing rank may be alike.
    let is_filtered = job.present().any(|(_, history)| history.is_filtered);
    let alike = if is_filtered { missing } else { gaps::awaited_missing(job).len() };
    if (awaited.len() + alike) * 2 > job.histories.len() {
        let message =
            "the ranks that wait have made a call too many, which most of the job may lack";
        let test = "only some ranks reach the waiting line below";
        unproven.add(Cause::Schedule, &[], message, test);
    }
    let may_be_busy = |history: &History| {
        history.posts.last().is_some_and(|post| post.state == State::Unsure)
            || history.is_filtered && job.recorder == Recorder::Nccl2
    };
    if awaited.iter().filter_map(|&rank| job.history(rank)).any(may_be_busy) {
        let message =
            format!("the last op of {ranks} is stuck or has failed, which these dumps don't show");
        let test = "`py-spy dump` shows a wait for that op, or the log an error in it";
        unproven.add(Cause::Backend, &[], message, test);
    }
    if job.has_only_leftovers
        && (job.pairing.assumes_rounds || job.pairing.assumes_quiet_collective)
    {
        let message = "every op has finished, and the entries that are gone would pair them all";
        unproven.add(Cause::None, &[], message, gaps::LARGER_BUFFER);
    }
    // It takes a second rank that isn't seen to wait, for the first to be waiting for.
    let hides_messages = job.present().any(|(_, history)| history.has_unrecorded_messages);
    if idle + missing > 1 && (hides_messages || job.recorder == Recorder::Gloo) {
        let message = format!("a send or a receive that isn't recorded holds up {ranks}");
        unproven.add(Cause::Schedule, &[], message, gaps::IN_A_MESSAGE);
    }
}
