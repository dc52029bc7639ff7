//! Small pieces of English.

use std::fmt::Display;

use p2pfuzz_schedule::Rank;
use p2pfuzz_sim::Profile;

/// A list names this many ranks, or stretches of ranks, and counts the rest.
const LISTED: usize = 8;
/// Characters of the user's text in one quotation.
const QUOTED: usize = 80;

/// "a", "a and b", "a, b and c"
pub(super) fn and(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

/// "1 place", "2 places"
pub(super) fn count(number: impl TryInto<u8> + Display + Copy, noun: &str) -> String {
    let ending = if number.try_into().is_ok_and(|number| number == 1) { "" } else { "s" };
    format!("{number} {noun}{ending}")
}

/// "rank 3", "ranks 0, 1 and 4-9", given ascending ranks.
pub(super) fn ranks(ranks: &[Rank]) -> String {
    let mut parts = Vec::new();
    let mut listed = 0;
    for run in ranks.chunk_by(|a, b| a + 1 == *b) {
        if parts.len() >= LISTED {
            parts.push(format!("{} more", ranks.len() - listed));
            break;
        }
        match run {
            [first, _, _, .., last] => parts.push(format!("{first}-{last}")),
            _ => parts.extend(run.iter().map(Rank::to_string)),
        }
        listed += run.len();
    }
    format!("{} {}", if ranks.len() == 1 { "rank" } else { "ranks" }, and(parts))
}

/// "gloo, mpi"
pub(super) fn profiles(profiles: &[&Profile]) -> String {
    profiles.iter().map(|profile| profile.name).collect::<Vec<_>>().join(", ")
}

/// The user's text in backticks, cut short if it is long.
pub(super) fn quote(text: &str) -> String {
    match text.char_indices().nth(QUOTED) {
        Some((end, _)) => format!("`{}...`", &text[..end]),
        None => format!("`{text}`"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_ranks_stays_short() {
        assert_eq!(ranks(&[3]), "rank 3");
        assert_eq!(ranks(&[0, 1, 2]), "ranks 0, 1 and 2");
        assert_eq!(ranks(&[0, 4, 5, 6, 7]), "ranks 0 and 4-7");
        let odd: Vec<_> = (1..200).step_by(2).collect();
        assert_eq!(ranks(&odd), "ranks 1, 3, 5, 7, 9, 11, 13, 15 and 92 more");
    }
}
