//! Fits a collective's operands to fewer members, or to shorter messages.

use p2pfuzz_schedule::plan::{CollectiveCall, Ids, OperandId};
use p2pfuzz_schedule::{Collective, CollectiveKind, Operands, Part, Plan, Rank, World};

/// The elements in the longest part that `call` has for one member.
pub(super) fn longest_part(plan: &Plan, call: &CollectiveCall) -> u64 {
    let members = 0..call.members;
    match call.kind {
        CollectiveKind::AllToAll if !call.has_splits => call.sends_to(plan, 0),
        CollectiveKind::AllToAll => members
            .map(|it| call.sends_to(plan, it).max(call.receives_from(plan, it)))
            .max()
            .unwrap_or(0),
        CollectiveKind::Scatter | CollectiveKind::ReduceScatter => call.output_elements,
        _ => call.input_elements,
    }
}

/// By group: the group ranks of the members that `stays` picks by their global rank. It is worked out
/// once for all calls, since a group may have tens of thousands of members that each make one.
pub(super) fn kept_members(world: &World, stays: impl Fn(Rank) -> bool) -> Vec<Vec<u32>> {
    let kept =
        |group| world.members(group).zip(0..).filter(|it| stays(it.0)).map(|it| it.1).collect();
    world.group_ids().map(kept).collect()
}

/// Cuts `collective`, which was lowered to `call`, down to the [`kept_members`], and to at most
/// `most` elements for each. Operands that can't be cut are left, which makes the schedule invalid,
/// so that it is not tried.
pub(super) fn resize(
    collective: &mut Collective,
    plan: &Plan,
    call: &CollectiveCall,
    kept: &[Vec<u32>],
    most: u64,
) {
    let kept = &kept[plan[call.post].group.0 as usize];
    let part = longest_part(plan, call).min(most);
    let whole = part * kept.len() as u64;
    let (input, output) = match call.kind {
        CollectiveKind::AllToAll if !call.has_splits => (whole, whole),
        CollectiveKind::AllToAll => {
            let sending: Vec<_> =
                kept.iter().map(|&it| call.sends_to(plan, it).min(most)).collect();
            let receiving: Vec<_> =
                kept.iter().map(|&it| call.receives_from(plan, it).min(most)).collect();
            let lengths = (sending.iter().sum(), receiving.iter().sum());
            collective.sending = collective.sending.is_some().then_some(sending);
            collective.receiving = collective.receiving.is_some().then_some(receiving);
            lengths
        }
        CollectiveKind::AllGather | CollectiveKind::Gather => (part, whole),
        CollectiveKind::Scatter | CollectiveKind::ReduceScatter => (whole, part),
        _ => (part, part),
    };
    cut(&mut collective.inputs, plan, call.inputs, input, kept, call.members);
    cut(&mut collective.outputs, plan, call.outputs, output, kept, call.members);
}

/// Makes `operands`, which were lowered to `ids`, `elements` long.
fn cut(
    operands: &mut Operands,
    plan: &Plan,
    ids: Ids<OperandId>,
    elements: u64,
    kept: &[u32],
    members: u32,
) {
    let lowered = &plan.operands[ids.indices()];
    match lowered {
        _ if lowered.iter().map(|it| it.elements).fold(0, u64::saturating_add) == elements => {}
        [only] if only.layout.is_none() => {
            let start = only.extent.offset / plan[only.extent.slot].dtype.size();
            operands[0].part = Part::Range(start..start + elements);
        }
        _ if lowered.len() == members as usize => {
            *operands = kept.iter().map(|&member| operands[member as usize].clone()).collect();
        }
        _ => {}
    }
}
