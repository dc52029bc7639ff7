//! A quick look at a whole plan, which rules most faults out without a [survey](super::Survey).

use p2pfuzz_schedule::Plan;
use p2pfuzz_schedule::plan::StepKind;

use super::{Comparison, Condition, Flag, Flags, Quantity};
use crate::Matching;

/// Bounds on the facts of all of a plan's messages, on a fresh launch.
pub(super) struct Outline {
    /// Of the flags that are plain to see, those that some op has.
    flags: Flags,
    has_second_wait: bool,
    bytes: (u64, u64),
    most_ops_in_post: u64,
    most_ops_on_channel: u64,
}

impl Outline {
    pub fn new(plan: &Plan, matching: &Matching) -> Self {
        let (mut flags, mut bytes) = (Flags::default(), (u64::MAX, 0));
        let mut on_channel = vec![0; matching.channels().len()];
        for op in plan.op_ids() {
            let len = plan[op].extent.len;
            flags = flags | Flags::plain(op, plan);
            bytes = (bytes.0.min(len), bytes.1.max(len));
            on_channel[matching.channel_index(op)] += 1;
        }
        let mut waited = vec![false; plan.posts.len()];
        let has_second_wait = plan.steps.iter().any(|step| {
            matches!(step.kind, StepKind::Wait(post) if std::mem::replace(&mut waited[post.index()], true))
        });
        Self {
            flags,
            has_second_wait,
            bytes,
            most_ops_in_post: plan
                .posts
                .iter()
                .map(|post| post.ops.len() as u64)
                .max()
                .unwrap_or(0),
            most_ops_on_channel: on_channel.into_iter().max().unwrap_or(0),
        }
    }

    /// Whether `condition` might hold of some message.
    pub fn admits(&self, condition: &Condition) -> bool {
        match *condition {
            Condition::Flag(flag) | Condition::FlagAt(_, flag) => match flag {
                Flag::SecondWait => self.has_second_wait,
                _ => self.flags.has(flag) || !flag.is_plain(),
            },
            Condition::Compare(quantity, comparison, bound) => {
                let (least, most) = match quantity {
                    Quantity::Bytes => self.bytes,
                    Quantity::BatchOps | Quantity::Chunks => (0, self.most_ops_in_post),
                    Quantity::Nth => (1, self.most_ops_on_channel / 2),
                    _ => return true,
                };
                match comparison {
                    Comparison::Equal => (least..=most).contains(&bound),
                    _ => comparison.holds(least, bound) || comparison.holds(most, bound),
                }
            }
            _ => true,
        }
    }
}
