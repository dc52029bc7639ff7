//! What a picture points out.

use p2pfuzz_schedule::plan::{Access, OpId, PostId, StepId};
use p2pfuzz_schedule::{Plan, StopKind};
use p2pfuzz_sim::check::{
    CollectiveDifference, Difference, Hold, Hop, Meeting, Problem, Race, Refusal, Report, Root,
    Site,
};
use p2pfuzz_sim::{Matching, Profile};

use crate::fuzz::compare::Failure;
use crate::output::report::size;
use crate::output::report::values::Values;
use crate::words::count;

/// More would crowd the picture; `check` lists them all.
const PROBLEMS_MAX: usize = 4;
const PLACES_MAX: usize = 32;
const UNFINISHED_MAX: usize = 4;

#[derive(Default)]
pub(super) struct Marks {
    pub title: String,
    pub caption: String,
    /// Numbered in the picture, and explained below it.
    pub places: Vec<(Site, String)>,
    /// Either end of each message that is at fault.
    pub messages: Vec<OpId>,
    /// Whether those messages merely never finished.
    pub are_unfinished: bool,
    /// From what waits to what it waits for, or from an op to what disturbs it.
    pub links: Vec<(Site, Site)>,
    /// What those links mean.
    pub links_mean: Option<&'static str>,
    pub values: Option<Values>,
}

impl Marks {
    pub fn of_report(plan: &Plan, profile: &Profile, report: &Report) -> Self {
        let mut marks = Self { title: size(plan), ..Self::default() };
        let gravest = report.problems.iter().filter(|problem| problem.kind() == report.verdict());
        gravest.take(PROBLEMS_MAX).for_each(|problem| marks.problem(plan, problem));
        if !report.is_ok() {
            marks.title = format!("{} on {profile}: {}", report.verdict(), marks.title);
        }
        marks
    }

    pub fn of_failure(plan: &Plan, matching: &Matching, backend: &str, failure: &Failure) -> Self {
        let (title, caption) =
            (format!("{} on {backend}", failure.symptom), failure.summary.clone());
        let mut marks =
            Self { title, caption, are_unfinished: failure.symptom.is_stop(), ..Self::default() };
        // The ids may come from a file that was edited.
        let is_step = |step: &StepId| step.index() < plan.steps.len();
        let at_fault = if failure.symptom.is_stop() { UNFINISHED_MAX } else { 1 };
        marks.messages.extend(
            failure.suspects.iter().filter(|op| op.index() < plan.ops.len()).take(at_fault),
        );
        if !failure.symptom.is_stop() {
            if let Some(&recv) = marks.messages.first() {
                let send = matching.partner(recv).map(Site::Op);
                send.into_iter().for_each(|send| marks.place(send, "sends the data"));
                marks.place(Site::Op(recv), "receives it");
            }
            failure
                .step
                .filter(is_step)
                .into_iter()
                .for_each(|step| marks.place(Site::Step(step), "finds wrong bytes"));
        }
        for stop in &failure.observation.stops {
            let words = match stop.kind {
                StopKind::Stuck => "is stuck here",
                StopKind::Crash(_) => "dies here",
                StopKind::Error(_) => "gets an error here",
            };
            let is_to_blame = stop.kind == StopKind::Stuck || stop.rank == failure.rank;
            if let Some(step) = stop.step.filter(|step| is_to_blame && is_step(step)) {
                marks.place(Site::Step(step), words);
            }
        }
        marks
    }

    /// Every site that has to be in the picture.
    pub fn sites(&self, matching: &Matching) -> Vec<Site> {
        let ends = self.messages.iter().flat_map(|&op| [Some(op), matching.partner(op)]).flatten();
        self.places.iter().map(|&(site, _)| site).chain(ends.map(Site::Op)).collect()
    }

    /// `words` follow "rank R".
    fn place(&mut self, site: Site, words: impl Into<String>) {
        let words = words.into();
        if let Some((_, earlier)) = self.places.iter_mut().find(|(known, _)| *known == site) {
            if !earlier.contains(&words) {
                *earlier = format!("{earlier}, and {words}");
            }
        } else if self.places.len() < PLACES_MAX {
            self.places.push((site, words));
        }
    }

    fn problem(&mut self, plan: &Plan, problem: &Problem) {
        match *problem {
            Problem::Unsupported { site, refusal } => self.place(site, refused(refusal)),
            Problem::CollectiveMismatch { odd, other, difference } => {
                self.unlike_calls(plan, [odd, other], difference);
            }
            Problem::Mismatch { send, recv, difference } => {
                self.messages.push(recv);
                self.place(Site::Op(send), "sends this");
                self.place(
                    Site::Op(recv),
                    format!("receives it with another {}", differing(difference)),
                );
            }
            Problem::BarrierMeetsCollective { barrier, collective } => {
                self.place(Site::Post(barrier), "enters a barrier");
                self.place(Site::Post(collective), "meets it with a collective");
            }
            Problem::Race(race) => self.race(race),
            Problem::NeverWaited { post, dropped } => {
                self.place(Site::Post(post), "never waits for this");
                dropped
                    .into_iter()
                    .for_each(|step| self.place(Site::Step(step), "drops its handle"));
            }
            Problem::Deadlock(ref deadlock) => self.deadlock(plan, &deadlock.root),
        }
    }

    fn unlike_calls(
        &mut self,
        plan: &Plan,
        [odd, other]: [PostId; 2],
        difference: CollectiveDifference,
    ) {
        let what = match difference {
            CollectiveDifference::Split { from, to, sent, expected } => {
                let (sender, receiver) = (plan[from].rank, plan[to].rank);
                let (sent, expected) = (count(sent, "element"), count(expected, "element"));
                self.place(Site::Post(from), format!("sends {sent} to rank {receiver}"));
                self.place(Site::Post(to), format!("expects {expected} from rank {sender}"));
                return;
            }
            CollectiveDifference::Label => "label",
            CollectiveDifference::Kind => "collective",
            CollectiveDifference::Root => "root",
            CollectiveDifference::Reduction => "op",
            CollectiveDifference::Dtype => "dtype",
            CollectiveDifference::Size => "number of elements",
        };
        self.place(Site::Post(other), "calls this");
        self.place(Site::Post(odd), format!("meets it with another {what}"));
    }

    fn race(&mut self, Race { earlier, later, until }: Race) {
        let verb = match later {
            Access::Read(_) => "reads",
            Access::Write(_) => "writes",
            Access::Free(_) => "frees",
            Access::Op(_) | Access::Operand(_) => "posts an op on",
        };
        let is_post = matches!(earlier, Access::Op(_) | Access::Operand(_));
        let first = if is_post { "has this in flight" } else { "may still be doing this" };
        self.place(earlier.into(), first);
        self.place(later.into(), format!("{verb} the same elements"));
        if is_post {
            self.place(Site::Step(until), "completes it only here");
        }
        self.links.push((earlier.into(), later.into()));
        self.links_mean = Some("races with");
    }

    fn deadlock(&mut self, plan: &Plan, root: &Root) {
        match *root {
            Root::Cycle(ref hops) => {
                for (hop, next) in hops.iter().zip(hops.iter().cycle().skip(1)).take(PLACES_MAX) {
                    self.hop(plan, hop, next);
                }
            }
            Root::NoPartner { op, near_miss } => {
                self.place(Site::Op(op), "waits for ever: nothing meets this");
                if let Some(other) = near_miss {
                    self.place(Site::Op(other), "would, but for its tag or communicator");
                }
            }
            Root::Absent { post, meeting, rank, .. } => {
                self.place(
                    Site::Post(post),
                    format!("{}, which never comes", awaiting(meeting, rank)),
                );
            }
        }
    }

    fn hop(&mut self, plan: &Plan, hop: &Hop, next: &Hop) {
        self.place(hop.waiter, awaiting(hop.meeting, hop.awaited.rank(plan)));
        self.links.push((hop.waiter, hop.awaited));
        self.links_mean = Some("waits for: the wait cycle");
        if hop.awaited != next.waiter {
            self.place(hop.awaited, format!("can't start this: {}", holding(hop.hold)));
            self.links.push((hop.awaited, next.waiter));
        }
        if let Some(wait) = hop.stream_waits {
            self.place(Site::Step(wait), "holds its stream here");
        }
        if let Some(sync) = hop.host_waits {
            self.place(Site::Step(sync), "blocks its host here");
        }
    }
}

fn awaiting(meeting: Meeting, rank: u32) -> String {
    match meeting {
        Meeting::Message => format!("waits for the other end on rank {rank}"),
        Meeting::Collective => format!("waits in a collective for rank {rank}"),
        Meeting::Creation => format!("waits to create a communicator with rank {rank}"),
        Meeting::Connection => format!("waits to connect to rank {rank}"),
    }
}

fn holding(hold: Hold) -> &'static str {
    match hold {
        Hold::Wait(_) => "it comes after a wait",
        Hold::Sync(_) => "it comes after a sync",
        Hold::SetUp => "set-up blocks the host",
        Hold::BlockingPost => "an earlier post may block the host",
        Hold::Order => "posts run in order",
        Hold::Round => "it is in a later round of its batch",
    }
}

fn refused(refusal: Refusal) -> &'static str {
    match refusal {
        Refusal::SelfSend => "can't be its own peer",
        Refusal::SelfSendOutsideBatch => "can be its own peer only within one batch",
        Refusal::SparseView => "can't use a view with gaps or overlaps",
        Refusal::DenseView => "can't use a view that isn't contiguous",
    }
}

fn differing(difference: Difference) -> &'static str {
    match difference {
        Difference::Label => "label",
        Difference::Tag => "tag",
        Difference::Dtype => "dtype",
        Difference::Count => "number of elements",
        Difference::Layout => "layout",
    }
}
