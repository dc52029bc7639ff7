//! What a program can't do, and where it may fail through no fault of the library.

use std::collections::BTreeSet;

use p2pfuzz_schedule::plan::CollectiveCall;
use p2pfuzz_schedule::{Feature, Invalid, Plan, ProfileName, Reduction};
use p2pfuzz_sim::check::{Checker, Verdict};
use p2pfuzz_sim::{Matching, Profile};

use super::{Device, Language, Options};
use crate::words::commas;

/// Refuses a plan that has no faithful program in the chosen language.
pub(super) fn check(plan: &Plan, options: &Options) -> Result<(), Invalid> {
    let is_python = options.language == Language::Python;
    if !is_python && plan.layouts.iter().any(|layout| !layout.dense) {
        let reason = "oneCCL takes a pointer and a count, so it can't send a view with gaps";
        let help = "export it with `--to torch`, or copy the view into a buffer of its own";
        return Err(Invalid::new(reason).help(help));
    }
    if plan.has_streams() {
        let uses_gloo = plan.posts.iter().any(|post| post.profile == Some(ProfileName::Gloo));
        if uses_gloo || (is_python && options.is_for_gloo()) {
            return Err(Invalid::new("a program that uses Gloo can't have streams and events"));
        } else if options.setup.device == Some(Device::Host) {
            return Err(Invalid::new("a program for host memory can't have streams and events"));
        }
    }
    for feature in plan.features() {
        if is_python && feature == Feature::OutOfPlace {
            let help = "export it `--to oneccl`, or reduce in place";
            return Err(Invalid::new(format!("torch doesn't have {feature}")).help(help));
        }
        if let Feature::GroupProfile(profile) = feature
            && profile.name() != options.profile.name
            && !(is_python && profile == ProfileName::Gloo)
        {
            let own = options.profile;
            return Err(Invalid::new(format!("a program for {own} can't have {feature}")));
        }
    }
    plan.collectives.iter().try_for_each(|call| check_reduction(call, is_python))
}

fn check_reduction(call: &CollectiveCall, is_python: bool) -> Result<(), Invalid> {
    use Reduction::{Avg, Band, Bor, Bxor, Max, Min, Product, Sum};
    match call.reduction {
        None | Some(Sum | Product | Min | Max | Avg) => Ok(()),
        Some(Band | Bor | Bxor) if is_python => Ok(()),
        Some(other) => {
            let reason = format!("this kind of program can't reduce with `{}`", other.name());
            Err(Invalid::new(reason).help("use `op sum`"))
        }
    }
}

/// A warning for each kind of thing whose bytes the program doesn't check.
pub(super) fn uncompared(plan: &Plan) -> BTreeSet<String> {
    plan.uncompared.iter().map(|it| format!("It doesn't check {}.", it.describe(plan))).collect()
}

pub(super) fn verdict(plan: &Plan, profile: &Profile) -> Verdict {
    Checker::new(plan, profile, &Matching::new(plan, profile)).verdict()
}

/// Names each backend that the program may meet and that doesn't owe it success.
pub(super) fn profile_warnings(plan: &Plan, options: &Options) -> Vec<String> {
    let chosen = options.profile;
    let others = match options.language {
        Language::Python if options.is_for_gloo() => &[Profile::GLOO],
        Language::Cpp if chosen == Profile::XCCL => &[][..],
        language => language.profiles(),
    };
    let matching = Matching::new(plan, chosen);
    let (mut faults, mut warnings) = (Vec::new(), Vec::new());
    for profile in
        [chosen].into_iter().chain(others.iter().copied().filter(|other| *other != chosen))
    {
        let other = Matching::new(plan, profile);
        match Checker::new(plan, profile, &other).verdict() {
            Verdict::Ok
                if plan.op_ids().iter().all(|op| other.partner(op) == matching.partner(op)) => {}
            Verdict::Ok => warnings.push(format!(
                "It expects what {chosen} delivers; {profile} pairs its ops differently."
            )),
            verdict => faults.push(format!("{profile} ({verdict})")),
        }
    }
    if !faults.is_empty() {
        let profiles = commas(faults);
        warnings.insert(
            0,
            format!("The schedule is not valid on {profiles}: a failure there is its own."),
        );
    }
    warnings
}
