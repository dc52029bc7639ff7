//! A schedule as an SVG picture: a lane per rank, batches as boxes, messages as arrows.

mod cells;
mod layout;
mod marks;
mod svg;

use p2pfuzz_schedule::{Invalid, Plan, Schedule};
use p2pfuzz_sim::check::{Checker, Verdict};
use p2pfuzz_sim::{Matching, Profile};

use crate::fuzz::compare::Failure;
use crate::fuzz::finding::{Finding, Known};
use crate::output::report::values::Values;
use layout::Layout;
use marks::Marks;

/// The order in which profiles are asked for a problem to show.
const PROFILES: [&Profile; 6] = [
    Profile::XCCL,
    Profile::NCCL,
    Profile::NCCL_EAGER,
    Profile::ONECCL,
    Profile::GLOO,
    Profile::MPI,
];

/// Draws a schedule with its own problem marked: the one on `profile`, or else the first that any
/// profile finds. `name` is for the caption.
pub fn of_schedule(
    name: &str,
    schedule: &Schedule,
    plan: &Plan,
    profile: Option<&Profile>,
) -> String {
    let verdict = |profile| Checker::new(plan, profile, &Matching::new(plan, profile)).verdict();
    let asked = profile.map_or(PROFILES.to_vec(), |profile| vec![profile]);
    let verdicts: Vec<_> = asked.into_iter().map(|profile| (profile, verdict(profile))).collect();
    // An op that one library refuses says little about a schedule that suits the others.
    let interest = |&&(_, verdict): &&(&Profile, Verdict)| match verdict {
        Verdict::Unsupported => 2,
        Verdict::Ok => 1,
        _ => 0,
    };
    let &(profile, _) = verdicts.iter().min_by_key(interest).expect("some profile was asked");
    let matching = Matching::new(plan, profile);
    let report = Checker::new(plan, profile, &matching).report();
    let mut marks = Marks::of_report(plan, profile, &report);
    let valid = verdicts.iter().filter(|(_, verdict)| *verdict == Verdict::Ok);
    let valid: Vec<_> = valid.map(|(profile, _)| profile.name).collect();
    marks.caption = match valid.is_empty() {
        true => name.into(),
        false => format!("{name} is valid on {}", valid.join(", ")),
    };
    svg::draw(&Layout::new(schedule, plan, &matching, &marks), &marks)
}

/// Draws how a backend failed on a schedule, with the expected values beside the actual ones.
pub fn of_failure(
    schedule: &Schedule,
    profile: &Profile,
    backend: &str,
    failure: &Failure,
) -> Result<String, Invalid> {
    let plan = Plan::lower(schedule)?;
    let matching = Matching::new(&plan, profile);
    let mut marks = Marks::of_failure(&plan, &matching, backend, failure);
    marks.values = Values::of(schedule, profile, failure)?;
    Ok(svg::draw(&Layout::new(schedule, &plan, &matching, &marks), &marks))
}

pub(crate) fn of_finding(finding: &Finding) -> Result<String, Invalid> {
    let is_emulated = finding.environment.is_emulated();
    let backend = with_caveats(&finding.target.name, is_emulated, finding.is_confirmed());
    of_failure(&finding.minimal, finding.profile, &backend, &finding.failure)
}

/// The picture in a finding's folder. `None` if its schedule has been edited since.
pub fn of_known(known: &Known) -> Option<String> {
    let profile = Profile::named(known.profile.as_ref()?).ok()?;
    let backend = with_caveats(known.backend.as_ref()?, known.is_emulated, known.failures > 0);
    of_failure(&known.minimal, profile, &backend, known.failure.as_ref()?).ok()
}

/// A picture is passed around without its report, so its title has to say these.
fn with_caveats(backend: &str, is_emulated: bool, is_confirmed: bool) -> String {
    let emulated = if is_emulated { " (emulated device; a real GPU may differ)" } else { "" };
    let unconfirmed = if is_confirmed { "" } else { ", unconfirmed" };
    format!("{backend}{emulated}{unconfirmed}")
}
