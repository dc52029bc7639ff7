//! Fits a collective's operands to fewer members, or to shorter messages.

use p2pfuzz_schedule::plan::{CollectiveCall, Ids, OperandId};
use p2pfuzz_schedule::{Collective, CollectiveKind, Operands, Part, Plan};

/// The elements in the longest part that `call` has for one member.
pub(super) fn longest_part(plan: &Plan, call: &CollectiveCall) -> u64 {
    let members = 0..call.members;
    match call.kind {
        CollectiveKind::AllToAll => members
            .map(|it| call.sends_to(plan, it).max(call.receives_from(plan, it)))
            .max()
            .unwrap_or(0),
        CollectiveKind::Scatter | CollectiveKind::ReduceScatter => call.output_elements,
        _ => call.input_elements,
    }
}

/// Cuts `collective`, which was lowered to `call`, down to the members that `stays` picks by their
/// global rank, and to at most `most` elements for each. Operands that can't be cut are left, which
/// makes the schedule invalid, so that it is not tried.
pub(super) fn resize(
    collective: &mut Collective,
    plan: &Plan,
    call: &CollectiveCall,
    stays: impl Fn(u32) -> bool,
    most: u64,
) {
    let is_kept: Vec<_> = plan.world.members(plan[call.post].group).map(stays).collect();
    let kept = || (0..is_kept.len() as u32).filter(|&member| is_kept[member as usize]);
    let part = longest_part(plan, call).min(most);
    let whole = part * kept().count() as u64;
    let (input, output) = match call.kind {
        CollectiveKind::AllToAll => {
            let sending: Vec<_> = kept().map(|it| call.sends_to(plan, it).min(most)).collect();
            let receiving: Vec<_> =
                kept().map(|it| call.receives_from(plan, it).min(most)).collect();
            let lengths = (sending.iter().sum(), receiving.iter().sum());
            collective.sending = collective.sending.is_some().then_some(sending);
            collective.receiving = collective.receiving.is_some().then_some(receiving);
            lengths
        }
        CollectiveKind::AllGather | CollectiveKind::Gather => (part, whole),
        CollectiveKind::Scatter | CollectiveKind::ReduceScatter => (whole, part),
        _ => (part, 0),
    };
    cut(&mut collective.inputs, plan, call.inputs, input, &is_kept);
    cut(&mut collective.outputs, plan, call.outputs, output, &is_kept);
}

/// Makes `operands`, which were lowered to `ids`, `elements` long.
fn cut(operands: &mut Operands, plan: &Plan, ids: Ids<OperandId>, elements: u64, is_kept: &[bool]) {
    let lowered = &plan.operands[ids.indices()];
    match lowered {
        _ if lowered.iter().map(|it| it.elements).fold(0, u64::saturating_add) == elements => {}
        [only] if only.layout.is_none() => {
            let start = only.extent.offset / plan[only.extent.slot].dtype.size();
            operands[0].part = Part::Range(start..start + elements);
        }
        _ if lowered.len() == is_kept.len() => {
            let mut is_kept = is_kept.iter();
            operands.retain(|_| is_kept.next() == Some(&true));
        }
        _ => {}
    }
}
