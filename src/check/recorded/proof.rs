//! Tells the problems that a recording proves from those that its gaps may have made up.
//!
//! Refusals, mismatches and races among recorded statements hold however the program would have
//! gone on. A missing partner may be the cut's doing: it is proven missing only if its rank has
//! finished, or is itself waiting for good. A wait cycle may come from listing several streams or
//! threads as one: it is proven only if it needs no order that these don't keep.

use std::collections::{BTreeMap, BTreeSet};

use p2pfuzz_schedule::plan::{OpId, PostId, StepId, StepKind};
use p2pfuzz_schedule::{Plan, Rank};
use p2pfuzz_sim::check::{Hold, Hop, Problem, Report, Root, Site};
use p2pfuzz_sim::{Matching, Profile};

use crate::Document;
use crate::input::record::{Effect, Heading, place};

/// A recorded document under one profile.
pub(in crate::check) struct Proof<'a> {
    document: &'a Document,
    heading: &'a Heading<'a>,
    profile: &'a Profile,
    matching: &'a Matching,
    /// The user's lines that ran on a stream or a thread of their own.
    unordered: BTreeSet<&'a str>,
}

/// The kinds of problem that were set aside.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::check) struct Unproven {
    /// Some op lacks a partner that may only have been cut off.
    pub loose_ends: bool,
    /// Some wait cycle runs through a stream or a thread of its own.
    pub cycles: bool,
}

/// By rank, then by the rank that it needs a partner from: the first wait that needs one.
pub(super) type Needs = BTreeMap<Rank, BTreeMap<Rank, (StepId, PostId)>>;

impl<'a> Proof<'a> {
    /// `matching` must be that of the document under `profile`.
    pub fn new(
        document: &'a Document,
        heading: &'a Heading<'a>,
        profile: &'a Profile,
        matching: &'a Matching,
    ) -> Self {
        let unordered = heading.gaps.iter().filter(|gap| gap.effect == Effect::Unordered);
        let unordered = unordered.filter_map(|gap| gap.at).collect();
        Self { document, heading, profile, matching, unordered }
    }

    /// Takes out of `report` what isn't proven.
    pub fn keep_proven(&self, report: &mut Report) -> Unproven {
        let mut unproven = Unproven::default();
        if report.is_ok() || self.heading.is_complete() {
            return unproven;
        }
        let plan = &self.document.plan;
        let needs = self.needs();
        let could_go_on = could_go_on(&needs);
        report.problems.retain(|problem| {
            let Problem::Deadlock(deadlock) = problem else { return true };
            let (post, absentee) = match deadlock.root {
                Root::Cycle(ref hops) => {
                    let is_proven = hops.iter().all(|hop| self.keeps_order(hop));
                    unproven.cycles |= !is_proven;
                    return is_proven;
                }
                Root::NoPartner { op, .. } => (plan[op].post, plan[op].peer),
                Root::Absent { post, rank, .. } => (post, rank),
            };
            let may_come = could_go_on.contains(&absentee) || self.escapes(post, absentee, &needs);
            unproven.loose_ends |= may_come;
            !may_come
        });
        unproven
    }

    /// What each cut-off rank waits for in vain.
    pub(super) fn needs(&self) -> Needs {
        let plan = &self.document.plan;
        let absentees = absentees(plan, self.matching);
        let of_rank = |&rank: &Rank| {
            let mut needs = BTreeMap::new();
            for step in plan.ranks.get(rank as usize).into_iter().flat_map(|own| own.steps) {
                if let StepKind::Wait(post) = plan[step].kind
                    && let Some(absentees) = absentees.get(&post)
                    && self.holds_the_program(step, post)
                {
                    for &absentee in absentees {
                        needs.entry(absentee).or_insert((step, post));
                    }
                }
            }
            (rank, needs)
        };
        let all: Needs = self.heading.cut_off.iter().map(of_rank).collect();
        let mut needs = all.clone();
        for needed in needs.values_mut() {
            needed.retain(|&absentee, &mut (_, post)| !self.escapes(post, absentee, &all));
        }
        needs
    }

    /// Whether `wait` is the program's own, and keeps its rank from all that follows.
    fn holds_the_program(&self, wait: StepId, post: PostId) -> bool {
        let Document { plan, schedule, .. } = self.document;
        let has_origin =
            Site::Step(wait).source(plan, schedule).is_some_and(|it| it.origin.is_some());
        let closes_the_list = plan[post].handle.is_some() && !has_origin;
        !closes_the_list && !self.is_unordered(Site::Step(wait))
    }

    /// Whether `absentee` could still post its part of `post` while it waits. A wait on a GPU
    /// holds up the device's stream, and the host goes on to its Gloo groups.
    fn escapes(&self, post: PostId, absentee: Rank, needs: &Needs) -> bool {
        let plan = &self.document.plan;
        let is_on_host = |post: PostId| !self.profile.for_post(&plan[post]).waits_on_stream;
        let holds_host = |post: PostId| self.profile.wait_blocks_host(&plan[post]);
        let Some(needed) = needs.get(&absentee) else { return false };
        is_on_host(post) && !needed.values().any(|&(_, post)| holds_host(post))
    }

    /// Whether the program keeps the order that holds up what `hop` awaits.
    fn keeps_order(&self, hop: &Hop) -> bool {
        let wait = match hop.hold {
            Hold::Wait(step) => Some(Site::Step(step)),
            _ => None,
        };
        let plan = &self.document.plan;
        let posts = [hop.waiter, hop.awaited].map(|site| Site::Step(site.step(plan)));
        let sites = [hop.waiter, hop.awaited].into_iter().chain(posts).chain(wait);
        hop.hold == Hold::Round || !sites.into_iter().any(|site| self.is_unordered(site))
    }

    fn is_unordered(&self, site: Site) -> bool {
        let Document { plan, schedule, .. } = self.document;
        let origin = site.source(plan, schedule).and_then(|source| source.origin);
        origin.is_some_and(|origin| self.unordered.contains(&*place(origin, &schedule.origins)))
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
    let is_unmet = |&op: &OpId| plan.collective_of(op).is_none() && matching.partner(op).is_none();
    for op in plan.op_ids().into_iter().filter(is_unmet) {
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
