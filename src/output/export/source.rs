//! What the two languages' writers share: indentation, loops and comments.

use super::node::{Counter, Field, Kind, Node, Sum};
use super::program::{Program, rank_of};
use super::variables::{Role, Scope};
use crate::output::report::escape;

/// `text` as a comment that starts with `mark`.
pub(super) fn comment(mark: &str, text: &str) -> String {
    let text = escape::line(text);
    let text = text.trim_end();
    // In C++, these would join the next line to the comment.
    let stop = if text.ends_with('\\') || text.ends_with("??/") { " ." } else { "" };
    format!("{mark} {text}{stop}").trim_end().into()
}

/// How a language spells what [`Source`] writes for it.
pub(super) struct Syntax {
    pub comment: &'static str,
    pub indent: &'static str,
    /// Ends a block.
    pub close: Option<&'static str>,
    /// Opens a loop, given its counter and rounds.
    pub open_loop: fn(&str, usize) -> String,
    /// Opens the block of the ranks from the first to the last.
    pub open_ranks: fn(i64, i64) -> String,
}

/// The ranks' statements as they are being written.
pub(super) struct Source<'a> {
    pub scope: Scope<'a>,
    syntax: &'static Syntax,
    text: String,
    depth: usize,
    counters: Vec<Counter>,
}

/// Writes one language's statements.
pub(super) trait Writer<'a> {
    fn source(&mut self) -> &mut Source<'a>;

    /// What a rank's block begins with.
    fn declare(&mut self, body: &[Node]);

    /// Any statement but a loop.
    fn statement(&mut self, node: &Node);

    fn statements(&mut self, nodes: &[Node]) {
        for node in nodes {
            let Kind::Loop { rounds } = node.kind else {
                self.statement(node);
                continue;
            };
            self.source().open_loop(rounds);
            self.statements(&node.body);
            self.source().counters.pop();
            self.source().close();
        }
    }

    /// Every rank's block, without a final newline.
    fn ranks(&mut self, program: &Program) -> String {
        for node in &program.ranks {
            let (rank, count) = match node.kind {
                Kind::Loop { rounds } => (&node.body[0], rounds as i64),
                _ => (node, 1),
            };
            let (source, first) = (self.source(), rank_of(rank));
            if let Kind::Rank { variables } = rank.kind {
                source.scope.enter(node, &program.variables[variables]);
            }
            source.counters.extend((count > 1).then(|| Counter { name: "rank".into(), first }));
            source.open((source.syntax.open_ranks)(first, first + count - 1));
            self.declare(&rank.body);
            self.statements(&rank.body);
            self.source().counters.clear();
            self.source().close();
        }
        self.source().text.trim_end().into()
    }
}

impl<'a> Source<'a> {
    /// Starts inside the function that holds the schedule.
    pub fn new(program: &Program<'a>, syntax: &'static Syntax) -> Self {
        let scope = Scope::new(program.schedule);
        Self { scope, syntax, text: String::new(), depth: 1, counters: Vec::new() }
    }

    pub fn line(&mut self, code: impl AsRef<str>) {
        self.text.extend(std::iter::repeat_n(self.syntax.indent, self.depth));
        self.text.extend([code.as_ref(), "\n"]);
    }

    /// A line with the user's words for `node` as its comment.
    pub fn noted(&mut self, code: impl AsRef<str>, node: &Node) {
        let name = self.scope.lost_name(node).filter(|_| matches!(node.kind, Kind::Alloc(_)));
        let notes: Vec<_> = name.into_iter().chain(node.note.as_deref()).collect();
        if notes.is_empty() {
            return self.line(code);
        }
        self.line(format!(
            "{}  {}",
            code.as_ref(),
            comment(self.syntax.comment, &notes.join(", "))
        ));
    }

    pub fn open(&mut self, code: impl AsRef<str>) {
        self.line(code);
        self.depth += 1;
    }

    pub fn close(&mut self) {
        self.depth -= 1;
        if let Some(close) = self.syntax.close {
            self.line(close);
        }
    }

    fn open_loop(&mut self, rounds: usize) {
        let nesting = self.counters.iter().filter(|counter| counter.name != "rank").count();
        // No identifier from a schedule has a capital.
        let name = ["i", "j", "k"].get(nesting).map_or(format!("K{nesting}"), |&name| name.into());
        self.open((self.syntax.open_loop)(&name, rounds));
        self.counters.push(Counter { name, first: 0 });
    }

    pub fn is_in_loop(&self) -> bool {
        self.counters.iter().any(|counter| counter.name != "rank")
    }

    pub fn value(&self, node: &Node, field: Field) -> Sum {
        node.value(field, &self.counters)
    }

    pub fn buffer(&self, node: &Node) -> String {
        self.scope.variable(Role::Buffer, node, &self.counters)
    }

    pub fn handle(&self, node: &Node) -> String {
        self.scope.variable(Role::Handle, node, &self.counters)
    }
}
