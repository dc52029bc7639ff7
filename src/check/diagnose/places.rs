//! Names the places of a plan as the document's author knows them.

use std::borrow::Cow;
use std::cell::OnceCell;

use p2pfuzz_schedule::plan::{
    Access, CollectiveCall, OpId, OperandId, PostId, PostKind, StepId, StepKind, StreamId,
};
use p2pfuzz_schedule::{Direction, Lines, OriginId, Part, Plan, Source, Span};
use p2pfuzz_sim::check::Site;

use super::words;
use crate::input::import::Cell;
use crate::input::record::Heading;
use crate::{Document, Format};

pub(super) struct Places<'a> {
    pub document: &'a Document,
    pub plan: &'a Plan,
    /// If `record` wrote it.
    pub heading: Option<Heading<'a>>,
    /// Most documents are `ok`, and never need this.
    lines: OnceCell<Lines>,
}

impl<'a> Places<'a> {
    pub fn new(document: &'a Document) -> Self {
        let heading = Heading::of(&document.text);
        Self { document, plan: &document.plan, heading, lines: OnceCell::new() }
    }

    pub fn lines(&self) -> &Lines {
        self.lines.get_or_init(|| Lines::new(&self.document.text))
    }

    fn source(&self, site: Site) -> Source {
        site.source(self.plan, &self.document.schedule).unwrap_or_default()
    }

    /// The end of a rank's list is a site too, but has no text.
    pub fn is_statement(&self, site: Site) -> bool {
        site.source(self.plan, &self.document.schedule).is_some()
    }

    pub fn span(&self, site: Site) -> Span {
        self.source(site).span
    }

    pub fn line(&self, site: Site) -> usize {
        self.lines().line_of(self.span(site).start)
    }

    /// In a pipeline, the cell that holds `site`.
    pub fn cell(&self, site: Site) -> Option<Cell<'a>> {
        if self.document.format != Format::Pipeline {
            return None;
        }
        // Within its own row, so that a cell costs nothing for the rows above it.
        let (span, row) = (self.span(site), self.line(site));
        let line = self.lines().span_of(row);
        let within = Span { start: span.start - line.start, end: span.end - line.start };
        Some(Cell { span, row, ..Cell::at(&self.document.text[line.range()], within)? })
    }

    /// "line 7", or "row 2, column 11"
    pub fn position(&self, site: Site) -> String {
        self.cell(site).map_or_else(|| format!("line {}", self.line(site)), |cell| cell.position())
    }

    pub fn origin(&self, site: Site) -> Option<OriginId> {
        self.source(site).origin
    }

    /// "stage.py:41"
    pub fn origin_text(&self, site: Site) -> Option<String> {
        Some(self.document.schedule.origins.place(self.origin(site)?))
    }

    /// "`send a to 1` (line 7, stage.py:41)"
    pub fn cite(&self, site: Site) -> String {
        let text = &self.document.text[self.span(site).range()];
        let end = text.char_indices().take(200).find(|&(_, c)| c == '\n');
        let quoted = words::quote(end.map_or(text, |(end, _)| text[..end].trim_end()));
        let origin = self.origin_text(site).map(|origin| format!(", {origin}")).unwrap_or_default();
        format!("{quoted} ({}{origin})", self.position(site))
    }

    /// "send on line 7", or "`2SEND_B0` (row 2, column 11)", to follow "the" or "rank 1's".
    pub fn name(&self, site: Site) -> String {
        match self.cell(site) {
            Some(cell) => cell.to_string(),
            None => format!("{} on line {}", self.noun(site), self.line(site)),
        }
    }

    /// "send", "batch", "wait"
    pub fn noun(&self, site: Site) -> &'static str {
        match site {
            Site::Op(op) if self.plan.collective_of(op).is_some() => {
                self.noun(Site::Post(self.plan[op].post))
            }
            Site::Op(op) => match self.plan[op].direction {
                Direction::Send => "send",
                Direction::Recv => "receive",
            },
            Site::Operand(operand) => self.noun(Site::Post(self.plan[operand].post)),
            Site::Post(post) => match self.plan[post].kind {
                PostKind::Single => self.noun(Site::Op(self.plan[post].ops.start())),
                PostKind::Batch => "batch",
                PostKind::Collective(call) => self.plan[call].kind.name(),
                PostKind::BareCollective => "collective",
                PostKind::Barrier => "barrier",
            },
            Site::Step(step) => match self.plan[step].kind {
                StepKind::Post(post) => self.noun(Site::Post(post)),
                StepKind::Wait(_) => "wait",
                StepKind::Sync | StepKind::SyncEvent(_) | StepKind::SyncStream(_) => "sync",
                StepKind::Alloc(_) => "fill",
                StepKind::Fill(_) => "write",
                StepKind::Read(_) => "read",
                _ => "statement",
            },
        }
    }

    /// "f32[32]", or "f32[4,8]" where a contiguous view gives `id` that shape.
    pub fn tensor(&self, id: OpId) -> String {
        let op = &self.plan[id];
        let index = id.index() - self.plan[op.post].ops.start().index();
        let shape = self.shape(op.post, index).filter(|_| op.layout.is_none());
        format!("{}[{}]", op.dtype, shape.unwrap_or(op.elements.to_string()))
    }

    /// The same for an operand of `call`.
    pub fn operand_tensor(&self, call: &CollectiveCall, id: OperandId) -> String {
        let (operand, index) = (&self.plan[id], id.index() - call.operands().start().index());
        let shape = self.shape(call.post, index).filter(|_| operand.layout.is_none());
        format!("{}[{}]", call.dtype, shape.unwrap_or(operand.elements.to_string()))
    }

    /// As in "4,8", if the reference with this index in the statement of `post` is a view.
    fn shape(&self, post: PostId, index: usize) -> Option<String> {
        let statement = self.plan.statement(&self.document.schedule, self.plan[post].step)?;
        let Part::View(view) = &statement.action.refs().nth(index)?.part else { return None };
        Some(view.shape.iter().map(u64::to_string).collect::<Vec<_>>().join(","))
    }

    /// The quoted name of the buffer that `access` uses.
    pub fn buffer(&self, access: Access) -> String {
        let name = self.plan[access.slot(self.plan)].name;
        words::quote(&self.document.schedule.names.buffer(name))
    }

    /// "stream `s`", or "host", for the stream that `step` is on.
    pub fn stream_of(&self, step: StepId) -> String {
        match self.plan[step].stream {
            StreamId::HOST => "host".into(),
            _ => format!("stream {}", words::quote(&self.stream_name(step))),
        }
    }

    pub fn stream_name(&self, step: StepId) -> Cow<'a, str> {
        let (rank, stream) = (self.plan.rank_of(step), self.plan[step].stream);
        self.plan.stream_name(&self.document.schedule, rank, stream)
    }

    /// The quoted name of the group of `post`.
    pub fn group(&self, post: PostId) -> String {
        words::quote(&self.document.schedule.group_name(self.plan[post].group))
    }

    /// The quoted name of the handle of `post`.
    pub fn handle(&self, post: PostId) -> Option<String> {
        Some(words::quote(&self.document.schedule.names.handle(self.plan[post].handle?)))
    }
}
