//! What an `ok` schedule may lean on that the GPU libraries don't clearly promise.

use p2pfuzz_schedule::plan::{OpId, PostId, PostKind};

use super::{Checker, Hop, deadlock};

/// Something that a GPU library doesn't clearly promise.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Caution {
    /// The two ends group their messages differently. There is at most one for each post.
    Grouping {
        /// An op of a batch.
        op: OpId,
        /// Its other end.
        partner: OpId,
        /// The other end of an earlier op of that batch, in another post of the same rank as
        /// `partner`. Without one, the difference is that `partner` isn't batched at all.
        apart_from: Option<OpId>,
    },
    /// It would deadlock if each rank's posts ran in one order across all its communicators.
    CommunicatorOrder {
        /// The shortest wait cycle of that deadlock.
        cycle: Vec<Hop>,
    },
}

pub(super) fn cautions(checker: Checker<'_>) -> Vec<Caution> {
    if !checker.matching.any_profile(|profile| profile.gpu) {
        return Vec::new();
    }
    let mut first_partners = vec![None; checker.plan.ranks.len()];
    let posts = checker.plan.post_ids().iter();
    let mut cautions: Vec<_> =
        posts.filter_map(|post| grouping(checker, post, &mut first_partners)).collect();
    if order_is_free(checker) {
        let cycles = deadlock::cycles_in_one_order(checker);
        cautions.extend(cycles.map(|cycle| Caution::CommunicatorOrder { cycle }));
    }
    cautions
}

/// `first_partners` has, by peer, the latest post with an op to it, and its first such op's partner.
fn grouping(
    Checker { plan, profile, matching }: Checker<'_>,
    post: PostId,
    first_partners: &mut [Option<(PostId, OpId)>],
) -> Option<Caution> {
    if plan[post].kind != PostKind::Batch || !profile.for_post(&plan[post]).gpu {
        return None;
    }
    plan[post].ops.iter().find_map(|op| {
        let partner = matching.partner(op)?;
        let other_post = plan[partner].post;
        match &mut first_partners[plan[op].peer as usize] {
            Some((seen_in, first)) if *seen_in == post => (plan[*first].post != other_post)
                .then_some(Caution::Grouping { op, partner, apart_from: Some(*first) }),
            unseen => {
                *unseen = Some((post, partner));
                (plan[other_post].kind == PostKind::Single).then_some(Caution::Grouping {
                    op,
                    partner,
                    apart_from: None,
                })
            }
        }
    })
}

/// Whether the verdict let any post overtake an earlier one of its rank.
fn order_is_free(Checker { plan, profile, matching }: Checker<'_>) -> bool {
    let may_overtake = |post: PostId| {
        let before = PostId(post.0 - 1);
        plan[before].handle.is_some()
            && !(profile.for_post(&plan[post]).posts_in_order
                && matching.comm(before) == matching.comm(post))
    };
    matching.any_profile(|profile| profile.gpu && !profile.posts_may_block)
        && plan.ranks.iter().any(|rank| rank.posts.iter().skip(1).any(may_overtake))
}
