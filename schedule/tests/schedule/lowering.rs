//! What a plan holds.

use p2pfuzz_schedule::payload::GUARD_BYTES;
use p2pfuzz_schedule::plan::StepKind::{self, Alloc, Drop, Fill, Finish, Free, Post, Read, Wait};
use p2pfuzz_schedule::plan::{FillId, Lowering, OpId, PostId, ReadId, SlotId, StepId};
use p2pfuzz_schedule::{Plan, text};

use crate::{lowered, on_rank_0};

fn steps_of_rank_0(statements: &str) -> Vec<StepKind> {
    let (_, plan) = lowered(&on_rank_0(statements));
    plan.ranks[0].steps.iter().map(|step| plan[step].kind).collect()
}

#[test]
fn an_unnamed_post_is_waited_at_once_and_live_buffers_are_read_at_the_end() {
    let (a, post) = (SlotId(0), PostId(0));
    assert_eq!(
        steps_of_rank_0("send a to 1; write a"),
        [Alloc(a), Post(post), Wait(post), Fill(FillId(0)), Finish, Read(ReadId(0))]
    );
    assert_eq!(steps_of_rank_0("free a"), [Alloc(a), Free(a), Finish]);
}

#[test]
fn a_handle_means_its_latest_post() {
    let [first, second, third] = [0, 1, 2].map(PostId);
    assert_eq!(
        steps_of_rank_0("a = collective; wait a a; a = collective; drop a; a = collective; wait a")
            [1..8],
        [
            Post(first),
            Wait(first),
            Wait(first),
            Post(second),
            Drop(second),
            Post(third),
            Wait(third)
        ]
    );
}

#[test]
fn a_buffer_named_again_is_a_new_slot_that_may_take_the_old_storage() {
    let (_, plan) = lowered(&on_rank_0("free a; buf a u8[3]; buf b u8[5]; rank 1: buf a u8[7]"));
    let slots: Vec<_> = plan.slots.iter().map(|slot| (slot.replaces, slot.front_guard)).collect();
    assert_eq!(slots, [(None, false), (Some(SlotId(0)), true), (None, false), (None, false)]);
    assert_eq!(plan.reads.iter().map(|read| read.extent.len).collect::<Vec<_>>(), [3, 5, 7]);
    assert_eq!(plan.peak_memory(), 2 * (3 + 5) + 3 * GUARD_BYTES);
}

#[test]
fn an_op_has_byte_offsets_and_its_peers_number_in_the_group() {
    let op = lowered(&on_rank_0("recv a[8..40] from 2 in pair")).1.ops[0];
    assert_eq!((op.extent.range(), op.elements), (32..160, 32));
    assert_eq!((op.peer, op.group_peer), (2, 1));
}

#[test]
fn every_write_has_its_own_id_also_after_renumbering() {
    let (_, mut plan) = lowered(&on_rank_0("write a; write a[0..1]; rank 1: buf a u8[1]"));
    let ids = |plan: &Plan| {
        let slots = plan.slots.iter().map(|slot| slot.write.id);
        slots.chain(plan.fills.iter().map(|fill| fill.write.id)).collect::<Vec<_>>()
    };
    assert_eq!((ids(&plan), plan.writes.clone()), (vec![1, 4, 2, 3], 1..5));
    plan.renumber_writes(11);
    assert_eq!((ids(&plan), plan.writes.clone()), (vec![11, 14, 12, 13], 11..15));
}

#[test]
fn steps_and_ops_lead_back_to_their_text() {
    let text = on_rank_0("rank 2: buf x u8[1]; batch { send x to 0 @ f:1; recv x from 1 } @ f:9");
    let (schedule, plan) = lowered(&text);
    let places = [0, 1].map(|op| {
        let source = plan.op_source(&schedule, OpId(op));
        (&text[source.span.range()], schedule.origins[source.origin.unwrap()].line)
    });
    assert_eq!(places, [("send x to 0", 1), ("recv x from 1", 9)]);
    assert_eq!([2, 3, 4].map(|step| plan.rank_of(StepId(step))), [0, 1, 2]);
    assert_eq!(plan.statement(&schedule, StepId(1)), None);
}

#[test]
fn a_reused_lowering_keeps_nothing_from_an_earlier_schedule() {
    let (mut lowering, mut plan) = (Lowering::default(), Plan::default());
    for text in [
        on_rank_0("h = send a[shape=2 strides=2] to 1; write a; free a"),
        on_rank_0("h = collective; read unknown"),
        "ranks 1; rank 0: buf a u8[1]; h = collective".to_owned(),
    ] {
        let schedule = text::parse(&text).unwrap();
        let reused = lowering.lower(&schedule, &mut plan).map(|()| plan.clone());
        assert_eq!(reused, Plan::lower(&schedule));
    }
}
