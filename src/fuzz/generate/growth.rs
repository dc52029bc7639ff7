//! How wide batches and long channels grow as a campaign goes on. Nothing here has a ceiling.

use rand::Rng;

use super::style::{Posting, Routes, Wide};
use super::{Random, sizes};

/// Where runs are cheap, this many schedules get far more than their later share of large cases,
/// so that a campaign of the default length reaches them.
const THOROUGH_SCHEDULES: u64 = 100_000;
/// Narrower phases are drawn log-uniformly, and wider ones by a power law.
const NARROW_OPS: u64 = 128;

/// How many messages a schedule spends on each kind of large case, on average.
struct Shares {
    sweep: f64,
    /// For each doubling of the width.
    octave: f64,
}

const THOROUGH: Shares = Shares { sweep: 6.0, octave: 0.5 };
const STEADY: Shares = Shares { sweep: 0.2, octave: 0.02 };
const COSTLY: Shares = Shares { sweep: 0.75, octave: 0.15 };

fn is_thorough(turn: u64, costly: bool) -> bool {
    !costly && turn < THOROUGH_SCHEDULES
}

/// The wide phase of a campaign's `turn`-th schedule, if it has one.
pub(super) fn wide_phase(turn: u64, costly: bool, random: &mut Random) -> Option<Wide> {
    let width = swept_width(turn, costly);
    if turn > 0 && width > swept_width(turn - 1, costly) {
        // On one channel, one batch has this many ops, chunks and ops in flight at once.
        let routes = if random.random_ratio(3, 4) { Routes::OneChannel } else { Routes::Hub };
        return Some(Wide { ops: width, posting: Posting::OneBatch, routes, holds_waits: false });
    }
    let ops = drawn_width(turn, costly, random)?;
    let posting = match random.random_range(0..8) {
        0..4 => Posting::OneBatch,
        4..7 => Posting::Singles,
        _ => Posting::BatchEach,
    };
    let routes = if random.random_ratio(1, 3) { Routes::OneChannel } else { Routes::Hub };
    Some(Wide { ops: ops as u32, posting, routes, holds_waits: random.random_ratio(3, 4) })
}

/// A defect may sit at one exact width, so each width comes once, in order. This is the last one
/// that the sweep's share of messages has paid for by `turn`.
fn swept_width(turn: u64, costly: bool) -> u32 {
    let thorough = turn.min(THOROUGH_SCHEDULES);
    let messages = match costly {
        true => COSTLY.sweep * turn as f64,
        false => THOROUGH.sweep * thorough as f64 + STEADY.sweep * (turn - thorough) as f64,
    };
    (2.0 * messages).sqrt() as u32
}

fn drawn_width(turn: u64, costly: bool, random: &mut Random) -> Option<u64> {
    let shares = match (costly, is_thorough(turn, costly)) {
        (true, _) => COSTLY,
        (false, true) => THOROUGH,
        (false, false) => STEADY,
    };
    // A width of `w` or more comes about `1 / w` as often, so each octave gets as many messages.
    let uniform: f32 = random.random();
    let width = (2.0 * shares.octave / f64::from(uniform)) as u64;
    if width >= NARROW_OPS {
        let widest = widest(turn);
        return Some(if width > widest { random.random_range(widest / 2..=widest) } else { width });
    }
    let one_in = if costly { 128 } else { 64 };
    random.random_ratio(1, one_in).then(|| sizes::log_uniform(8..=NARROW_OPS, random))
}

/// It grows with the fourth root of the campaign's length, and so does the tester's memory.
fn widest(turn: u64) -> u64 {
    (800.0 * (turn as f64 + 1.0).powf(0.25)) as u64
}

/// How many times longer the phases on a launch's favoured channel are.
pub(super) fn focus_stretch(turn: u64, costly: bool) -> u32 {
    if is_thorough(turn, costly) { 2 } else { 1 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sweep_skips_no_width_and_never_ends() {
        for costly in [false, true] {
            let steps =
                (4..200_000).map(|turn| swept_width(turn + 1, costly) - swept_width(turn, costly));
            assert_eq!(steps.max(), Some(1));
            assert!(swept_width(10_000_000_000, costly) > 50_000);
        }
    }
}
