//! How large messages are.

use std::ops::RangeInclusive;

use p2pfuzz_schedule::Dtype;
use rand::Rng;

use super::Random;

pub(super) const KIB: u64 = 1 << 10;
pub(super) const MIB: u64 = 1 << 20;
pub(super) const GIB: u64 = 1 << 30;

/// The bytes of the messages of one schedule. A limit of twice the size is half as likely, so each
/// doubling of the size gets a similar share of the time.
pub(super) fn draw_range(limit: u64, random: &mut Random) -> RangeInclusive<u64> {
    let largest = (64 * KIB) as f32 / random.random::<f32>();
    let most = (largest as u64).min(limit).max(1);
    // A library has a protocol for each range of sizes, so some schedules stay within one.
    let top = log_uniform(most.div_ceil(if random.random() { 32 } else { most })..=most, random);
    match random.random_range(0..8) {
        0..3 => top.div_ceil(2)..=2 * top,
        3 | 4 => 1..=top,
        _ => 1..=most,
    }
}

/// A number of elements, at least 1, whose bytes are within `bytes` as nearly as `dtype` allows.
pub(super) fn draw_elements(bytes: &RangeInclusive<u64>, dtype: Dtype, random: &mut Random) -> u64 {
    let (least, most) = (*bytes.start(), *bytes.end());
    let shift = dtype.size().trailing_zeros();
    let bits: u32 = random.random();
    let drawn = match bits % 8 {
        0 | 1 => u64::from(bits / 8 % 16 + 1) << shift,
        2 | 3 => near_round_size(most, dtype, bits / 8),
        _ => log_uniform(least..=most, random),
    };
    let fewest = (least + dtype.size() - 1) >> shift;
    (drawn >> shift).max(fewest).min(most >> shift).max(1)
}

/// Libraries change their code path at round sizes: a power of two, or a small multiple of one.
fn near_round_size(most: u64, dtype: Dtype, bits: u32) -> u64 {
    let power = 16 << (bits / 160 % (most / 16).max(1).ilog2().saturating_add(1));
    let multiple = power * u64::from(bits / 5 % 32).saturating_sub(16).max(1);
    let (round, step) = (if multiple <= most { multiple } else { power }, dtype.size());
    [round, round - step, round + step, round - 16, round + 16][(bits % 5) as usize]
}

/// As likely to have any number of bits as any other. The range starts at 1 or more.
pub(super) fn log_uniform(range: RangeInclusive<u64>, random: &mut Random) -> u64 {
    let (least, most) = range.into_inner();
    let floor = 1_u64 << random.random_range(least.ilog2()..=(most - 1).max(least).ilog2());
    (floor | random.random::<u64>() & (floor - 1)).clamp(least, most)
}
