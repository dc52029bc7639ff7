//! Which known defects a sound plan would run into.

use p2pfuzz_schedule::Plan;
use p2pfuzz_schedule::plan::OpId;

use super::{Defect, Effect, Facts, Fault, Flag, Survey, catalogue};
use crate::{Matching, Profile, machine};

/// A known defect that a plan trips.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tripped {
    /// Which defect.
    pub defect: &'static Defect,
    /// The end of the first message that trips it which has most to do with that.
    pub op: OpId,
    /// How many messages trip it.
    pub messages: usize,
}

/// The defects of `profile`'s backend that `plan`, which must be `ok`, trips under some timing.
pub fn tripped(plan: &Plan, matching: &Matching, profile: &Profile) -> Vec<Tripped> {
    let mut defects = catalogue().iter().filter(|defect| defect.affects(profile)).peekable();
    if defects.peek().is_none() {
        return Vec::new();
    }
    let mut survey = Survey::default();
    let messages = survey.messages(plan, matching);
    defects
        .filter_map(|defect| {
            let fault = defect.fault();
            let mut hit: Vec<_> = messages.iter().filter(|facts| fault.applies_to(facts)).collect();
            if !hit.is_empty() {
                keep_harmed(&mut hit, fault.effect, messages, plan, matching);
            }
            let op = telling_end(hit.first()?, &fault);
            Some(Tripped { defect, op, messages: hit.len() })
        })
        .collect()
}

/// Drops the messages on which `effect` could never be noticed.
fn keep_harmed(
    hit: &mut Vec<&Facts>,
    effect: Effect,
    messages: &[Facts],
    plan: &Plan,
    matching: &Matching,
) {
    match effect {
        Effect::Truncate => hit.retain(|facts| facts.bytes > 1),
        Effect::Stale => hit.retain(|facts| facts.nth > 1),
        Effect::EarlySend => hit.retain(|facts| facts.has(Flag::Overwritten)),
        Effect::Swap => {
            let can_trade = can_trade(messages, plan, matching);
            hit.retain(|facts| can_trade[facts.send.index()]);
        }
        Effect::Serial | Effect::SerialRecv => {
            let stalled = machine::stalled(plan, matching, effect, hit);
            hit.retain(|facts| stalled[facts.recv.index()]);
        }
        _ => {}
    }
}

/// By op: whether it is a send that is still in flight when an equally long one follows it.
fn can_trade(messages: &[Facts], plan: &Plan, matching: &Matching) -> Vec<bool> {
    let mut can_trade = vec![false; plan.ops.len()];
    let mut latest: Vec<Option<&Facts>> = vec![None; matching.channels().len()];
    for next in messages.iter().filter(|facts| facts.bytes > 0) {
        if let Some(facts) = latest[matching.channel_index(next.send)].replace(next) {
            let (this, that) = (&plan[facts.send], &plan[next.send]);
            can_trade[facts.send.index()] = facts.bytes == next.bytes
                && this.extent != that.extent
                && plan[that.post].step < facts.send_over;
        }
    }
    can_trade
}

fn telling_end(facts: &Facts, fault: &Fault) -> OpId {
    let send_alone = Facts { recv_flags: facts.send_flags, ..*facts };
    let is_about_receives =
        matches!(fault.effect, Effect::Zeros | Effect::Late | Effect::SerialRecv);
    if fault.applies_to(&send_alone) && !is_about_receives { facts.send } else { facts.recv }
}
