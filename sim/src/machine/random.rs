//! The simulator's random numbers.

/// SplitMix64. Seeding it is free, which matters when a launch lasts microseconds.
#[derive(Clone, Debug, Default)]
pub(super) struct Random {
    state: u64,
    /// Bits left over for coins, below a leading 1.
    coins: u64,
}

impl Random {
    pub fn new(seed: u64) -> Self {
        Self { state: seed, coins: 0 }
    }

    #[inline]
    fn next(&mut self) -> u64 {
        self.state = self.state.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let z = (self.state ^ (self.state >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        z ^ (z >> 31)
    }

    #[inline]
    pub fn coin(&mut self) -> bool {
        if self.coins <= 1 {
            self.coins = self.next() | 1 << 63;
        }
        let heads = self.coins & 1 == 1;
        self.coins >>= 1;
        heads
    }

    #[inline]
    pub fn below(&mut self, bound: u64) -> u64 {
        ((u128::from(self.next()) * u128::from(bound)) >> 64) as u64
    }

    pub fn chance(&mut self, chance: f64) -> bool {
        const STEPS: u64 = 1 << f64::MANTISSA_DIGITS;
        chance >= 1.0 || (self.below(STEPS) as f64) < chance * STEPS as f64
    }
}
