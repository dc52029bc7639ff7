//! Suggestions for misspelt words.

/// The known word nearest to `word`, if one is near enough to be what was meant.
///
/// ```
/// use p2pfuzz_schedule::did_you_mean;
/// assert_eq!(did_you_mean("ncl", ["gloo", "nccl"]), Some("nccl"));
/// assert_eq!(did_you_mean("ucx", ["gloo", "nccl"]), None);
/// ```
pub fn did_you_mean<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const LONGEST_WORTH_COMPARING: usize = 64;
    if word.len() > LONGEST_WORTH_COMPARING {
        return None;
    }
    let word = word.to_lowercase();
    known
        .into_iter()
        .map(|candidate| (strsim::osa_distance(&word, candidate), candidate))
        .filter(|&(edits, candidate)| edits <= word.len().max(candidate.len()).max(3) / 3)
        .min_by_key(|&(edits, _)| edits)
        .map(|(_, candidate)| candidate)
}
