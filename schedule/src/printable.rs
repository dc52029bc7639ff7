//! Keeping users' text from acting on a terminal.

use std::borrow::Cow;

/// Whether a terminal only shows `c`: it doesn't move the cursor, start an escape sequence or
/// reorder the text around it.
pub fn is_printable(c: char) -> bool {
    !(c.is_control()
        || matches!(c, '\u{61C}' | '\u{200E}' | '\u{200F}')
        || matches!(c, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}'))
}

/// `text` on one line, with an escape in place of each character that isn't
/// [printable](is_printable).
///
/// ```
/// assert_eq!(p2pfuzz_schedule::printable("é\x1b[2J\n"), r"é\u{1b}[2J\n");
/// ```
pub fn printable(text: &str) -> Cow<'_, str> {
    if text.chars().all(is_printable) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::new();
    for c in text.chars() {
        if is_printable(c) { shown.push(c) } else { shown.extend(c.escape_default()) }
    }
    Cow::Owned(shown)
}
