//! Cuts a faulty schedule down to one of its own problems.

use std::mem::{Discriminant, discriminant};

use p2pfuzz_schedule::{Schedule, Span};
use p2pfuzz_sim::Profile;
use p2pfuzz_sim::check::{Hold, Hop, Meeting, Problem, Report, Root, Site, check};
use rustc_hash::FxHashSet;

use super::reducer::{Case, Pins, Reducer};
use crate::Document;

/// The sizes of all tries add up to at most this, plus so many times the size of the input.
/// Only a problem that itself takes thousands of ops reaches that limit.
const EFFORT: usize = 20_000_000;
const EFFORT_PER_SIZE: usize = 30;

/// The few statements that have the first problem of `document`, or `None` if it is `ok`.
///
/// The verdict stays the same, the same statements break the same rules, and no problem is added. The
/// statements keep their form and sizes, so that their author knows them.
pub fn own_problem(document: &Document, profile: &Profile) -> Option<Schedule> {
    let case = Case { schedule: document.schedule.clone(), plan: document.plan.clone() };
    let mut report = check(&case.plan, profile);
    let problem = report.problems.first()?.clone();
    let culprits: Pins = essentials(&case, &problem).collect();
    let pins = culprits.iter().copied().chain(probably_needed(&case, &problem)).collect();

    let mut keep = |case: &Case| {
        let new = check(&case.plan, profile);
        let is_it = |candidate: &Problem| {
            is_alike(candidate, &problem)
                && essentials(case, candidate).all(|span| culprits.contains(&span))
        };
        let is_kept = adds_nothing(&new, &report) && new.problems.iter().any(is_it);
        if is_kept {
            report = new;
        }
        is_kept
    };
    let effort = EFFORT + EFFORT_PER_SIZE * case.size();
    let mut reducer = Reducer::new(case, &mut keep);
    (reducer.pins, reducer.effort_left) = (pins, effort);
    reducer.remove(&[profile]);
    reducer.pins.clear();
    reducer.until_settled(|reducer| reducer.remove(&[profile]));
    Some(reducer.finish())
}

fn adds_nothing(new: &Report, old: &Report) -> bool {
    let had = |kind| old.problems.binary_search_by_key(&kind, Problem::kind).is_ok();
    new.problems.len() <= old.problems.len() && new.problems.iter().map(Problem::kind).all(had)
}

/// Whether two problems break the same rules.
fn is_alike(a: &Problem, b: &Problem) -> bool {
    match (a, b) {
        (Problem::Deadlock(a), Problem::Deadlock(b)) => match (&a.root, &b.root) {
            (Root::Cycle(a), Root::Cycle(b)) => rules(a) == rules(b),
            (Root::NoPartner { near_miss: a, .. }, Root::NoPartner { near_miss: b, .. }) => {
                a.is_some() == b.is_some()
            }
            (Root::Absent { meeting: a, .. }, Root::Absent { meeting: b, .. }) => a == b,
            _ => false,
        },
        (Problem::Race(a), Problem::Race(b)) => discriminant(&a.later) == discriminant(&b.later),
        (Problem::NeverWaited { dropped: a, .. }, Problem::NeverWaited { dropped: b, .. }) => {
            a.is_some() == b.is_some()
        }
        _ => discriminant(a) == discriminant(b),
    }
}

/// What a cycle's ranks wait in, and which rules of the profile hold them there. A shorter ring with
/// other rules is another bug: two ranks share the communicator that four wait to create.
fn rules(hops: &[Hop]) -> (FxHashSet<Meeting>, FxHashSet<Discriminant<Hold>>) {
    let holds = hops.iter().map(|hop| hop.hold);
    let of_profile = holds.filter(|hold| !matches!(hold, Hold::Wait(_) | Hold::SetUp));
    (
        hops.iter().map(|hop| hop.meeting).collect(),
        of_profile.map(|hold| discriminant(&hold)).collect(),
    )
}

/// The statements that make `problem` the one that it is.
fn essentials(case: &Case, problem: &Problem) -> impl Iterator<Item = Span> {
    let sites = match problem {
        Problem::Race(race) => vec![race.later.into(), race.earlier.into()],
        // Which members of its batches a cycle passes through depends on what is connected.
        Problem::Deadlock(deadlock) if matches!(deadlock.root, Root::Cycle(_)) => {
            problem.sites().into_iter().map(|site| Site::Step(site.step(&case.plan))).collect()
        }
        _ => problem.sites(),
    };
    sites.into_iter().filter_map(|site| span(case, site))
}

/// What else `problem` probably needs: the ops of its posts, and the waits in its cycle.
fn probably_needed(case: &Case, problem: &Problem) -> Vec<Span> {
    let plan = &case.plan;
    let mut sites = problem.sites();
    if let Problem::Deadlock(deadlock) = problem
        && let Root::Cycle(hops) = &deadlock.root
    {
        sites.extend(
            hops.iter()
                .flat_map(|hop| [hop.hold.step(), hop.host_waits, hop.stream_waits])
                .flatten()
                .map(Site::Step),
        );
    }
    let posts = sites.iter().filter_map(|&site| match site {
        Site::Post(post) => Some(post),
        _ => None,
    });
    let members = posts.flat_map(|post| plan[post].transfers()).map(Site::Op);
    sites.iter().copied().chain(members).filter_map(|site| span(case, site)).collect()
}

fn span(case: &Case, site: Site) -> Option<Span> {
    site.source(&case.plan, &case.schedule).map(|source| source.span)
}
