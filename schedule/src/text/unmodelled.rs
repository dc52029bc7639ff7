//! What programs do that the language can't say yet. It is refused by name, not as bad syntax.

use crate::Invalid;

const FEATURES: [(&str, &str); 4] = [
    ("thread", "threads are"),
    ("graph", "graph capture is"),
    ("capture", "graph capture is"),
    ("streambegincapture", "graph capture is"),
];

/// The refusal for `text` that didn't parse, if it speaks of such a feature.
pub(super) fn refusal(text: &str) -> Option<Invalid> {
    let lowercase = text.to_ascii_lowercase();
    let speaks_of = |feature: &str| {
        let mut words = lowercase.split(|c: char| !c.is_ascii_alphabetic());
        words.any(|word| word.trim_start_matches("cuda").trim_end_matches('s') == feature)
    };
    if lowercase.contains("record_stream") {
        let help = "write `wait_stream` for that stream before the `free`";
        return Some(Invalid::new("`record_stream` is not modelled yet").help(help));
    }
    if speaks_of("stream") {
        return Some(stream_outside_block());
    }
    let (_, subject) = FEATURES.iter().find(|(feature, _)| speaks_of(feature))?;
    Some(Invalid::new(format!("{subject} not modelled yet")))
}

/// The error for a stream that is given as an option, or as Python would give it.
pub(super) fn stream_outside_block() -> Invalid {
    Invalid::new("a stream is chosen only by a block").help("write `stream NAME { ... }`")
}

/// Whether `word`, in place of a rank, means that any rank may send.
pub(super) fn is_any_source(word: &str) -> bool {
    let spellings = ["*", "any", "any_source", "mpi_any_source", "none", "-1"];
    spellings.iter().any(|spelling| spelling.eq_ignore_ascii_case(word))
}
