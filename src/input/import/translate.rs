//! Turns rows of actions into the posts and waits that torch's runtime makes of them.

use std::fmt::Write;

use p2pfuzz_schedule::{
    Action as Does, Buffer, Direction, Dtype, Invalid, Name, Rank, RankBuilder, Schedule, Source,
    Span, Statement, Transfer,
};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::action::{Action, Row, Verb};
use super::stages::Stages;

/// The file has no sizes, so every message is this many `f32`.
const MESSAGE_ELEMENTS: u64 = 1024;

pub(super) fn translate(rows: &[Row]) -> Result<Schedule, Invalid> {
    if rows.is_empty() {
        return Err(Invalid::new("this pipeline is empty: it has no row of actions"));
    }
    let stages = Stages::of(rows)?;
    if !stages.has_messages() {
        let message = "this pipeline is compute-only: with no SEND or RECV action, \
                       it has no messages to check";
        return Err(Invalid::new(message)
            .help("dump it with `schedule._dump_csv(path, format=\"compute_comms\")`"));
    }
    let mut schedule = Schedule::new(rows.len() as u32);
    for (row, rank) in rows.iter().zip(0..) {
        schedule.ranks[rank as usize].reserve(2 * row.len());
        let mut runtime = Runtime {
            stages: &stages,
            rank,
            statements: schedule.rank(rank),
            posts: FxHashMap::with_capacity_and_hasher(row.len() / 2, FxBuildHasher),
            computed: FxHashSet::with_capacity_and_hasher(row.len() / 2, FxBuildHasher),
            spelling: String::new(),
        };
        for &(action, span) in row {
            runtime.perform(action, span).map_err(|invalid| invalid.at(span))?;
        }
        for &(action, span) in row {
            runtime.finish(action, span);
        }
    }
    Ok(schedule)
}

/// One rank on its way through its row.
struct Runtime<'a> {
    stages: &'a Stages,
    rank: Rank,
    statements: RankBuilder<'a>,
    posts: FxHashMap<Action, Post>,
    computed: FxHashSet<Action>,
    /// Reused for each name.
    spelling: String,
}

#[derive(Clone, Copy)]
struct Post {
    handle: Name,
    buffer: Name,
    waited: bool,
}

impl Runtime<'_> {
    fn perform(&mut self, action: Action, span: Span) -> Result<(), Invalid> {
        match action.verb {
            Verb::Recv(_) => self.post(action, Direction::Recv, span),
            Verb::Send(pass) => {
                let compute = action.with(Verb::Compute(pass));
                if !self.computed.contains(&compute) && self.stages.has(compute) {
                    return Err(refused(format!("`{action}` comes before the compute it sends")));
                }
                self.post(action, Direction::Send, span)
            }
            Verb::WaitSend(pass) => {
                let send = action.with(Verb::Send(pass));
                if !self.posts.contains_key(&send) {
                    return Err(refused(format!("no `{send}` comes before `{action}`")));
                }
                self.finish(send, span);
                Ok(())
            }
            Verb::Compute(pass) => {
                self.computed.insert(action);
                self.take_input(action.with(Verb::Recv(pass)), span)
            }
            Verb::Local => Ok(()),
        }
    }

    fn post(&mut self, action: Action, direction: Direction, span: Span) -> Result<(), Invalid> {
        let neighbour = self.stages.neighbour(action).ok_or_else(|| {
            Invalid::new(format!("no row holds the stage at the other end of `{action}`"))
                .help("the file needs a row for every rank")
        })?;
        let buffer = Name::numbered(self.posts.len() as u32);
        let handle = self.name(action);
        let label = match direction {
            Direction::Send => self.name(neighbour.action),
            Direction::Recv => handle,
        };
        let transfer = Transfer::new(direction, buffer, neighbour.rank).labelled(label);
        let (dtype, len) = (Dtype::F32, MESSAGE_ELEMENTS);
        self.push(
            Does::Buf(Buffer { name: buffer, dtype, len, specials: false, empty: false }),
            span,
        );
        self.push(Does::Single { handle: Some(handle), transfer }, span);
        self.posts.insert(action, Post { handle, buffer, waited: false });
        Ok(())
    }

    fn take_input(&mut self, receive: Action, span: Span) -> Result<(), Invalid> {
        if let Some(&Post { buffer, .. }) = self.posts.get(&receive) {
            self.finish(receive, span);
            self.push(Does::Read(buffer.into()), span);
            return Ok(());
        }
        let Some(sender) = self.stages.neighbour(receive).filter(|from| from.rank != self.rank)
        else {
            return Ok(());
        };
        // A send whose receive is missing altogether is left for the checker to explain.
        if self.stages.has(sender.action) && !self.stages.has(receive) {
            return Ok(());
        }
        Err(refused(format!("this compute needs `{receive}`, which doesn't come before it")))
    }

    /// Waits for `action`, if it is a post that isn't waited yet.
    fn finish(&mut self, action: Action, span: Span) {
        if let Some(post) = self.posts.get_mut(&action).filter(|post| !post.waited) {
            post.waited = true;
            let wait = Does::Wait(post.handle);
            self.push(wait, span);
        }
    }

    fn name(&mut self, action: Action) -> Name {
        self.spelling.clear();
        write!(self.spelling, "{action}").expect("a string takes any text");
        self.statements.name(&self.spelling)
    }

    fn push(&mut self, action: Does, span: Span) {
        self.statements.push(Statement { source: Source { span, origin: None }, ..action.into() });
    }
}

fn refused(message: String) -> Invalid {
    Invalid::new(message).help("torch raises an error when it gets there")
}
