//! Is it the backend? It is where ops don't finish although all their ends are posted and running.

use p2pfuzz_schedule::Rank;
use p2pfuzz_sim::Profile;

use super::report::describe;
use super::{Answer, Cause, Explanation, Job, Prose};
use crate::input::dumps::Stall;
use crate::words;

/// One rank, or the two ends of a link. Of more suspects than that, most would be innocent.
const MOST_SUSPECTS: usize = 2;
/// How many stalls get a line of their own.
const EXPLAINED: usize = 4;

pub(super) fn answer(job: &Job, stalls: &[Stall]) -> Option<Answer> {
    let first = stalls.first()?.posts[0];
    let settled: Vec<_> = stalls.iter().filter(|stall| stall.is_settled).collect();
    if settled.is_empty() {
        let title = format!(
            "rank {}'s {} has not finished, and no member lacks it",
            first.rank,
            describe(job, first)
        );
        let doubt = if job.library == "gloo" {
            "Gloo's dumps don't record roots, splits, timeouts or who is in a subgroup"
        } else {
            "dumps don't record roots or splits, so the members may disagree on those"
        };
        let prose = Prose::new(title)
            .note(doubt)
            .help("if the calls agree, the fault lies below the schedule:");
        return Some(Answer::unknown(with_commands(job, stalls, prose), stalls[0].posts.clone()));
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
    let prose = prose.help(
        "suspect a GPU, a link, the library, or a kernel that comes before the op. To try them:",
    );
    let prose = with_commands(job, stalls, prose);
    Some(Answer::new(Cause::Backend, culprits, places, Explanation::Prose(prose)))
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

fn with_commands(job: &Job, stalls: &[Stall], prose: Prose) -> Prose {
    let folder =
        if job.name.starts_with('-') { format!("./{}", job.name) } else { job.name.clone() };
    let folder = shlex::try_quote(&folder).unwrap_or_default();
    let backend = match job.profile {
        profile if profile == Profile::NCCL_EAGER => "torch:nccl --eager".into(),
        profile => format!("torch:{profile}"),
    };
    let ranks = job.stalled(stalls).ranks;
    prose
        .help(format!("  p2pfuzz export {folder} --to p2p --out stuck.p2p"))
        .help(format!("  p2pfuzz run stuck.p2p --backend {backend} --repeat 100"))
        .help(format!(
            "Run that on the GPUs of {}, which it numbers from 0. Across machines, add `--launcher`",
            words::ranks(&ranks)
        ))
}
