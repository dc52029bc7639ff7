//! Keeps text from schedules, paths and backends as text, whatever it is written into.

use std::fmt::Write;
use std::path::Path;

/// Whether `c` could end a line, drive a terminal, reorder what is shown, or break XML.
fn is_active(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}' | '\u{FFFE}' | '\u{FFFF}')
}

/// `text` on one line, with its control characters spelled as JSON spells them.
pub fn line(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' => shown.push_str("\\n"),
            '\t' => shown.push_str("\\t"),
            _ if is_active(c) => _ = write!(shown, "\\u{:04x}", u32::from(c)),
            _ => shown.push(c),
        }
    }
    shown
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
    if !word.contains(is_active) {
        return format!("'{}'", word.replace('\'', r"'\''"));
    }
    let bytes = word.bytes().map(|byte| match byte {
        b' '..=b'~' if !b"\\'!".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    });
    format!("$'{}'", bytes.collect::<String>())
}
