//! Edits that keep every message, and make it plainer or smaller.

use p2pfuzz_schedule::plan::{PostId, PostKind, SlotId, StepKind};
use p2pfuzz_schedule::{Action, Member, Name, Part, Plan, Rank, Ref, Schedule, Source, Statement};
use p2pfuzz_sim::{Matching, Profile};
use rustc_hash::{FxHashMap, FxHashSet};

use super::cut::{Piece, Unit};
use super::reducer::{Case, Reducer};
use super::{collectives, cut, messages, ranks};

/// Runs before waits are removed, which would leave handles that nothing waits for.
pub(super) fn fold_waits(reducer: &mut Reducer<'_>) {
    reducer.in_chunks(|case, _| waited_at_once(case), make_blocking);
}

pub(super) fn simplify(reducer: &mut Reducer<'_>) {
    reducer.in_chunks(|case, _| (0..case.schedule.groups.len()).collect(), ranks::without_groups);
    reducer.in_chunks(|case, _| case.plan.stream_names.clone(), without_streams);
    reducer.in_chunks(|case, _| batches(case), unbatch);

    reducer.in_chunks(|case, _| long_messages(case), |case, messages| shorten(case, messages, 1));
    lower_the_longest(reducer);
    reducer.in_chunks(|case, _| oversized_buffers(case), trim);
}

/// A copy in which `rewrite` has replaced each statement, given its first step, by any number.
fn rewritten(
    case: &Case,
    mut rewrite: impl FnMut(StepKind, Statement, &mut Vec<Statement>),
) -> Schedule {
    let mut ranks = vec![Vec::new(); case.plan.ranks.len()];
    for (rank, list) in ranks.iter_mut().enumerate() {
        for (step, statement) in cut::statements(case, rank) {
            rewrite(case.plan[step].kind, statement.clone(), list);
        }
    }
    Schedule { groups: case.schedule.groups.clone(), ranks, ..Schedule::default() }
}

/// Moves the statements of `streams` to the default stream, and removes the waits for them.
fn without_streams(case: &Case, streams: &[(Rank, Name)]) -> Schedule {
    let (mut schedule, streams) = (case.draft(), FxHashSet::from_iter(streams));
    for (list, rank) in schedule.ranks.iter_mut().zip(0..) {
        let goes = |stream: &Name| streams.contains(&(rank, *stream));
        list.retain(
            |it| !matches!(it.action, Action::WaitStream(it) | Action::SyncStream(it) if goes(&it)),
        );
        list.iter_mut().for_each(|statement| _ = statement.stream.take_if(|it| goes(it)));
    }
    schedule
}

fn batches(Case { plan, .. }: &Case) -> Vec<PostId> {
    plan.post_ids().iter().filter(|&post| plan[post].kind == PostKind::Batch).collect()
}

/// Posts each member by itself, and waits for them all where the batch was waited.
fn unbatch(case: &Case, batches: &[PostId]) -> Schedule {
    let plan = &case.plan;
    let numbers = plan.posts.iter().filter_map(|post| post.handle?.number());
    let mut fresh = (numbers.max().map_or(0, |last| last + 1)..).map(Name::numbered);
    let handles: FxHashMap<_, Vec<_>> = (batches.iter())
        .map(|&post| match plan[post].ops.len() {
            1 => (post, vec![plan[post].handle]),
            members => (post, fresh.by_ref().take(members).map(Some).collect()),
        })
        .collect();
    rewritten(case, |step, statement, list| {
        let Statement { source, stream, .. } = statement;
        let for_each = |post, action: fn(Name) -> Action| {
            let handles = handles[&post].iter().flatten();
            handles.map(move |&handle| Statement { action: action(handle), source, stream })
        };
        match (step, statement.action) {
            (StepKind::Post(post), Action::Batch { handle, members })
                if handles.contains_key(&post) =>
            {
                for (Member { transfer, source: own }, &handle) in
                    members.into_iter().zip(&handles[&post])
                {
                    let source = Source { origin: own.origin.or(source.origin), ..own };
                    list.push(Statement {
                        action: Action::Single { handle, transfer },
                        source,
                        stream,
                    });
                }
                if handle.is_none() {
                    list.extend(for_each(post, Action::Wait));
                }
            }
            (StepKind::Wait(post), _) if handles.contains_key(&post) => {
                list.extend(for_each(post, Action::Wait));
            }
            (StepKind::Drop(post), _) if handles.contains_key(&post) => {
                list.extend(for_each(post, Action::Drop));
            }
            (_, action) => list.push(Statement { action, source, stream }),
        }
    })
}

/// The named posts whose next statement waits for them.
fn waited_at_once(Case { plan, .. }: &Case) -> Vec<PostId> {
    let is_waited = |&post: &PostId| {
        plan[post].handle.is_some()
            && plan.steps[plan[post].step.index() + 1].kind == StepKind::Wait(post)
    };
    plan.post_ids().iter().filter(is_waited).collect()
}

fn make_blocking(case: &Case, posts: &[PostId]) -> Schedule {
    let posts: FxHashSet<_> = posts.iter().collect();
    rewritten(case, |step, mut statement, list| {
        match (step, statement.action.handle_mut()) {
            (StepKind::Wait(post) | StepKind::Drop(post), _) if posts.contains(&post) => return,
            (StepKind::Post(post), Some(handle)) if posts.contains(&post) => *handle = None,
            _ => {}
        }
        list.push(statement);
    })
}

/// The contiguous messages, and the collectives, that have more than one element for a peer.
fn long_messages(case: &Case) -> Vec<Unit> {
    let plan = &case.plan;
    let matching = Matching::new(plan, Profile::MPI);
    let partners = messages::intended_partners(plan, &matching);
    let messages = (case.transfers())
        .filter_map(|op| Some([op, partners[op.index()].filter(|&partner| op < partner)?]))
        .filter(|ends| ends.iter().all(|&op| plan[op].layout.is_none()))
        .map(|ends| Unit::from_buf(ends.map(Piece::Op)));
    let collectives = (plan.world.group_ids().flat_map(|group| matching.collectives(group)))
        .map(|posts| posts.iter().copied().map(Piece::Post).collect());
    let is_long = |unit: &Unit| unit.iter().any(|&piece| length(plan, piece) > 1);
    messages.chain(collectives).filter(is_long).collect()
}

/// The most elements that an op or a collective has for one peer.
fn length(plan: &Plan, piece: Piece) -> u64 {
    match piece {
        Piece::Op(op) => plan[op].elements,
        Piece::Post(post) => {
            plan.collective(post).map_or(0, |call| collectives::longest_part(plan, call))
        }
        Piece::Buffer(_) | Piece::Statement(_) => 0,
    }
}

/// Cuts `messages` to at most `elements` elements.
fn shorten(case: &Case, messages: &[Unit], elements: u64) -> Schedule {
    let plan = &case.plan;
    let pieces = messages.iter().flatten().copied();
    let too_long: FxHashSet<_> = pieces.filter(|&piece| length(plan, piece) > elements).collect();
    let all_members = collectives::kept_members(&plan.world, |_| true);
    rewritten(case, |step, mut statement, list| {
        if let StepKind::Post(post) = step {
            for (transfer, op) in statement.action.transfers_mut().zip(plan[post].ops) {
                if too_long.contains(&Piece::Op(op)) {
                    let start = plan[op].extent.offset / plan[op].dtype.size();
                    transfer.data.part = Part::Range(start..start + elements);
                }
            }
            if let Action::Collective { collective, .. } = &mut statement.action
                && let Some(call) = plan.collective(post)
                && too_long.contains(&Piece::Post(post))
            {
                collectives::resize(collective, plan, call, &all_members, elements);
            }
        }
        list.push(statement);
    })
}

/// Bisects for the least length to which all messages can be cut.
fn lower_the_longest(reducer: &mut Reducer<'_>) {
    let long = long_messages(&reducer.best);
    let lengths = long.iter().flatten().map(|&piece| length(&reducer.best.plan, piece));
    let (mut too_short, mut enough) = (1, lengths.max().unwrap_or(1));
    // One element fewer comes first, so that a length that is already the least costs one try.
    let mut next = enough - 1;
    while next > too_short {
        if reducer.offer(shorten(&reducer.best, &long, next)) {
            enough = next;
        } else {
            too_short = next;
        }
        next = too_short.midpoint(enough);
    }
}

/// The buffers that go on past their ops' last element, each with the length that is used.
fn oversized_buffers(Case { plan, .. }: &Case) -> Vec<(SlotId, u64)> {
    let mut ends: Vec<_> = plan.slots.iter().map(|slot| slot.dtype.size()).collect();
    for (_, extent) in plan.posted_extents() {
        let end = &mut ends[extent.slot.index()];
        *end = extent.range().end.max(*end);
    }
    let slots = (0..).map(SlotId).zip(ends).filter(|&(slot, end)| end < plan[slot].bytes);
    slots.map(|(slot, end)| (slot, end / plan[slot].dtype.size())).collect()
}

fn trim(case: &Case, lengths: &[(SlotId, u64)]) -> Schedule {
    let plan = &case.plan;
    let lengths: FxHashMap<_, _> = lengths.iter().copied().collect();
    let clip = |data: &mut Ref, slot| {
        if let (Part::Range(range), Some(&len)) = (&data.part, lengths.get(&slot)) {
            let range = range.start.min(len)..range.end.min(len);
            data.part = if range == (0..len) { Part::Whole } else { Part::Range(range) };
        }
    };
    rewritten(case, |step, mut statement, list| {
        match (step, &mut statement.action) {
            (StepKind::Alloc(slot), Action::Buf(buffer)) => {
                buffer.len = lengths.get(&slot).copied().unwrap_or(buffer.len);
            }
            (StepKind::Read(read), Action::Read(data)) => clip(data, plan[read].extent.slot),
            (StepKind::Fill(fill), Action::Write(data)) => clip(data, plan[fill].extent.slot),
            (StepKind::Post(post), action) => {
                let transfers = plan[post].transfers().iter().map(|op| plan[op].extent);
                let operands = plan.collective(post).into_iter().flat_map(|call| call.operands());
                let mut extents = transfers.chain(operands.map(|operand| plan[operand].extent));
                action.edit_refs(|data| {
                    extents.next().into_iter().for_each(|it| clip(data, it.slot))
                });
            }
            _ => {}
        }
        list.push(statement);
    })
}
