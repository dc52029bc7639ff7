//! Parses what follows the keyword of a collective with operands.

use super::class::Class;
use super::parse::Parser;
use crate::{Action, Collective, CollectiveKind, GroupId, Invalid, Name, Operands, Reduction};

impl Parser<'_> {
    pub(super) fn collective(&mut self, kind: CollectiveKind) -> Result<Collective, Invalid> {
        let mut call = Collective::new(kind, [], []);
        call.inputs = self.references()?;
        if kind.takes_output() && self.scanner.eat_keyword("into") {
            call.outputs = self.references()?;
        } else if kind == CollectiveKind::Scatter {
            call.outputs = std::mem::take(&mut call.inputs);
        } else if !kind.is_in_place() && kind != CollectiveKind::Gather {
            return Err(self.scanner.expected("`into` and an output"));
        }
        if let Some(word) = kind.root_word() {
            if !self.scanner.eat_keyword(word) {
                return Err(self.scanner.expected(&format!("`{word} RANK`")));
            }
            call.root = Some(self.scanner.number("a rank")?);
        }
        self.collective_options(&mut call)?;
        Ok(call)
    }

    /// What follows the keyword `collective`.
    pub(super) fn bare_collective(&mut self, handle: Option<Name>) -> Result<Action, Invalid> {
        // It takes the options that every collective does, and a broadcast has no others.
        let mut options = Collective::new(CollectiveKind::Broadcast, [], []);
        self.collective_options(&mut options)?;
        Ok(Action::BareCollective { handle, group: options.group, label: options.label })
    }

    fn references(&mut self) -> Result<Operands, Invalid> {
        let mut references = Operands::new();
        loop {
            self.count_statements(1)?;
            references.push(self.reference()?);
            if !self.scanner.eat(",") {
                return Ok(references);
            }
        }
    }

    fn collective_options(&mut self, call: &mut Collective) -> Result<(), Invalid> {
        let takes_splits = call.kind == CollectiveKind::AllToAll;
        let (mut group, mut reduction) = (None, None);
        while !self.scanner.at_statement_end() {
            let start = self.scanner.position();
            let repeated = if self.scanner.eat_keyword("in") {
                group.replace(self.group()?).is_some()
            } else if self.scanner.eat_keyword("as") {
                call.label.replace(self.label()?).is_some()
            } else if call.kind.reduces() && self.scanner.eat_keyword("op") {
                reduction.replace(self.word::<Reduction>("an op, such as `sum`")?).is_some()
            } else if takes_splits && self.scanner.eat_keyword("sending") {
                call.sending.replace(self.splits()?).is_some()
            } else if takes_splits && self.scanner.eat_keyword("receiving") {
                call.receiving.replace(self.splits()?).is_some()
            } else if takes_splits {
                let options =
                    "`sending N,...`, `receiving N,...`, `in GROUP`, `as LABEL` or a new line";
                return Err(self.unknown_option(options));
            } else if call.kind.reduces() {
                return Err(self.unknown_option("`op NAME`, `in GROUP`, `as LABEL` or a new line"));
            } else {
                return Err(self.unknown_option("`in GROUP`, `as LABEL` or a new line"));
            };
            if repeated {
                return Err(self.repeated_option(start));
            }
        }
        call.group = group.unwrap_or(GroupId::WORLD);
        call.reduction = reduction.or(call.reduction);
        Ok(())
    }

    fn splits(&mut self) -> Result<Vec<u64>, Invalid> {
        let mut splits = vec![self.scanner.number("a number of elements")?];
        while self.scanner.eat(",") {
            splits.push(self.scanner.number("a number of elements")?);
            if splits.len() > self.schedule.ranks.len() {
                return Err(Invalid::new("there are more splits than ranks")
                    .help("list a length for each member of the group"));
            }
        }
        Ok(splits)
    }

    /// A word that stands for one of a few things, such as a dtype.
    pub(super) fn word<T>(&mut self, what: &str) -> Result<T, Invalid>
    where
        T: std::str::FromStr<Err = Invalid>,
    {
        let start = self.scanner.position();
        let parsed = self.scanner.text(what, Class::Name)?.parse();
        parsed.map_err(|invalid: Invalid| invalid.at(self.scanner.span_from(start)))
    }
}
