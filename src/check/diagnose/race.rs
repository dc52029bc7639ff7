//! Explains a race: the two uses, the rule that leaves them unordered, and what would order them.

use p2pfuzz_schedule::Plan;
use p2pfuzz_schedule::plan::{Access, StepKind};
use p2pfuzz_sim::Profile;
use p2pfuzz_sim::check::{Race, Site};
use p2pfuzz_sim::profile::Rule;

use super::description::Description;
use super::places::Places;

pub(super) fn description(places: &Places<'_>, race: Race) -> Description {
    let (plan, Race { earlier, later, until }) = (places.plan, race);
    let owner = Site::from(earlier);
    let (rank, buffer, noun) = (owner.rank(plan), places.buffer(earlier), places.noun(owner));
    if within_one_collective(plan, race) {
        let title = format!("the operands of rank {rank}'s {noun} overlap in {buffer}");
        return Description::new(title).blame(owner, "overwrites elements that it also uses");
    }
    let verb = verb(plan, later);
    let article = if noun.starts_with('a') { "an" } else { "a" };
    let preposition = if earlier.writes(plan) { "into" } else { "from" };
    let title =
        format!("rank {rank} {verb} {buffer} while {article} {noun} {preposition} it is in flight");
    let description = Description::new(title)
        .blame(later.into(), format!("{verb} elements that the {} owns", places.name(owner)));
    match plan[until].kind {
        StepKind::Finish => description.mention(owner, "is in flight to the end of the list"),
        StepKind::Wait(post) if plan[post].handle.is_none() && earlier.post(plan) == Some(post) => {
            description.mention(owner, "is in flight until its batch is done")
        }
        _ => (description.mention(owner, "is in flight from here"))
            .mention(Site::Step(until), format!("ends the {noun}'s flight only here")),
    }
}

pub(super) fn rules(places: &Places<'_>, profile: &Profile, race: Race) -> Vec<String> {
    let plan = places.plan;
    if within_one_collective(plan, race) {
        return vec![
            "a collective works in place only on a member's own part of a longer operand".into(),
        ];
    }
    let mut rules = vec!["an op owns its elements from its post until it is waited".to_owned()];
    if race.later.post(plan) == race.earlier.post(plan) {
        rules.push("the members of a batch progress independently".into());
    } else if race.later.post(plan).is_some() && profile.posts_in_order {
        rules.push(format!("{}, but these two are on different ones", Rule::PostsInOrder));
    }
    rules
}

pub(super) fn help(places: &Places<'_>, race: Race) -> String {
    if within_one_collective(places.plan, race) {
        "give the output a buffer of its own".into()
    } else if race.later.post(places.plan).is_some() {
        "give each of the two ops a buffer of its own".into()
    } else {
        format!("leave {} alone until the op has been waited", places.buffer(race.earlier))
    }
}

fn verb(plan: &Plan, access: Access) -> &'static str {
    match (access, access.writes(plan)) {
        (Access::Free(_), _) => "frees",
        (Access::Op(_), false) => "sends",
        (Access::Op(_), true) => "receives into",
        (_, false) => "reads",
        (_, true) => "writes",
    }
}

fn within_one_collective(plan: &Plan, race: Race) -> bool {
    matches!(race.earlier, Access::Operand(_)) && race.earlier.post(plan) == race.later.post(plan)
}
