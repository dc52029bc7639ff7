//! Tells what a cut-off recording proves from what its end may have cut off.
//!
//! Refusals, mismatches, races and wait cycles among recorded statements hold however the program
//! would have gone on. Only a missing partner may be the cut's doing. It is proven missing if its
//! rank has finished, or is itself waiting for good.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use p2pfuzz_schedule::plan::{PostId, StepId, StepKind};
use p2pfuzz_schedule::text::Printer;
use p2pfuzz_schedule::{Plan, Rank};
use p2pfuzz_sim::check::{Problem, Report, Root, check};
use p2pfuzz_sim::{Matching, Profile};
use serde::Serialize;

use super::Recording;
use super::notes::{place, ranks_in_words};
use crate::Document;

/// A recording beside the document that its text parses to.
#[derive(Clone, Copy, Debug)]
pub(super) struct Proof<'a> {
    recording: &'a Recording,
    document: &'a Document,
}

/// Ranks that each wait for something that the next can't post until its own wait is over.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(super) struct Hang {
    waits: Vec<Wait>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
struct Wait {
    rank: Rank,
    at: Option<String>,
    statement: String,
    waits_for: Rank,
}

/// By rank, then by the rank that it needs a partner from: the first wait that needs one.
type Needs = BTreeMap<Rank, BTreeMap<Rank, (StepId, PostId)>>;

impl<'a> Proof<'a> {
    /// `document` must be the parsed text of `recording`.
    pub fn new(recording: &'a Recording, document: &'a Document) -> Self {
        Self { recording, document }
    }

    /// The problems that hold whatever was cut off, and how many others `check` would report.
    pub fn report(self, profile: &Profile) -> (Report, usize) {
        let plan = &self.document.plan;
        let mut report = check(plan, profile);
        if self.recording.cuts.is_empty() {
            return (report, 0);
        }
        let could_go_on = could_go_on(&self.needs(profile));
        let all = report.problems.len();
        report.problems.retain(|problem| match problem {
            Problem::Deadlock(deadlock) => match deadlock.root {
                Root::Cycle(_) => true,
                Root::NoPartner { op, .. } => !could_go_on.contains(&plan[op].peer),
                Root::Absent { rank, .. } => !could_go_on.contains(&rank),
            },
            _ => true,
        });
        let unproven = all - report.problems.len();
        (report, unproven)
    }

    /// The wait cycles among the cut-off ranks, with ops paired by group and tag alone.
    pub fn hangs(self) -> Vec<Hang> {
        if self.recording.cuts.is_empty() {
            return Vec::new();
        }
        let needs = self.needs(Profile::GLOO);
        let wait = |(rank, waits_for): (Rank, Rank)| {
            let (step, post) = needs[&rank][&waits_for];
            let Document { schedule, plan, .. } = self.document;
            let origin = plan.statement(schedule, step).and_then(|wait| wait.source.origin);
            let posted = plan.statement(schedule, plan[post].step);
            let statement = posted.map(|post| Printer(schedule).action(&post.action).to_string());
            let at = origin.map(|origin| place(origin, &schedule.names));
            Wait { rank, at, statement: statement.unwrap_or_default(), waits_for }
        };
        let hang = |cycle: Vec<Rank>| {
            let hops = cycle.iter().copied().zip(cycle.iter().copied().cycle().skip(1));
            Hang { waits: hops.map(wait).collect() }
        };
        cycles(&needs).into_iter().map(hang).collect()
    }

    fn needs(self, profile: &Profile) -> Needs {
        let plan = &self.document.plan;
        let absentees = absentees(plan, &Matching::new(plan, profile));
        let of_rank = |rank: Rank| {
            let mut needs = BTreeMap::new();
            let recorded = self.recording.recorded[rank as usize];
            for step in plan.ranks[rank as usize].steps {
                if let StepKind::Wait(post) = plan[step].kind
                    && (plan[step].statement as usize) < recorded
                {
                    for &absentee in absentees.get(&post).into_iter().flatten() {
                        needs.entry(absentee).or_insert((step, post));
                    }
                }
            }
            (rank, needs)
        };
        self.recording.cuts.iter().map(|cut| of_rank(cut.rank)).collect()
    }
}

/// The cut-off ranks that need nothing, or only ranks that could go on themselves.
fn could_go_on(needs: &Needs) -> BTreeSet<Rank> {
    let mut unmet: BTreeMap<_, _> = needs.iter().map(|(&rank, all)| (rank, all.len())).collect();
    let mut needed_by = BTreeMap::<Rank, Vec<Rank>>::new();
    for (&rank, needed) in needs {
        needed.keys().for_each(|&other| needed_by.entry(other).or_default().push(rank));
    }
    let mut next: Vec<_> = needs.keys().copied().filter(|rank| unmet[rank] == 0).collect();
    let mut free = BTreeSet::new();
    while let Some(rank) = next.pop() {
        free.insert(rank);
        for &waiter in needed_by.get(&rank).into_iter().flatten() {
            if *unmet.entry(waiter).and_modify(|count| *count -= 1).or_default() == 0 {
                next.push(waiter);
            }
        }
    }
    free
}

/// For each post that lacks a partner, the ranks that it lacks one from.
fn absentees(plan: &Plan, matching: &Matching) -> BTreeMap<PostId, Vec<Rank>> {
    let mut absentees = BTreeMap::<PostId, Vec<Rank>>::new();
    for op in plan.op_ids().into_iter().filter(|&op| matching.partner(op).is_none()) {
        absentees.entry(plan[op].post).or_default().push(plan[op].peer);
    }
    for group in plan.world.group_ids() {
        let meetings = matching.collectives(group).iter();
        for posts in meetings.filter(|posts| posts.len() < plan.world.size(group) as usize) {
            let is_absent =
                |rank: &Rank| posts.binary_search_by_key(rank, |&it| plan[it].rank).is_err();
            let absent: Vec<_> = plan.world.members(group).filter(is_absent).collect();
            absentees.extend(posts.iter().map(|&post| (post, absent.clone())));
        }
    }
    absentees
}

/// Cycles that share no rank, each from its lowest. There is one at least if there is any.
fn cycles(needs: &Needs) -> Vec<Vec<Rank>> {
    let mut seen = BTreeSet::new();
    let mut cycles = Vec::new();
    for &start in needs.keys() {
        let mut path = Vec::from_iter(seen.insert(start).then(|| (start, needs[&start].keys())));
        while let Some((_, onward)) = path.last_mut() {
            let Some(&next) = onward.find(|rank| needs.contains_key(rank)) else {
                path.pop();
                continue;
            };
            if seen.insert(next) {
                path.push((next, needs[&next].keys()));
            } else if let Some(first) = path.iter().position(|&(rank, _)| rank == next) {
                let mut cycle: Vec<_> = path.drain(first..).map(|(rank, _)| rank).collect();
                let lowest = (0..cycle.len()).min_by_key(|&index| cycle[index]).unwrap_or(0);
                cycle.rotate_left(lowest);
                cycles.push(cycle);
            }
        }
    }
    cycles
}

impl fmt::Display for Hang {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ranks: Vec<_> = self.waits.iter().map(|wait| wait.rank).collect();
        let verb = if ranks.len() == 1 { "waits for itself" } else { "wait for each other" };
        write!(f, "{} {verb}, in a cycle", ranks_in_words(&ranks))?;
        for Wait { rank, at, statement, waits_for } in &self.waits {
            let at = at.as_ref().map(|at| format!(" at {at}")).unwrap_or_default();
            write!(f, "\n  rank {rank} waits for rank {waits_for}{at}, in `{statement}`")?;
        }
        Ok(())
    }
}
