//! A dump doesn't hold its rank, so that comes from the file's name.

use p2pfuzz_schedule::{Rank, limits};
use rustc_hash::FxHashSet;

use super::sniff::Encoding;

/// A name is searched for this many numbers, from its end.
const NUMBERS_TRIED: usize = 6;

/// What is left of `name` without its numbers. The dumps of one job have it alike, zipped or not.
pub(super) fn pattern(name: &str) -> Vec<&str> {
    let words = name.strip_suffix(".gz").unwrap_or(name).split(|c: char| c.is_ascii_digit());
    words.filter(|word| !word.is_empty()).collect()
}

fn numbers(name: &str) -> impl DoubleEndedIterator<Item = &str> {
    name.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty())
}

pub(super) fn has_number(name: &str) -> bool {
    numbers(name).next().is_some()
}

/// The number after the last `rank`, or else the one at `from_end`.
fn rank(name: &str, from_end: Option<usize>) -> Option<Rank> {
    let name = name.to_ascii_lowercase();
    let digits = match from_end {
        None => numbers(name.rsplit_once("rank")?.1).next()?,
        Some(from_end) => numbers(&name).nth_back(from_end)?,
    };
    digits.parse().ok().filter(|&rank| rank < limits::RANKS)
}

/// Each file's rank, by the first place in the names that tells them all apart. Failing that, by
/// the first place that every name has a rank in.
pub(super) fn ranks(files: &[(&str, Encoding)]) -> Option<Vec<Rank>> {
    let places = [None].into_iter().chain((0..NUMBERS_TRIED).map(Some));
    let readings: Vec<Vec<Rank>> = places
        .filter_map(|place| files.iter().map(|&(name, _)| rank(name, place)).collect())
        .collect();
    let are_distinct = |ranks: &&Vec<Rank>| {
        let mut seen = FxHashSet::default();
        ranks.iter().zip(files).all(|(&rank, &(_, encoding))| seen.insert((rank, encoding)))
    };
    readings.iter().find(are_distinct).or(readings.first()).cloned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rank_is_the_number_that_tells_the_files_apart() {
        for names in [
            ["_dump_3", "_dump_10"],
            ["job7-rank003-pid41.pkl", "job7-rank010-pid42.pkl"],
            ["trace_3_of_16", "trace_10_of_16"],
            ["node0_3_1798211488", "node1_10_1798211489"],
            ["local_rank2_global3", "local_rank2_global10"],
        ] {
            let files = names.map(|name| (name, Encoding::Pickle));
            assert_eq!(ranks(&files), Some(vec![3, 10]), "{names:?}");
        }
    }
}
