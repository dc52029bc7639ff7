//! How long commands are held back. A device that answers at once would hide ordering bugs.

use std::time::Duration;

/// A seeded series of delays, from the SplitMix64 generator.
pub struct Delays {
    state: u64,
    longest: Duration,
}

impl Delays {
    /// The series that `keys` select, such as a seed, a GPU and an engine.
    pub fn new(longest: Duration, keys: [u64; 3]) -> Self {
        let mut delays = Self { state: 0, longest };
        for key in keys {
            delays.state = delays.random() ^ key;
        }
        delays
    }

    /// Half of them are zero, so that a fast command often follows a slow one. The others are
    /// spread evenly.
    pub fn next(&mut self) -> Duration {
        let fraction = (self.random() >> 11) as f64 / (1u64 << 53) as f64;
        self.longest.mul_f64((2.0 * fraction - 1.0).max(0.0))
    }

    fn random(&mut self) -> u64 {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mut mixed = self.state;
        mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONGEST: Duration = Duration::from_millis(2);

    fn series(keys: [u64; 3]) -> Vec<Duration> {
        let mut delays = Delays::new(LONGEST, keys);
        (0..1000).map(|_| delays.next()).collect()
    }

    #[test]
    fn a_series_follows_from_all_of_its_keys() {
        assert_eq!(series([1, 2, 3]), series([1, 2, 3]));
        for other in [[0, 2, 3], [1, 0, 3], [1, 2, 0], [2, 1, 3]] {
            assert_ne!(series([1, 2, 3]), series(other));
        }
    }

    #[test]
    fn half_are_zero_and_the_rest_reach_up_to_the_longest() {
        let series = series([0; 3]);
        let zeros = series.iter().filter(|delay| delay.is_zero()).count();
        assert!((450..550).contains(&zeros), "{zeros}");
        assert!((LONGEST.mul_f64(0.98)..=LONGEST).contains(series.iter().max().unwrap()));
    }
}
