//! What collectives with operands add to prediction.

use p2pfuzz_schedule::payload::{Run, Write};
use p2pfuzz_schedule::plan::{Call, Op, PostId, PostKind, Read};
use p2pfuzz_schedule::{CollectiveKind, Direction, Invalid, Plan, limits};

use crate::Matching;

/// Stands for the result of a reduction, which isn't predicted. Real writes count from 1.
pub(super) const UNKNOWN: Write = Write { id: 0, specials: None };

/// Whether the call leaves `operand` with content that isn't predicted.
pub(super) fn leaves_unknown(call: &Call<'_>, operand: &Op) -> bool {
    // Gloo's `reduce` leaves partial results on the ranks that aren't its root.
    call.kind.reduces()
        && (operand.direction == Direction::Recv || call.kind == CollectiveKind::Reduce)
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
        let is_bare =
            |&post: &PostId| plan[post].kind == PostKind::Collective && plan[post].ops.is_empty();
        let bare = posts.iter().copied().find(is_bare);
        for call in posts.iter().filter_map(|&post| plan.call(post)) {
            let (rank, kind) = (plan[call.post].rank, call.kind);
            let members = plan.world.size(plan[call.post].group);
            let has_messages =
                !kind.reduces() && (kind != CollectiveKind::Broadcast || members > 1);
            let (cause, help) = if let Some(bare) = bare {
                let cause = format!("meets a bare `collective` on rank {}", plan[bare].rank);
                (cause, "write the call out on every member".to_owned())
            } else if call.has_lists() {
                ("has a list of operands".to_owned(), "give it one buffer for each".to_owned())
            } else if has_messages && call.messages().is_empty() {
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
