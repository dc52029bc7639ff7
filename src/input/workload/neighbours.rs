//! Patterns in which a rank talks only to its neighbours, the same way in every round.

use std::mem;

use p2pfuzz_schedule::{Dtype, Name, RankBuilder, Schedule, Transfer};

use super::{Cost, Recipe, Shape, in_meeting_order};

pub const HALO: Recipe = Recipe {
    name: "halo",
    summary: "neighbours in a chain trade edge rows on a subgroup, as in sglang's Wan VAE",
    typical_size: 256 << 10,
    typical_dtype: Dtype::F32,
    can_unbatch: true,
    cost: |ranks| Cost { statements_per_round: 7 * (ranks - 1).min(2), messages_per_buffer: 1 },
    write: halo,
};

pub const RING: Recipe = Recipe {
    name: "ring",
    summary: "every rank sends to the next, as in nccl-tests",
    typical_size: 1 << 20,
    typical_dtype: Dtype::F32,
    can_unbatch: true,
    cost: |_| Cost { statements_per_round: 6, messages_per_buffer: 1 },
    write: ring,
};

pub const RING_ATTENTION: Recipe = Recipe {
    name: "ring-attention",
    summary: "keys and values go round a ring while being read, with two batches in flight",
    typical_size: 16 << 20,
    typical_dtype: Dtype::Bf16,
    can_unbatch: false,
    cost: |_| Cost { statements_per_round: 18, messages_per_buffer: 1 },
    write: ring_attention,
};

fn halo(schedule: &mut Schedule, shape: Shape) {
    let Shape { ranks, rounds, len, dtype, .. } = shape;
    let group = schedule.group("sp", 0..ranks);
    shape.each_rank(schedule, |mut rank, me| {
        let (mut ops, mut rows, mut halos) = (Vec::new(), Vec::new(), Vec::new());
        if me > 0 {
            let (halo, row) = (rank.buf("top", dtype, len), rank.name("first"));
            ops.extend([Transfer::recv(halo, me - 1), Transfer::send(row, me - 1)]);
            rows.push("first");
            halos.push(halo);
        }
        if me + 1 < ranks {
            let (halo, row) = (rank.buf("bottom", dtype, len), rank.name("last"));
            ops.extend([Transfer::send(row, me + 1), Transfer::recv(halo, me + 1)]);
            rows.push("last");
            halos.push(halo);
        }
        for _ in 0..rounds {
            let temporaries: Vec<_> = rows.iter().map(|row| rank.buf(row, dtype, len)).collect();
            exchange(&mut rank, ops.iter().map(|op| op.clone().in_group(group)), shape.batched);
            for (&halo, row) in halos.iter().zip(temporaries) {
                rank.read(halo).free(row);
            }
        }
    });
}

fn ring(schedule: &mut Schedule, shape: Shape) {
    shape.each_rank(schedule, |mut rank, me| {
        let [out, inbox] = ["out", "inbox"].map(|name| rank.buf(name, shape.dtype, shape.len));
        for round in 0..shape.rounds {
            if round > 0 {
                rank.write(out);
            }
            let send = Transfer::send(out, shape.next(me));
            let recv = Transfer::recv(inbox, shape.previous(me));
            let ops = if shape.batched { [send, recv] } else { in_meeting_order(me, send, recv) };
            exchange(&mut rank, ops, shape.batched);
            rank.read(inbox);
        }
    });
}

/// The backward pass: gradients of keys and values follow them round the ring.
fn ring_attention(schedule: &mut Schedule, shape: Shape) {
    shape.each_rank(schedule, |mut rank, me| {
        let mut buffers = |names: [_; 4]| names.map(|name| rank.buf(name, shape.dtype, shape.len));
        let mut held = buffers(["k", "v", "dk", "dv"]);
        let mut coming = buffers(["k2", "v2", "dk2", "dv2"]);
        for _ in 0..shape.rounds {
            let pass_on = |tensor: usize| {
                let send = Transfer::send(held[tensor], shape.next(me));
                [send, Transfer::recv(coming[tensor], shape.previous(me))]
            };
            let kv = rank.start_batch("kv", (0..2).flat_map(pass_on));
            let grads = rank.start_batch("grads", (2..4).flat_map(pass_on));
            let ([k, v, ..], [.., dk, dv]) = (held, coming);
            rank.read(k).read(v).wait(kv).wait(grads);
            rank.read(dk).write(dk).read(dv).write(dv);
            mem::swap(&mut held, &mut coming);
        }
    });
}

/// Posts at most four ops, and waits for them all.
pub fn exchange(
    rank: &mut RankBuilder<'_>,
    ops: impl IntoIterator<Item = Transfer>,
    batched: bool,
) {
    if batched {
        rank.batch(ops);
        return;
    }
    let named = ["h0", "h1", "h2", "h3"].into_iter().zip(ops);
    let handles: Vec<Name> = named.map(|(handle, op)| rank.start(handle, op)).collect();
    for handle in handles {
        rank.wait(handle);
    }
}
