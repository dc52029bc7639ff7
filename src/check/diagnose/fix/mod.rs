//! Finds a reordering or a batching that makes a schedule `ok`, by trying it.

mod edit;
mod ideas;

use std::mem::discriminant;

use p2pfuzz_schedule::{Plan, Schedule};
use p2pfuzz_sim::check::{Checker, Problem, Verdict, check};
use p2pfuzz_sim::{Matching, Profile};

use super::places::Places;
use super::words;
use edit::Edit;

/// The steps and ops that may be checked for one document: a fraction of a second's work.
const EFFORT: usize = 3_000_000;
/// In how many more places an edit may be repeated, as a loop needs it to be.
const REPEATS: usize = 200;

pub(super) struct Fixer<'a> {
    pub places: &'a Places<'a>,
    effort_left: usize,
    found: Vec<Fix>,
}

/// An edit that gives `ok` on some profiles.
struct Fix {
    edit: Edit,
    repeats: usize,
    ok_on: Vec<&'static str>,
}

impl<'a> Fixer<'a> {
    pub fn new(places: &'a Places<'a>) -> Self {
        Self { places, effort_left: EFFORT, found: Vec::new() }
    }

    /// A change that makes the whole document `ok`, for a problem that these profiles share.
    pub fn suggest(&mut self, on: &[(&Profile, &Problem)]) -> Option<String> {
        if let Some(fix) = self.search(on) {
            let text = self.describe(&fix);
            self.found.push(fix);
            return Some(text);
        }
        let mends = |fix: &&Fix| on.iter().any(|(profile, _)| fix.ok_on.contains(&profile.name));
        let fix = self.found.iter().find(mends)?;
        Some(format!("the same change mends this too: {}", self.describe(fix)))
    }

    /// The edit that gives `ok` on the most profiles.
    fn search(&mut self, on: &[(&Profile, &Problem)]) -> Option<Fix> {
        let (profile, problem) = on[0];
        let edits = ideas::of(self.places.plan, problem);
        let mut best: Option<Fix> = None;
        // One edit is better than many, so repeating is only a second try.
        let tries =
            [0, REPEATS].into_iter().flat_map(|most| edits.iter().map(move |edit| (edit, most)));
        for (edit, most_repeats) in tries {
            let Some((plan, repeats)) = self.mend(edit, profile, most_repeats) else { continue };
            let ok_on: Vec<_> = (on.iter().map(|&(other, _)| other))
                .filter(|&other| other == profile || self.is_ok(&plan, other))
                .map(|other| other.name)
                .collect();
            let is_complete = ok_on.len() == on.len();
            if best.as_ref().is_none_or(|best| ok_on.len() > best.ok_on.len()) {
                best = Some(Fix { edit: edit.clone(), repeats, ok_on });
            }
            if is_complete {
                break;
            }
        }
        best
    }

    /// Makes `edit`, then the same kind of edit for each problem that is left, until none is.
    fn mend(
        &mut self,
        edit: &Edit,
        profile: &Profile,
        most_repeats: usize,
    ) -> Option<(Plan, usize)> {
        let document = self.places.document;
        let (mut schedule, mut plan) = self.apply(edit, &document.schedule, &document.plan)?;
        for repeats in 0..most_repeats {
            let Some(problem) = check(&plan, profile).problems.into_iter().next() else {
                return Some((plan, repeats));
            };
            let ideas = ideas::of(&plan, &problem);
            let mut alike = ideas.iter().filter(|idea| discriminant(*idea) == discriminant(edit));
            (schedule, plan) = alike.find_map(|edit| self.apply(edit, &schedule, &plan))?;
        }
        (verdict(&plan, profile) == Verdict::Ok).then_some((plan, most_repeats))
    }

    fn apply(&mut self, edit: &Edit, schedule: &Schedule, plan: &Plan) -> Option<(Schedule, Plan)> {
        self.spend(plan)?;
        let edited = edit.apply(schedule, plan)?;
        let plan = Plan::lower(&edited).ok()?;
        Some((edited, plan))
    }

    fn is_ok(&mut self, plan: &Plan, profile: &Profile) -> bool {
        self.spend(plan).is_some() && verdict(plan, profile) == Verdict::Ok
    }

    fn spend(&mut self, plan: &Plan) -> Option<()> {
        // The search for races may pass over a rank's steps once for each stream.
        let steps = plan.ranks.iter().map(|rank| rank.steps.len() * usize::from(rank.streams));
        self.effort_left = self.effort_left.checked_sub(steps.sum::<usize>() + plan.ops.len())?;
        Some(())
    }

    fn describe(&self, Fix { edit, repeats, ok_on }: &Fix) -> String {
        let mut text = edit.describe(self.places);
        if *repeats > 0 {
            text += &format!(", and do likewise in {}", words::count(*repeats, "more place"));
        }
        let result = if self.places.is_complete() { "gives `ok`" } else { "leaves no problem" };
        format!("{text} (checked: that {result} on {})", ok_on.join(", "))
    }
}

fn verdict(plan: &Plan, profile: &Profile) -> Verdict {
    Checker::new(plan, profile, &Matching::new(plan, profile)).verdict()
}
