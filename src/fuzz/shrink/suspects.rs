//! Builds the suspects of a failure anew, each from its [`Spec`], until one fails by itself.

use std::cmp::Reverse;

use p2pfuzz_schedule::{Direction, Dtype};
use p2pfuzz_sim::fault::{Facts, Flag, Quantity};
use rustc_hash::FxHashSet;

use super::timing::timing_choices;
use crate::fuzz::candidate::{Candidate, Case};
use crate::fuzz::compare::{Failure, Symptom};
use crate::fuzz::oracle::{Oracle, Question};
use crate::fuzz::property::{Described, Edit, Properties, Property, Role, describe};
use crate::fuzz::scenario::{DIRECTIONS, Partner, Scenario, Spec};

/// How many suspects are tried alone, and how many of those with their counts too.
const MOST_SUSPECTS: usize = 24;
const MOST_SUSPECTS_WITH_COUNTS: usize = 8;
/// With more messages than this on the subject's channel, even a repeat adds too many.
const LONG_CHANNEL: u64 = 32;

/// The specs of the blamed messages, and then of the most unusual ones. `facts` are the scenario's.
pub(super) fn suspect_specs(scenario: &Scenario, facts: &[Facts], failure: &Failure) -> Vec<Spec> {
    let mut messages: Vec<_> = describe(scenario, facts).collect();
    let mut blame = vec![usize::MAX; facts.iter().map(|it| it.recv.index() + 1).max().unwrap_or(0)];
    for (place, recv) in failure.suspects.iter().enumerate() {
        blame.get_mut(recv.index()).into_iter().for_each(|blame| *blame = place);
    }
    let blame_of = |message: &Described| blame[message.facts.recv.index()];
    if !failure.symptom.is_stop() && !failure.suspects.is_empty() {
        messages.retain(|message| blame_of(message) != usize::MAX);
    }
    messages.sort_by_key(|it| (blame_of(it), Reverse(it.properties().iter().count())));
    // A hang in a long run blames all of it, and its messages differ only in their counts.
    let latest = messages.iter().max_by_key(|it| it.facts.nth).copied();
    let widest = messages.iter().max_by_key(|it| (it.facts.in_flight, it.facts.chunks)).copied();
    let mut seen = FxHashSet::default();
    messages.retain(|it| seen.insert((*scenario.message(it.message), it.ends)));
    let early = messages.len().min(MOST_SUSPECTS_WITH_COUNTS - 2);
    messages.splice(early..early, latest.into_iter().chain(widest));
    messages.iter().take(MOST_SUSPECTS).map(|message| Spec::of(scenario, message)).collect()
}

/// The first variation of the `suspects` that fails, trying the simplest first.
pub(super) fn first_failing(
    oracle: &mut Oracle,
    suspects: &[Spec],
    seen: &Failure,
) -> Option<Case> {
    let with_counts = &suspects[..suspects.len().min(MOST_SUSPECTS_WITH_COUNTS)];
    let alone = |spec: &Spec| {
        spec.edited(|spec| {
            spec.isolate();
            spec.nth = 1;
        })
    };
    let first_in_launch = |spec: &Spec| spec.edited(|spec| spec.nth = spec.nth.min(spec.in_flight));
    let in_a_pair = |spec: &Spec| {
        spec.edited(|spec| {
            spec.set(Quantity::InFlight, spec.in_flight.min(2));
            spec.nth = spec.nth.min(2);
        })
    };
    let mut short: Vec<_> = with_counts.iter().map(|spec| plain(&alone(spec))).collect();
    short.extend(with_counts.iter().map(|spec| plain(&in_a_pair(spec))));
    if !seen.symptom.is_stop() {
        short.extend(
            with_counts.iter().filter_map(|spec| before_a_reply(&plain(&alone(spec)), spec)),
        );
    }
    short.extend(suspects.iter().map(alone));
    short.extend(with_counts.iter().map(first_in_launch));

    // Each other world costs a launch, so everything is first tried between ranks 0 and 1.
    let can_move = oracle.limits.max_ranks > 1;
    let moved: Vec<_> = short.iter().filter(|_| can_move).map(between_first_ranks).collect();
    let has_queue = oracle.runner.capabilities().queued;
    let mut tried = FxHashSet::default();
    // A library may count more than the launch's schedules show, such as the canary's message.
    let long = suspects.iter().take(2).filter(|spec| spec.nth > LONG_CHANNEL);
    let longer: Vec<_> = long.map(|spec| spec.edited(|spec| spec.nth *= 2)).collect();
    for specs in [&moved[..], &short, with_counts, &longer] {
        let plainly = specs.iter().flat_map(|spec| with_partners(spec, seen.symptom));
        let timed = specs.iter().take(MOST_SUSPECTS).filter(|_| !seen.symptom.is_stop());
        let timed = timed.flat_map(|spec| with_timing(spec, has_queue));
        let timed = timed.flat_map(|spec| with_partners(&spec, seen.symptom));
        // A shift of timing makes each run slow, so it is worth having only if it fails at once.
        let questions = (plainly.map(|spec| (spec, Oracle::fails as Question)))
            .chain(timed.map(|spec| (spec, Oracle::fails_at_once as Question)));
        for (spec, question) in questions {
            let candidate = oracle.admit(spec.build()).filter(|it| tried.insert(it.key));
            if let Some(case) = candidate.and_then(|it| run_spec(oracle, &spec, it, question)) {
                return Some(with_subject(oracle, case));
            }
        }
    }
    None
}

/// Where a twin or a filler was harmed in the subject's place, that one becomes the subject.
fn with_subject(oracle: &mut Oracle, case: Case) -> Case {
    let mut rebuilt = || {
        let spec = Spec::of(case.candidate.scenario.as_ref()?, &case.subject()?);
        let candidate = oracle.admit(spec.build())?;
        run_spec(oracle, &spec, candidate, Oracle::fails).filter(|it| it.spec.is_some())
    };
    case.spec.is_none().then(&mut rebuilt).flatten().unwrap_or(case)
}

/// Runs what `spec` built. The case has the spec only if the failure implicates its subject.
fn run_spec<'a, 'b>(
    oracle: &mut Oracle<'a, 'b>,
    spec: &Spec,
    candidate: Candidate,
    question: Question<'a, 'b>,
) -> Option<Case> {
    let failure = match has_long_channel(spec) {
        true => oracle.on_fresh_ranks(question, &candidate)?,
        false => question(oracle, &candidate)?,
    };
    Some(with_spec(Case { candidate, failure, spec: None }, spec))
}

/// Whether each run of it needs a launch of its own.
pub(super) fn has_long_channel(spec: &Spec) -> bool {
    spec.nth > LONG_CHANNEL.max(spec.in_flight)
}

pub(super) fn with_spec(mut case: Case, spec: &Spec) -> Case {
    let subject = case.candidate.facts.iter().find(|facts| spec.is_subject(facts));
    if subject.is_some_and(|subject| case.candidate.implicates(&case.failure, subject)) {
        case.spec = Some(spec.clone());
    }
    case
}

/// One byte, with only the properties that come from its layout or that bear on timing.
pub(super) fn plain(spec: &Spec) -> Spec {
    spec.edited(|spec| {
        spec.remove(Properties::select(|it| it.role == Role::Ordinary && is_forced(it)));
        spec.message.dtype = Dtype::U8;
        spec.message.elements = 1;
    })
}

pub(super) fn is_forced(property: Property) -> bool {
    !matches!(property.force, Edit::None)
}

/// If the receive of `seen` had another op behind it: `alone` with a send there. That op may have
/// finished first, which a filler on the subject's own channel seldom does.
fn before_a_reply(alone: &Spec, seen: &Spec) -> Option<Spec> {
    let not_last = Property::of(Flag::NotLast);
    let is_followed = seen.ends[Direction::Recv as usize].contains(not_last);
    (is_followed && !seen.message.is_self()).then(|| {
        alone.edited(|spec| {
            spec.ends = spec.ends.map(|end| end | not_last.into());
            spec.ends[Direction::Recv as usize] |= Property::of(Flag::RecvFirst).into();
        })
    })
}

fn between_first_ranks(spec: &Spec) -> Spec {
    spec.edited(|spec| {
        spec.leave_subgroup();
        spec.place(2, 0, 1);
    })
}

/// Wrong data can come from a message of the same size, and a hang from two that cross.
pub(super) fn with_partners(spec: &Spec, symptom: Symptom) -> Vec<Spec> {
    let mut specs = vec![spec.clone()];
    if symptom == Symptom::WrongMessage {
        specs.push(spec.edited(|spec| spec.partner = Some(Partner::Twin)));
    }
    if symptom == Symptom::Hang && spec.batch_ops > 0 && !spec.message.is_self() {
        specs.extend(cycles(spec));
    }
    specs
}

/// The ways for a batch that runs in list order to hang: at a gate, or against its mirror image,
/// with both ranks sending first or both receiving first.
pub(super) fn cycles(spec: &Spec) -> Vec<Spec> {
    let gates = [Direction::Recv, Direction::Send].map(|end| (Partner::Gate(end), end));
    let gates = gates.into_iter().filter(|_| spec.world.ranks > 2);
    let mirrors = DIRECTIONS.map(|first| (Partner::Mirror, first));
    gates.chain(mirrors).map(|(partner, end)| spec.followed_by(partner, end)).collect()
}

/// The spec with its buffers used at the earliest moment, under each shift of timing.
fn with_timing(spec: &Spec, has_queue: bool) -> Vec<Spec> {
    let watched = spec.edited(|spec| {
        spec.remove(Properties::with_role(Role::Timing));
        for property in Properties::with_role(Role::Watchful).iter() {
            property.ends.iter().for_each(|&end| spec.ends[end as usize] |= property.into());
        }
    });
    let shifted = |(property, end): (Property, Direction)| {
        watched.edited(|spec| spec.ends[end as usize] |= property.into())
    };
    timing_choices(has_queue).into_iter().map(shifted).collect()
}
