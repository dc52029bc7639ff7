//! Finds where a property of a number starts to hold.

/// The least number in `1..=known` that `holds`, given that `known` does and that from some
/// number on, all do. It tries round numbers first, as real thresholds are round.
pub(crate) fn least(known: u64, mut holds: impl FnMut(u64) -> bool) -> u64 {
    let mut holds = |number| number >= known || holds(number);
    if let Some(small) = [1, 2].into_iter().find(|&small| holds(small)) {
        return small.min(known);
    }
    let (mut below, mut above) = (1, known.next_power_of_two().ilog2());
    while above - below > 1 {
        let middle = (below + above) / 2;
        *if holds(1 << middle) { &mut above } else { &mut below } = middle;
    }
    let mut greatest_without = 1 << below;
    if holds(greatest_without + 1) {
        return greatest_without + 1;
    }
    // Two numbers are asked, since a property such as being even may fail for one by chance.
    let power = 1 << above;
    if below > 4 && power <= known && !holds(power - 1) && !holds(power - 2) {
        return power;
    }
    for bit in (0..below).rev() {
        if !holds(greatest_without | 1 << bit) {
            greatest_without |= 1 << bit;
        }
    }
    greatest_without + 1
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
    fn takes_few_questions_and_asks_none_it_knows() {
        let (known, threshold, mut asked) = (4 << 30, 987_654_321, 0);
        let found = least(known, |number| {
            assert!(number < known);
            asked += 1;
            number >= threshold
        });
        assert_eq!(found, threshold);
        assert!(asked <= 40, "{asked} questions");
    }

    #[test]
    fn a_power_of_two_takes_no_search_of_its_bits() {
        let mut asked = 0;
        let found = least(3 << 30, |number| {
            asked += 1;
            number >= 2 << 30
        });
        assert_eq!(found, 2 << 30);
        assert!(asked <= 10, "{asked} questions");
    }

    #[test]
    fn keeps_an_exact_value() {
        assert_eq!(least(737, |number| number == 737), 737);
    }
}
