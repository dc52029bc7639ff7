//! Parses the sections and statements of the text form.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::scanner::{Scanner, is_name_char};
use crate::{
    Action, Direction, GroupId, Invalid, Member, Name, Origin, Rank, Schedule, Source, Span,
    Statement, World, did_you_mean, limits,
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
    };
    parser.file().map_err(|invalid| invalid.within(text))?;
    Ok(parser.schedule)
}

#[derive(Clone, Copy, PartialEq)]
enum Keyword {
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
    Collective,
    Barrier,
    Sync,
    Sleep,
    Rank,
    Group,
    Ranks,
}

const KEYWORDS: [(&str, Keyword); 18] = [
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
    ("collective", Keyword::Collective),
    ("barrier", Keyword::Barrier),
    ("sync", Keyword::Sync),
    ("sleep", Keyword::Sleep),
    ("rank", Keyword::Rank),
    ("group", Keyword::Group),
    ("ranks", Keyword::Ranks),
];

const NOT_MODELLED: [(&str, &str); 4] = [
    ("stream", "user streams are"),
    ("thread", "threads are"),
    ("graph", "graph capture is"),
    ("capture", "graph capture is"),
];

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
    pub groups: FxHashMap<Cow<'a, str>, GroupId>,
    section: Option<Rank>,
    has_section: Vec<bool>,
    statements_left: usize,
    /// Collects a batch, so that its own list is allocated once and no larger than it needs.
    members: Vec<Member>,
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
                return Ok(());
            }
            let start = self.scanner.position();
            self.line().map_err(|invalid| invalid.at(self.scanner.span_from(start)))?;
        }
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
            (Keyword::Collective, _) => {
                Action::Collective { handle, group: self.optional_group()? }
            }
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
            (Keyword::Sync, _) => Action::Sync,
            (Keyword::Sleep, _) => Action::Sleep { micros: self.duration()? },
            (Keyword::Rank, _) => return self.open_section(),
            (Keyword::Group, _) => return self.declare_group(),
            (Keyword::Ranks, _) => return Err(Invalid::new("`ranks` is given twice")),
        };
        let source = self.source(start)?;
        self.push(Statement { action, source })
    }

    fn head(&mut self) -> Result<Head, Invalid> {
        let start = self.scanner.position();
        let mut word_start = start;
        let mut word = self.scanner.text("a statement", is_name_char)?;
        let mut handle = None;
        if self.scanner.eat("=") {
            handle = Some(self.schedule.names.intern(&word));
            word_start = self.scanner.position();
            word = self.scanner.text("a send, recv, batch or collective", is_name_char)?;
        }
        match KEYWORDS.iter().find(|(name, _)| name.eq_ignore_ascii_case(&word)) {
            Some(&(_, keyword)) => {
                Ok(Head { handle, keyword, span: self.scanner.span_from(start) })
            }
            None => Err(unknown_statement(&word).at(self.scanner.span_from(word_start))),
        }
    }

    /// Ends the statement that began at `start`.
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

    fn count_statement(&mut self) -> Result<(), Invalid> {
        self.statements_left = self.statements_left.checked_sub(1).ok_or_else(|| {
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

    fn push(&mut self, statement: Statement) -> Result<(), Invalid> {
        self.count_statement()?;
        self.statements()?.push(statement);
        Ok(())
    }

    fn handles(&mut self, start: usize, action: fn(Name) -> Action) -> Result<(), Invalid> {
        let first = self.statements()?.len();
        loop {
            let handle = self.name("a handle's name")?;
            self.push(action(handle).into())?;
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
            self.count_statement()?;
            self.members.push(member);
        }
        let span = self.scanner.span_from(head.start as usize);
        let origin: Option<Origin> = self.origin()?.or(opening);
        let action = Action::Batch { handle, members: self.members.drain(..).collect() };
        self.push(Statement { action, source: Source { span, origin } })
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
        let rank = self.scanner.number("a rank")?;
        World::check_rank(rank, self.has_section.len() as u32)?;
        self.scanner.expect(":")?;
        if std::mem::replace(&mut self.has_section[rank as usize], true) {
            return Err(Invalid::new(format!("rank {rank} already has a section")));
        }
        // Ranks mostly do alike, so the last one's length saves growing this one's list by steps.
        let like_last = self.statements().map_or(0, |last| last.len());
        self.section = Some(rank);
        self.statements()?.reserve(like_last);
        Ok(())
    }

    fn declare_group(&mut self) -> Result<(), Invalid> {
        if self.section.is_some() {
            return Err(Invalid::new("groups are declared before the first `rank` section"));
        }
        let name = self.scanner.text("a group's name", is_name_char)?;
        if self.groups.contains_key(&name) {
            return Err(Invalid::new(format!("group `{name}` already exists")));
        }
        self.scanner.expect("=")?;
        let mut members = Vec::new();
        while !self.scanner.at_statement_end() {
            members.push(self.scanner.number("a rank")?);
            self.scanner.eat(",");
        }
        World::sort_members(&mut members, self.has_section.len() as u32)?;
        let group = self.schedule.group(&name, members);
        self.groups.insert(name, group);
        self.end_statement()
    }
}

#[cold]
fn unknown_statement(word: &str) -> Invalid {
    let lowercase = word.to_lowercase();
    if let Some((_, subject)) = NOT_MODELLED.iter().find(|(name, _)| lowercase.contains(name)) {
        return Invalid::new(format!("{subject} not modelled yet"));
    }
    let invalid = Invalid::new(format!("unknown statement `{}`", word.escape_debug()));
    match did_you_mean(word, KEYWORDS.map(|(name, _)| name)) {
        Some(near) => invalid.help(format!("did you mean `{near}`?")),
        None => invalid,
    }
}
