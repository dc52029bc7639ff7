//! Chooses what a picture shows of each rank, and words it.

use std::collections::BTreeSet;

use p2pfuzz_schedule::plan::{CollectiveCall, OpId, PostId, StepId, StepKind, StreamId};
use p2pfuzz_schedule::text::Printer;
use p2pfuzz_schedule::{Action, Direction, GroupId, Plan, Rank, Schedule};
use p2pfuzz_sim::check::Site;

use crate::words::thousands;

const LANES_MAX: usize = 64;
/// Of a lane in a picture with nothing marked.
const CELLS_MAX: usize = 120;
/// A longer lane in a picture with marks is cut down to their surroundings.
const CELLS_MAX_AROUND_MARKS: usize = 14;
const SURROUNDINGS: usize = 2;

/// Names a statement, or one send or receive of it. The end of a rank counts as a statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub rank: Rank,
    pub statement: u32,
    pub op: Option<OpId>,
}

impl Key {
    pub fn of(plan: &Plan, site: Site) -> Self {
        let op = match site {
            Site::Op(op) if plan.collective_of(op).is_none() => Some(op),
            _ => None,
        };
        Self { rank: site.rank(plan), statement: plan[site.step(plan)].statement, op }
    }

    pub fn whole_statement(self) -> Self {
        Self { op: None, ..self }
    }
}

/// One small box in a lane.
pub(super) struct Cell {
    pub key: Key,
    pub style: Style,
    pub lines: Vec<String>,
    /// The same in full, for a tooltip.
    pub details: String,
    /// The batch that it is drawn in, with that batch's caption.
    pub batch: Option<(PostId, String)>,
}

impl Cell {
    fn new(key: Key, style: Style, lines: Vec<String>) -> Self {
        Self { key, style, lines, details: String::new(), batch: None }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Style {
    Op(Direction),
    /// A collective with operands.
    Call(PostId),
    Other,
    /// Stands for cells that are left out.
    Gap,
}

/// The ranks to draw, ascending: all, or else the marked ones, or else the first.
pub(super) fn lanes(plan: &Plan, marked: &[Key]) -> Vec<Rank> {
    let mut ranks: BTreeSet<_> = marked.iter().map(|key| key.rank).take(LANES_MAX).collect();
    let wanted = if ranks.is_empty() || plan.ranks.len() <= LANES_MAX { LANES_MAX } else { 0 };
    for rank in 0..plan.world.ranks {
        if ranks.len() < wanted {
            ranks.insert(rank);
        }
    }
    ranks.into_iter().collect()
}

/// The cells of `rank`, in order.
pub(super) fn of_lane(schedule: &Schedule, plan: &Plan, rank: Rank, marked: &[Key]) -> Vec<Cell> {
    let is_marked = |key: Key| marked.contains(&key) || marked.contains(&key.whole_statement());
    let candidates = candidates(plan, rank, is_marked);
    let mut centres: Vec<_> = (marked.iter().filter(|key| key.rank == rank))
        .filter_map(|&key| {
            candidates.iter().position(|&(k, _)| k == key || k.whole_statement() == key)
        })
        .collect();
    centres.sort_unstable();
    let shown: BTreeSet<usize> = match (marked.is_empty(), candidates.len()) {
        (true, len) => (0..len.min(CELLS_MAX)).collect(),
        (false, len @ ..=CELLS_MAX_AROUND_MARKS) => (0..len).collect(),
        (false, _) if centres.is_empty() => (0..2 * SURROUNDINGS).collect(),
        (false, len) => (centres.iter())
            .flat_map(|&at| at.saturating_sub(SURROUNDINGS)..len.min(at + SURROUNDINGS + 1))
            .collect(),
    };
    let (mut cells, mut next) = (Vec::new(), 0);
    for at in shown.into_iter().chain([candidates.len()]) {
        if at > next {
            let (first, last) = (candidates[next], candidates[at - 1]);
            let mut gap = cell(schedule, plan, first.0, first.1);
            gap.batch = gap.batch.filter(|_| first.1 == last.1);
            let words = format!("{} more", thousands(at - next));
            cells.push(Cell {
                style: Style::Gap,
                lines: vec!["…".into(), words.clone()],
                details: words,
                ..gap
            });
        }
        cells.extend(candidates.get(at).map(|&(key, step)| cell(schedule, plan, key, step)));
        next = at + 1;
    }
    cells
}

/// Each op and each other statement, with its first step. Allocations and the end of the rank
/// say little, so they are drawn only when marked.
fn candidates(plan: &Plan, rank: Rank, is_marked: impl Fn(Key) -> bool) -> Vec<(Key, StepId)> {
    let (mut found, mut previous) = (Vec::new(), None);
    for step in plan.ranks[rank as usize].steps {
        let key = Key { rank, statement: plan[step].statement, op: None };
        match plan[step].kind {
            _ if previous.replace(key) == Some(key) => {}
            StepKind::Post(post) if !plan[post].transfers().is_empty() => {
                found.extend(plan[post].ops.iter().map(|op| (Key { op: Some(op), ..key }, step)));
            }
            StepKind::Alloc(_) | StepKind::Finish if !is_marked(key) => {}
            _ => found.push((key, step)),
        }
    }
    found
}

fn cell(schedule: &Schedule, plan: &Plan, key: Key, step: StepId) -> Cell {
    let Some(statement) = plan.statement(schedule, step) else {
        let details = "finishes what it posted, then reads every buffer".into();
        let lines = vec!["end".into(), "reads all".into()];
        return Cell { details, ..Cell::new(key, Style::Other, lines) };
    };
    let origin = key.op.map_or(statement.source, |op| plan.op_source(schedule, op)).origin;
    let origin = origin.map(|at| schedule.origins.place(at));
    let call = match plan[step].kind {
        StepKind::Post(post) => plan.collective(post),
        _ => None,
    };
    let text = || Printer(schedule).action(&statement.action).to_string();
    let mut cell = match (key.op, call) {
        (Some(op), _) => op_cell(schedule, plan, key, op, &statement.action),
        (None, Some(call)) => Cell::new(key, Style::Call(call.post), call_lines(&text(), call)),
        (None, None) => Cell::new(key, Style::Other, vec![text()]),
    };
    if plan[step].stream != StreamId::DEFAULT {
        let stream =
            format!("on stream {}", plan.stream_name(schedule, key.rank, plan[step].stream));
        match &mut cell.lines[..] {
            [_, second] => *second = format!("{second} {stream}"),
            _ => cell.lines.push(stream),
        }
    }
    cell.details = cell.lines.iter().chain(&origin).cloned().collect::<Vec<_>>().join(" · ");
    cell
}

/// A call's text, with its splits on a second line after the size of its first operand.
fn call_lines(text: &str, call: &CollectiveCall) -> Vec<String> {
    let splits = text.find(" sending ").or(text.find(" receiving "));
    let (first, splits) = text.split_at(splits.unwrap_or(text.len()));
    let elements = if call.inputs.is_empty() { call.output_elements } else { call.input_elements };
    vec![first.into(), format!("{}[{elements}]{splits}", call.dtype)]
}

fn op_cell(schedule: &Schedule, plan: &Plan, key: Key, id: OpId, action: &Action) -> Cell {
    let (op, post) = (&plan[id], &plan[plan[id].post]);
    let naming = post.handle.map_or(String::new(), |h| format!("{} = ", schedule.names.handle(h)));
    let (transfer, naming, batch) = match action {
        Action::Batch { members, .. } => {
            let member = &members[id.index() - post.ops.start().index()];
            (&member.transfer, String::new(), Some((op.post, naming + "batch")))
        }
        _ => (action.transfers().next().expect("an op comes from a transfer"), naming, None),
    };
    let data = Printer(schedule).reference(&transfer.data);
    let first = match op.direction {
        Direction::Send => format!("{naming}send {data} to {}", op.peer),
        Direction::Recv => format!("{naming}recv {data} from {}", op.peer),
    };
    let parts = [
        Some(format!("{}[{}]", op.dtype, op.elements)),
        (op.tag != 0).then(|| format!("tag {}", op.tag)),
        (post.group != GroupId::WORLD).then(|| format!("in {}", schedule.group_name(post.group))),
        op.label.map(|label| format!("as {}", schedule.names.label(label))),
    ];
    let second = parts.into_iter().flatten().collect::<Vec<_>>().join(" ");
    Cell { batch, ..Cell::new(key, Style::Op(op.direction), vec![first, second]) }
}
