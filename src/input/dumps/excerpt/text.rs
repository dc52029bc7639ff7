//! An excerpt in the text form, with a buffer for each operand.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use p2pfuzz_schedule::{CollectiveKind, Direction, Invalid, Rank, limits};

use super::{Excerpt, Statement, Transfer, Wait};
use crate::input::dumps::history::{Data, Frame, PostKind, RecordedCollective};
use crate::{Document, LoadError};

/// Characters of a group's name or description.
const NAME_CHARACTERS: usize = 60;

/// A group as the schedule has it.
struct Group {
    /// The world has none.
    name: Option<String>,
    members: Vec<Rank>,
}

impl Excerpt<'_> {
    pub fn document(&self) -> Result<Document, LoadError> {
        let (name, text) = (self.job.name.clone(), self.to_string());
        if text.len() as u64 > limits::FILE_BYTES {
            let most = limits::FILE_BYTES >> 30;
            let invalid = Invalid::new(format!("its schedule is over the limit of {most} GiB"));
            return Err(LoadError::Invalid { name, text: String::new(), invalid });
        }
        Document::parse(name, text)
    }

    /// The schedule's rank for one of the job's.
    fn renumbered(&self, rank: Rank) -> Option<Rank> {
        self.ranks.binary_search(&rank).ok().map(|index| index as Rank)
    }

    /// The groups in use. A missing rank with no statements is left out, or it would seem absent.
    fn groups(&self) -> BTreeMap<u32, Group> {
        let mut groups = BTreeMap::new();
        let mut uses: BTreeMap<String, usize> = BTreeMap::new();
        for statement in self.statements.iter().flatten() {
            groups.entry(statement.group).or_insert_with(|| {
                let group = &self.job.groups[statement.group as usize];
                let takes_part = |&rank: &Rank| {
                    self.job.history(rank).is_some() || !self.statements[rank as usize].is_empty()
                };
                let members = group.members.iter().copied().filter(takes_part);
                let mut members: Vec<_> =
                    members.filter_map(|rank| self.renumbered(rank)).collect();
                members.sort_unstable();
                let is_world = group.is_default() && members.len() == self.ranks.len();
                let name =
                    if is_world { "world".into() } else { name(&group.description, &group.name) };
                let name = match uses.entry(name.clone()).and_modify(|n| *n += 1).or_insert(1) {
                    1 if is_world => None,
                    1 => Some(name),
                    nth => Some(format!("{name}.{nth}")),
                };
                Group { name, members }
            });
        }
        groups
    }
}

/// As in `PIPELINE_GROUP_39`, or `group_2` where torch was given no description.
fn name(description: &str, name: &str) -> String {
    let word = |text: &str| -> String {
        let plain = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
        text.chars().take(NAME_CHARACTERS).map(plain).collect()
    };
    let is_described =
        description.starts_with(|c: char| c.is_ascii_alphabetic()) && description != "undefined";
    format!("{}_{}", word(if is_described { description } else { "group" }), word(name))
}

impl Display for Excerpt<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "ranks {}", self.ranks.len())?;
        let groups = self.groups();
        for Group { name, members } in groups.values() {
            let Some(name) = name else { continue };
            write!(f, "group {name} =")?;
            members.iter().try_for_each(|member| write!(f, " {member}"))?;
            writeln!(f)?;
        }
        for (rank, &own) in (0..).zip(&self.ranks) {
            let statements = &self.statements[own as usize];
            if statements.is_empty() {
                continue;
            }
            writeln!(f, "rank {rank}:")?;
            let mut writer = Writer { excerpt: self, f, rank, buffers: 0, handles: 0 };
            for (index, statement) in statements.iter().enumerate() {
                writer.statement(
                    statement,
                    &groups[&statement.group],
                    index + 1 == statements.len(),
                )?;
            }
            (1..=writer.handles).try_for_each(|handle| writeln!(f, "  wait h{handle}"))?;
        }
        Ok(())
    }
}

/// Writes one rank's statements.
struct Writer<'a, 'f> {
    excerpt: &'a Excerpt<'a>,
    f: &'a mut Formatter<'f>,
    rank: Rank,
    buffers: usize,
    handles: usize,
}

impl Writer<'_, '_> {
    fn statement(
        &mut self,
        statement: &Statement<'_>,
        group: &Group,
        is_last: bool,
    ) -> fmt::Result {
        let job = self.excerpt.job;
        let in_group = group.name.as_ref().map_or(String::new(), |name| format!(" in {name}"));
        let at = origin(statement.source.and_then(|at| job.stack(at).first()));
        let text = match statement.kind {
            PostKind::Single => self.transfer(&statement.transfers[0], &in_group)?,
            PostKind::Batch => {
                let mut text = format!("batch {{{at}\n");
                for transfer in &statement.transfers {
                    text += &format!("    {}\n", self.transfer(transfer, &in_group)?);
                }
                text + "  }"
            }
            // The language's barrier blocks the host. One that the rank went on from didn't.
            PostKind::Collective(RecordedCollective::Barrier)
                if is_last || !statement.is_open_and_sound =>
            {
                return writeln!(self.f, "  barrier{in_group}{at}");
            }
            PostKind::Collective(RecordedCollective::Known(kind, data)) => {
                format!("{}{in_group}{at}", self.call(kind, data, statement.first_call, group)?)
            }
            PostKind::Collective(RecordedCollective::Barrier | RecordedCollective::Other) => {
                format!("collective{in_group}{at}")
            }
        };
        if statement.wait == Wait::AtOnce {
            return writeln!(self.f, "  {text}");
        }
        self.handles += 1;
        writeln!(self.f, "  h{} = {text}", self.handles)
    }

    /// Declares a buffer, and gives its name.
    fn buffer(&mut self, Data { dtype, elements }: Data) -> Result<String, fmt::Error> {
        self.buffers += 1;
        writeln!(self.f, "  buf b{} {dtype}[{elements}]", self.buffers)?;
        Ok(format!("b{}", self.buffers))
    }

    fn transfer(&mut self, transfer: &Transfer<'_>, in_group: &str) -> Result<String, fmt::Error> {
        let buffer = self.buffer(transfer.data)?;
        let peer = self.excerpt.renumbered(transfer.peer).expect("both ends are in the excerpt");
        let at = origin(transfer.origin);
        Ok(match transfer.direction {
            Direction::Send => format!("send {buffer} to {peer}{in_group}{at}"),
            Direction::Recv => format!("recv {buffer} from {peer}{in_group}{at}"),
        })
    }

    /// Dumps have no roots or splits, so the lowest member is the root, and splits are even.
    fn call(
        &mut self,
        kind: CollectiveKind,
        data: Data,
        first_call: Option<RecordedCollective>,
        group: &Group,
    ) -> Result<String, fmt::Error> {
        let (size, root) = (group.members.len() as u64, group.members[0]);
        let share = match (kind, first_call) {
            (CollectiveKind::AllToAll, Some(RecordedCollective::Known(_, first))) => {
                first.elements / size
            }
            (CollectiveKind::AllToAll, _) => data.elements / size,
            _ => data.elements,
        };
        let share = data.with_elements(share.saturating_mul(size)).elements / size;
        let (one, all) = (data.with_elements(share), data.with_elements(share * size));
        let is_root = self.rank == root;
        let operands = match kind {
            CollectiveKind::AllGather => {
                format!("{} into {}", self.buffer(one)?, self.buffer(all)?)
            }
            CollectiveKind::Gather if is_root => {
                format!("{} into {}", self.buffer(one)?, self.buffer(all)?)
            }
            CollectiveKind::ReduceScatter => {
                format!("{} into {}", self.buffer(all)?, self.buffer(one)?)
            }
            CollectiveKind::Scatter if is_root => {
                format!("{} into {}", self.buffer(all)?, self.buffer(one)?)
            }
            CollectiveKind::AllToAll => format!("{} into {}", self.buffer(all)?, self.buffer(all)?),
            _ => self.buffer(one)?,
        };
        Ok(match kind {
            CollectiveKind::Broadcast | CollectiveKind::Scatter => {
                format!("{kind} {operands} from {root}")
            }
            CollectiveKind::Reduce | CollectiveKind::Gather => {
                format!("{kind} {operands} to {root}")
            }
            _ => format!("{kind} {operands}"),
        })
    }
}

/// As in ` @ train.py:40`, or nothing.
fn origin(frame: Option<&Frame>) -> String {
    let Some(Frame { file, line, .. }) = frame else { return String::new() };
    if file.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
        format!(" @ {file}:{line}")
    } else {
        format!(" @ {}:{line}", serde_json::Value::from(&**file))
    }
}
