//! Which rule a problem breaks, and what can be said of mending it without trying.

use p2pfuzz_schedule::plan::{OpId, PostId, StepKind};
use p2pfuzz_sim::Profile;
use p2pfuzz_sim::check::{Deadlock, Difference, Hold, Hop, Meeting, Problem, Refusal, Root};
use p2pfuzz_sim::profile::Rule;

use super::deadlock::{self, Apart, HOPS_SHOWN};
use super::places::Places;
use super::{collectives, race, words};

const IN_ORDER: &str = "the k-th send on a channel meets the k-th receive";
const HOST_WAITS: &str = "a host that waits for a stream or an event posts nothing meanwhile";
const COLLECTIVES_IN_ORDER: &str = "the k-th collective of a group meets on all its members";

/// The rules that make `problem` one: those of `profile`, or of the profile that a group follows.
pub(super) fn rules(places: &Places<'_>, profile: &Profile, problem: &Problem) -> Vec<String> {
    let plan = places.plan;
    let posts = problem.sites().into_iter().filter_map(|site| match plan[site.step(plan)].kind {
        StepKind::Post(post) => Some(post),
        _ => None,
    });
    let posts: Vec<_> = posts.collect();
    let own_profile = posts.first().map_or(profile, |&post| profile.for_post(&plan[post]));
    let mut rules = broken_rules(places, own_profile, problem);
    for post in posts {
        let Some(name) = plan[post].profile else { continue };
        let rule = format!("group {} follows the rules of {name}", places.group(post));
        if !rules.contains(&rule) {
            rules.push(rule);
        }
    }
    rules
}

fn broken_rules(places: &Places<'_>, profile: &Profile, problem: &Problem) -> Vec<String> {
    let rule = match *problem {
        Problem::Unsupported { refusal, .. } => match refusal {
            Refusal::SelfSend => "a send to self is never allowed",
            Refusal::SelfSendOutsideBatch => "a send to self needs both its ends in one batch",
            Refusal::SparseView => "an op takes one block of memory, with no gaps or overlaps",
            Refusal::DenseView => "an op takes contiguous memory only, not even a dense view",
        }
        .into(),
        Problem::Mismatch { difference, .. } => mismatch_rule(profile, difference),
        Problem::CollectiveMismatch { difference, .. } => {
            format!("{COLLECTIVES_IN_ORDER}, which must {}", collectives::requirement(difference))
        }
        Problem::BarrierMeetsCollective { .. } => COLLECTIVES_IN_ORDER.into(),
        Problem::Race(found) => return race::rules(places, profile, found),
        Problem::NeverWaited { .. } => Rule::MustWait.to_string(),
        Problem::Deadlock(ref found) => match found.root {
            Root::Cycle(ref hops) => return cycle_rules(hops),
            Root::NoPartner { .. } if places.stuck_absentee(&found.root).is_some() => {
                meeting_rule(Meeting::Message)
            }
            Root::NoPartner { op, near_miss } => no_partner_rule(places, op, near_miss),
            Root::Absent { meeting, .. } => meeting_rule(meeting),
        },
    };
    vec![rule]
}

fn mismatch_rule(profile: &Profile, difference: Difference) -> String {
    match difference {
        Difference::Label => format!("{IN_ORDER}, whatever they are meant for"),
        Difference::Tag => format!("tags don't select messages: {IN_ORDER}"),
        Difference::Dtype => format!("{IN_ORDER}, and they must have one dtype"),
        Difference::Count if profile.longer_receives => {
            format!("{}, but not shorter", Rule::LongerReceives)
        }
        Difference::Count => format!("{IN_ORDER}, and they must have as many elements"),
        Difference::Layout => "memory travels in storage order, whatever its strides".into(),
    }
}

fn cycle_rules(hops: &[Hop]) -> Vec<String> {
    let hold_rule = |hop: &Hop| match hop.hold {
        Hold::Wait(_) | Hold::SetUp => None,
        Hold::Sync(_) => Some(Rule::SyncCompletes),
        Hold::BlockingPost => Some(Rule::PostsMayBlock),
        Hold::Order => Some(Rule::PostsInOrder),
        Hold::Round => Some(Rule::BatchRounds),
    };
    let meetings = hops.iter().map(|hop| meeting_rule(hop.meeting));
    let holds = hops.iter().filter_map(hold_rule).map(|rule| rule.to_string());
    let syncs = hops.iter().filter_map(|hop| hop.host_waits.map(|_| HOST_WAITS.to_owned()));
    let mut rules = Vec::new();
    for rule in meetings.chain(holds).chain(syncs) {
        if !rules.contains(&rule) {
            rules.push(rule);
        }
    }
    rules
}

fn meeting_rule(meeting: Meeting) -> String {
    match meeting {
        Meeting::Message => "a message completes only when both its ends have started".into(),
        Meeting::Collective => COLLECTIVES_IN_ORDER.into(),
        Meeting::Creation => {
            format!("{}, and the host waits there for every member", Rule::LazyCommunicators)
        }
        Meeting::Connection => {
            format!("{}, and the host waits there for the other end", Rule::LazyConnections)
        }
    }
}

fn no_partner_rule(places: &Places<'_>, op: OpId, near_miss: Option<OpId>) -> String {
    match near_miss.map(|other| Apart::of(places, op, other)) {
        Some(Apart::Group) => "a message stays within its group".into(),
        Some(Apart::Tag) => Rule::TagsSelect.to_string(),
        Some(Apart::Batching) => format!("{}; batches use the group's", Rule::PairCommunicators),
        None => IN_ORDER.into(),
    }
}

/// What else there is to know.
pub(super) fn notes(problem: &Problem) -> Vec<String> {
    let Problem::Deadlock(found) = problem else { return Vec::new() };
    let Deadlock { root, behind, hidden_by, .. } = &**found;
    let mut notes = Vec::new();
    if let Root::Cycle(hops) = root
        && hops.len() > HOPS_SHOWN
    {
        notes.push(format!("these are the first {HOPS_SHOWN} of the cycle's {} waits", hops.len()));
    }
    if !behind.is_empty() {
        let verb = crate::words::agree(behind.len(), "is", "are");
        notes.push(format!("{} {verb} stuck behind this", words::ranks(behind)));
    }
    notes.extend(hidden_by.map(|hidden_by| deadlock::disguise(hidden_by).to_owned()));
    notes
}

/// A way to mend `problem`. It names no reordering or batching: only a checked one is offered.
pub(super) fn help(places: &Places<'_>, problem: &Problem) -> String {
    match *problem {
        Problem::Unsupported { refusal, .. } => match refusal {
            Refusal::SelfSend | Refusal::SelfSendOutsideBatch => {
                "copy the elements locally instead"
            }
            Refusal::SparseView | Refusal::DenseView => {
                "go through a contiguous copy, as `.contiguous()` makes"
            }
        }
        .into(),
        Problem::Mismatch { difference, .. } => mismatch_help(difference).into(),
        Problem::CollectiveMismatch { difference, .. } => collectives::help(difference),
        Problem::BarrierMeetsCollective { .. } => "make it the same call on every member".into(),
        Problem::Race(found) => race::help(places, found),
        Problem::NeverWaited { post, dropped } => {
            let handle = places.handle(post).unwrap_or_default();
            let when = if dropped.is_some() { "instead of dropping it" } else { "before the end" };
            format!("wait for {handle} {when}")
        }
        Problem::Deadlock(ref found) => match found.root {
            Root::Cycle(_) => {
                "break the cycle: some rank must supply what its peer needs before it waits".into()
            }
            ref root if places.stuck_absentee(root).is_some() => {
                "change the order of the waits, so that the stuck rank gets past its own".into()
            }
            Root::NoPartner { op, near_miss } => no_partner_help(places, op, near_miss),
            Root::Absent { post, meeting, .. } => absent_help(places, post, meeting),
        },
    }
}

fn mismatch_help(difference: Difference) -> &'static str {
    match difference {
        Difference::Label => "have both ranks agree on which message comes next",
        Difference::Tag => "give both ends the same tag, if they are meant to meet",
        Difference::Dtype => "give both ends the same dtype",
        Difference::Count => "give both ends the same number of elements",
        Difference::Layout => "make both ends contiguous, or give them one shape and strides",
    }
}

fn no_partner_help(places: &Places<'_>, op: OpId, near_miss: Option<OpId>) -> String {
    match near_miss.map(|other| Apart::of(places, op, other)) {
        Some(Apart::Group) => "post both ends in the same group".into(),
        Some(Apart::Tag) => "give both ends the same tag".into(),
        Some(Apart::Batching) => "have both ends use the same communicator".into(),
        None => format!("add the other end on rank {}, or remove this one", places.plan[op].peer),
    }
}

fn absent_help(places: &Places<'_>, post: PostId, meeting: Meeting) -> String {
    let call = if meeting == Meeting::Creation { "take part in its first use" } else { "call it" };
    format!("have every member of {} {call}, or use a smaller group", places.group(post))
}
