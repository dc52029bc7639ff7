//! Collectives with operands: their text, their plans, and the backends that may be given them.

use p2pfuzz_schedule::plan::PostId;
use p2pfuzz_schedule::{
    Capabilities, Collective, CollectiveKind, Direction, Dtype, Feature, Plan, Schedule, limits,
};

use crate::invalid::assert_refused;
use crate::{lowered, on_rank_0, refused};

const BUFFERS: &str = "buf x f32[192]; buf i i32[64]; ";

#[test]
fn each_form_has_one_canonical_text() {
    for (written, canonical) in [
        ("ALL_TO_ALL x INTO a receiving 0, 4 ,60", "all_to_all x into a receiving 0,4,60"),
        (
            "h = all_to_all a into x in pair sending 1,63",
            "h = all_to_all a into x sending 1,63 in pair",
        ),
        ("all_gather a into x[0..64],x[64..192]", "all_gather a into x[0..64], x[64..192]"),
        ("broadcast a from 2 in pair @ f.py:3", "broadcast a from 2 in pair @ f.py:3"),
        ("all_reduce a op SUM", "all_reduce a"),
        ("reduce a to 1 op prod", "reduce a to 1 op product"),
        ("reduce_scatter x into a op avg", "reduce_scatter x into a op avg"),
        ("gather a into x to 0", "gather a into x to 0"),
        ("scatter a from 1", "scatter a from 1"),
        ("buf into f32[1]; gather into to 1", "gather into to 1"),
        ("buf q torch.float8_e4m3fn[1]", "buf q f8e4m3[1]"),
    ] {
        let printed = lowered(&on_rank_0(&format!("{BUFFERS}{written}"))).0.to_string();
        assert_eq!(printed.lines().last().unwrap().trim(), canonical);
    }
    let (schedule, _) = lowered("ranks 2; group meta = 1, 0 ON Gloo");
    assert_eq!(schedule.to_string(), "ranks 2\ngroup meta = 0 1 on gloo\n");
}

#[test]
fn what_torch_refuses_on_the_calling_rank_is_invalid() {
    for (call, cause) in [
        ("all_to_all a into x", "the input's length, 64, is no multiple of 3"),
        ("all_to_all a into x sending 1,63", "a length for each member: 3, not 2"),
        ("all_to_all x into a receiving 1,2,3", "adds up to 6, but the output's length is 64"),
        ("all_to_all a into x sending 18446744073709551615,65,0", "adds up to 184467"),
        ("all_gather a into a", "the output of `all_gather` needs 192 elements, not 64"),
        ("reduce_scatter a into a", "the input of `reduce_scatter` needs 192 elements, not 64"),
        ("all_gather i into x", "one dtype, not i32 and f32"),
        ("broadcast a from 1 in pair", "the root, rank 1, is not in group `pair`"),
        ("gather a to 0", "an output on its root, and only there"),
        ("scatter x into a from 1", "an input on its root, and only there"),
    ] {
        assert_refused(&[(&format!("{BUFFERS}{call}"), call, cause)]);
    }
}

#[test]
fn bad_syntax() {
    assert_refused(&[
        ("all_gather a x", "x", "expected `into`"),
        ("broadcast a to 1", "to", "expected `from RANK`"),
        ("broadcast a into a", "into", "expected `from RANK`"),
        ("all_reduce a to 1", "to", "expected `op NAME`, `in GROUP`"),
        ("all_reduce a op mean", "mean", "the ops are sum, product"),
        ("all_reduce a op min op max", "op max", "given twice"),
        ("all_gather a into a sending 1", "sending", "expected `in GROUP`"),
        (
            "all_to_all a into a sending 1,1,1,1",
            "all_to_all a into a sending 1,1,1,1",
            "more splits",
        ),
        ("all_reduce a on s", "on", "only by a block"),
        ("allreduce a", "allreduce", "did you mean `all_reduce`?"),
        ("all_to_all_single a into a", "all_to_all_single", "did you mean `all_to_all`?"),
        ("batch { all_reduce a }", "all_reduce", "only sends and receives"),
    ]);
    assert!(refused("ranks 2; group g = 0 on glo").to_string().contains("did you mean `gloo`?"));
}

#[test]
fn a_call_that_is_built_wrongly_is_refused() {
    let mut schedule = Schedule::new(1);
    let a = schedule.rank(0).buf("a", Dtype::F32, 1);
    for (call, cause) in [
        (Collective::new(CollectiveKind::Broadcast, [a.into()], []), "needs a root"),
        (Collective::all_reduce(a).rooted_at(0), "has no root"),
        (Collective::all_gather(a, a).sending([1]), "takes no splits"),
        (Collective::new(CollectiveKind::AllGather, [a.into()], []), "an input and an output"),
    ] {
        let mut schedule = schedule.clone();
        schedule.rank(0).collective(call);
        assert!(Plan::lower(&schedule).unwrap_err().message().contains(cause), "{cause}");
    }
}

#[test]
fn the_messages_of_an_all_to_all_tile_its_operands() {
    let call = "all_to_all a[4..9] into x[1..7] sending 2,0,3";
    let (schedule, plan) = lowered(&on_rank_0(&format!("{BUFFERS}{call}")));
    let messages = plan[PostId(0)].ops.iter();
    let found: Vec<_> =
        messages.map(|op| (plan[op].direction, plan[op].peer, plan[op].extent.range())).collect();
    let sends = [(0, 16..24), (1, 24..24), (2, 24..36)].map(|(to, at)| (Direction::Send, to, at));
    let receives = [(0, 4..12), (1, 12..20), (2, 20..28)].map(|(of, at)| (Direction::Recv, of, at));
    assert_eq!(found, [sends, receives].concat());
    assert_eq!((schedule.messages(), plan.messages()), (3, 3));
}

#[test]
fn every_member_has_splits_if_one_does() {
    let even = "all_to_all a into x";
    let rank = |r, first| format!("rank {r}: buf a u8[2]; buf x u8[2]; {first}; {even}\n");
    let text = format!("ranks 2\n{}{}", rank(0, even), rank(1, "all_to_all a into x sending 1,1"));
    let (_, plan) = lowered(&text);
    let splits = plan.post_ids().iter().map(|post| plan.collective(post).unwrap().has_splits);
    assert_eq!(Vec::from_iter(splits), [true, false, true, false]);
}

#[test]
fn a_large_world_keeps_only_operands() {
    let ranks = limits::COLLECTIVE_MESSAGES.isqrt() as u32 + 1;
    let rank = |r| format!("rank {r}: buf a u8[1]; buf x u8[{ranks}]; all_gather a into x\n");
    let (_, plan) =
        lowered(&format!("ranks {ranks}\n{}", (0..ranks).map(rank).collect::<String>()));
    assert_eq!((plan.ops.len(), plan.operands.len()), (0, 2 * ranks as usize));
}

#[test]
fn a_backend_is_only_given_the_features_that_it_lists() {
    let admit = |capabilities: &Capabilities, statements: &str| {
        let (_, plan) = lowered(&format!("ranks 1; group g = 0 on gloo; rank 0: {statements}"));
        capabilities.admit(&plan).map_err(|refusal| refusal.to_string())
    };
    let mut mine = Capabilities::new("mine", "nccl");
    let reduction = "buf a f32[1]; all_reduce a";
    assert_eq!(admit(&mine, "buf a f32[1]; collective; barrier"), Ok(()));
    assert_eq!(admit(&mine, reduction), Err("mine can't run `all_reduce`".into()));
    assert_eq!(admit(&mine, "buf a bool[1]"), Err("mine can't run a buffer of `bool`".into()));
    assert_eq!(
        admit(&mine, "barrier in g"),
        Err("mine can't run a group that is `on gloo`".into())
    );

    mine.features.push(Feature::Collective(CollectiveKind::AllReduce));
    assert_eq!(admit(&mine, reduction), Err("mine can't run `op sum` on `f32`".into()));
    mine.features.push(Feature::Reduction(p2pfuzz_schedule::Reduction::Sum, Dtype::F32));
    assert_eq!(admit(&mine, reduction), Ok(()));
    assert_eq!(admit(&Capabilities::new("mine", "gloo"), "barrier in g"), Ok(()));
}
