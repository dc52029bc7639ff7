//! Which collectives with operands can be predicted.

use p2pfuzz_schedule::plan::PostKind;
use p2pfuzz_schedule::{CollectiveKind, Invalid, Plan, limits};

use crate::Matching;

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
