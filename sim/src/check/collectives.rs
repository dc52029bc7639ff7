//! Whether the members of a collective agree on the call.

use std::cmp::Reverse;
use std::hash::Hash;

use p2pfuzz_schedule::plan::{CollectiveCall, PostId};
use p2pfuzz_schedule::{CollectiveKind, Dtype, Plan, Rank, Reduction};
use rustc_hash::FxHashMap;

use super::Problem;

/// How two calls that meet differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CollectiveDifference {
    /// Both have a label, and not the same.
    Label,
    /// They are different collectives.
    Kind,
    /// In their roots.
    Root,
    /// In their ops.
    Reduction,
    /// In the type of their elements.
    Dtype,
    /// In the number of their elements.
    Size,
    /// In an all-to-all, one member sends another more or less than that one expects.
    Split {
        /// The sender's post.
        from: PostId,
        /// The receiver's post, which may be the sender's own.
        to: PostId,
        /// How many elements are sent.
        sent: u64,
        /// How many are expected.
        expected: u64,
    },
}

impl CollectiveDifference {
    /// The most telling way in which two posts that meet differ.
    pub fn between(plan: &Plan, a: PostId, b: PostId) -> Option<Self> {
        // Where labels differ the wrong calls have met, which explains any other difference.
        if plan[a].label.zip(plan[b].label).is_some_and(|(this, that)| this != that) {
            return Some(Self::Label);
        }
        let (a, b) = (plan.collective(a)?, plan.collective(b)?);
        let any_splits = a.has_splits || b.has_splits;
        let (this, that) = (CallShape::of(a, any_splits), CallShape::of(b, any_splits));
        if this.kind != that.kind {
            Some(Self::Kind)
        } else if this.root != that.root {
            Some(Self::Root)
        } else if this.reduction != that.reduction {
            Some(Self::Reduction)
        } else if this.dtype != that.dtype {
            Some(Self::Dtype)
        } else if this.elements != that.elements {
            Some(Self::Size)
        } else if this.kind == CollectiveKind::AllToAll {
            Self::of_splits(plan, a, b).or_else(|| Self::of_splits(plan, b, a))
        } else {
            None
        }
    }

    fn of_splits(plan: &Plan, from: &CollectiveCall, to: &CollectiveCall) -> Option<Self> {
        let sent = from.sends_to(plan, to.group_rank);
        let expected = to.receives_from(plan, from.group_rank);
        (sent != expected).then_some(Self::Split { from: from.post, to: to.post, sent, expected })
    }
}

/// What is the same on every member of a sound collective.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct CallShape {
    kind: CollectiveKind,
    root: Option<Rank>,
    reduction: Option<Reduction>,
    dtype: Dtype,
    /// The length of the operand that every member has. Splits let it differ.
    elements: Option<u64>,
}

impl CallShape {
    fn of(call: &CollectiveCall, any_splits: bool) -> Self {
        let elements = match call.kind {
            CollectiveKind::AllToAll if any_splits => None,
            CollectiveKind::Scatter => Some(call.output_elements),
            _ => Some(call.input_elements),
        };
        let CollectiveCall { kind, root, reduction, dtype, .. } = *call;
        Self { kind, root, reduction, dtype, elements }
    }
}

/// The mismatch among `posts`, which meet in one collective. The minority is at fault.
pub(super) fn mismatch(plan: &Plan, posts: &[PostId]) -> Option<Problem> {
    let calls: Vec<_> = posts.iter().filter_map(|&post| plan.collective(post)).collect();
    let any_splits = calls.iter().any(|call| call.has_splits);
    let labels = posts.iter().filter_map(|&post| Some((post, plan[post].label?)));
    let shapes = calls.iter().map(|call| (call.post, CallShape::of(call, any_splits)));
    let (odd, other) = minority(labels).or_else(|| minority(shapes)).or_else(|| {
        odd_splits(plan, &calls).map(|(odd, other)| (calls[odd].post, calls[other].post))
    })?;
    let difference = CollectiveDifference::between(plan, odd, other)?;
    Some(Problem::CollectiveMismatch { odd, other, difference })
}

/// The first post whose value isn't the commonest, and the first whose value is.
fn minority<T: Copy + Eq + Hash>(
    mut values: impl Iterator<Item = (PostId, T)> + Clone,
) -> Option<(PostId, PostId)> {
    let (_, first) = values.clone().next()?;
    if values.clone().all(|(_, value)| value == first) {
        return None;
    }
    let mut counts: FxHashMap<_, usize> = FxHashMap::default();
    values.clone().for_each(|(_, value)| *counts.entry(value).or_default() += 1);
    let (usual, commonest) = values.clone().min_by_key(|(_, value)| Reverse(counts[value]))?;
    values.find(|&(_, value)| value != commonest).map(|(odd, _)| (odd, usual))
}

/// In an all-to-all, the call that disagrees with the most others, and the first of those.
fn odd_splits(plan: &Plan, calls: &[&CollectiveCall]) -> Option<(usize, usize)> {
    if calls.first()?.kind != CollectiveKind::AllToAll {
        return None;
    }
    // By call: how many disagree with it, and the first of them.
    let mut disagreements = vec![(0, None); calls.len()];
    let mut compare = |from: usize, to: usize| {
        if CollectiveDifference::of_splits(plan, calls[from], calls[to]).is_some() {
            for (this, that) in [(from, to), (to, from)] {
                disagreements[this].0 += 1;
                disagreements[this].1.get_or_insert(that);
            }
        }
    };
    // Calls with even splits agree with each other if they agree with one of them. So the pairs
    // compared are no more than the splits written.
    let first_even = calls.iter().position(|call| !call.has_splits);
    for (this, call) in calls.iter().enumerate() {
        match first_even.filter(|_| !call.has_splits) {
            Some(even) => {
                compare(this, even);
                compare(even, this);
            }
            None => {
                for (that, other) in calls.iter().enumerate() {
                    compare(this, that);
                    if !other.has_splits {
                        compare(that, this);
                    }
                }
            }
        }
    }
    let odd = (0..calls.len()).max_by_key(|&index| disagreements[index].0)?;
    Some((odd, disagreements[odd].1?))
}
