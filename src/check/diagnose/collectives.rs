//! Explains how the members of a collective disagree.

use p2pfuzz_schedule::CollectiveKind;
use p2pfuzz_schedule::plan::PostId;
use p2pfuzz_sim::check::{CollectiveDifference, Site};

use super::description::Description;
use super::places::Places;
use super::words;

/// Describes two calls that meet and differ. `odd` is that of the member in the minority.
pub(super) fn description(
    places: &Places<'_>,
    [odd, other]: [PostId; 2],
    difference: CollectiveDifference,
) -> Description {
    let plan = places.plan;
    if let CollectiveDifference::Split { from, to, sent, expected } = difference {
        let (sender, receiver) = (plan[from].rank, plan[to].rank);
        let sent = words::count(sent, "element");
        if from == to {
            let title = format!("rank {sender} sends itself {sent} where it expects {expected}");
            return Description::new(title).blame(Site::Post(from), "disagrees with itself");
        }
        let met = places.name(Site::Post(to));
        let title = format!("rank {sender} sends {sent} where rank {receiver} expects {expected}");
        return Description::new(title)
            .blame(Site::Post(from), format!("sends {sent} to rank {receiver}'s {met}"))
            .blame(Site::Post(to), format!("expects {expected} from rank {sender}"));
    }
    let (rank, other_rank, noun) = (plan[odd].rank, plan[other].rank, places.noun(Site::Post(odd)));
    let [this, that] = [odd, other].map(|post| describe(places, post, difference));
    let title = match difference {
        CollectiveDifference::Kind => format!("rank {rank} {this} where rank {other_rank} {that}"),
        _ => format!("rank {rank}'s {noun} {this} where rank {other_rank}'s {that}"),
    };
    let met = places.name(Site::Post(other));
    Description::new(title)
        .blame(Site::Post(odd), format!("{this}, and meets rank {other_rank}'s {met}"))
        .blame(Site::Post(other), that)
}

/// What sets the call of `post` apart from the other, as in "has root 2".
fn describe(places: &Places<'_>, post: PostId, difference: CollectiveDifference) -> String {
    if let (CollectiveDifference::Label, Some(label)) = (difference, places.plan[post].label) {
        return format!("is for {}", words::quote(&places.document.schedule.names.label(label)));
    }
    let call = places.plan.collective(post).expect("only calls with operands differ in these");
    match (difference, call.root, call.reduction) {
        (CollectiveDifference::Kind, ..) => format!("calls {}", call.kind),
        (CollectiveDifference::Root, Some(root), _) => format!("has root {root}"),
        (CollectiveDifference::Reduction, _, Some(reduction)) => format!("has op {reduction}"),
        _ => {
            let (verb, operands, elements) = match call.kind {
                CollectiveKind::Scatter => ("fills", call.outputs, call.output_elements),
                _ => ("takes", call.inputs, call.input_elements),
            };
            match operands.len() {
                1 => format!("{verb} {}", places.operand_tensor(call, operands.start())),
                _ => format!("{verb} {}[{elements}]", call.dtype),
            }
        }
    }
}

/// What the members must agree on, to follow "which must".
pub(super) fn requirement(difference: CollectiveDifference) -> &'static str {
    match difference {
        CollectiveDifference::Label => "be meant for each other",
        CollectiveDifference::Kind => "make the same call",
        CollectiveDifference::Root => "name the same root",
        CollectiveDifference::Reduction => "use the same op",
        CollectiveDifference::Dtype => "use the same dtype",
        CollectiveDifference::Size => "give the same number of elements",
        CollectiveDifference::Split { .. } => "expect from each member what that one sends",
    }
}

pub(super) fn help(difference: CollectiveDifference) -> String {
    match difference {
        CollectiveDifference::Label | CollectiveDifference::Kind => {
            "have every member make its calls in the same order".into()
        }
        CollectiveDifference::Split { .. } => {
            "exchange the lengths first, and take `receiving` from them".into()
        }
        _ => format!("have every member {}", requirement(difference)),
    }
}
