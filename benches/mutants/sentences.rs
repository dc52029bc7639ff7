//! What the sentences of a finding's `needs` claim, as conditions.
//!
//! This is written apart from the search's own table, so that a wrong sentence is caught. One that
//! isn't here counts as a false need.

use p2pfuzz::sim::fault::{Condition, Conditions};

/// In a sentence, `#` stands for a number, and `~` for a comparison with one.
const SENTENCES: &[(&str, &str)] = &[
    ("batched", "batched"),
    ("unbatched", "single"),
    ("a send to self", "self"),
    ("a subgroup", "subgroup"),
    ("an address that is not a multiple of 16", "misaligned"),
    ("another op after it in its batch", "not-last"),
    ("a buffer that was freed and allocated again", "reused"),
    ("a second wait", "second-wait"),
    ("a dropped handle", "dropped"),
    ("a receive listed before a send", "recv-first"),
    ("the send buffer overwritten right after its wait", "overwritten"),
    ("a transposed view", "strided"),
    ("a tag", "tagged"),
    ("NaNs, infinities or subnormals", "specials"),
    ("a buffer that an earlier op used", "shared"),
    ("a peer whose rank in the group is not its global rank", "renumbered"),
    ("no synchronization before the post", "unsynced"),
    ("earlier work still queued on the device", "busy"),
    ("an empty message", "bytes=0"),
    ("~ byte", "bytes~"),
    ("~ bytes", "bytes~"),
    ("~ op in its batch", "batch-ops~"),
    ("~ ops in its batch", "batch-ops~"),
    ("~ messages on its channel", "nth~"),
    ("~ message on its channel", "nth~"),
    ("~ message of its channel in one batch", "chunks~"),
    ("~ messages of its channel in one batch", "chunks~"),
    ("a second message like it, in flight on its channel", "in-flight>=2"),
    ("among the first # on its channel", "nth<=#"),
    ("# ops in flight on one rank", "in-flight>=#"),
    ("~ op in flight on one rank", "in-flight~"),
    ("~ ops in flight on one rank", "in-flight~"),
    ("rank # as the sender", "src=#"),
    ("rank # as the receiver", "dst=#"),
    ("a sender other than rank #", "src!=#"),
    ("a receiver other than rank #", "dst!=#"),
];

const COMPARISONS: [(&str, &str); 6] = [
    ("exactly ", "="),
    ("other than ", "!="),
    ("fewer than ", "<"),
    ("at most ", "<="),
    ("more than ", ">"),
    ("at least ", ">="),
];

/// What follows a flag's sentence to name one end.
const ENDS: [(&str, &str); 2] = [(" at the sender", "send."), (" at the receiver", "recv.")];

pub fn read(sentence: &str) -> Option<Vec<Condition>> {
    let text = translate(sentence)?;
    text.parse::<Conditions>().ok().map(|conditions| conditions.0)
}

fn translate(sentence: &str) -> Option<String> {
    if let Some(dtype) = sentence.strip_prefix("dtype ") {
        return Some(format!("dtype={dtype}"));
    }
    if let Some(flag) = sentence.strip_suffix(" at both ends").and_then(translate) {
        return Some(format!("send.{flag}, recv.{flag}"));
    }
    for (words, end) in ENDS {
        if let Some(flag) = sentence.strip_suffix(words) {
            return Some(format!("{end}{}", translate(flag.trim_end_matches(','))?));
        }
    }
    SENTENCES.iter().find_map(|&(pattern, meaning)| fill(pattern, meaning, sentence))
}

/// `meaning`, with what `sentence` has in the gap of `pattern`.
fn fill(pattern: &str, meaning: &str, sentence: &str) -> Option<String> {
    let Some((before, after)) = pattern.split_once(['#', '~']) else {
        return (pattern == sentence).then(|| meaning.to_owned());
    };
    let gap = sentence.strip_prefix(before)?.strip_suffix(after)?;
    if pattern.contains('~') {
        let (symbol, bound) = COMPARISONS
            .iter()
            .find_map(|(words, symbol)| Some((symbol, gap.strip_prefix(words)?)))?;
        return Some(meaning.replace('~', &format!("{symbol}{}", number(bound)?)));
    }
    // "other than rank 0, 1 or 3" rules out each of them.
    let list = gap.replace(" or ", ", ");
    let conditions =
        list.split(", ").map(|it| Some(meaning.replace('#', &number(it)?.to_string())));
    Some(conditions.collect::<Option<Vec<_>>>()?.join(","))
}

fn number(text: &str) -> Option<u64> {
    text.replace(',', "").parse().ok()
}
