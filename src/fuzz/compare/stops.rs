//! Ranks that didn't finish: which failed first, and over which messages.

use p2pfuzz_schedule::plan::{OpId, PostId, PostKind, StepId, StepKind};
use p2pfuzz_schedule::{Direction, Rank, Stop, StopKind};

use super::{Case, Diagnosis, Symptom};
use crate::words;

/// What the libraries say when it is the other end that has gone, in lower case.
const LOST_CONNECTION: [&str; 5] = [
    "connection reset",
    "connection closed",
    "broken pipe",
    "remote process exited",
    "ncclremoteerror",
];
const MOST_RANKS_NAMED: usize = 4;

/// How far one end of a message had got. The value ranks suspects: the lower, the likelier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    /// Its rank stopped posting it or waiting for it.
    Awaited = 0,
    InFlight = 1,
    /// The host has passed a wait that only orders the stream.
    MaybeDone = 2,
    Done = 3,
    NotPosted = 5,
}

pub(super) fn diagnose(case: &Case) -> Option<Diagnosis> {
    let stops = &case.observation.stops;
    let first = first_to_fail(stops)?;
    let culprit = (first.kind != StopKind::Stuck).then_some(first.rank);
    let suspects = suspects(case, culprit);
    let (symptom, stop, summary) = match &first.kind {
        StopKind::Crash(how) => (Symptom::Crash, first, died(case, first, "crashed", how)),
        StopKind::Error(text) => (Symptom::Error, first, died(case, first, "got an error", text)),
        StopKind::Stuck => {
            let ends = suspects.first().map(|&recv| [case.plan[recv].rank, case.plan[recv].peer]);
            let stuck = |rank: &Rank| stops.iter().find(|stop| stop.rank == *rank);
            let stop = ends.iter().flatten().find_map(stuck).unwrap_or(first);
            (Symptom::Hang, stop, hung(case, stop))
        }
    };
    // Where the sizes of two crossed messages differ, a library complains of a truncated one.
    let has_crossed = stops.iter().any(|stop| match &stop.kind {
        StopKind::Crash(text) | StopKind::Error(text) => text.to_lowercase().contains("truncat"),
        StopKind::Stuck => false,
    });
    let alternatives = Vec::from_iter(has_crossed.then_some(Symptom::WrongMessage));
    let (rank, step) = (stop.rank, stop.step);
    Some(Diagnosis { symptom, alternatives, rank, step, suspects, diff: None, summary })
}

/// A rank that is stuck or has lost a connection may be the victim of one that died, even if that
/// death was noticed later.
fn first_to_fail(stops: &[Stop]) -> Option<&Stop> {
    let is_cause = |stop: &&Stop| match &stop.kind {
        StopKind::Stuck => false,
        StopKind::Crash(text) | StopKind::Error(text) => {
            let text = text.to_lowercase();
            !LOST_CONNECTION.iter().any(|words| text.contains(words))
        }
    };
    stops.iter().find(is_cause).or(stops.first())
}

/// The receives of the unfinished messages; with a `culprit`, of those that it is an end of.
fn suspects(case: &Case, culprit: Option<Rank>) -> Vec<OpId> {
    use Progress::{Done, MaybeDone, NotPosted};
    let plan = case.plan;
    let by_post = progress(case);
    let of = |op: OpId| by_post[plan[op].post.index()];
    let depth = |op: OpId| plan[op].post.0 - plan.ranks[plan[op].rank as usize].posts.start().0;

    let mut ranked: Vec<_> = (case.receives())
        .filter_map(|recv| {
            let send = case.matching.partner(recv);
            let ends = [of(recv), send.map_or(NotPosted, of)];
            let own = match culprit {
                None => None,
                Some(rank) if rank == plan[recv].rank => Some(ends[0]),
                Some(rank) if rank == plan[recv].peer => Some(ends[1]),
                Some(_) => return None,
            };
            let is_idle = matches!(ends, [Done, MaybeDone] | [MaybeDone, Done]) && own.is_none()
                || ends.iter().all(|end| matches!(end, Done | NotPosted));
            let depth = depth(recv) + send.map_or(0, depth);
            (!is_idle).then_some((own, ends[0] as u8 + ends[1] as u8, depth, recv))
        })
        .collect();
    ranked.sort_unstable();
    ranked.into_iter().map(|(.., recv)| recv).collect()
}

/// By post.
fn progress(case: &Case) -> Vec<Progress> {
    let plan = case.plan;
    let mut by_post = vec![Progress::Done; plan.posts.len()];
    let waited = if case.profile.waits_on_stream { Progress::MaybeDone } else { Progress::Done };
    for stop in &case.observation.stops {
        let rank = &plan.ranks[stop.rank as usize];
        let unknown = if stop.step.is_some() { Progress::NotPosted } else { Progress::InFlight };
        by_post[rank.posts.indices()].fill(unknown);
        let Some(reached) = stop.step else { continue };
        let mut unsynced: Vec<PostId> = Vec::new();
        for step in rank.steps.iter().take_while(|&step| step <= reached) {
            match plan[step].kind {
                StepKind::Post(post) | StepKind::Wait(post) if step == reached => {
                    by_post[post.index()] = Progress::Awaited;
                }
                StepKind::Post(post) => {
                    by_post[post.index()] = Progress::InFlight;
                    unsynced.push(post);
                }
                StepKind::Wait(post) => by_post[post.index()] = by_post[post.index()].max(waited),
                StepKind::Sync if step < reached && case.profile.sync_completes => {
                    unsynced.drain(..).for_each(|post| by_post[post.index()] = Progress::Done);
                }
                _ => {}
            }
        }
    }
    by_post
}

fn died(case: &Case, stop: &Stop, verb: &str, text: &str) -> String {
    let words = text.lines().map(str::trim).find(|line| !line.is_empty());
    let words = words.map(|words| format!(": {words}")).unwrap_or_default();
    format!("rank {} {verb}{}{words}", stop.rank, place(case, stop.step))
}

fn hung(case: &Case, stop: &Stop) -> String {
    let others = case.observation.stops.iter().filter(|other| other.rank != stop.rank);
    let others: Vec<_> = others.map(|other| other.rank.to_string()).collect();
    let company = match others.as_slice() {
        [] => String::new(),
        [one] => format!(", and rank {one} never finishes either"),
        few if few.len() <= MOST_RANKS_NAMED => {
            format!(", and ranks {} never finish either", words::and(few))
        }
        many => format!(", and {} more ranks never finish", many.len()),
    };
    format!("rank {} hangs{}{company}", stop.rank, place(case, stop.step))
}

/// What a rank was doing, with a space in front.
fn place(case: &Case, step: Option<StepId>) -> String {
    match step.map(|step| case.plan[step].kind) {
        Some(StepKind::Post(post)) => format!(" in {}", describe(case, post)),
        Some(StepKind::Wait(post)) => format!(" waiting for {}", describe(case, post)),
        Some(StepKind::Sync | StepKind::SyncEvent(_) | StepKind::SyncStream(_)) => {
            " in a sync".to_owned()
        }
        Some(StepKind::Finish) => " while finishing what it posted".to_owned(),
        _ => String::new(),
    }
}

fn describe(case: &Case, post: PostId) -> String {
    let post = &case.plan[post];
    let op = || {
        let op = &case.plan[post.ops.start()];
        let buffer = case.buffer(op.extent.slot);
        match op.direction {
            Direction::Send => format!("send of {buffer} to rank {}", op.peer),
            Direction::Recv => format!("receive of {buffer} from rank {}", op.peer),
        }
    };
    match (post.kind, post.ops.len()) {
        (PostKind::Single, _) => format!("its {}", op()),
        (PostKind::Batch, 1) => format!("its batched {}", op()),
        (PostKind::Batch, ops) => format!("its batch of {ops} ops"),
        (PostKind::Collective(call), _) => {
            let (kind, first) = (case.plan[call].kind, case.plan[call].operands().start());
            format!("its {kind} of {}", case.buffer(case.plan[first].extent.slot))
        }
        (PostKind::BareCollective, _) => "a collective".to_owned(),
        (PostKind::Barrier, _) => "a barrier".to_owned(),
    }
}
