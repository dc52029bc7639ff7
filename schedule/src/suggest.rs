//! Suggestions for misspelt words.

use crate::Invalid;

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

/// The one of `choices` that `text` names, in any letter case. `what` says what they are.
pub(crate) fn choose<T: Copy>(
    what: &str,
    text: &str,
    choices: &[T],
    name: fn(T) -> &'static str,
) -> Result<T, Invalid> {
    let chosen = choices.iter().find(|&&choice| name(choice).eq_ignore_ascii_case(text));
    chosen.copied().ok_or_else(|| {
        let names: Vec<_> = choices.iter().copied().map(name).collect();
        let help = match did_you_mean(text, names.iter().copied()) {
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("the {what}s are {}", names.join(", ")),
        };
        Invalid::new(format!("unknown {what} `{text}`")).help(help)
    })
}
