//! Numbers and lists in English.

/// As in `4,096`.
pub(crate) fn thousands(number: impl ToString) -> String {
    let mut digits = number.to_string();
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

/// As in `1 rank` or `2 ranks`.
pub(crate) fn count(number: impl ToString, noun: &str) -> String {
    let number = thousands(number);
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// `text`, cut to `most` characters.
pub(crate) fn shortened(text: &str, most: usize) -> String {
    match text.chars().nth(most) {
        None => text.into(),
        Some(_) => text.chars().take(most - 1).chain(['…']).collect(),
    }
}

/// The first `most` lines of `text`, and a comment on the rest.
pub(crate) fn first_lines(text: &str, most: usize, comment: &str) -> String {
    let mut lines: Vec<_> = text.lines().take(most).map(String::from).collect();
    let rest = text.lines().count() - lines.len();
    lines.extend((rest > 0).then(|| format!("{comment} ... and {}", count(rest, "more line"))));
    lines.join("\n")
}
