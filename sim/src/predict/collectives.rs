//! What collectives with operands add to prediction.

use p2pfuzz_schedule::payload::{Run, Write};
use p2pfuzz_schedule::plan::{CollectiveCall, Extent, Operand, PostKind, Read};
use p2pfuzz_schedule::{CollectiveKind, Invalid, Plan, limits};

use crate::Matching;

/// Stands for the result of a reduction, which isn't predicted. Real writes count from 1.
pub(super) const UNKNOWN: Write = Write { id: 0, specials: None };

/// The memory in which `call` leaves content that isn't predicted.
pub(super) fn left_unknown(plan: &Plan, call: &CollectiveCall) -> impl Iterator<Item = Extent> {
    let operands = plan.operands[call.operands().indices()].iter();
    // Gloo's `reduce` leaves partial results on the ranks that aren't its root.
    let is_result = |it: &&Operand| it.is_written || call.kind == CollectiveKind::Reduce;
    operands.filter(move |it| call.kind.reduces() && is_result(it)).map(|operand| operand.extent)
}

/// Cuts `read` down to the longest stretch whose content is known. Its runs end `runs`.
pub(super) fn keep_known(read: &mut Read, runs: &mut Vec<Run>) {
    let first = read.expected.start as usize;
    let bytes = |runs: &[Run]| runs.iter().map(|run| run.len).sum::<u64>();
    let (mut longest, mut longest_bytes) = (first..first, 0);
    let mut start = first;
    for known in runs[first..].split(|run| run.write == UNKNOWN) {
        if bytes(known) > longest_bytes {
            longest = start..start + known.len();
            longest_bytes = bytes(known);
        }
        start += known.len() + 1;
    }
    read.extent.offset += bytes(&runs[first..longest.start]);
    read.extent.len = longest_bytes;
    runs.truncate(longest.end);
    runs.drain(first..longest.start);
    read.expected.end = runs.len() as u32;
}

/// Refuses the collectives that can be checked, but don't say enough to be run.
pub(super) fn check_runnable(plan: &Plan, matching: &Matching) -> Result<(), Invalid> {
    for posts in plan.world.group_ids().flat_map(|group| matching.collectives(group)) {
        let bare = posts.iter().copied().find(|&post| plan[post].kind == PostKind::BareCollective);
        for call in posts.iter().filter_map(|&post| plan.collective(post)) {
            let (rank, kind) = (plan[call.post].rank, call.kind);
            let has_messages =
                !kind.reduces() && (kind != CollectiveKind::Broadcast || call.members > 1);
            let (cause, help) = if let Some(bare) = bare {
                let cause = format!("meets a bare `collective` on rank {}", plan[bare].rank);
                (cause, "write the call out on every member".to_owned())
            } else if call.has_lists() {
                ("has a list of operands".to_owned(), "give it one buffer for each".to_owned())
            } else if has_messages && plan[call.post].ops.is_empty() {
                let most = limits::COLLECTIVE_MESSAGES;
                let help = format!("a schedule's collectives may hold {most} messages in all");
                ("is among too many to compare".to_owned(), help)
            } else {
                continue;
            };
            let message =
                format!("rank {rank}'s `{kind}` {cause}, so it can be checked but not run");
            return Err(Invalid::new(message).help(help));
        }
    }
    Ok(())
}
