//! Numbers, plurals and lists in English.

use std::fmt::Display;

use half::{bf16, f16};
use p2pfuzz_schedule::{Dtype, Rank};

/// A list names this many ranks, or stretches of ranks, and counts the rest.
const RANKS_LISTED: usize = 8;

/// As in `4,096`.
pub fn thousands(number: impl Display) -> String {
    let mut digits = number.to_string();
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

/// The form that agrees with `number`, as in `agree(2, "is", "are")`.
pub fn agree<'a>(number: impl Display, one: &'a str, many: &'a str) -> &'a str {
    if number.to_string() == "1" { one } else { many }
}

/// As in `1 rank`, `2 batches` or `4,096 bytes`.
pub fn count(number: impl Display, noun: &str) -> String {
    let hisses = ["s", "x", "ch", "sh"].iter().any(|end| noun.ends_with(end));
    let ending = agree(&number, "", if hisses { "es" } else { "s" });
    format!("{} {noun}{ending}", thousands(&number))
}

/// As in `a, b, c`.
pub fn commas(items: impl IntoIterator<Item = impl Display>) -> String {
    list(items, ", ")
}

/// As in `a, b and c`.
pub fn and(items: impl IntoIterator<Item = impl Display>) -> String {
    list(items, " and ")
}

/// As in `a, b or c`.
pub fn or(items: impl IntoIterator<Item = impl Display>) -> String {
    list(items, " or ")
}

fn list(items: impl IntoIterator<Item = impl Display>, before_last: &str) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{}{before_last}{last}", rest.join(", ")),
        _ => items.concat(),
    }
}

/// As in `rank 3` or `ranks 0, 1 and 4-9`, given ascending ranks.
pub fn ranks(ranks: &[Rank]) -> String {
    let mut parts = Vec::new();
    let mut listed = 0;
    for run in ranks.chunk_by(|a, b| a + 1 == *b) {
        if parts.len() >= RANKS_LISTED {
            parts.push(format!("{} more", ranks.len() - listed));
            break;
        }
        match run {
            [first, _, _, .., last] => parts.push(format!("{first}-{last}")),
            _ => parts.extend(run.iter().map(Rank::to_string)),
        }
        listed += run.len();
    }
    format!("{} {}", agree(ranks.len(), "rank", "ranks"), and(parts))
}

/// `text`, cut to `most` characters.
pub fn shortened(text: &str, most: usize) -> String {
    match text.chars().nth(most) {
        None => text.into(),
        Some(_) => text.chars().take(most - 1).chain(['…']).collect(),
    }
}

/// The first `most` lines of `text`, and a comment on the rest.
pub fn first_lines(text: &str, most: usize, comment: &str) -> String {
    let mut lines: Vec<_> = text.lines().take(most).map(String::from).collect();
    let rest = text.lines().count() - lines.len();
    lines.extend((rest > 0).then(|| format!("{comment} ... and {}", count(rest, "more line"))));
    lines.join("\n")
}

/// The integer or float that `bytes` hold.
pub(crate) fn decimal(dtype: Dtype, bytes: &[u8]) -> String {
    let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    let spare = 64 - 8 * bytes.len();
    match dtype {
        Dtype::F16 => format!("{:?}", f16::from_bits(bits as u16).to_f32()),
        Dtype::Bf16 => format!("{:?}", bf16::from_bits(bits as u16).to_f32()),
        Dtype::F32 => format!("{:?}", f32::from_bits(bits as u32)),
        Dtype::F64 => format!("{:?}", f64::from_bits(bits)),
        _ if dtype.is_signed() => ((bits << spare).cast_signed() >> spare).to_string(),
        _ => bits.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_noun_agrees_with_its_number() {
        assert_eq!(count(0, "rank"), "0 ranks");
        assert_eq!(count(1, "batch"), "1 batch");
        assert_eq!(count(4096, "batch"), "4,096 batches");
    }

    #[test]
    fn a_list_of_ranks_stays_short() {
        assert_eq!(ranks(&[3]), "rank 3");
        assert_eq!(ranks(&[0, 1, 2]), "ranks 0, 1 and 2");
        assert_eq!(ranks(&[0, 4, 5, 6, 7]), "ranks 0 and 4-7");
        let odd: Vec<_> = (1..200).step_by(2).collect();
        assert_eq!(ranks(&odd), "ranks 1, 3, 5, 7, 9, 11, 13, 15 and 92 more");
    }
}
