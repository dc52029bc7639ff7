//! Which characters each kind of token is made of.

use crate::is_printable;

/// A set of characters.
#[derive(Clone, Copy)]
pub(super) enum Class {
    /// What separates two tokens.
    Blank,
    /// What separates two statements.
    Separator,
    Digit,
    /// The number in a duration.
    Decimal,
    /// A keyword, or a name without quotes.
    Name,
    /// A label without quotes.
    Label,
    /// A `FILE:LINE` without quotes.
    Path,
}

/// For each ASCII byte, a bit for each class that has it.
static CLASSES_OF: [u8; 256] = {
    use Class::{Blank, Decimal, Digit, Label, Name, Path, Separator};
    let mut table = [0; 256];
    let mut byte = 0;
    while byte < 128 {
        table[byte as usize] = match byte {
            // Ctrl-Z ends the files of some Windows tools.
            b' ' | b'\t' | b'\r' | 0x0B | 0x0C | 0x1A => Blank.bit() | Separator.bit(),
            b'\n' | b';' => Separator.bit(),
            ..b' ' | 0x7F | b'#' | b'{' | b'}' | b'"' => 0,
            b'0'..=b'9' => Digit.bit() | Decimal.bit() | Name.bit() | Label.bit() | Path.bit(),
            b'.' => Decimal.bit() | Name.bit() | Label.bit() | Path.bit(),
            b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'-' => Name.bit() | Label.bit() | Path.bit(),
            b'@' => Path.bit(),
            _ => Label.bit() | Path.bit(),
        };
        byte += 1;
    }
    table
};

impl Class {
    const fn bit(self) -> u8 {
        1 << self as u8
    }

    pub fn has(self, c: char) -> bool {
        if c.is_ascii() {
            return CLASSES_OF[c as usize] & self.bit() != 0;
        }
        // Includes what pasting from a web page or joining files leaves behind.
        let is_blank = c.is_whitespace() || matches!(c, '\u{FEFF}' | '\u{200B}');
        match self {
            Self::Blank | Self::Separator => is_blank,
            Self::Digit | Self::Decimal => false,
            Self::Name => c.is_alphanumeric(),
            Self::Label | Self::Path => !is_blank && is_printable(c),
        }
    }

    /// Where the run of this class that starts at `start` ends.
    #[inline(always)]
    pub fn run_end(self, text: &str, start: usize) -> usize {
        let mut end = start;
        while let Some(&byte) = text.as_bytes().get(end) {
            if CLASSES_OF[byte as usize] & self.bit() == 0 {
                return if byte.is_ascii() { end } else { self.unicode_run_end(text, end) };
            }
            end += 1;
        }
        end
    }

    #[cold]
    fn unicode_run_end(self, text: &str, start: usize) -> usize {
        text[start..].find(|c| !self.has(c)).map_or(text.len(), |len| start + len)
    }
}
