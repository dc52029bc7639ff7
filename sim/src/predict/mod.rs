//! What every read must hold.
//!
//! In a plan with no race, any two uses of the same bytes that matter are
//! [ordered](crate::order), and the order is that of the list. So each rank's list can be followed
//! alone, as if its messages moved when they are posted. A receive leaves only its own name in
//! memory, and the names are filled in afterwards. The result of a reduction is described by its
//! members' inputs, whose writes are then given numbers that make it exact.
//! No interleaving is involved, which makes this independent of the [machine](crate::machine).

mod collectives;
mod exact;
mod operands;
mod provenance;
mod reductions;
mod unchecked;

use std::ops::Range;

use p2pfuzz_schedule::payload::{Run, Write};
use p2pfuzz_schedule::plan::{Extent, OpId, StepKind, Uncompared};
use p2pfuzz_schedule::{Direction, Invalid, Plan};

pub use operands::can_compare;
pub use provenance::{Provenance, Source, Stage, Substitute};

use self::reductions::Reductions;
use crate::memory::{self, Memory, Piece};
use crate::{Matching, Profile};

/// How many pieces the descriptions of a plan may take, besides a few for each step.
/// Forwarding a buffer into its own halves doubles them each time, so there must be an end.
const MOST_PIECES: usize = 1 << 22;

/// Works out what every read of `plan` must hold, and stores that in it.
///
/// A plan that isn't `ok` gets the result of one of the ways in which it could go. A plan is
/// refused if its buffers are cut into more pieces than can be described, or if it has a collective
/// that can only be checked. What can't be predicted is listed in [`Plan::uncompared`].
///
/// ```
/// use p2pfuzz_schedule::{plan::ReadId, text::parse_and_lower};
/// use p2pfuzz_sim::{Profile, predict::predict};
///
/// let (_, mut plan) = parse_and_lower("
///     ranks 2
///     rank 0: buf a u8[8]; send a to 1
///     rank 1: buf x u8[8]; recv x from 0
/// ")?;
/// predict(&mut plan, Profile::NCCL)?;
/// let (a, x) = (ReadId(0), ReadId(1));
/// assert_eq!(plan.expected(x), plan.expected(a));
/// # Ok::<(), p2pfuzz_schedule::Invalid>(())
/// ```
pub fn predict(plan: &mut Plan, profile: &Profile) -> Result<(), Invalid> {
    let matching = Matching::new(plan, profile);
    Predictor::default().predict(plan, &matching)
}

/// Who last wrote some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Writer {
    Compute(Write),
    /// Positions count from the start of the message.
    Receive(OpId),
}

impl From<Write> for Writer {
    fn from(write: Write) -> Self {
        Self::Compute(write)
    }
}

/// How far a send's content has been worked out.
#[derive(Clone, Debug)]
enum Carried {
    Unknown,
    /// It waits for the content of other sends.
    Pending,
    /// Where in `Predictor::resolved` it is.
    Known(Range<u32>),
}

/// Predicts one plan after another without allocating anew; see [`predict`].
#[derive(Clone, Debug, Default)]
pub struct Predictor {
    memory: Memory<Writer>,
    /// What the ops and reads found in memory.
    found: Vec<Piece<Writer>>,
    /// By op, and by read: where in `found`.
    found_by_op: Vec<Range<u32>>,
    found_by_read: Vec<Range<u32>>,
    resolved: Vec<Piece<Write>>,
    /// By op.
    carried: Vec<Carried>,
    /// The pending sends, each with the index in `found` of the next piece to look at.
    pending: Vec<(OpId, u32)>,
    most_pieces: usize,
    reductions: Reductions,
}

impl Predictor {
    /// Fills in [`Plan::runs`], each read's share of them, the formulas, and what isn't compared.
    pub fn predict(&mut self, plan: &mut Plan, matching: &Matching) -> Result<(), Invalid> {
        collectives::check_runnable(plan, matching)?;
        self.trace(plan, matching, false)?;
        plan.runs.clear();
        plan.formulas.0.clear();
        plan.uncompared.clear();
        let mut has_undefined = false;
        for (read, found) in plan.reads.iter_mut().zip(&self.found_by_read) {
            let start = plan.runs.len() as u32;
            for piece in &self.found[indices(found)] {
                self.expand(piece, matching, |Piece { source: write, offset, len, .. }| {
                    has_undefined |= write == Write::UNKNOWN;
                    plan.runs.push(Run { write, offset, len });
                });
                self.check_room(plan.runs.len())?;
            }
            read.expected = start..plan.runs.len() as u32;
        }
        if has_undefined {
            let reads = self.undefined_reads(plan, matching);
            plan.uncompared.extend(reads.into_iter().map(Uncompared::Read));
        }
        if !self.reductions.is_empty() {
            self.choose_operands(plan);
        }
        Ok(())
    }

    /// Notes what each read, each send and perhaps each receive finds, and what each send carries.
    fn trace(
        &mut self,
        plan: &Plan,
        matching: &Matching,
        with_receives: bool,
    ) -> Result<(), Invalid> {
        self.most_pieces = MOST_PIECES + 4 * (plan.steps.len() + plan.ops.len());
        self.follow_ranks(plan, matching, with_receives)?;
        self.meet_reductions(plan, matching);
        self.resolved.clear();
        self.carried.clear();
        self.carried.resize(plan.ops.len(), Carried::Unknown);
        self.pending.clear();
        let mut sends = plan.op_ids().iter().filter(|&op| plan[op].direction == Direction::Send);
        sends.try_for_each(|send| self.resolve(send, plan, matching))
    }

    fn follow_ranks(
        &mut self,
        plan: &Plan,
        matching: &Matching,
        with_receives: bool,
    ) -> Result<(), Invalid> {
        self.memory.reset(plan);
        self.reductions.clear();
        self.found.clear();
        self.found_by_op.clear();
        self.found_by_read.clear();
        for step in &plan.steps {
            match step.kind {
                StepKind::Alloc(slot) if plan[slot].is_unfilled => {
                    self.memory
                        .fill(Extent { slot, offset: 0, len: plan[slot].bytes }, Write::UNKNOWN);
                }
                StepKind::Fill(fill) => self.memory.fill(plan[fill].extent, plan[fill].write),
                StepKind::Read(read) => {
                    let start = self.found.len() as u32;
                    self.memory.load(plan[read].extent, &mut self.found);
                    self.found_by_read.push(start..self.found.len() as u32);
                    self.check_room(self.found.len())?;
                }
                StepKind::Post(post) => {
                    if let Some(call) = plan.collective(post).filter(|call| call.kind.reduces()) {
                        self.follow_reduction(call, plan, matching);
                        self.check_room(self.found.len())?;
                    }
                    for op in plan[post].ops {
                        self.follow_op(op, plan, matching, with_receives);
                        self.check_room(self.found.len())?;
                    }
                }
                // Any other slot holds its first fill from the start, and ordering changes no bytes.
                StepKind::Alloc(_)
                | StepKind::Free(_)
                | StepKind::Wait(_)
                | StepKind::Drop(_)
                | StepKind::Sync
                | StepKind::Record(_)
                | StepKind::WaitEvent(_)
                | StepKind::WaitStream(_)
                | StepKind::SyncEvent(_)
                | StepKind::SyncStream(_)
                | StepKind::Sleep(_)
                | StepKind::Finish => {}
            }
        }
        Ok(())
    }

    #[inline]
    fn follow_op(&mut self, id: OpId, plan: &Plan, matching: &Matching, with_receives: bool) {
        let op = &plan[id];
        let start = self.found.len() as u32;
        if with_receives || op.direction == Direction::Send {
            self.memory.load(op.extent, &mut self.found);
        }
        self.found_by_op.push(start..self.found.len() as u32);
        if let (Direction::Recv, Some(send)) = (op.direction, matching.partner(id)) {
            let len = op.extent.len.min(plan[send].extent.len);
            self.memory.store(op.extent, Piece::whole(Writer::Receive(id), 0, len));
        }
    }

    /// Works out what `send` carries, after all that it forwards. Chains are too long to recurse.
    fn resolve(&mut self, send: OpId, plan: &Plan, matching: &Matching) -> Result<(), Invalid> {
        if let Carried::Known(_) = self.carried[send.index()] {
            return Ok(());
        }
        let found = &self.found[indices(&self.sources(send, plan))];
        if found.iter().all(|piece| matches!(piece.source, Writer::Compute(_))) {
            return self.conclude(send, plan, matching);
        }
        self.visit(send, plan);
        while let Some((send, next)) = self.pending.pop() {
            let found = self.sources(send, plan);
            let blocker = (next..found.end).find_map(|index| {
                let Writer::Receive(recv) = self.found[index as usize].source else { return None };
                let upstream = matching.partner(recv)?;
                match self.carried[upstream.index()] {
                    Carried::Known(_) => None,
                    Carried::Unknown => Some((index, upstream)),
                    Carried::Pending => {
                        // A message that forwards itself is a deadlock: it never arrives.
                        self.found[index as usize].source =
                            plan[plan[recv].extent.slot].write.into();
                        None
                    }
                }
            });
            match blocker {
                Some((index, upstream)) => {
                    self.pending.push((send, index + 1));
                    self.visit(upstream, plan);
                }
                None => self.conclude(send, plan, matching)?,
            }
        }
        Ok(())
    }

    /// Where in `found` all that goes into `send` is: its buffer, or a reduction's inputs.
    #[inline]
    fn sources(&self, send: OpId, plan: &Plan) -> Range<u32> {
        let inputs =
            (!self.reductions.is_empty()).then(|| self.reductions.inputs_of(plan[send].post));
        inputs.flatten().unwrap_or_else(|| self.found_by_op[send.index()].clone())
    }

    fn visit(&mut self, send: OpId, plan: &Plan) {
        self.carried[send.index()] = Carried::Pending;
        self.pending.push((send, self.sources(send, plan).start));
    }

    fn conclude(&mut self, send: OpId, plan: &Plan, matching: &Matching) -> Result<(), Invalid> {
        if !self.reductions.is_empty() && plan.reduction_of(send).is_some() {
            return self.conclude_reduction(send, plan, matching);
        }
        let start = self.resolved.len() as u32;
        for piece in &self.found[indices(&self.found_by_op[send.index()])] {
            match piece.source {
                Writer::Compute(write) => self.resolved.push(written(piece, write)),
                Writer::Receive(recv) => {
                    let message = self.message_indices(recv, matching);
                    let wanted = piece.offset..piece.offset + piece.len;
                    for index in memory::reaching(&self.resolved[message.clone()], &wanted) {
                        let part = self.resolved[message.start + index].clip(&wanted);
                        self.resolved.push(placed(part, piece));
                    }
                    self.check_room(self.resolved.len())?;
                }
            }
        }
        self.carried[send.index()] = Carried::Known(start..self.resolved.len() as u32);
        Ok(())
    }

    /// Where in `resolved` the message that `recv` gets is.
    fn message_indices(&self, recv: OpId, matching: &Matching) -> Range<usize> {
        match matching.partner(recv).map(|send| &self.carried[send.index()]) {
            Some(Carried::Known(range)) => indices(range),
            _ => 0..0,
        }
    }

    /// Hands `emit` the writes that `piece` is made of.
    #[inline]
    fn expand(
        &self,
        piece: &Piece<Writer>,
        matching: &Matching,
        mut emit: impl FnMut(Piece<Write>),
    ) {
        match piece.source {
            Writer::Compute(write) => emit(written(piece, write)),
            Writer::Receive(recv) => {
                let message = &self.resolved[self.message_indices(recv, matching)];
                memory::within(message, piece.offset..piece.offset + piece.len)
                    .for_each(|part| emit(placed(part, piece)));
            }
        }
    }

    #[inline]
    fn check_room(&self, pieces: usize) -> Result<(), Invalid> {
        if pieces <= self.most_pieces { Ok(()) } else { Err(too_many_pieces()) }
    }
}

#[cold]
fn too_many_pieces() -> Invalid {
    Invalid::new("the schedule's buffers are too costly to compare").help(format!(
        "what it reads and sends may come from {MOST_PIECES} separate stretches of memory in all"
    ))
}

fn written(piece: &Piece<Writer>, write: Write) -> Piece<Write> {
    Piece { start: piece.start, len: piece.len, source: write, offset: piece.offset }
}

/// Moves `part` of a message to where `received` holds it.
fn placed(part: Piece<Write>, received: &Piece<Writer>) -> Piece<Write> {
    Piece { start: received.start + (part.start - received.offset), ..part }
}

fn indices(range: &Range<u32>) -> Range<usize> {
    range.start as usize..range.end as usize
}
