//! How large messages are.

use std::ops::RangeInclusive;

use p2pfuzz_schedule::Dtype;
use rand::Rng;

use super::Random;

pub(super) const KIB: u64 = 1 << 10;
pub(super) const MIB: u64 = 1 << 20;
pub(super) const GIB: u64 = 1 << 30;

/// The sizes at which oneCCL on Arc or NCCL change code path, ascending.
const BOUNDARIES: [u64; 18] = [
    16,
    2 * KIB,
    4 * KIB,
    15_360,
    16 * KIB,
    32 * KIB,
    64 * KIB,
    128 * KIB,
    256 * KIB,
    307_200,
    512 * KIB,
    MIB,
    1_228_800,
    4 * MIB,
    16 * MIB,
    GIB,
    2 * GIB,
    4 * GIB,
];

/// The bytes of the messages of one schedule.
pub(super) fn draw_range(costly: bool, random: &mut Random) -> RangeInclusive<u64> {
    // Where bytes take time, each class gets a similar share of it. Gigabytes come as a `Load`.
    let largest = match (costly, random.random_range(0..4096)) {
        (false, 0..3072) => 64 * GIB,
        (true, 0) => 256 * MIB,
        (true, 1..16) => 16 * MIB,
        (true, 16..256) => 1_228_800,
        _ => 64 * KIB,
    };
    1..=largest + 16
}

/// A number of elements, at least 1, whose bytes are within `bytes` as nearly as `dtype` allows.
pub(super) fn draw_elements(bytes: &RangeInclusive<u64>, dtype: Dtype, random: &mut Random) -> u64 {
    let (least, most) = (*bytes.start(), *bytes.end());
    let shift = dtype.size().trailing_zeros();
    let bits: u32 = random.random();
    let drawn = match bits % 8 {
        0 | 1 => u64::from(bits / 8 % 16 + 1) << shift,
        2 | 3 => near_boundary(most, dtype, bits / 8),
        _ => log_uniform(least..=most, random),
    };
    let fewest = (least + dtype.size() - 1) >> shift;
    (drawn >> shift).max(fewest).min(most >> shift).max(1)
}

fn near_boundary(most: u64, dtype: Dtype, bits: u32) -> u64 {
    let reachable = BOUNDARIES.partition_point(|&boundary| boundary <= most).max(1);
    let boundary = BOUNDARIES[(bits / 5 % reachable as u32) as usize];
    let step = dtype.size();
    [boundary, boundary - step, boundary + step, boundary - 16, boundary + 16][(bits % 5) as usize]
}

/// As likely to have any number of bits as any other. The range starts at 1 or more.
pub(super) fn log_uniform(range: RangeInclusive<u64>, random: &mut Random) -> u64 {
    let (least, most) = range.into_inner();
    let floor = 1_u64 << random.random_range(least.ilog2()..=(most - 1).max(least).ilog2());
    (floor | random.random::<u64>() & (floor - 1)).clamp(least, most)
}
