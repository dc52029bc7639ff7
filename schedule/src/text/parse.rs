//! Parses the sections and statements of the text form.

use std::borrow::Cow;

use foldhash::HashMap;

use super::class::Class;
use super::keyword::{Keyword, unknown_statement};
use super::repeats::{Parsed, Repeats};
use super::scanner::Scanner;
use crate::{
    Action, Group, GroupId, Invalid, Member, Name, Rank, Schedule, Source, Span, Statement, World,
    limits,
};

/// Reads the syntax of a schedule. Names and bounds are left to [`Plan::lower`](crate::Plan::lower).
pub fn parse(text: &str) -> Result<Schedule, Invalid> {
    if text.len() as u64 > limits::FILE_BYTES {
        let most = limits::FILE_BYTES >> 30;
        return Err(Invalid::new(format!("a schedule's text may be {most} GiB long at most")));
    }
    let mut parser = Parser {
        scanner: Scanner::new(text),
        schedule: Schedule::default(),
        groups: [(Cow::Borrowed("world"), GroupId::WORLD)].into_iter().collect(),
        section: None,
        has_section: Vec::new(),
        statements_left: limits::STATEMENTS,
        members: Vec::new(),
        blocks: Vec::new(),
        repeats: Repeats::new(),
    };
    parser.file().map_err(|invalid| invalid.within(text))?;
    Ok(parser.schedule)
}

/// The start of a statement: `[HANDLE =] KEYWORD`.
#[derive(Clone, Copy)]
struct Head {
    handle: Option<Name>,
    keyword: Keyword,
    span: Span,
}

pub(super) struct Parser<'a> {
    pub scanner: Scanner<'a>,
    pub schedule: Schedule,
    pub groups: HashMap<Cow<'a, str>, GroupId>,
    section: Option<Rank>,
    has_section: Vec<bool>,
    statements_left: usize,
    /// Collects a batch, so that its own list is allocated once and no larger than it needs.
    members: Vec<Member>,
    /// The `stream` blocks that are open, the innermost last.
    blocks: Vec<(Name, Span)>,
    repeats: Repeats,
}

impl Parser<'_> {
    fn file(&mut self) -> Result<(), Invalid> {
        self.scanner.skip_separators();
        let start = self.scanner.position();
        if !self.scanner.eat_keyword("ranks") {
            return Err(self.scanner.expected("`ranks N` to come first"));
        }
        let ranks = World::check_size(self.scanner.number("the number of ranks")?)
            .map_err(|invalid| invalid.at(self.scanner.span_from(start)))?;
        self.schedule = Schedule::new(ranks);
        self.has_section = vec![false; ranks as usize];
        self.end_statement()?;
        loop {
            self.scanner.skip_separators();
            if self.scanner.peek().is_none() {
                return self.check_blocks_closed();
            }
            if !self.blocks.is_empty() && self.scanner.eat("}") {
                self.blocks.pop();
                continue;
            }
            let start = self.scanner.position();
            self.line_or_repeat(start)
                .map_err(|invalid| invalid.at(self.scanner.span_from(start)))?;
        }
    }

    fn line_or_repeat(&mut self, start: usize) -> Result<(), Invalid> {
        let (Some(rank), text) = (self.section, self.scanner.whole_text()) else {
            return self.line();
        };
        let (stream, depth) = (self.stream(), self.blocks.len());
        let section = &mut self.schedule.ranks[rank as usize];
        if let Some(earlier) = self.repeats.entry(text, start)
            && earlier.recurs_at(text, start)
        {
            let count = earlier.repeat(start, stream, section);
            self.scanner.take_until(start + earlier.text.len());
            return self.count_statements(count);
        }
        let first = section.len();
        self.line()?;
        let opens_nothing = self.section == Some(rank) && self.blocks.len() == depth;
        if opens_nothing && self.scanner.peek() == Some(b'\n') {
            let statements = first..self.statements()?.len();
            let parsed = Parsed { text: start..self.scanner.position(), statements };
            *self.repeats.entry(text, start) = Some(parsed);
        }
        Ok(())
    }

    fn line(&mut self) -> Result<(), Invalid> {
        let Head { handle, keyword, span } = self.head()?;
        let start = span.start as usize;
        let action = match (keyword, handle) {
            (Keyword::AsyncTransfer(_), None) => {
                return Err(Invalid::new(
                    "`isend` and `irecv` are asynchronous, so they need a handle",
                )
                .help("write `h = isend ...` and later `wait h`, or use `send` and `recv`"));
            }
            (Keyword::Transfer(direction) | Keyword::AsyncTransfer(direction), _) => {
                Action::Single { handle, transfer: self.transfer(direction)? }
            }
            (Keyword::Batch, _) => return self.batch(handle, span),
            (Keyword::BareCollective, _) => self.bare_collective(handle)?,
            (Keyword::Collective(kind), _) => self.collective(kind)?.action(handle),
            (_, Some(_)) => {
                return Err(Invalid::new("only a send, recv, batch or collective can be named"));
            }
            (Keyword::Wait, _) => return self.handles(start, Action::Wait),
            (Keyword::Drop, _) => return self.handles(start, Action::Drop),
            (Keyword::Read, _) => Action::Read(self.reference()?),
            (Keyword::Write, _) => Action::Write(self.reference()?),
            (Keyword::Buf, _) => Action::Buf(self.buffer()?),
            (Keyword::Free, _) => Action::Free(self.name("a buffer's name")?),
            (Keyword::Barrier, _) => Action::Barrier(self.optional_group()?),
            (Keyword::Sync, _) => self.sync()?,
            (Keyword::Record, _) => Action::Record(self.name("an event's name")?),
            (Keyword::WaitEvent, _) => Action::WaitEvent(self.name("an event's name")?),
            (Keyword::WaitStream, _) => Action::WaitStream(self.name("a stream's name")?),
            (Keyword::Stream, _) => return self.open_block(start),
            (Keyword::Sleep, _) => Action::Sleep { micros: self.duration()? },
            (Keyword::Rank, _) => return self.open_section(),
            (Keyword::Group, _) => return self.declare_group(),
            (Keyword::Ranks, _) => return Err(Invalid::new("`ranks` is given twice")),
        };
        let source = self.source(start)?;
        self.push(action, source)
    }

    #[inline(always)]
    fn head(&mut self) -> Result<Head, Invalid> {
        let start = self.scanner.position();
        let mut word_start = start;
        let mut word = self.scanner.text("a statement", Class::Name)?;
        let mut handle = None;
        if self.scanner.eat("=") {
            handle = Some(self.schedule.names.intern(&word));
            word_start = self.scanner.position();
            word = self.scanner.text("a send, recv, batch or collective", Class::Name)?;
        }
        let Some(keyword) = Keyword::of(&word) else {
            let invalid = unknown_statement(&word, self.scanner.rest_of_statement());
            return Err(invalid.at(self.scanner.span_from(word_start)));
        };
        Ok(Head { handle, keyword, span: self.scanner.span_from(start) })
    }

    /// Ends the statement that began at `start`.
    #[inline(always)]
    fn source(&mut self, start: usize) -> Result<Source, Invalid> {
        let source = Source { span: self.scanner.span_from(start), origin: self.origin()? };
        self.end_statement()?;
        Ok(source)
    }

    fn end_statement(&self) -> Result<(), Invalid> {
        if self.scanner.at_statement_end() && self.scanner.peek() != Some(b'@') {
            return Ok(());
        }
        Err(self.scanner.expected("the end of the statement"))
    }

    pub(super) fn count_statements(&mut self, count: usize) -> Result<(), Invalid> {
        self.statements_left = self.statements_left.checked_sub(count).ok_or_else(|| {
            Invalid::new(format!("a schedule may have {} statements at most", limits::STATEMENTS))
        })?;
        Ok(())
    }

    fn statements(&mut self) -> Result<&mut Vec<Statement>, Invalid> {
        let rank = self.section.ok_or_else(|| {
            Invalid::new("this statement belongs to no rank").help("put `rank 0:` above it")
        })?;
        Ok(&mut self.schedule.ranks[rank as usize])
    }

    #[inline(always)]
    fn push(&mut self, action: Action, source: Source) -> Result<(), Invalid> {
        self.count_statements(1)?;
        let stream = self.stream();
        self.statements()?.push(Statement { action, source, stream });
        Ok(())
    }

    #[inline(always)]
    fn stream(&self) -> Option<Name> {
        self.blocks.last().map(|&(stream, _)| stream)
    }

    fn open_block(&mut self, start: usize) -> Result<(), Invalid> {
        self.statements()?;
        let block = (self.name("a stream's name")?, self.scanner.span_from(start));
        self.blocks.push(block);
        self.scanner.skip_separators();
        self.scanner.expect("{")
    }

    fn check_blocks_closed(&self) -> Result<(), Invalid> {
        let Some(&(_, span)) = self.blocks.last() else { return Ok(()) };
        Err(Invalid::new("this stream's block is never closed").help("end it with `}`").at(span))
    }

    fn handles(&mut self, start: usize, action: fn(Name) -> Action) -> Result<(), Invalid> {
        let first = self.statements()?.len();
        loop {
            let handle = self.name("a handle's name")?;
            self.push(action(handle), Source::default())?;
            if !self.scanner.eat(",") && self.scanner.at_statement_end() {
                break;
            }
        }
        let source = self.source(start)?;
        self.statements()?[first..].iter_mut().for_each(|statement| statement.source = source);
        Ok(())
    }

    fn batch(&mut self, handle: Option<Name>, head: Span) -> Result<(), Invalid> {
        self.scanner.skip_separators();
        self.scanner.expect("{")?;
        let opening = self.origin()?;
        loop {
            self.scanner.skip_separators();
            if self.scanner.eat("}") {
                break;
            }
            let member = self.member(head)?;
            self.count_statements(1)?;
            self.members.push(member);
        }
        let span = self.scanner.span_from(head.start as usize);
        let origin = self.origin()?.or(opening);
        let action = Action::Batch { handle, members: self.members.drain(..).collect() };
        self.push(action, Source { span, origin })
    }

    fn member(&mut self, batch: Span) -> Result<Member, Invalid> {
        let unclosed =
            || Invalid::new("this batch is never closed").help("end it with `}`").at(batch);
        if self.scanner.peek().is_none() {
            return Err(unclosed());
        }
        let head = self.head()?;
        let refuse = |message| Err(Invalid::new(message).at(head.span));
        match (head.keyword, head.handle) {
            (Keyword::Transfer(direction) | Keyword::AsyncTransfer(direction), None) => {
                let transfer = self.transfer(direction)?;
                Ok(Member { transfer, source: self.source(head.span.start as usize)? })
            }
            (Keyword::Transfer(_) | Keyword::AsyncTransfer(_), Some(_)) => {
                refuse("an op in a batch has no handle of its own; name the batch instead")
            }
            (Keyword::Batch, _) => refuse("batches may not be nested"),
            (Keyword::Rank, _) => Err(unclosed()),
            _ => refuse("a batch holds only sends and receives; is its `}` missing?"),
        }
    }

    fn open_section(&mut self) -> Result<(), Invalid> {
        self.check_blocks_closed()?;
        let rank = self.scanner.number("a rank")?;
        World::check_rank(rank, self.has_section.len() as u32)?;
        self.scanner.expect(":")?;
        if std::mem::replace(&mut self.has_section[rank as usize], true) {
            return Err(Invalid::new(format!("rank {rank} already has a section")));
        }
        // Most ranks have about as many statements as the previous one, so reserve that many.
        let like_last = self.statements().map_or(0, |last| last.len());
        self.section = Some(rank);
        self.repeats.clear();
        self.statements()?.reserve(like_last);
        Ok(())
    }

    fn declare_group(&mut self) -> Result<(), Invalid> {
        if self.section.is_some() {
            return Err(Invalid::new("groups are declared before the first `rank` section"));
        }
        let name = self.scanner.text("a group's name", Class::Name)?;
        if self.groups.contains_key(&name) {
            return Err(Invalid::new(format!("group `{name}` already exists")));
        }
        World::check_group_count(self.schedule.groups.len() + 1)?;
        self.scanner.expect("=")?;
        let mut members = Vec::new();
        let mut profile = None;
        // A list longer than the world is refused below, so there is no need to read all of it.
        while !self.scanner.at_statement_end() && members.len() <= self.has_section.len() {
            if self.scanner.eat_keyword("on") {
                profile = Some(self.word("a profile, such as `gloo`")?);
                break;
            }
            members.push(self.scanner.number("a rank")?);
            self.scanner.eat(",");
        }
        World::sort_members(&mut members, self.has_section.len() as u32)?;
        let group = Group { name: self.schedule.names.intern(&name), members, profile };
        self.groups.insert(name, GroupId::declared(self.schedule.groups.len()));
        self.schedule.groups.push(group);
        self.origin()?;
        self.end_statement()
    }
}
