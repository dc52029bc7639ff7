//! Parses what follows a statement's keyword.

use super::parse::Parser;
use super::scanner::{is_label_char, is_name_char, is_path_char};
use crate::{
    Buffer, Direction, GroupId, Invalid, Name, Origin, Part, Ref, Span, Transfer, View, limits,
};

impl Parser<'_> {
    pub(super) fn name(&mut self, what: &str) -> Result<Name, Invalid> {
        let text = self.scanner.text(what, is_name_char)?;
        Ok(self.schedule.names.intern(&text))
    }

    pub(super) fn buffer(&mut self) -> Result<Buffer, Invalid> {
        let name = self.name("a buffer's name")?;
        let start = self.scanner.position();
        let dtype = self.scanner.text("a dtype, as in `f32[64]`", is_name_char)?.parse();
        let dtype = dtype.map_err(|e: Invalid| e.at(self.scanner.span_from(start)))?;
        self.scanner.expect("[")?;
        let len = self.scanner.number("a number of elements")?;
        self.scanner.expect("]")?;
        Ok(Buffer { name, dtype, len, specials: self.scanner.eat_keyword("specials") })
    }

    pub(super) fn reference(&mut self) -> Result<Ref, Invalid> {
        let buffer = self.name("a buffer's name")?;
        if !self.scanner.eat("[") {
            return Ok(buffer.into());
        }
        let part = if self.scanner.peek().is_some_and(|b| b.is_ascii_alphabetic()) {
            Part::View(Box::new(self.view()?))
        } else {
            let start = self.scanner.number("a range's start")?;
            self.scanner.expect("..")?;
            Part::Range(start..self.scanner.number("a range's end")?)
        };
        self.scanner.expect("]")?;
        Ok(Ref { buffer, part })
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

    fn numbers(&mut self, what: &str) -> Result<Vec<u64>, Invalid> {
        self.scanner.expect("=")?;
        let mut numbers = vec![self.scanner.number(what)?];
        while self.scanner.eat(",") {
            numbers.push(self.scanner.number(what)?);
        }
        Ok(numbers)
    }

    pub(super) fn transfer(&mut self, direction: Direction) -> Result<Transfer, Invalid> {
        let data = self.reference()?;
        let (preposition, expected) = match direction {
            Direction::Send => ("to", "`to RANK`"),
            Direction::Recv => ("from", "`from RANK`"),
        };
        if !self.scanner.eat_keyword(preposition) {
            return Err(self.scanner.expected(expected));
        }
        if direction == Direction::Recv && !self.scanner.peek().is_some_and(|b| b.is_ascii_digit())
        {
            self.refuse_any_source()?;
        }
        let peer = self.scanner.number("a rank")?;
        let (mut tag, mut group, mut label) = (None, None, None);
        while !self.scanner.at_statement_end() {
            let start = self.scanner.position();
            let repeated = if self.scanner.eat_keyword("tag") {
                tag.replace(self.scanner.number("a tag")?).is_some()
            } else if self.scanner.eat_keyword("in") {
                group.replace(self.group()?).is_some()
            } else if self.scanner.eat_keyword("as") {
                let text = self.scanner.text("a label", is_label_char)?;
                label.replace(self.schedule.names.intern(&text)).is_some()
            } else {
                self.refuse_stream_option()?;
                return Err(self.scanner.expected("`tag N`, `in GROUP`, `as LABEL` or a new line"));
            };
            if repeated {
                let span = self.scanner.span_from(start);
                return Err(Invalid::new("this option is given twice").at(span));
            }
        }
        let (tag, group) = (tag.unwrap_or(0), group.unwrap_or(GroupId::WORLD));
        Ok(Transfer { direction, data, peer, tag, group, label })
    }

    fn refuse_any_source(&mut self) -> Result<(), Invalid> {
        let start = self.scanner.position();
        let spellings = ["any", "any_source", "mpi_any_source", "none", "-1"];
        if self.scanner.eat("*") || spellings.iter().any(|word| self.scanner.eat_keyword(word)) {
            return Err(Invalid::new("receives from any source are not modelled yet")
                .help("name the rank that sends")
                .at(self.scanner.span_from(start)));
        }
        Ok(())
    }

    fn refuse_stream_option(&mut self) -> Result<(), Invalid> {
        let start = self.scanner.position();
        if self.scanner.eat_keyword("on") || self.scanner.eat_keyword("stream") {
            let span = self.scanner.span_from(start);
            return Err(Invalid::new("user streams are not modelled yet").at(span));
        }
        Ok(())
    }

    pub(super) fn optional_group(&mut self) -> Result<GroupId, Invalid> {
        if self.scanner.eat_keyword("in") { self.group() } else { Ok(GroupId::WORLD) }
    }

    fn group(&mut self) -> Result<GroupId, Invalid> {
        let start = self.scanner.position();
        let name = self.scanner.text("a group's name", is_name_char)?;
        self.groups.get(&name).copied().ok_or_else(|| {
            Invalid::new(format!("unknown group `{name}`"))
                .help(format!("declare it below `ranks`, as in `group {name} = 0 1`"))
                .at(self.scanner.span_from(start))
        })
    }

    pub(super) fn duration(&mut self) -> Result<u32, Invalid> {
        let start = self.scanner.position();
        let amount = self.scanner.take_while(|c| c.is_ascii_digit() || c == '.');
        let Ok(amount) = amount.parse::<f64>() else {
            return Err(self.scanner.expected("a duration, as in `20ms`"));
        };
        let units = [("us", 1.0), ("µs", 1.0), ("ms", 1e3), ("s", 1e6)];
        let Some((_, unit)) = units.iter().find(|(name, _)| self.scanner.eat_keyword(name)) else {
            return Err(self.scanner.expected("the unit `us`, `ms` or `s`"));
        };
        let micros = (amount * unit).round();
        if micros > f64::from(limits::SLEEP_MICROS) {
            let span = self.scanner.span_from(start);
            return Err(Invalid::new("a sleep may last an hour at most").at(span));
        }
        Ok(micros as u32)
    }

    pub(super) fn origin(&mut self) -> Result<Option<Origin>, Invalid> {
        let start = self.scanner.position();
        if !self.scanner.eat("@") {
            return Ok(None);
        }
        let quoted = self.scanner.peek() == Some(b'"');
        let text = self.scanner.text("`FILE:LINE`", is_path_char)?;
        let file_and_line = if quoted {
            self.scanner.expect(":")?;
            Some((&*text, self.scanner.number("a line number")?))
        } else {
            (text.rsplit_once(':'))
                .filter(|(file, line)| !file.is_empty() && !line.starts_with('+'))
                .and_then(|(file, line)| Some((file, line.parse().ok()?)))
        };
        let (file, line) =
            file_and_line.ok_or_else(|| malformed_origin(self.scanner.span_from(start)))?;
        Ok(Some(Origin { file: self.schedule.names.intern(file), line }))
    }
}

fn malformed_origin(span: Span) -> Invalid {
    Invalid::new("expected `@ FILE:LINE`")
        .help(r#"quote a path that holds spaces, as in `@ "my model.py":88`"#)
        .at(span)
}
