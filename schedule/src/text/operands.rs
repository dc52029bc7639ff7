//! Parses what follows a statement's keyword.

use std::borrow::Cow;

use super::class::Class;
use super::parse::Parser;
use super::unmodelled;
use crate::{
    Action, Buffer, Direction, GroupId, Invalid, Name, OriginId, Part, PerDimension, Rank, Ref,
    Span, Transfer, View, limits,
};

impl<'a> Parser<'a> {
    #[inline(always)]
    pub(super) fn name(&mut self, what: &str) -> Result<Name, Invalid> {
        let text = self.scanner.text(what, Class::Name)?;
        Ok(self.schedule.names.intern(&text))
    }

    pub(super) fn buffer(&mut self) -> Result<Buffer, Invalid> {
        let name = self.name("a buffer's name")?;
        let dtype = self.word("a dtype, as in `f32[64]`")?;
        self.scanner.expect("[")?;
        let len = self.scanner.number("a number of elements")?;
        self.scanner.expect("]")?;
        let empty = self.scanner.eat_keyword("empty");
        let specials = self.scanner.eat_keyword("specials");
        Ok(Buffer { name, dtype, len, specials, empty: empty || self.scanner.eat_keyword("empty") })
    }

    /// What follows `sync`: nothing, `stream NAME` or `event NAME`.
    pub(super) fn sync(&mut self) -> Result<Action, Invalid> {
        Ok(if self.scanner.eat_keyword("stream") {
            Action::SyncStream(self.name("a stream's name")?)
        } else if self.scanner.eat_keyword("event") {
            Action::SyncEvent(self.name("an event's name")?)
        } else {
            Action::Sync
        })
    }

    pub(super) fn label(&mut self) -> Result<Name, Invalid> {
        let text = self.scanner.text("a label", Class::Label)?;
        Ok(self.schedule.names.intern(&text))
    }

    #[inline(always)]
    pub(super) fn reference(&mut self) -> Result<Ref, Invalid> {
        let buffer = self.name("a buffer's name")?;
        let part = if self.scanner.eat("[") { self.part()? } else { Part::Whole };
        Ok(Ref { buffer, part })
    }

    fn part(&mut self) -> Result<Part, Invalid> {
        let part = if self.scanner.peek().is_some_and(|b| b.is_ascii_alphabetic()) {
            Part::View(Box::new(self.view()?))
        } else {
            let start = self.scanner.number("a range's start")?;
            self.scanner.expect("..")?;
            Part::Range(start..self.scanner.number("a range's end")?)
        };
        self.scanner.expect("]")?;
        Ok(part)
    }

    fn view(&mut self) -> Result<View, Invalid> {
        let (mut offset, mut shape, mut strides) = (None, None, None);
        while self.scanner.peek() != Some(b']') {
            if offset.is_none() && self.scanner.eat_keyword("offset") {
                self.scanner.expect("=")?;
                offset = Some(self.scanner.number("an offset")?);
            } else if shape.is_none() && self.scanner.eat_keyword("shape") {
                shape = Some(self.numbers("a dimension's size")?);
            } else if strides.is_none() && self.scanner.eat_keyword("strides") {
                strides = Some(self.numbers("a stride")?);
            } else {
                return Err(self.scanner.expected("`offset=`, `shape=` and `strides=`, once each"));
            }
        }
        let shape = shape.ok_or_else(|| self.scanner.expected("`shape=`"))?;
        let strides = strides.ok_or_else(|| self.scanner.expected("`strides=`"))?;
        Ok(View { offset: offset.unwrap_or(0), shape, strides })
    }

    fn numbers(&mut self, what: &str) -> Result<PerDimension, Invalid> {
        self.scanner.expect("=")?;
        let mut numbers = PerDimension::from_elem(self.scanner.number(what)?, 1);
        while self.scanner.eat(",") {
            numbers.push(self.scanner.number(what)?);
            View::check_dimension_count(numbers.len())?;
        }
        Ok(numbers)
    }

    #[inline(always)]
    pub(super) fn transfer(&mut self, direction: Direction) -> Result<Transfer, Invalid> {
        let data = self.reference()?;
        let peer = match direction {
            Direction::Send if self.scanner.eat_keyword("to") => self.scanner.number("a rank")?,
            Direction::Recv if self.scanner.eat_keyword("from") => self.sender()?,
            Direction::Send => return Err(self.scanner.expected("`to RANK`")),
            Direction::Recv => return Err(self.scanner.expected("`from RANK`")),
        };
        let mut transfer = Transfer::new(direction, data, peer);
        if !self.scanner.at_statement_end() {
            self.options(&mut transfer)?;
        }
        Ok(transfer)
    }

    #[inline(always)]
    fn sender(&mut self) -> Result<Rank, Invalid> {
        let start = self.scanner.position();
        self.scanner.number("a rank").map_err(|invalid| {
            let token = self.scanner.peek_token();
            if self.scanner.position() != start || !unmodelled::is_any_source(token) {
                return invalid;
            }
            Invalid::new("receives from any source are not modelled yet")
                .help("name the rank that sends")
                .at(Span::of(start..start + token.len()))
        })
    }

    fn options(&mut self, transfer: &mut Transfer) -> Result<(), Invalid> {
        let (mut tag, mut group) = (None, None);
        while !self.scanner.at_statement_end() {
            let start = self.scanner.position();
            let repeated = if self.scanner.eat_keyword("as") {
                transfer.label.replace(self.label()?).is_some()
            } else if self.scanner.eat_keyword("in") {
                group.replace(self.group()?).is_some()
            } else if self.scanner.eat_keyword("tag") {
                tag.replace(self.scanner.number("a tag")?).is_some()
            } else {
                return Err(self.unknown_option("`tag N`, `in GROUP`, `as LABEL` or a new line"));
            };
            if repeated {
                return Err(self.repeated_option(start));
            }
        }
        (transfer.tag, transfer.group) = (tag.unwrap_or(0), group.unwrap_or(GroupId::WORLD));
        Ok(())
    }

    #[cold]
    pub(super) fn unknown_option(&mut self, expected: &str) -> Invalid {
        let start = self.scanner.position();
        if self.scanner.eat_keyword("on") {
            return unmodelled::stream_outside_block().at(self.scanner.span_from(start));
        }
        self.scanner.expected(expected)
    }

    #[cold]
    pub(super) fn repeated_option(&self, start: usize) -> Invalid {
        Invalid::new("this option is given twice").at(self.scanner.span_from(start))
    }

    pub(super) fn optional_group(&mut self) -> Result<GroupId, Invalid> {
        if self.scanner.eat_keyword("in") { self.group() } else { Ok(GroupId::WORLD) }
    }

    pub(super) fn group(&mut self) -> Result<GroupId, Invalid> {
        let start = self.scanner.position();
        let name = self.scanner.text("a group's name", Class::Name)?;
        self.groups.get(&name).copied().ok_or_else(|| {
            Invalid::new(format!("unknown group `{name}`"))
                .help(format!("declare it below `ranks`, as in `group {name} = 0 1`"))
                .at(self.scanner.span_from(start))
        })
    }

    pub(super) fn duration(&mut self) -> Result<u32, Invalid> {
        let start = self.scanner.position();
        let no_duration = self.scanner.expected("a duration, as in `20ms`");
        let amount: f64 = self.scanner.take(Class::Decimal).parse().map_err(|_| no_duration)?;
        let unit = match self.scanner.peek_token().to_ascii_lowercase().as_str() {
            "us" | "µs" | "μs" => 1.0,
            "ms" => 1e3,
            "s" => 1e6,
            _ => return Err(self.scanner.expected("the unit `us`, `ms` or `s`")),
        };
        self.scanner.take(Class::Name);
        let micros = (amount * unit).round();
        if micros > f64::from(limits::SLEEP_MICROS) {
            let span = self.scanner.span_from(start);
            return Err(Invalid::new("a sleep may last an hour at most").at(span));
        }
        Ok(micros as u32)
    }

    #[inline(always)]
    pub(super) fn origin(&mut self) -> Result<Option<OriginId>, Invalid> {
        let start = self.scanner.position();
        if self.scanner.eat("@") { self.stack(start).map(Some) } else { Ok(None) }
    }

    /// `FILE:LINE`, and then `< FILE:LINE` for each caller.
    fn stack(&mut self, start: usize) -> Result<OriginId, Invalid> {
        let (file, line) = self.file_and_line(start)?;
        let mut callers = Vec::new();
        while self.scanner.eat("<") {
            callers.push(self.file_and_line(start)?);
            if callers.len() > limits::CALLERS {
                let message = format!("an origin may have {} callers at most", limits::CALLERS);
                return Err(Invalid::new(message).at(self.scanner.span_from(start)));
            }
        }
        let origins = &mut self.schedule.origins;
        let caller = (callers.iter().rev())
            .fold(None, |caller, (file, line)| Some(origins.intern(file, *line, caller)));
        Ok(origins.intern(&file, line, caller))
    }

    fn file_and_line(&mut self, start: usize) -> Result<(Cow<'a, str>, u32), Invalid> {
        Ok(if self.scanner.peek() == Some(b'"') {
            let file = self.scanner.text("a file's path", Class::Path)?;
            self.scanner.expect(":")?;
            (file, self.scanner.number("a line number")?)
        } else {
            let (file, line) = (self.scanner.take(Class::Path).rsplit_once(':'))
                .filter(|(file, line)| !file.is_empty() && !line.starts_with('+'))
                .and_then(|(file, line)| Some((file, line.parse().ok()?)))
                .ok_or_else(|| malformed_origin(self.scanner.span_from(start)))?;
            self.scanner.check_length(file, start)?;
            (file.into(), line)
        })
    }
}

fn malformed_origin(span: Span) -> Invalid {
    Invalid::new("expected `@ FILE:LINE`")
        .help(r#"quote a path that holds spaces, as in `@ "my model.py":88`"#)
        .at(span)
}
