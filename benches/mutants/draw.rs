//! Random faults.

use p2pfuzz::schedule::{Direction, Dtype};
use p2pfuzz::sim::fault::{Comparison, Condition, Effect, Fault, Flag, Quantity};
use rand::Rng;
use rand::seq::IndexedRandom;

use crate::model::MOST_RANKS;

const INEQUALITIES: [Comparison; 4] =
    [Comparison::Less, Comparison::AtMost, Comparison::Greater, Comparison::AtLeast];
const MOST_BYTES: u64 = 10 << 30;
const MOST_NTH: u64 = 50_000;
const MOST_OPS: u64 = 10_000;
/// A fault at exactly one width is found only by trying every width, in quadratic time.
const MOST_EXACT_OPS: u64 = 1000;
/// A fault that spares one large count fails like a fault without that condition.
const MOST_SPARED: u64 = 10;
const LEAST_CHANCE: f64 = 0.02;

#[derive(Clone, Copy)]
enum Kind {
    Flag(Flag),
    Quantity(Quantity),
    Dtype,
    Chance,
}

/// Any effect, under one to three conditions of different kinds. Nothing may be able to trip it.
/// Streams are left out, since the model of true minima has none.
pub fn fault(random: &mut impl Rng) -> Fault {
    let flags =
        Flag::ALL.iter().filter(|flag| !flag.needs_streams()).map(|&flag| (Kind::Flag(flag), 1));
    // There are fewer quantities than flags, and more ways to get each wrong.
    let quantities = Quantity::ALL.iter().map(|&quantity| (Kind::Quantity(quantity), 2));
    let kinds: Vec<_> =
        flags.chain(quantities).chain([(Kind::Dtype, 2), (Kind::Chance, 2)]).collect();
    let effects: Vec<_> =
        Effect::ALL.iter().copied().filter(|&it| it != Effect::SkipWait).collect();
    let effect = pick(&effects, random);
    let count = random.random_range(1..=3);
    let chosen = kinds.choose_multiple_weighted(random, count, |&(_, weight)| weight);
    let chosen: Vec<_> = chosen.expect("the weights are positive").collect();
    Fault::new(effect, chosen.into_iter().map(|&(kind, _)| condition(kind, random)))
}

fn condition(kind: Kind, random: &mut impl Rng) -> Condition {
    match kind {
        Kind::Flag(flag) if random.random() => Condition::Flag(flag),
        Kind::Flag(flag) => {
            Condition::FlagAt(pick(&[Direction::Send, Direction::Recv], random), flag)
        }
        Kind::Quantity(quantity) => comparison(quantity, random),
        Kind::Dtype => Condition::Dtype(pick(Dtype::BASIC, random)),
        Kind::Chance => {
            Condition::Chance((log_uniform(LEAST_CHANCE, 0.99, random) * 100.0).round() / 100.0)
        }
    }
}

fn comparison(quantity: Quantity, random: &mut impl Rng) -> Condition {
    let comparisons = if quantity == Quantity::Bytes { &INEQUALITIES } else { Comparison::ALL };
    let comparison = pick(comparisons, random);
    let most = match quantity {
        Quantity::Src | Quantity::Dst => {
            let rank = random.random_range(0..MOST_RANKS);
            return Condition::Compare(quantity, comparison, rank.into());
        }
        Quantity::Bytes => MOST_BYTES,
        _ if comparison == Comparison::NotEqual => MOST_SPARED,
        Quantity::Nth => MOST_NTH,
        Quantity::BatchOps | Quantity::InFlight | Quantity::Chunks => {
            if comparison == Comparison::Equal { MOST_EXACT_OPS } else { MOST_OPS }
        }
    };
    Condition::Compare(quantity, comparison, log_uniform(1.0, most as f64, random).round() as u64)
}

fn log_uniform(least: f64, most: f64, random: &mut impl Rng) -> f64 {
    random.random_range(least.ln()..=most.ln()).exp()
}

fn pick<T: Copy>(choices: &[T], random: &mut impl Rng) -> T {
    choices[random.random_range(0..choices.len())]
}
