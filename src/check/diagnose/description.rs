//! What happened and where: a title, and a label on each statement involved.

use p2pfuzz_schedule::Direction;
use p2pfuzz_schedule::plan::{OpId, PostId, StepId};
use p2pfuzz_sim::check::{Difference, Problem, Refusal, Site};

use super::places::Places;
use super::{collectives, deadlock, race, recorded, words};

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
            Problem::Unsupported { site, refusal } => unsupported(places, site, refusal),
            Problem::Mismatch { send, recv, difference } => {
                mismatch(places, send, recv, difference)
            }
            Problem::CollectiveMismatch { odd, other, difference } => {
                collectives::description(places, [odd, other], difference)
            }
            Problem::BarrierMeetsCollective { barrier, collective } => {
                let [a, b] = [barrier, collective].map(|post| places.plan[post].rank);
                let met = places.name(Site::Post(collective));
                let noun = places.noun(Site::Post(collective));
                Self::new(format!("rank {a}'s barrier meets rank {b}'s {noun}"))
                    .blame(Site::Post(barrier), format!("meets rank {b}'s {met}"))
                    .blame(Site::Post(collective), "is not a barrier")
            }
            Problem::Race(found) => race::description(places, found),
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

fn unsupported(places: &Places<'_>, site: Site, refusal: Refusal) -> Description {
    let rank = site.rank(places.plan);
    let (verb, preposition) = match site {
        Site::Op(op) if places.plan[op].direction == Direction::Send => ("sends".into(), "to"),
        Site::Op(_) => ("receives".into(), "from"),
        _ => (format!("gives its {}", places.noun(site)), "to"),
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

fn never_waited(places: &Places<'_>, post: PostId, dropped: Option<StepId>) -> Description {
    let (rank, handle) = (places.plan[post].rank, places.handle(post).unwrap_or_default());
    let description = Description::new(format!("rank {rank} never waits for {handle}"))
        .blame(Site::Post(post), "may never complete");
    match dropped {
        Some(step) => description.mention(Site::Step(step), "lets go of it without waiting"),
        None => description,
    }
}
