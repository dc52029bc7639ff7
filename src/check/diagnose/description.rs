//! What happened and where: a title, and a label on each statement involved.

use p2pfuzz_schedule::plan::{OpId, PostId, StepId, StepKind};
use p2pfuzz_schedule::{Direction, Plan};
use p2pfuzz_sim::check::{Access, Difference, Problem, Race, Refusal, Site};

use super::places::Places;
use super::{calls, deadlock, recorded, words};

pub(super) struct Description {
    pub title: String,
    /// The first is where the diagnostic points.
    pub marks: Vec<Mark>,
}

pub(super) struct Mark {
    pub site: Site,
    pub label: String,
    pub at_fault: bool,
}

impl Description {
    pub fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), marks: Vec::new() }
    }

    pub fn blame(mut self, site: Site, label: impl Into<String>) -> Self {
        self.marks.push(Mark { site, label: label.into(), at_fault: true });
        self
    }

    pub fn mention(mut self, site: Site, label: impl Into<String>) -> Self {
        self.marks.push(Mark { site, label: label.into(), at_fault: false });
        self
    }

    pub fn of(places: &Places<'_>, problem: &Problem) -> Self {
        match *problem {
            Problem::Unsupported { op, refusal } => unsupported(places, op, refusal),
            Problem::Mismatch { send, recv, difference } => {
                match calls::Mismatch::of(places.plan, send, recv) {
                    Some(of_calls) => of_calls.description(places),
                    None => mismatch(places, send, recv, difference),
                }
            }
            Problem::BarrierMeetsCollective { barrier, collective } => {
                let [a, b] = [barrier, collective].map(|post| places.plan[post].rank);
                let met = places.name(Site::Post(collective));
                let noun = places.noun(Site::Post(collective));
                Self::new(format!("rank {a}'s barrier meets rank {b}'s {noun}"))
                    .blame(Site::Post(barrier), format!("meets rank {b}'s {met}"))
                    .blame(Site::Post(collective), "is not a barrier")
            }
            Problem::Race(found) => race(places, found),
            Problem::NeverWaited { post, dropped } => never_waited(places, post, dropped),
            Problem::Deadlock(ref found) => match places.stuck_absentee(&found.root) {
                Some((site, absentee)) => recorded::describe_stuck(places, site, absentee),
                None => deadlock::description(places, &found.root),
            },
        }
    }

    /// All of it in one line, for where there is no snippet.
    pub fn message(&self, places: &Places<'_>) -> String {
        let cite = |mark: &Mark| format!("{} {}", places.cite(mark.site), mark.label);
        let marks: Vec<_> = self.marks.iter().map(cite).collect();
        format!("{}: {}", self.title, marks.join("; "))
    }
}

fn unsupported(places: &Places<'_>, id: OpId, refusal: Refusal) -> Description {
    let (rank, site) = (places.plan[id].rank, Site::Op(id));
    let (verb, preposition) = match places.plan[id].direction {
        Direction::Send => ("sends", "to"),
        Direction::Recv => ("receives", "from"),
    };
    let verb = match places.plan.call_of(id) {
        Some(call) => format!("gives its {}", call.kind),
        None => verb.to_owned(),
    };
    let (what, label) = match refusal {
        Refusal::SelfSend => (format!("{preposition} itself"), "has its own rank as its peer"),
        Refusal::SelfSendOutsideBatch => {
            (format!("{preposition} itself"), "has no other end in the same batch")
        }
        Refusal::SparseView => {
            ("a view with gaps or overlaps".into(), "is not one block of memory")
        }
        Refusal::DenseView => ("a view that isn't contiguous".into(), "is not in row-major order"),
    };
    Description::new(format!("rank {rank} {verb} {what}")).blame(site, label)
}

fn mismatch(places: &Places<'_>, send: OpId, recv: OpId, difference: Difference) -> Description {
    let plan = places.plan;
    let [sent, expected] = [send, recv].map(|id| {
        let op = &plan[id];
        match (difference, op.label, op.layout) {
            (Difference::Label, Some(label), _) => {
                format!("message {}", words::quote(&places.document.schedule.names.label(label)))
            }
            (Difference::Tag, ..) => format!("tag {}", op.tag),
            (Difference::Layout, _, Some(layout)) => {
                format!("shape {:?} with strides {:?}", plan[layout].shape, plan[layout].strides)
            }
            (Difference::Layout, ..) => "contiguous elements".into(),
            _ => places.tensor(id),
        }
    });
    let (from, to) = (plan[send].rank, plan[recv].rank);
    let met = places.name(Site::Op(recv));
    Description::new(format!("rank {from} sends {sent} where rank {to} expects {expected}"))
        .blame(Site::Op(send), format!("sends {sent}, and meets rank {to}'s {met}"))
        .blame(Site::Op(recv), format!("expects {expected}"))
}

fn race(places: &Places<'_>, Race { op, access, until }: Race) -> Description {
    let plan = places.plan;
    let (rank, buffer, noun) = (plan[op].rank, places.buffer(op), places.noun(Site::Op(op)));
    if within_one_call(plan, op, access) {
        return Description::new(format!(
            "the operands of rank {rank}'s {noun} overlap in {buffer}"
        ))
        .blame(Site::Op(op), "overwrites elements that it also uses");
    }
    let verb = match access {
        Access::Read(_) => "reads",
        Access::Write(_) => "writes",
        Access::Free(_) => "frees",
        Access::Op(other) => match (plan[other].direction, plan[other].is_operand()) {
            (Direction::Send, false) => "sends",
            (Direction::Recv, false) => "receives into",
            (Direction::Send, true) => "reads",
            (Direction::Recv, true) => "writes",
        },
    };
    let article = if noun.starts_with('a') { "an" } else { "a" };
    let owner = match plan[op].direction {
        Direction::Send => format!("{article} {noun} from it"),
        Direction::Recv => format!("{article} {noun} into it"),
    };
    let description = Description::new(format!(
        "rank {rank} {verb} {buffer} while {owner} is in flight"
    ))
    .blame(access.site(), format!("{verb} elements that the {} owns", places.name(Site::Op(op))));
    match plan[until].kind {
        StepKind::Finish => {
            description.mention(Site::Op(op), "is in flight to the end of the list")
        }
        StepKind::Wait(post) if plan[post].handle.is_none() && post == plan[op].post => {
            description.mention(Site::Op(op), "is in flight until its batch is done")
        }
        _ => (description.mention(Site::Op(op), "is in flight from here"))
            .mention(Site::Step(until), format!("ends the {noun}'s flight only here")),
    }
}

/// Whether `access` is another operand of the collective that `op` is an operand of.
pub(super) fn within_one_call(plan: &Plan, op: OpId, access: Access) -> bool {
    plan[op].is_operand()
        && matches!(access, Access::Op(other) if plan[other].post == plan[op].post)
}

fn never_waited(places: &Places<'_>, post: PostId, dropped: Option<StepId>) -> Description {
    let (rank, handle) = (places.plan[post].rank, places.handle(post).unwrap_or_default());
    let description = Description::new(format!("rank {rank} never waits for {handle}"))
        .blame(Site::Post(post), "may never complete");
    match dropped {
        Some(step) => description.mention(Site::Step(step), "lets go of it without waiting"),
        None => description,
    }
}
