//! Keeps text from schedules, paths and backends as text, whatever it is written into.

use std::path::Path;

use p2pfuzz_schedule::printable;

/// `text` on one line, with an escape for each character that a terminal or XML can't just show.
pub fn line(text: &str) -> String {
    printable(text).replace('\u{FFFE}', r"\u{fffe}").replace('\u{FFFF}', r"\u{ffff}")
}

/// A path on one line.
pub fn path(path: &Path) -> String {
    line(&path.to_string_lossy())
}

/// A command that a shell splits back into exactly these words.
pub fn command<Word: AsRef<str>>(words: impl IntoIterator<Item = Word>) -> String {
    let words: Vec<_> = words.into_iter().map(|word| shell_word(word.as_ref())).collect();
    words.join(" ")
}

/// One word of a shell command, on one line.
pub fn shell_word(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-+./:,@%".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.into();
    }
    if line(word) == word {
        return format!("'{}'", word.replace('\'', r"'\''"));
    }
    let bytes = word.bytes().map(|byte| match byte {
        b' '..=b'~' if !b"\\'!".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    });
    format!("$'{}'", bytes.collect::<String>())
}

/// `text` with its newlines kept, and its other control characters spelled out.
pub(crate) fn lines(text: &str) -> String {
    text.lines().map(line).collect::<Vec<_>>().join("\n")
}

/// For the content of an HTML or XML element. `text` must have no control characters.
pub(crate) fn markup(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// A path as a word that no command takes for an option.
pub(crate) fn path_word(path: &str) -> String {
    shell_word(&format!("{}{path}", if path.starts_with('-') { "./" } else { "" }))
}
