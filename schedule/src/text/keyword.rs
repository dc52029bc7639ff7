//! The words that start a statement.

use super::unmodelled;
use crate::{CollectiveKind, Direction, Invalid, did_you_mean};

#[derive(Clone, Copy)]
pub(super) enum Keyword {
    Transfer(Direction),
    /// `isend` or `irecv`.
    AsyncTransfer(Direction),
    Batch,
    Wait,
    Read,
    Buf,
    Write,
    Free,
    Drop,
    BareCollective,
    Collective(CollectiveKind),
    Barrier,
    Sync,
    Sleep,
    Stream,
    Record,
    WaitEvent,
    WaitStream,
    Rank,
    Group,
    Ranks,
}

/// The commonest first.
const KEYWORDS: [(&str, Keyword); 22] = [
    ("send", Keyword::Transfer(Direction::Send)),
    ("recv", Keyword::Transfer(Direction::Recv)),
    ("batch", Keyword::Batch),
    ("wait", Keyword::Wait),
    ("read", Keyword::Read),
    ("buf", Keyword::Buf),
    ("write", Keyword::Write),
    ("free", Keyword::Free),
    ("drop", Keyword::Drop),
    ("isend", Keyword::AsyncTransfer(Direction::Send)),
    ("irecv", Keyword::AsyncTransfer(Direction::Recv)),
    ("collective", Keyword::BareCollective),
    ("barrier", Keyword::Barrier),
    ("sync", Keyword::Sync),
    ("sleep", Keyword::Sleep),
    ("stream", Keyword::Stream),
    ("record", Keyword::Record),
    ("wait_event", Keyword::WaitEvent),
    ("wait_stream", Keyword::WaitStream),
    ("rank", Keyword::Rank),
    ("group", Keyword::Group),
    ("ranks", Keyword::Ranks),
];

impl Keyword {
    #[inline(always)]
    pub fn of(word: &str) -> Option<Self> {
        let known = KEYWORDS.iter().find(|(keyword, _)| spells(word.as_bytes(), keyword));
        known.map(|&(_, keyword)| keyword).or_else(|| Self::collective(word))
    }

    fn collective(word: &str) -> Option<Self> {
        let kind = CollectiveKind::ALL.iter().find(|kind| kind.name().eq_ignore_ascii_case(word));
        kind.copied().map(Self::Collective)
    }
}

/// Whether `word` is `keyword` in any case. Twice as fast as `eq_ignore_ascii_case`, by counting
/// on keywords being lowercase letters and `_`.
#[inline(always)]
pub(super) fn spells(word: &[u8], keyword: &str) -> bool {
    const LOWERCASE_BIT: u8 = b'a' ^ b'A';
    word.len() == keyword.len()
        && word
            .iter()
            .zip(keyword.bytes())
            .all(|(byte, letter)| byte | LOWERCASE_BIT == letter | LOWERCASE_BIT)
}

/// The error for a statement that starts with `word`, which is no keyword, and goes on with `rest`.
#[cold]
pub(super) fn unknown_statement(word: &str, rest: &str) -> Invalid {
    let unknown = Invalid::new(format!("unknown statement `{word}`"));
    let collectives = CollectiveKind::ALL.iter().map(|kind| kind.name());
    // torch's functions have longer names, such as `all_gather_into_tensor`.
    let begun = collectives.clone().find(|name| word.starts_with(name));
    let keywords = KEYWORDS.into_iter().map(|(name, _)| name).chain(collectives);
    let misspelt = did_you_mean(word, keywords).or(begun);
    match (unmodelled::refusal(word), misspelt) {
        (Some(refusal), _) => refusal,
        (None, Some(near)) => unknown.help(format!("did you mean `{near}`?")),
        (None, None) => unmodelled::refusal(rest).unwrap_or(unknown),
    }
}
