//! The two exchanges of mixture-of-experts models, each one batch with many peers.

use p2pfuzz_schedule::{Direction, Dtype, Name, Rank, Ref, Schedule, Transfer};

use super::{Cost, Recipe, Shape};

pub const ALL_TO_ALL: Recipe = Recipe {
    name: "all-to-all",
    summary: "one batch to and from every rank, self included, in uneven or empty slices",
    typical_size: 192 << 10,
    typical_dtype: Dtype::Bf16,
    can_unbatch: false,
    cost: |ranks| Cost { statements_per_round: 2 * ranks + 6, messages_per_buffer: ranks },
    write: all_to_all,
};

pub const REBALANCE: Recipe = Recipe {
    name: "expert-rebalance",
    summary: "one batch of hundreds of ops moves weights and their scales, as in vLLM and sglang",
    typical_size: 6 << 20,
    typical_dtype: Dtype::U8,
    can_unbatch: false,
    cost: |_| Cost { statements_per_round: 8 * EXPERTS + 9, messages_per_buffer: EXPERTS },
    write: rebalance,
};

/// Experts on each rank.
const EXPERTS: u64 = 32;
/// Weights that share one scale.
const WEIGHTS_PER_SCALE: u64 = 4096;

fn all_to_all(schedule: &mut Schedule, shape: Shape) {
    shape.each_rank(schedule, |mut rank, me| {
        for round in 0..shape.rounds {
            let slice_len = |from: Rank, to: Rank| {
                let thirds = (u64::from(from + 2 * to) + u64::from(round)) % 4;
                (shape.len * thirds).div_ceil(3)
            };
            let peers = 0..shape.ranks;
            let sent = peers.clone().map(|peer| slice_len(me, peer));
            let received = peers.map(|peer| slice_len(peer, me));
            let out = rank.buf("out", shape.dtype, sent.clone().sum());
            let inbox = rank.buf("inbox", shape.dtype, received.clone().sum());
            let sends = slices(Direction::Send, out, sent);
            let recvs = slices(Direction::Recv, inbox, received);
            rank.batch(sends.zip(recvs).flat_map(<[Transfer; 2]>::from));
            rank.read(inbox).free(out).free(inbox);
        }
    });
}

/// One op for each peer in turn, on consecutive slices of `buffer`.
fn slices(
    direction: Direction,
    buffer: Name,
    lens: impl Iterator<Item = u64>,
) -> impl Iterator<Item = Transfer> {
    lens.zip(0..).scan(0, move |end, (len, peer)| {
        *end += len;
        Some(Transfer::new(direction, Ref::range(buffer, *end - len..*end), peer))
    })
}

/// One of an expert's tensors: a row for each expert, and as many rows to receive into.
struct Tensor {
    weights: Name,
    staging: Name,
    row_len: u64,
}

impl Tensor {
    fn row(&self, buffer: Name, expert: u64) -> Ref {
        Ref::range(buffer, expert * self.row_len..(expert + 1) * self.row_len)
    }
}

fn rebalance(schedule: &mut Schedule, shape: Shape) {
    let (up_len, down_len) = (shape.len, shape.len.div_ceil(2));
    let rows = [
        ("w13", shape.dtype, up_len),
        ("w2", shape.dtype, down_len),
        ("w13_scale", Dtype::F32, up_len.div_ceil(WEIGHTS_PER_SCALE)),
        ("w2_scale", Dtype::F32, down_len.div_ceil(WEIGHTS_PER_SCALE)),
    ];
    shape.each_rank(schedule, |mut rank, me| {
        let tensors = rows.map(|(name, dtype, row_len)| Tensor {
            weights: rank.buf(name, dtype, row_len * EXPERTS),
            staging: rank.buf(&format!("{name}_new"), dtype, row_len * EXPERTS),
            row_len,
        });
        for round in 0..shape.rounds {
            let distance = |expert| 1 + (expert as u32 + round) % (shape.ranks - 1);
            let moves = || (0..EXPERTS).flat_map(|expert| tensors.iter().map(move |t| (expert, t)));
            // Every second expert is popular, and fills two places on other ranks.
            let sends = moves().map(|(expert, tensor)| {
                let to = (me + distance(expert)) % shape.ranks;
                Transfer::send(tensor.row(tensor.weights, expert - expert % 2), to)
            });
            let recvs = moves().map(|(expert, tensor)| {
                let from = (me + shape.ranks - distance(expert)) % shape.ranks;
                Transfer::recv(tensor.row(tensor.staging, expert), from)
            });
            rank.batch(sends.chain(recvs));
            for tensor in &tensors {
                rank.read(tensor.staging).write(tensor.weights);
            }
        }
    });
}
