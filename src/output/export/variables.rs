//! Turns a schedule's names into identifiers.

use p2pfuzz_schedule::{GroupId, Name, Schedule};
use rustc_hash::{FxHashMap, FxHashSet};

use super::node::{Counter, Field, Kind, Node};

/// The words of both languages, of their libraries' macros and of the programs' own helpers.
const RESERVED: &str = include_str!("reserved-words.txt");
/// The C library has macros that begin so.
const RESERVED_PREFIXES: [&str; 6] = ["sa_", "si_", "st_", "sigev_", "sched_", "cl_"];
const IDENTIFIER_BYTES_MAX: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Role {
    Buffer,
    Handle,
}

impl Role {
    fn field(self) -> Field {
        match self {
            Self::Buffer => Field::Buffer,
            Self::Handle => Field::Handle,
        }
    }

    /// The map that holds the variables which loops run over.
    pub fn map(self) -> &'static str {
        match self {
            Self::Buffer => "bufs",
            Self::Handle => "handles",
        }
    }
}

/// A buffer or a handle of one rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Variable {
    role: Role,
    name: Name,
    /// Among those of its role, in order of first use.
    number: u64,
}

/// Numbers a rank's variables as they come.
#[derive(Default)]
pub(super) struct Table {
    variables: Vec<Variable>,
    numbers: FxHashMap<(Role, Name), u64>,
    counts: [u64; 2],
}

impl Table {
    pub fn number(&mut self, role: Role, name: Name) -> u64 {
        *self.numbers.entry((role, name)).or_insert_with(|| {
            let number = self.counts[role as usize];
            self.counts[role as usize] += 1;
            self.variables.push(Variable { role, name, number });
            number
        })
    }

    pub fn take(&mut self) -> Vec<Variable> {
        std::mem::take(self).variables
    }
}

/// Hands out identifiers that are valid in both languages, and all different.
#[derive(Default)]
pub(super) struct Identifiers {
    taken: FxHashSet<String>,
}

impl Identifiers {
    pub fn fresh(&mut self, text: &str) -> String {
        let is_taken = |word: &str| self.taken.contains(word);
        let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|w| !w.is_empty());
        let mut identifier = words.collect::<Vec<_>>().join("_").to_ascii_lowercase();
        identifier.truncate(IDENTIFIER_BYTES_MAX);
        if !identifier.starts_with(|c: char| c.is_ascii_lowercase())
            || RESERVED_PREFIXES.iter().any(|prefix| identifier.starts_with(prefix))
        {
            identifier.insert(0, 'v');
        }
        if is_taken(&identifier) || RESERVED.split_whitespace().any(|w| w == identifier) {
            identifier.push('_');
        }
        while is_taken(&identifier) {
            identifier += &self.taken.len().to_string();
        }
        self.taken.insert(identifier.clone());
        identifier
    }
}

/// The identifiers of the groups, and of the variables of the rank that is being written.
pub(super) struct Scope<'a> {
    schedule: &'a Schedule,
    groups: Vec<String>,
    /// By role and number. One that a loop runs over has none, and lives in its role's map.
    identifiers: [Vec<Option<String>>; 2],
    /// The buffers whose identifiers aren't their names, by number.
    renamed: FxHashMap<i64, String>,
}

impl<'a> Scope<'a> {
    pub fn new(schedule: &'a Schedule) -> Self {
        let mut of_groups = Identifiers::default();
        let declared =
            schedule.groups.iter().map(|g| of_groups.fresh(&schedule.names.group(g.name)));
        Self {
            schedule,
            groups: ["world".into()].into_iter().chain(declared).collect(),
            identifiers: Default::default(),
            renamed: FxHashMap::default(),
        }
    }

    /// Moves on to `ranks`, which is a `Rank` or a loop over several.
    pub fn enter(&mut self, ranks: &Node, variables: &[Variable]) {
        let mut looped = FxHashSet::default();
        mark_looped(ranks, &mut Vec::new(), &mut looped);
        let (mut own, names) = (Identifiers::default(), &self.schedule.names);
        self.identifiers = Default::default();
        self.renamed.clear();
        for &Variable { role, name, number } in variables {
            let text = if role == Role::Buffer { names.buffer(name) } else { names.handle(name) };
            let identifier = (!looped.contains(&(role, number as i64))).then(|| own.fresh(&text));
            if role == Role::Buffer && identifier.as_ref().is_some_and(|id| *id != text) {
                self.renamed.insert(number as i64, text.into());
            }
            self.identifiers[role as usize].push(identifier);
        }
    }

    pub fn group(&self, group: GroupId) -> &str {
        &self.groups[group.0 as usize]
    }

    /// How `node` spells its buffer or its handle.
    pub fn variable(&self, role: Role, node: &Node, counters: &[Counter]) -> String {
        let number = node.numbers[role.field() as usize] as usize;
        (self.identifiers[role as usize][number].clone())
            .unwrap_or_else(|| format!("{}[{}]", role.map(), node.value(role.field(), counters)))
    }

    /// The schedule's name for the buffer of `node`, where its identifier doesn't say it.
    pub fn lost_name(&self, node: &Node) -> Option<&str> {
        self.renamed.get(&node.numbers[Field::Buffer as usize]).map(String::as_str)
    }

    /// The variables that have identifiers, with their numbers.
    pub fn named(&self, role: Role) -> impl Iterator<Item = (i64, &str)> {
        let numbered = (0..).zip(&self.identifiers[role as usize]);
        numbered.filter_map(|(number, identifier)| Some((number, identifier.as_deref()?)))
    }

    /// Whether some variables live in the map.
    pub fn needs_map(&self, role: Role) -> bool {
        self.identifiers[role as usize].contains(&None)
    }
}

/// Notes each variable that some statement reaches through a loop's counter.
fn mark_looped(node: &Node, rounds: &mut Vec<usize>, looped: &mut FxHashSet<(Role, i64)>) {
    for role in [Role::Buffer, Role::Handle] {
        let field = role.field() as usize;
        let mut numbers = vec![node.numbers[field]];
        for (strides, &rounds) in node.strides.iter().zip(&*rounds).filter(|(s, _)| s[field] != 0) {
            let each_round =
                |first: i64| (0..rounds as i64).map(move |i| first + i * strides[field]);
            numbers = numbers.into_iter().flat_map(each_round).collect();
        }
        if numbers.len() > 1 {
            looped.extend(numbers.into_iter().map(|number| (role, number)));
        }
    }
    let depth = rounds.len();
    if let Kind::Loop { rounds: count } = node.kind {
        rounds.push(count);
    }
    node.body.iter().for_each(|child| mark_looped(child, rounds, looped));
    rounds.truncate(depth);
}
