//! Is it the backend? It is where ops don't finish although all their ends are posted and running.

use p2pfuzz_schedule::Rank;
use p2pfuzz_sim::Profile;

use super::report::describe;
use super::{Answer, Cause, Explanation, Job, Prose, Unproven};
use crate::input::dumps::{Doubt, Stall};
use crate::words;

/// One rank, or the two ends of a link. Of more suspects than that, most would be innocent.
const MOST_SUSPECTS: usize = 2;
/// How many stalls get a line of their own.
const EXPLAINED: usize = 4;

pub(super) fn answer(job: &Job, stalls: &[Stall], unproven: &mut Unproven) -> Option<Answer> {
    let first = stalls.first()?;
    let settled: Vec<_> = stalls.iter().filter(|stall| stall.doubt.is_none()).collect();
    if let Some(doubt) = first.doubt.filter(|_| settled.is_empty()) {
        add_readings(job, first, doubt, unproven);
        unproven.prose.help.push("to try the stuck ops without your program:".into());
        unproven.prose.help.extend(commands(job, stalls));
        return None;
    }
    let mut prose =
        Prose::new("the fault lies below the schedule: ops that are posted and sound don't finish");
    for stall in settled.iter().take(EXPLAINED) {
        prose = prose.note(explain(job, stall));
    }
    let few = settled.iter().filter(|stall| stall.suspects.len() <= MOST_SUSPECTS);
    let culprits: Vec<_> = few.flat_map(|stall| stall.suspects.iter().copied()).collect();
    let posts = settled.iter().flat_map(|stall| stall.posts.iter().copied());
    let places = posts.filter(|at| culprits.is_empty() || culprits.contains(&at.rank)).collect();
    let mut prose = prose.help(
        "suspect a GPU, a link, the library, or a kernel that comes before the op. To try them:",
    );
    prose.help.extend(commands(job, stalls));
    Some(Answer::new(Cause::Backend, culprits, places, Explanation::Prose(prose)))
}

fn add_readings(job: &Job, stall: &Stall, doubt: Doubt, unproven: &mut Unproven) {
    let at = stall.posts[0];
    unproven.prose.notes.push(format!(
        "rank {}'s {} has not finished, and no dump lacks its other ends",
        at.rank,
        describe(job, at)
    ));
    unproven.places.extend(&stall.posts);
    let compare = "compare the arguments at the lines below";
    match doubt {
        Doubt::RootsOrSplits => {
            unproven.add(
                Cause::Schedule,
                &[],
                "the members give different roots or splits",
                compare,
            );
        }
        Doubt::Members => {
            let message =
                "a member that these dumps don't list never joined it, or one has failed in it";
            unproven.add(
                Cause::StoppedRank,
                &[],
                message,
                "compare the group's ranks with those below, and read their logs",
            );
            unproven.add(Cause::Schedule, &[], "the members give different arguments", compare);
        }
        Doubt::Tags => {
            unproven.add(Cause::Schedule, &[], "the two ends give different tags", compare);
            let message = "it has arrived, and its rank has stopped before waiting for it";
            unproven.add(Cause::StoppedRank, &[], message, super::stopped::IN_OWN_CODE);
        }
        Doubt::Batches => {
            let message = "the ops were posted one after another, in an order that deadlocks";
            unproven.add(
                Cause::Schedule,
                &[],
                message,
                "the lines below don't post them as one batch",
            );
        }
    }
    let message =
        format!("it is stuck below the schedule, on one of {}", words::ranks(&stall.suspects));
    unproven.add(Cause::Backend, &stall.suspects, message, "the commands below hang too");
}

fn explain(job: &Job, stall: &Stall) -> String {
    let is_suspect = |rank: Rank| stall.suspects.binary_search(&rank).is_ok();
    let at = *stall.posts.iter().find(|at| is_suspect(at.rank)).unwrap_or(&stall.posts[0]);
    let mut ranks: Vec<_> = stall.posts.iter().map(|at| at.rank).collect();
    ranks.dedup();
    let stuck = format!("rank {}'s {} is unfinished", at.rank, describe(job, at));
    let finished = job.meeting_of(at).map_or(0, |meeting| meeting.tally.finished);
    if finished > 0 {
        format!("{stuck}, though {} finished it", words::count(finished, "other member"))
    } else if ranks.len() == 1 {
        format!("{stuck}, though its other ends have finished")
    } else if stall.suspects.len() == 1 {
        format!("{stuck}, and is what the stuck ops of {} have in common", words::ranks(&ranks))
    } else {
        format!("{stuck}, and nothing singles out one of {}", words::ranks(&ranks))
    }
}

fn commands(job: &Job, stalls: &[Stall]) -> [String; 3] {
    let folder =
        if job.name.starts_with('-') { format!("./{}", job.name) } else { job.name.clone() };
    let folder = shlex::try_quote(&folder).unwrap_or_default();
    let backend = match job.profile {
        profile if profile == Profile::NCCL_EAGER => "torch:nccl --eager".into(),
        profile => format!("torch:{profile}"),
    };
    let ranks = job.stalled(stalls).ranks;
    [
        format!("  p2pfuzz export {folder} --to p2p --out stuck.p2p"),
        format!("  p2pfuzz run stuck.p2p --backend {backend} --repeat 100"),
        format!(
            "Run that on the GPUs of {}, which it numbers from 0. Across machines, add `--launcher`",
            words::ranks(&ranks)
        ),
    ]
}
