//! Random faults.

use p2pfuzz::schedule::Dtype;
use p2pfuzz::sim::fault::{Comparison, Condition, Effect, Fault, Flag, Quantity};
use rand::Rng;
use rand::seq::IndexedRandom;

use crate::MOST_RANKS;

/// All but the two that only model an entry of the catalogue.
const EFFECTS: [Effect; 14] = [
    Effect::Untouched,
    Effect::Zeros,
    Effect::Garbage,
    Effect::Bitflip,
    Effect::Truncate,
    Effect::Overrun,
    Effect::Stale,
    Effect::Swap,
    Effect::Late,
    Effect::EarlySend,
    Effect::Serial,
    Effect::Hang,
    Effect::Crash,
    Effect::Error,
];

const INEQUALITIES: [Comparison; 4] =
    [Comparison::Less, Comparison::AtMost, Comparison::Greater, Comparison::AtLeast];
const LEAST_CHANCE: f64 = 0.02;

#[derive(Clone, Copy)]
enum Kind {
    Flag(Flag),
    /// With its largest bound.
    Count(Quantity, u64),
    Rank(Quantity),
    Dtype,
    Chance,
}

const KINDS: [Kind; 14] = [
    Kind::Flag(Flag::Batched),
    Kind::Flag(Flag::Single),
    Kind::Flag(Flag::ToSelf),
    Kind::Flag(Flag::Subgroup),
    Kind::Flag(Flag::Misaligned),
    Kind::Flag(Flag::NotLast),
    Kind::Flag(Flag::Reused),
    Kind::Count(Quantity::Bytes, 1 << 30),
    Kind::Count(Quantity::BatchOps, 1000),
    Kind::Count(Quantity::Nth, 5000),
    Kind::Rank(Quantity::Src),
    Kind::Rank(Quantity::Dst),
    Kind::Dtype,
    Kind::Chance,
];

/// Any effect, under one to three conditions of different kinds. Nothing may be able to trip it.
pub fn fault(random: &mut impl Rng) -> Fault {
    let effect = pick(&EFFECTS, random);
    let count = random.random_range(1..=3);
    let kinds: Vec<_> = KINDS.choose_multiple(random, count).copied().collect();
    Fault::new(effect, kinds.into_iter().map(|kind| condition(kind, random)))
}

fn condition(kind: Kind, random: &mut impl Rng) -> Condition {
    match kind {
        Kind::Flag(flag) => Condition::Flag(flag),
        Kind::Count(quantity, most) => {
            let comparisons =
                if quantity == Quantity::Bytes { &INEQUALITIES } else { Comparison::ALL };
            let bound = log_uniform(1.0, most as f64, random).round() as u64;
            Condition::Compare(quantity, pick(comparisons, random), bound)
        }
        Kind::Rank(quantity) => {
            let bound = random.random_range(0..MOST_RANKS).into();
            Condition::Compare(quantity, pick(Comparison::ALL, random), bound)
        }
        Kind::Dtype => Condition::Dtype(pick(Dtype::ALL, random)),
        Kind::Chance => {
            Condition::Chance((log_uniform(LEAST_CHANCE, 0.99, random) * 100.0).round() / 100.0)
        }
    }
}

fn log_uniform(least: f64, most: f64, random: &mut impl Rng) -> f64 {
    random.random_range(least.ln()..=most.ln()).exp()
}

fn pick<T: Copy>(choices: &[T], random: &mut impl Rng) -> T {
    choices[random.random_range(0..choices.len())]
}
