//! Which rank holds which stage, and which actions the pipeline has.

use std::collections::hash_map::Entry;

use p2pfuzz_schedule::{Invalid, Rank};
use rustc_hash::{FxHashMap, FxHashSet};

use super::action::{Action, Pass, Row, Verb};

pub(super) struct Stages {
    ranks: FxHashMap<u32, Rank>,
    /// The sends, receives and computes.
    actions: FxHashSet<Action>,
}

/// The stage at the other end of a message.
#[derive(Clone, Copy)]
pub(super) struct Neighbour {
    pub rank: Rank,
    /// What it must do for the message to travel.
    pub action: Action,
}

impl Stages {
    pub fn of(rows: &[Row]) -> Result<Self, Invalid> {
        let mut stages = Self { ranks: FxHashMap::default(), actions: FxHashSet::default() };
        stages.actions.reserve(rows.iter().map(Vec::len).sum());
        for (row, rank) in rows.iter().zip(0..) {
            for &(action, span) in row {
                stages.add(action, rank).map_err(|invalid| invalid.at(span))?;
            }
        }
        Ok(stages)
    }

    fn add(&mut self, action: Action, rank: Rank) -> Result<(), Invalid> {
        match self.ranks.entry(action.stage) {
            Entry::Occupied(holder) if *holder.get() != rank => {
                let (stage, holder) = (action.stage, holder.get());
                let message = format!("stage {stage} is on both rank {holder} and rank {rank}");
                return Err(Invalid::new(message).help("a stage appears in one row only"));
            }
            entry => entry.or_insert(rank),
        };
        match action.verb {
            Verb::Send(_) | Verb::Recv(_) if !self.actions.insert(action) => {
                Err(Invalid::new(format!("`{action}` appears twice")))
            }
            Verb::Compute(_) => {
                self.actions.insert(action);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    pub fn has(&self, action: Action) -> bool {
        self.actions.contains(&action)
    }

    pub fn has_messages(&self) -> bool {
        self.actions.iter().any(|action| !matches!(action.verb, Verb::Compute(_)))
    }

    /// The other end of a send or a receive, if some row holds its stage.
    pub fn neighbour(&self, action: Action) -> Option<Neighbour> {
        let (step, verb) = match action.verb {
            Verb::Send(pass @ Pass::Forward) => (1, Verb::Recv(pass)),
            Verb::Send(pass @ Pass::Backward) => (-1, Verb::Recv(pass)),
            Verb::Recv(pass @ Pass::Forward) => (-1, Verb::Send(pass)),
            Verb::Recv(pass @ Pass::Backward) => (1, Verb::Send(pass)),
            _ => return None,
        };
        let stage = action.stage.checked_add_signed(step)?;
        Some(Neighbour { rank: *self.ranks.get(&stage)?, action: Action { stage, verb, ..action } })
    }
}
