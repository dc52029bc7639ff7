//! The tokens of the text form. Keywords aren't reserved, so the parser asks for what it expects.
//!
//! Parsing is most of the time that `check` takes, so the usual paths here are always inlined and
//! everything that builds an error is cold.

use std::borrow::Cow;

use super::class::Class;
use super::keyword::spells;
use super::unmodelled;
use crate::{Invalid, Span, limits};

pub(super) struct Scanner<'a> {
    text: &'a str,
    /// Always at the start of a token, a comment or a newline, or at the end.
    at: usize,
    /// The end of the last token taken.
    token_end: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: Class::Blank.run_end(text, 0), token_end: 0 }
    }

    pub fn whole_text(&self) -> &'a str {
        self.text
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

    #[inline(always)]
    pub fn take_until(&mut self, end: usize) {
        self.token_end = end;
        self.at = Class::Blank.run_end(self.text, end);
    }

    /// The next token if it is of `class`, or else nothing.
    #[inline(always)]
    pub fn take(&mut self, class: Class) -> &'a str {
        let (start, end) = (self.at, class.run_end(self.text, self.at));
        if start == end {
            return "";
        }
        self.take_until(end);
        self.text.get(start..end).unwrap_or_default()
    }

    #[inline(always)]
    pub fn eat(&mut self, symbol: &str) -> bool {
        let found = (symbol.bytes().zip(self.at..))
            .all(|(byte, at)| self.text.as_bytes().get(at) == Some(&byte));
        if found {
            self.take_until(self.at + symbol.len());
        }
        found
    }

    #[inline(always)]
    pub fn expect(&mut self, symbol: &str) -> Result<(), Invalid> {
        if self.eat(symbol) { Ok(()) } else { Err(self.expected(&format!("`{symbol}`"))) }
    }

    #[inline(always)]
    pub fn eat_keyword(&mut self, keyword: &str) -> bool {
        let end = self.at + keyword.len();
        let found = (self.text.as_bytes().get(self.at..end))
            .is_some_and(|word| spells(word, keyword))
            && Class::Name.run_end(self.text, end) == end;
        if found {
            self.take_until(end);
        }
        found
    }

    /// Whether the statement's operands are over. Its `@ FILE:LINE` may still follow.
    pub fn at_statement_end(&self) -> bool {
        matches!(self.peek(), None | Some(b'\n' | b';' | b'#' | b'}' | b'@'))
    }

    /// Skips to the next statement, `}` or the end.
    #[inline(always)]
    pub fn skip_separators(&mut self) {
        loop {
            self.at = Class::Separator.run_end(self.text, self.at);
            if self.peek() != Some(b'#') {
                return;
            }
            self.at = self.text[self.at..].find('\n').map_or(self.text.len(), |len| self.at + len);
        }
    }

    #[inline(always)]
    pub fn number<T: TryFrom<u64>>(&mut self, what: &str) -> Result<T, Invalid> {
        const DIGITS_THAT_ALWAYS_FIT: usize = 19;
        let (bytes, start) = (self.text.as_bytes(), self.at);
        let (mut end, mut value) = (start, 0_u64);
        while let Some(digit @ b'0'..=b'9') = bytes.get(end) {
            value = value.wrapping_mul(10).wrapping_add((digit - b'0').into());
            end += 1;
        }
        let runs_into_word = bytes.get(end).is_some_and(|&b| b.is_ascii_alphabetic() || b == b'_');
        if end == start || runs_into_word {
            return Err(self.not_a_number(what));
        }
        self.take_until(end);
        let fits =
            end - start <= DIGITS_THAT_ALWAYS_FIT || self.text[start..end].parse::<u64>().is_ok();
        T::try_from(value).ok().filter(|_| fits).ok_or_else(|| {
            Invalid::new(format!("this is too large for {what}")).at(Span::of(start..end))
        })
    }

    #[cold]
    fn not_a_number(&self, what: &str) -> Invalid {
        match self.text.as_bytes()[self.at..] {
            [b'-', b'0'..=b'9', ..] => Invalid::new(format!("{what} may not be negative"))
                .at(Span::of(self.at..Class::Digit.run_end(self.text, self.at + 1))),
            _ => self.expected(what),
        }
    }

    /// A token of the class `bare`, or a JSON string.
    #[inline(always)]
    pub fn text(&mut self, what: &str, bare: Class) -> Result<Cow<'a, str>, Invalid> {
        let start = self.at;
        let text = match self.take(bare) {
            "" => Cow::Owned(self.quoted(what)?),
            token => Cow::Borrowed(token),
        };
        self.check_length(&text, start)?;
        Ok(text)
    }

    #[inline(always)]
    pub fn check_length(&self, text: &str, start: usize) -> Result<(), Invalid> {
        if text.len() <= limits::NAME_BYTES {
            return Ok(());
        }
        let message = format!("a word or path may be {} bytes long at most", limits::NAME_BYTES);
        Err(Invalid::new(message).at(self.span_from(start)))
    }

    #[cold]
    fn quoted(&mut self, what: &str) -> Result<String, Invalid> {
        if self.peek() != Some(b'"') {
            return Err(self.expected(what));
        }
        let mut strings = serde_json::Deserializer::from_str(&self.text[self.at..]).into_iter();
        let Some(Ok(string)) = strings.next() else {
            let help =
                r#"close it on the same line, and write \" for a quote and \\ for a backslash"#;
            return Err(Invalid::new("this quoted text is not a JSON string")
                .help(help)
                .at(Span::of(self.at..self.at + 1)));
        };
        self.take_until(self.at + strings.byte_offset());
        Ok(string)
    }

    /// The next word, or else the next character, without taking it.
    pub fn peek_token(&self) -> &'a str {
        let word_end = Class::Name.run_end(self.text, self.at);
        &self.text[self.at..word_end.max(self.text.ceil_char_boundary(self.at + 1))]
    }

    /// What is left of the statement, or as much of it as is worth looking at.
    pub fn rest_of_statement(&self) -> &'a str {
        const MOST_BYTES: usize = 200;
        let rest = &self.text[self.at..self.text.floor_char_boundary(self.at + MOST_BYTES)];
        rest.split(['\n', ';', '#', '{', '}', '@', '"']).next().unwrap_or_default()
    }

    /// The error for finding the next token where `what` should be.
    #[cold]
    pub fn expected(&self, what: &str) -> Invalid {
        const LONGEST_SHOWN: usize = 40;
        let token = self.peek_token();
        let here = Span::of(self.at..self.at + token.len());
        let after_last = Span::of(self.token_end..self.token_end);
        let (found, span) = match token.chars().next() {
            None => ("the end of the file".to_owned(), after_last),
            Some('\n' | '#') => ("the end of the line".to_owned(), after_last),
            Some(c) if c.is_ascii_graphic() || Class::Name.has(c) => {
                (format!("`{token:.LONGEST_SHOWN$}`"), here)
            }
            Some(c) => (format!("the character U+{:04X}", u32::from(c)), here),
        };
        let introduces_feature = ["on", "with"].iter().any(|word| word.eq_ignore_ascii_case(token));
        unmodelled::refusal(if introduces_feature { self.rest_of_statement() } else { token })
            .unwrap_or_else(|| Invalid::new(format!("expected {what}, found {found}")))
            .at(span)
    }
}
