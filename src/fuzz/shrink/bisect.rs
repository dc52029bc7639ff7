//! Finds the least number for which something holds.

const SMALL_PRIMES: [u64; 6] = [2, 3, 5, 7, 11, 13];

/// The least number in `1..=known` that `holds`, given that `known` does.
///
/// That is exact if all numbers from some bound on hold. It also copes with some that don't: it
/// subtracts powers of two, which keeps a remainder, and divides, which keeps a factor. Small
/// numbers are asked first, since a case that passes costs less than one that fails.
pub(crate) fn least(known: u64, mut holds: impl FnMut(u64) -> bool) -> u64 {
    let powers = (1..u64::BITS).flat_map(|bit| [1 << bit, (1 << bit) + 1]);
    let mut round = [1].into_iter().chain(powers).take_while(|&number| number < known);
    let mut best = round.find(|&number| holds(number)).unwrap_or(known);
    for step in (0..best.max(1).ilog2()).rev().map(|bit| 1 << bit) {
        while best > step && holds(best - step) {
            best -= step;
        }
    }
    without_spare_factors(best, holds)
}

/// `number`, divided by small primes for as long as the quotient `holds`.
pub(crate) fn without_spare_factors(mut number: u64, mut holds: impl FnMut(u64) -> bool) -> u64 {
    for prime in SMALL_PRIMES {
        while number >= prime && number.is_multiple_of(prime) && holds(number / prime) {
            number /= prime;
        }
    }
    number
}

#[cfg(test)]
mod tests {
    use super::least;

    #[test]
    fn finds_every_threshold() {
        for known in 1..70 {
            for threshold in 1..=known {
                assert_eq!(least(known, |number| number >= threshold), threshold);
            }
        }
    }

    #[test]
    fn a_round_threshold_takes_one_failure() {
        for threshold in [4096, 4097] {
            let mut failures = 0;
            let holds = |number| (number >= threshold).then(|| failures += 1).is_some();
            assert_eq!((least(3 << 30, holds), failures), (threshold, 1));
        }
    }

    #[test]
    fn copes_with_multiples_remainders_and_exact_values() {
        assert_eq!(least(7 << 20, |it| it % 4096 == 0 && it > 10_000), 12_288);
        assert_eq!(least(21_000, |it| it % 3000 == 0), 3000);
        assert_eq!(least(5007, |it| it % 8 == 7 && it > 100), 103);
        assert_eq!(least(737, |it| it == 737), 737);
    }
}
