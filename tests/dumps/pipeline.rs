//! Dumps of a made-up job that is shaped like real training: pipeline stages of two tensor-parallel
//! ranks, whose hosts run far ahead of their devices.

use p2pfuzz::dumps::Cause;
use serde_json::{Value, json};

use crate::jobs::{judge, keep_last, keep_unfinished};

const STAGES: usize = 3;
const RANKS: usize = 2 * STAGES;
const MICROBATCHES: usize = 4;
const STEPS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum PipelineOp {
    World,
    Tensor,
    Send(usize),
    Recv(usize),
}

/// All the forward passes of a step, then all the backward ones.
fn program(rank: usize) -> Vec<PipelineOp> {
    let (previous, next) = (rank.checked_sub(2), Some(rank + 2).filter(|&next| next < RANKS));
    let pass = |from: Option<usize>, to: Option<usize>| {
        let calls = from
            .map(PipelineOp::Recv)
            .into_iter()
            .chain([PipelineOp::Tensor])
            .chain(to.map(PipelineOp::Send));
        calls.collect::<Vec<_>>().repeat(MICROBATCHES)
    };
    [pass(previous, next), pass(next, previous), vec![PipelineOp::World]].concat().repeat(STEPS)
}

/// The ranks that must all have reached `call`, each with its own call.
fn ends(rank: usize, call: PipelineOp) -> Vec<(usize, PipelineOp)> {
    match call {
        PipelineOp::World => (0..RANKS).map(|member| (member, call)).collect(),
        PipelineOp::Tensor => vec![(rank, call), (rank ^ 1, call)],
        PipelineOp::Send(peer) => vec![(rank, call), (peer, PipelineOp::Recv(rank))],
        PipelineOp::Recv(peer) => vec![(rank, call), (peer, PipelineOp::Send(rank))],
    }
}

/// How many calls each device finishes, if it can't go past its limit.
fn run(programs: &[Vec<PipelineOp>], limits: &[usize]) -> Vec<usize> {
    let mut finished = vec![0; RANKS];
    loop {
        let next = |rank: usize| programs[rank][..limits[rank]].get(finished[rank]).copied();
        let mut meetings = (0..RANKS).filter_map(|rank| Some(ends(rank, next(rank)?)));
        let Some(ready) =
            meetings.find(|ends| ends.iter().all(|&(rank, call)| next(rank) == Some(call)))
        else {
            return finished;
        };
        ready.into_iter().for_each(|(rank, _)| finished[rank] += 1);
    }
}

fn dump(rank: usize, calls: &[PipelineOp], finished: usize) -> Value {
    let names = [0, 1 + rank / 2, 1 + STAGES + rank % 2].map(|name| name.to_string());
    let members: [Vec<_>; 3] =
        [(0..RANKS).collect(), vec![rank & !1, rank | 1], (rank % 2..RANKS).step_by(2).collect()];
    let descriptions = ["default_pg", "TENSOR", "PIPELINE"];
    let (mut posted, mut completed, mut entries) = ([0; 3], [0; 3], Vec::new());
    for (index, call) in calls.iter().enumerate() {
        let (group, function) = match *call {
            PipelineOp::World => (0, "all_reduce".to_owned()),
            PipelineOp::Tensor => (1, "all_reduce".to_owned()),
            PipelineOp::Send(peer) => (2, format!("send {}->{}", rank / 2, peer / 2)),
            PipelineOp::Recv(peer) => (2, format!("recv {}<-{}", rank / 2, peer / 2)),
        };
        posted[group] += 1;
        completed[group] += usize::from(index < finished);
        entries.push(json!({
            "record_id": index,
            "pg_id": group,
            "process_group": [names[group], descriptions[group]],
            "collective_seq_id": if group == 2 { 0 } else { posted[group] },
            "p2p_seq_id": if group == 2 { posted[group] } else { 0 },
            "op_id": posted[group],
            "profiling_name": format!("nccl:{function}"),
            "input_sizes": [[2048, 5120]],
            "output_sizes": [[2048, 5120]],
            "state": if index < finished { "completed" } else { "scheduled" },
            "retired": index < finished,
        }));
    }
    let mut dump = json!({ "entries": entries, "pg_config": {}, "pg_status": {} });
    for group in (0..3).filter(|&group| posted[group] > 0) {
        let ranks = format!("{:?}", members[group]);
        dump["pg_config"][&names[group]] = json!({ "desc": descriptions[group], "ranks": ranks });
        dump["pg_status"][group.to_string()] = json!({
            "last_enqueued_collective": posted[group],
            "last_completed_collective": completed[group],
        });
    }
    dump
}

/// The answers for the job as it is, with only its unfinished ops, and wrapped. Rank `at_fault`
/// gets no further than `stop`: on its host, or else on its device alone.
fn answers(at_fault: usize, stop: usize, is_host: bool) -> [(Cause, Vec<u32>); 3] {
    const RUN_AHEAD: usize = 7;
    let programs: Vec<_> = (0..RANKS).map(program).collect();
    let mut limits: Vec<_> = programs.iter().map(Vec::len).collect();
    limits[at_fault] = stop;
    let finished = run(&programs, &limits);
    let dump_of = |rank: usize| {
        let limit = if is_host { limits[rank] } else { programs[rank].len() };
        dump(rank, &programs[rank][..limit.min(finished[rank] + RUN_AHEAD)], finished[rank])
    };
    let mut forms = [(); 3].map(|()| (0..RANKS).map(dump_of).collect::<Vec<_>>());
    forms[1].iter_mut().for_each(keep_unfinished);
    forms[2].iter_mut().zip(RUN_AHEAD + 1..).for_each(|(dump, kept)| keep_last(dump, kept));
    forms.map(|dumps| judge(&dumps))
}

/// Each rank, at each call of its second step.
fn faults() -> impl Iterator<Item = (usize, usize)> {
    (0..RANKS).flat_map(|rank| {
        let step = program(rank).len() / STEPS;
        (step..2 * step).map(move |stop| (rank, stop))
    })
}

#[test]
fn a_rank_that_stops_is_named_wherever_it_stops() {
    for (rank, stop) in faults() {
        let answer = (Cause::StoppedRank, vec![rank as u32]);
        assert_eq!(answers(rank, stop, true), [(); 3].map(|()| answer.clone()), "at {stop}");
    }
}

#[test]
fn a_stuck_device_is_named_with_at_most_its_peer() {
    for (rank, stop) in faults() {
        let mut ends: Vec<_> =
            ends(rank, program(rank)[stop]).iter().map(|&(end, _)| end as u32).collect();
        ends.sort_unstable();
        let answer = (Cause::Backend, if ends.len() == 2 { ends } else { Vec::new() });
        assert_eq!(
            answers(rank, stop, false),
            [(); 3].map(|()| answer.clone()),
            "rank {rank} at {stop}"
        );
    }
}
