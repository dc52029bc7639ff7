//! Explains how the members of a collective disagree.

use p2pfuzz_schedule::plan::{Call, OpId};
use p2pfuzz_schedule::{CollectiveKind, Plan};
use p2pfuzz_sim::check::{CallDifference, Site};

use super::description::Description;
use super::places::Places;
use super::words;

/// Two calls that meet and differ.
pub(super) struct Mismatch<'a> {
    /// That of the member in the minority.
    odd: Call<'a>,
    other: Call<'a>,
    difference: CallDifference,
}

impl<'a> Mismatch<'a> {
    /// That of two ops of a [`Problem::Mismatch`](p2pfuzz_sim::check::Problem), if they are operands.
    pub fn of(plan: &'a Plan, odd: OpId, other: OpId) -> Option<Self> {
        let (odd, other) = (plan.call_of(odd)?, plan.call_of(other)?);
        let difference = CallDifference::between(plan, odd.post, other.post)?;
        Some(Self { odd, other, difference })
    }

    pub fn description(&self, places: &Places<'_>) -> Description {
        let Self { odd, other, difference } = self;
        let plan = places.plan;
        if let CallDifference::Split { from, to, sent, expected } = *difference {
            let (sender, receiver) = (plan[from].rank, plan[to].rank);
            let sent = words::count(sent, "element");
            if from == to {
                let title =
                    format!("rank {sender} sends itself {sent} where it expects {expected}");
                return Description::new(title).blame(Site::Post(from), "disagrees with itself");
            }
            let met = places.name(Site::Post(to));
            let title =
                format!("rank {sender} sends {sent} where rank {receiver} expects {expected}");
            return Description::new(title)
                .blame(Site::Post(from), format!("sends {sent} to rank {receiver}'s {met}"))
                .blame(Site::Post(to), format!("expects {expected} from rank {sender}"));
        }
        let (rank, other_rank) = (plan[odd.post].rank, plan[other.post].rank);
        let (this, that) = (self.describe(places, odd), self.describe(places, other));
        let title = match difference {
            CallDifference::Kind => format!("rank {rank} {this} where rank {other_rank} {that}"),
            _ => format!("rank {rank}'s {} {this} where rank {other_rank}'s {that}", odd.kind),
        };
        let met = places.name(Site::Post(other.post));
        Description::new(title)
            .blame(Site::Post(odd.post), format!("{this}, and meets rank {other_rank}'s {met}"))
            .blame(Site::Post(other.post), that)
    }

    /// What sets `call` apart from the other, as in "has root 2".
    fn describe(&self, places: &Places<'_>, call: &Call<'_>) -> String {
        match (self.difference, call.root, call.reduction) {
            (CallDifference::Kind, ..) => format!("calls {}", call.kind),
            (CallDifference::Root, Some(root), _) => format!("has root {root}"),
            (CallDifference::Reduction, _, Some(reduction)) => format!("has op {reduction}"),
            _ => {
                let (verb, operands, elements) = match call.kind {
                    CollectiveKind::Scatter => ("fills", call.outputs(), call.output_elements()),
                    _ => ("takes", call.inputs(), call.input_elements()),
                };
                match operands.len() {
                    1 => format!("{verb} {}", places.tensor(operands.start())),
                    _ => format!("{verb} {}[{elements}]", call.dtype()),
                }
            }
        }
    }

    /// What the members must agree on, to follow "which must".
    pub fn requirement(&self) -> &'static str {
        match self.difference {
            CallDifference::Root => "name the same root",
            CallDifference::Reduction => "use the same op",
            CallDifference::Dtype => "use the same dtype",
            CallDifference::Size => "give the same number of elements",
            CallDifference::Split { .. } => "expect from each member what that one sends",
            _ => "make the same call",
        }
    }

    pub fn help(&self) -> String {
        match self.difference {
            CallDifference::Kind => "have every member make its calls in the same order".into(),
            CallDifference::Split { .. } => {
                "exchange the lengths first, and take `receiving` from them".into()
            }
            _ => format!("have every member {}", self.requirement()),
        }
    }
}
