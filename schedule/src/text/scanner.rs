//! The tokens of the text form. Keywords aren't reserved, so the parser asks for what it expects.

use std::borrow::Cow;

use crate::{Invalid, Span, limits};

/// Whether `c` may be part of a name without quotes.
pub(super) fn is_name_char(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '.' | '-')
}

/// Whether `c` may be part of a file's path without quotes.
pub(super) fn is_path_char(c: char) -> bool {
    !(is_blank(c) || c.is_control() || matches!(c, ';' | '#' | '{' | '}' | '"'))
}

/// Whether `c` may be part of a label without quotes.
pub(super) fn is_label_char(c: char) -> bool {
    c != '@' && is_path_char(c)
}

/// Includes what pasting from a web page or joining files leaves behind.
fn is_blank(c: char) -> bool {
    c != '\n' && (c.is_whitespace() || matches!(c, '\u{FEFF}' | '\u{200B}' | '\u{1A}'))
}

pub(super) struct Scanner<'a> {
    text: &'a str,
    /// Always at the start of a token, a comment or a newline, or at the end.
    at: usize,
    /// The end of the last token taken.
    token_end: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut scanner = Self { text, at: 0, token_end: 0 };
        scanner.advance(0);
        scanner
    }

    pub fn position(&self) -> usize {
        self.at
    }

    /// From `start` to the end of the last token.
    pub fn span_from(&self, start: usize) -> Span {
        Span::of(start..self.token_end.max(start))
    }

    pub fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    /// Whether nothing parts the next token from the last.
    pub fn is_adjacent(&self) -> bool {
        self.at == self.token_end
    }

    #[inline]
    fn len_while(&self, accept: impl Fn(char) -> bool) -> usize {
        let rest = &self.text.as_bytes()[self.at..];
        let ascii = rest.iter().take_while(|&&b| b.is_ascii() && accept(b.into())).count();
        if rest.get(ascii).is_none_or(u8::is_ascii) {
            return ascii;
        }
        let rest = &self.text[self.at..];
        rest.find(|c| !accept(c)).unwrap_or(rest.len())
    }

    #[inline]
    fn advance(&mut self, len: usize) -> &'a str {
        let token = &self.text[self.at..self.at + len];
        self.at += len;
        self.token_end = self.at;
        self.at += self.len_while(is_blank);
        token
    }

    #[inline]
    pub fn take_while(&mut self, accept: impl Fn(char) -> bool) -> &'a str {
        match self.len_while(accept) {
            0 => "",
            len => self.advance(len),
        }
    }

    #[inline]
    pub fn eat(&mut self, symbol: &str) -> bool {
        let found = self.text.as_bytes()[self.at..].starts_with(symbol.as_bytes());
        if found {
            self.advance(symbol.len());
        }
        found
    }

    pub fn expect(&mut self, symbol: &str) -> Result<(), Invalid> {
        if self.eat(symbol) { Ok(()) } else { Err(self.expected(&format!("`{symbol}`"))) }
    }

    pub fn peek_word(&self) -> &'a str {
        &self.text[self.at..self.at + self.len_while(is_name_char)]
    }

    pub fn eat_keyword(&mut self, keyword: &str) -> bool {
        let found = self.peek_word().eq_ignore_ascii_case(keyword);
        if found {
            self.advance(keyword.len());
        }
        found
    }

    pub fn at_statement_end(&self) -> bool {
        matches!(self.peek(), None | Some(b'\n' | b';' | b'#' | b'}' | b'@'))
    }

    /// Skips to the next statement, `}` or the end.
    pub fn skip_separators(&mut self) {
        let token_end = self.token_end;
        loop {
            match self.peek() {
                Some(b'\n' | b';') => self.advance(1),
                Some(b'#') => self.take_while(|c| c != '\n'),
                _ => break,
            };
        }
        self.token_end = token_end;
    }

    pub fn number<T: TryFrom<u64>>(&mut self, what: &str) -> Result<T, Invalid> {
        let start = self.at;
        if self.peek() == Some(b'-') {
            self.advance(1);
            self.take_while(|c| c.is_ascii_digit());
            return Err(
                Invalid::new(format!("{what} may not be negative")).at(self.span_from(start))
            );
        }
        let digits = self.take_while(|c| c.is_ascii_digit());
        if digits.is_empty() {
            return Err(self.expected(what));
        }
        if self.is_adjacent() && self.peek().is_some_and(|b| b.is_ascii_alphabetic() || b == b'_') {
            self.at = start;
            return Err(self.expected(what));
        }
        let value = digits.parse::<u64>().ok().and_then(|value| T::try_from(value).ok());
        value.ok_or_else(|| {
            Invalid::new(format!("this is too large for {what}")).at(self.span_from(start))
        })
    }

    /// A JSON string, or as many characters as `bare` accepts.
    #[inline]
    pub fn text(
        &mut self,
        what: &str,
        bare: impl Fn(char) -> bool,
    ) -> Result<Cow<'a, str>, Invalid> {
        let start = self.at;
        let text = match self.peek() {
            Some(b'"') => Cow::Owned(self.quoted()?),
            _ => match self.take_while(bare) {
                "" => return Err(self.expected(what)),
                text => Cow::Borrowed(text),
            },
        };
        if text.len() > limits::NAME_BYTES {
            let message = format!("{what} may be {} bytes long at most", limits::NAME_BYTES);
            return Err(Invalid::new(message).at(self.span_from(start)));
        }
        Ok(text)
    }

    fn quoted(&mut self) -> Result<String, Invalid> {
        let mut strings = serde_json::Deserializer::from_str(&self.text[self.at..]).into_iter();
        let Some(Ok(string)) = strings.next() else {
            return Err(Invalid::new("this quoted text is not a JSON string")
                .help(
                    r#"close it on the same line, and write \" for a quote and \\ for a backslash"#,
                )
                .at(Span::of(self.at..self.at + 1)));
        };
        self.advance(strings.byte_offset());
        Ok(string)
    }

    /// The error for finding the next token where `what` should be.
    #[cold]
    pub fn expected(&self, what: &str) -> Invalid {
        const LONGEST_SHOWN: usize = 40;
        let (word, next) = (self.peek_word(), self.text[self.at..].chars().next());
        let (found, len) = match next {
            None => ("the end of the file".to_owned(), 0),
            Some('\n' | '#') => ("the end of the line".to_owned(), 0),
            Some(_) if !word.is_empty() => (format!("`{word:.LONGEST_SHOWN$}`"), word.len()),
            Some(c) if c.is_ascii_graphic() => (format!("`{c}`"), 1),
            Some(c) => (format!("the character U+{:04X}", u32::from(c)), c.len_utf8()),
        };
        let start = if len == 0 { self.token_end } else { self.at };
        Invalid::new(format!("expected {what}, found {found}")).at(Span::of(start..start + len))
    }
}
