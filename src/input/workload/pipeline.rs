//! Pipeline parallelism, as Megatron-LM schedules it. A round is a microbatch.

use std::collections::BTreeMap;

use p2pfuzz_schedule::{Dtype, Name, Rank, RankBuilder, Schedule, Transfer};

use super::{Cost, Recipe, Shape, in_meeting_order};

pub const PLAIN: Recipe = Recipe {
    name: "1f1b",
    summary: "Megatron's pipeline: warm-up, one forward and one backward pass, cool-down",
    typical_size: 64 << 20,
    typical_dtype: Dtype::Bf16,
    can_unbatch: true,
    cost: |_| Cost { statements_per_round: 18, messages_per_buffer: 1 },
    write: plain,
};

pub const INTERLEAVED: Recipe = Recipe {
    name: "interleaved-1f1b",
    summary: "the same with two model chunks on each rank, which makes it a ring",
    cost: |_| Cost { statements_per_round: 18 * CHUNKS, messages_per_buffer: 1 },
    write: interleaved,
    ..PLAIN
};

/// Model chunks on each rank of an interleaved pipeline.
const CHUNKS: u64 = 2;

const FORWARD: usize = 0;
const BACKWARD: usize = 1;

/// What a rank trades between two passes: activations `FORWARD`, gradients `BACKWARD`.
type Exchange = [Ends; 2];

#[derive(Clone, Copy, Default, PartialEq)]
struct Ends {
    send: bool,
    recv: bool,
}

fn plain(schedule: &mut Schedule, shape: Shape) {
    shape.each_rank(schedule, |rank, me| {
        let mut stage = Stage::new(rank, me, shape);
        let (has_previous, has_next) = (me > 0, me + 1 < shape.ranks);
        let (send, recv) = (|send| Ends { send, recv: false }, |recv| Ends { send: false, recv });
        let none = Ends::default();
        let warm_up = (shape.ranks - me - 1).min(shape.rounds);
        for _ in 0..warm_up {
            stage.exchange([recv(has_previous), none]);
            stage.exchange([send(has_next), none]);
        }
        if warm_up < shape.rounds {
            stage.exchange([recv(has_previous), none]);
        }
        for left in (0..shape.rounds - warm_up).rev() {
            stage.exchange([send(has_next), recv(has_next)]);
            stage.exchange([recv(has_previous && left > 0), send(has_previous)]);
        }
        for _ in 0..warm_up {
            stage.exchange([none, recv(has_next)]);
            stage.exchange([none, send(has_previous)]);
        }
    });
}

fn interleaved(schedule: &mut Schedule, shape: Shape) {
    shape.each_rank(schedule, |rank, me| {
        let mut stage = Stage::new(rank, me, shape);
        for exchange in timetable(me, shape).into_values() {
            if shape.batched { stage.exchange(exchange) } else { stage.post_unbatched(exchange) }
        }
        stage.settle(FORWARD);
        stage.settle(BACKWARD);
    });
}

/// The exchange after each tick. Microbatches enter in groups of one per rank and move one stage
/// a tick, through every chunk and then back, so both ends of a message share a tick.
fn timetable(me: Rank, shape: Shape) -> BTreeMap<u64, Exchange> {
    let ranks = u64::from(shape.ranks);
    let last_stage = ranks * CHUNKS - 1;
    let mut ticks = BTreeMap::<u64, Exchange>::new();
    for microbatch in 0..u64::from(shape.rounds) {
        let enters = microbatch / ranks * ranks * CHUNKS + microbatch % ranks;
        for stage in (0..CHUNKS).map(|chunk| chunk * ranks + u64::from(me)) {
            let forward = (FORWARD, enters, stage);
            let backward = (BACKWARD, enters + last_stage, last_stage - stage);
            for (flow, starts, hops) in [forward, backward] {
                if hops > 0 {
                    ticks.entry(starts + hops - 1).or_default()[flow].recv = true;
                }
                if hops < last_stage {
                    ticks.entry(starts + hops).or_default()[flow].send = true;
                }
            }
        }
    }
    ticks
}

/// The traffic in one direction of the pipeline.
struct Flow {
    label: &'static str,
    /// The name of the buffer sent, and of its handle.
    output: &'static str,
    /// The name of the buffer received, and of its handle.
    input: &'static str,
    to: Rank,
    from: Rank,
    /// What has been allocated and not yet settled.
    live: Ends,
    unwaited: Vec<Name>,
}

struct Stage<'a> {
    rank: RankBuilder<'a>,
    me: Rank,
    shape: Shape,
    flows: [Flow; 2],
}

impl<'a> Stage<'a> {
    fn new(rank: RankBuilder<'a>, me: Rank, shape: Shape) -> Self {
        let flow = |label, output, input, to, from| {
            let (live, unwaited) = Default::default();
            Flow { label, output, input, to, from, live, unwaited }
        };
        let (next, previous) = (shape.next(me), shape.previous(me));
        let forward = flow("act", "act_out", "act_in", next, previous);
        let backward = flow("grad", "grad_out", "grad_in", previous, next);
        Self { rank, me, shape, flows: [forward, backward] }
    }

    /// Posts an exchange and waits for it.
    fn exchange(&mut self, exchange: Exchange) {
        if self.shape.batched {
            // Activations come first at both ends: with two ranks, both flows share a channel.
            let ops = [FORWARD, BACKWARD].map(|flow| self.allocate(flow, exchange[flow]));
            let mut ops: Vec<_> = ops.into_iter().flatten().flatten().collect();
            ops.sort_by_key(|op| op.direction);
            if !ops.is_empty() {
                self.rank.batch(ops);
            }
        } else {
            self.post_unbatched(exchange);
        }
        self.settle(FORWARD);
        self.settle(BACKWARD);
    }

    /// Posts op by op, and leaves each flow's waits until its buffers are needed again.
    fn post_unbatched(&mut self, exchange: Exchange) {
        for flow in [FORWARD, BACKWARD] {
            if exchange[flow] == Ends::default() {
                continue;
            }
            self.settle(flow);
            let [send, recv] = self.allocate(flow, exchange[flow]);
            let Flow { output, input, unwaited, .. } = &mut self.flows[flow];
            for (handle, op) in in_meeting_order(self.me, (output, send), (input, recv)) {
                unwaited.extend(op.map(|op| self.rank.start(handle, op)));
            }
        }
    }

    /// Allocates a flow's buffers, and gives its send and its receive.
    fn allocate(&mut self, flow: usize, ends: Ends) -> [Option<Transfer>; 2] {
        let flow = &mut self.flows[flow];
        flow.live = ends;
        let label = self.rank.name(flow.label);
        let mut buf = |name| self.rank.buf(name, self.shape.dtype, self.shape.len);
        let send = ends.send.then(|| Transfer::send(buf(flow.output), flow.to).labelled(label));
        let recv = ends.recv.then(|| Transfer::recv(buf(flow.input), flow.from).labelled(label));
        [send, recv]
    }

    /// Waits for a flow's ops, frees its output, and consumes its input.
    fn settle(&mut self, flow: usize) {
        let flow = &mut self.flows[flow];
        for handle in flow.unwaited.drain(..) {
            self.rank.wait(handle);
        }
        let (output, input) = (self.rank.name(flow.output), self.rank.name(flow.input));
        if flow.live.send {
            self.rank.free(output);
        }
        if flow.live.recv {
            self.rank.read(input).free(input);
        }
        flow.live = Ends::default();
    }
}
