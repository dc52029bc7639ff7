//! The readings that fit because of what the dumps leave out.

use std::collections::BTreeMap;

use p2pfuzz_schedule::Rank;

use super::stopped::{self, IN_OWN_CODE};
use super::{Cause, Job, Unproven};
use crate::input::dumps::history::{History, State};
use crate::input::dumps::{PostRef, Recorder};
use crate::words;

pub(super) const IN_A_MESSAGE: &str = "`py-spy dump` shows a rank inside a send or a receive";
const IN_A_WAIT: &str = "`py-spy dump` shows a wait for an op, or a log has a timeout";
pub(super) const LARGER_BUFFER: &str =
    "dump every entry, with a TORCH_FR_BUFFER_SIZE that holds a whole step or more";
const IN_ITS_LOG: &str = "its log ends in a crash or a kill, or it is alive outside any wait";

/// The ranks without a dump that open posts need, each with such a post.
pub(super) fn awaited_missing(job: &Job) -> BTreeMap<Rank, PostRef> {
    if job.missing().is_empty() {
        return BTreeMap::new();
    }
    stopped::awaited(job, |at| {
        let mut ranks: Vec<_> = match job.meeting_of(at) {
            Some(meeting) if job.has_all_dumps(meeting) => Vec::new(),
            Some(meeting) => job.groups[meeting.group as usize].members.to_vec(),
            None => job.owner(at).ops_of(job.post(at)).iter().map(|op| op.peer).collect(),
        };
        ranks.retain(|&rank| job.history(rank).is_none());
        ranks
    })
}

pub(super) fn with_open_posts(job: &Job, unproven: &mut Unproven) {
    add_missing(job, unproven);
    if unproven.prose.readings.len() > 1 {
        return;
    }
    let lost = job.ranks_where(History::may_have_lost_open);
    if !lost.is_empty() {
        let ranks = words::ranks(&lost);
        let note = format!("the first unfinished op of {ranks} may have been overwritten");
        unproven.prose.notes.push(note);
    }
    let message = "a rank has stopped, perhaps with an asynchronous op in flight";
    unproven.add(Cause::StoppedRank, &[], message, IN_OWN_CODE);
    let is_partial = job.present().any(|(_, history)| history.is_wrapped || history.is_filtered);
    let test =
        if is_partial { LARGER_BUFFER } else { "`py-spy dump` shows which op each rank waits for" };
    unproven.add(
        Cause::Schedule,
        &[],
        "ranks wait for each other, in ops that can't be lined up",
        test,
    );
    unproven.add(
        Cause::Backend,
        &[],
        "an op has all its ends, and is stuck below the schedule",
        test,
    );
}

/// A rank without a dump is never proven at fault: its peers' dumps are the same in all these cases.
fn add_missing(job: &Job, unproven: &mut Unproven) {
    let awaited = awaited_missing(job);
    let missing: Vec<_> = awaited.keys().copied().collect();
    let who = match &missing[..] {
        [] => return,
        [rank] => format!("rank {rank}"),
        ranks => format!("one of {}", words::ranks(ranks)),
    };
    unproven.prose.notes.extend(stopped::waiters(job, &awaited));
    unproven.places.extend(awaited.values());
    let message = format!("{who}, of which there is no dump, has died or stopped");
    unproven.add(Cause::StoppedRank, &missing, message, IN_ITS_LOG);

    let is_missing = |rank: Rank| job.history(rank).is_none();
    let lacks_only_missing = |&(at, post): &(PostRef, &_)| match job.meeting_of(at) {
        Some(meeting) => meeting.tally.absent == 0 && !job.has_all_dumps(meeting),
        None => job.owner(at).ops_of(post).iter().any(|op| is_missing(op.peer)),
    };
    let running = job.open_posts().filter(|(_, post)| post.is_running);
    let waiting: Vec<_> = running.filter(lacks_only_missing).map(|(at, _)| at).collect();
    let mut suspects: Vec<_> = waiting.iter().map(|at| at.rank).collect();
    unproven.places.extend(waiting);
    suspects.extend(&missing);
    suspects.sort_unstable();
    suspects.dedup();
    let ranks = words::ranks(&suspects);
    let message =
        format!("{who} has done its part, and a device or a link is stuck, among {ranks}");
    let test = "its dump has the op, or `py-spy dump` shows it waiting for that";
    unproven.add(Cause::Backend, &suspects, message, test);
    let test = "its dump or `py-spy dump` shows it in another op";
    unproven.add(Cause::Schedule, &missing, format!("{who} has made a different call"), test);
}

/// Adds nothing if the dumps show that everything has finished.
pub(super) fn with_nothing_open(job: &Job, unproven: &mut Unproven) {
    let mut add = |cause, ranks: Vec<Rank>, message: &str, test| {
        if !ranks.is_empty() {
            unproven.add(cause, &ranks, message.replace("{}", &words::ranks(&ranks)), test);
        }
    };
    let hides_messages =
        |history: &History| job.recorder == Recorder::Gloo || history.has_unrecorded_messages;
    let is_unsure = |history: &History| history.posts.iter().any(|p| p.state == State::Unsure);
    let is_partial = |history: &History| history.is_filtered || history.may_have_lost_open();
    let all_if = |holds: bool| job.ranks_where(|_| holds);
    let has_no_ops = job.present().all(|(_, h)| h.posts.is_empty() && !h.is_filtered);
    add(
        Cause::StoppedRank,
        job.missing(),
        "the job has hung or died where there is no dump to show it, on {}",
        IN_ITS_LOG,
    );
    add(
        Cause::Schedule,
        job.ranks_where(hides_messages),
        "ranks wait in sends or receives, which these dumps don't record",
        IN_A_MESSAGE,
    );
    add(
        // Gloo's unsure ops have ended, so they aren't stuck.
        if job.recorder == Recorder::Gloo { Cause::Schedule } else { Cause::Backend },
        job.ranks_where(is_unsure),
        "the last ops of {} are stuck or have failed, which these dumps don't show",
        IN_A_WAIT,
    );
    add(
        Cause::Unknown,
        job.ranks_where(is_partial),
        "an op that hung or was aborted is left out of the dumps of {}",
        LARGER_BUFFER,
    );
    add(
        Cause::Schedule,
        all_if(job.pairing.contradictions > 0),
        "a send has no receive, among those that don't line up",
        LARGER_BUFFER,
    );
    add(
        Cause::Unknown,
        all_if(has_no_ops),
        "the job has hung with its recorder off, or before its first op",
        "run it with TORCH_FR_BUFFER_SIZE=2000",
    );
    if !unproven.prose.readings.is_empty() {
        let test = "every rank goes on, or has exited with no error";
        unproven.add(Cause::None, &[], "every op has finished", test);
    }
}
