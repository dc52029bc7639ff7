//! What the messages of reductions carry: results, described by the members' inputs.

use std::ops::Range;

use p2pfuzz_schedule::payload::{Reduced, Write};
use p2pfuzz_schedule::plan::{CollectiveCall, OpId, PostId, PostKind, Uncompared};
use p2pfuzz_schedule::{CollectiveKind, Invalid, Plan};
use rustc_hash::FxHashMap;

use super::{Carried, Predictor, indices, operands};
use crate::Matching;
use crate::check::CollectiveDifference;
use crate::memory::{self, Piece};

/// The reductions of the plan at hand.
#[derive(Clone, Debug, Default)]
pub(super) struct Reductions {
    /// By post: where in `Predictor::found` its input is.
    inputs: FxHashMap<PostId, Range<u32>>,
    /// By post: an index into `meetings`.
    meeting_of: FxHashMap<PostId, usize>,
    meetings: Vec<Meeting>,
    /// Their ids follow those of the plan's writes. None stands for what can't be described.
    results: Vec<Option<Reduced>>,
    ids: FxHashMap<Option<Reduced>, u32>,
    /// How many terms have been looked at.
    terms: usize,
}

/// The calls of one reduction.
#[derive(Clone, Debug)]
struct Meeting {
    posts: Vec<PostId>,
    /// Where in `Predictor::found` all the inputs are, one after another. It is empty unless every
    /// member makes the same call.
    inputs: Range<u32>,
    /// Where in `Predictor::resolved` the result is.
    result: Range<u32>,
}

impl Reductions {
    pub fn clear(&mut self) {
        if !self.inputs.is_empty() {
            *self = Self::default();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.meetings.is_empty()
    }

    /// Where the inputs of the reduction that `post` is a call of are, if it is one.
    pub fn inputs_of(&self, post: PostId) -> Option<Range<u32>> {
        Some(self.meetings[*self.meeting_of.get(&post)?].inputs.clone())
    }

    /// The write that stands for `result`.
    fn write(&mut self, result: Option<Reduced>, plan: &Plan) -> Write {
        let id = *self.ids.entry(result).or_insert_with_key(|result| {
            self.results.push(result.clone());
            plan.writes.end + self.results.len() as u32 - 1
        });
        Write { id, specials: None }
    }
}

impl Predictor {
    /// Notes the input of `call`, which reduces.
    pub(super) fn follow_reduction(
        &mut self,
        call: &CollectiveCall,
        plan: &Plan,
        matching: &Matching,
    ) {
        let start = self.found.len() as u32;
        self.memory.load(plan[call.inputs.start()].extent, &mut self.found);
        self.reductions.inputs.insert(call.post, start..self.found.len() as u32);
        let post = &plan[call.post];
        if post.ops.is_empty() && matching.profile().for_post(post).reduce_uses_operands {
            self.memory.fill(plan[call.result()].extent, Write::UNKNOWN);
        }
    }

    /// Brings together the inputs of the calls that meet, once every rank has been followed.
    pub(super) fn meet_reductions(&mut self, plan: &Plan, matching: &Matching) {
        let Reductions { inputs, meeting_of, meetings, .. } = &mut self.reductions;
        if inputs.is_empty() {
            return;
        }
        for group in plan.world.group_ids() {
            for all in matching.collectives(group) {
                let posts: Vec<_> =
                    all.iter().copied().filter(|it| inputs.contains_key(it)).collect();
                let Some(&first) = posts.first() else { continue };
                let agrees = |&post| CollectiveDifference::between(plan, first, post).is_none();
                let start = self.found.len() as u32;
                if posts.len() == plan.world.size(group) as usize && posts.iter().all(agrees) {
                    posts.iter().for_each(|it| self.found.extend_from_within(indices(&inputs[it])));
                }
                meeting_of.extend(posts.iter().map(|&post| (post, meetings.len())));
                let inputs = start..self.found.len() as u32;
                meetings.push(Meeting { posts, inputs, result: 0..0 });
            }
        }
    }

    /// Works out what `send` carries, and so do the other messages of its reduction. The messages
    /// that brought the inputs must be known.
    pub(super) fn conclude_reduction(
        &mut self,
        send: OpId,
        plan: &Plan,
        matching: &Matching,
    ) -> Result<(), Invalid> {
        let call = plan.collective_of(send).expect("it reduces");
        let index = self.reductions.meeting_of[&call.post];
        let Meeting { posts, inputs: found, .. } = self.reductions.meetings[index].clone();
        let mut inputs = Vec::new();
        for piece in &self.found[indices(&found)] {
            self.expand(piece, matching, |part| inputs.push(part));
            self.check_room(inputs.len())?;
        }
        let start = self.resolved.len();
        if inputs.is_empty() {
            let lengths = posts.iter().filter_map(|&post| plan.collective(post));
            let len = lengths.map(|it| plan[it.inputs.start()].extent.len).max().unwrap_or(0);
            let unknown = Piece::whole(self.reductions.write(None, plan), 0, len);
            self.resolved.extend((len > 0).then_some(unknown));
        }
        for parts in memory::side_by_side(&inputs) {
            self.reductions.terms += parts.len();
            self.check_room(self.reductions.terms)?;
            let source = self.reductions.write(describe(call, &parts), plan);
            self.resolved.push(Piece { source, ..parts[0] });
        }
        let result = start as u32..self.resolved.len() as u32;
        for call in posts.iter().filter_map(|&post| plan.collective(post)) {
            if let Some(send) = plan[call.post].ops.iter().next() {
                self.carried[send.index()] = Carried::Known(self.share(call, &result, plan));
            }
        }
        self.reductions.meetings[index].result = result;
        Ok(())
    }

    /// Where in `resolved` the part of `result` that `call` gets is.
    fn share(&mut self, call: &CollectiveCall, result: &Range<u32>, plan: &Plan) -> Range<u32> {
        if call.kind != CollectiveKind::ReduceScatter {
            return result.clone();
        }
        let own = call.result_range(plan);
        let parts = memory::within(&self.resolved[indices(result)], own.clone());
        let parts: Vec<_> = parts.map(|it| Piece { start: it.start - own.start, ..it }).collect();
        let start = self.resolved.len() as u32;
        self.resolved.extend(parts);
        start..self.resolved.len() as u32
    }

    /// Gives the results and their operands formulas, and lists the reductions that lack some.
    pub(super) fn choose_operands(&self, plan: &mut Plan) {
        plan.formulas = operands::formulas(plan, &self.reductions.results);
        for Meeting { posts, result, .. } in &self.reductions.meetings {
            let mut pieces = self.resolved[indices(result)].iter();
            if let PostKind::Collective(call) = plan[posts[0]].kind
                && pieces.any(|piece| plan.formulas.get(piece.source.id).is_none())
            {
                plan.uncompared.push(Uncompared::Reduction(call));
            }
        }
        let is_inexact = |id| id >= plan.writes.end && plan.formulas.get(id).is_none();
        let inexact = plan.runs.iter_mut().filter(|run| is_inexact(run.write.id));
        inexact.for_each(|run| run.write = Write::UNKNOWN);
    }
}

/// The result of reducing `parts`, if they are whole elements.
fn describe(call: &CollectiveCall, parts: &[Piece<Write>]) -> Option<Reduced> {
    let Piece { start, len, offset, .. } = parts[0];
    let operands: Vec<_> = parts.iter().map(|part| (part.source.id, part.offset)).collect();
    let is_whole = (start | len | offset).is_multiple_of(call.dtype.size());
    Reduced::of(call.dtype, call.reduction?, &operands).filter(|_| is_whole)
}
