//! Joins the ranks' traces into schedules.

use std::collections::{BTreeMap, BTreeSet};
use std::io::BufRead;
use std::path::Path;

use p2pfuzz_schedule::{Action, GroupId, Rank, Schedule};

use super::groups::{self, Groups};
use super::notes::Notes;
use super::recording::{Cut, Recording};
use super::replay::{Replayed, Shared, replay};

/// The traces from one call of `init_process_group` on each rank.
struct World {
    ranks: u32,
    test: Option<String>,
    traces: BTreeMap<Rank, Replayed>,
}

impl Recording {
    /// Merges the traces that the recorder wrote, in any order, into a recording for each world:
    /// the lifetime of a default process group. The worlds come in the order that they began. The
    /// user's files are named from the folder `base`.
    pub fn worlds_from_traces(
        traces: impl IntoIterator<Item = impl BufRead>,
        base: &Path,
    ) -> Vec<Self> {
        let mut shared = Shared::new(base);
        let worlds = read_worlds(traces, &mut shared);
        let alone = |world| join(vec![world], &shared, Notes::default());
        worlds.into_iter().filter_map(alone).collect()
    }

    /// Like [`Recording::worlds_from_traces`], but lists the worlds one after another in one
    /// schedule. Gives nothing if no trace says whose it is.
    pub fn from_traces(
        traces: impl IntoIterator<Item = impl BufRead>,
        base: &Path,
    ) -> Option<Self> {
        let mut shared = Shared::for_one_schedule(base);
        let mut worlds = read_worlds(traces, &mut shared);
        // What follows a world that failed is a restart, not the schedule's next part.
        let failed = worlds.iter().position(|world| !world.cuts().is_empty());
        let left_out = worlds.split_off(failed.map_or(worlds.len(), |failed| failed + 1));
        let mut notes = Notes::default();
        for &rank in left_out.iter().flat_map(|world| world.traces.keys()) {
            let message = "a later launch is left out, since an earlier one was cut off";
            notes.add(rank, None, &shared.origins, message);
        }
        join(worlds, &shared, notes)
    }
}

fn read_worlds(traces: impl IntoIterator<Item = impl BufRead>, shared: &mut Shared) -> Vec<World> {
    let mut traces: Vec<_> = traces.into_iter().filter_map(|it| replay(it, shared)).collect();
    traces.sort_by_key(|trace| (trace.start.nanos, trace.start.rank));
    let mut worlds: Vec<World> = Vec::new();
    for trace in traces {
        let (rank, ranks) = (trace.start.rank, trace.start.ranks);
        let has_room = |world: &&mut World| {
            world.ranks == ranks && world.test == trace.test && !world.traces.contains_key(&rank)
        };
        if let Some(world) = worlds.iter_mut().find(has_room) {
            world.traces.insert(rank, trace);
        } else {
            worlds.push(World { ranks, test: trace.test.clone(), traces: [(rank, trace)].into() });
        }
    }
    worlds
}

impl World {
    fn cuts(&self) -> Vec<Cut> {
        let cut = |rank| match self.traces.get(&rank) {
            Some(trace) => trace.cut.clone(),
            None => Some(Cut::untraced(rank)),
        };
        (0..self.ranks).filter_map(cut).collect()
    }
}

/// Lists `worlds` one after another.
fn join(worlds: Vec<World>, shared: &Shared, mut notes: Notes) -> Option<Recording> {
    let cuts = worlds.last()?.cuts();
    let test = worlds[0].test.clone();
    let ranks = worlds.iter().map(|world| world.ranks).max()?;
    let (names, origins) = (shared.names.clone(), shared.origins.clone());
    let mut schedule = Schedule { names, origins, ..Schedule::new(ranks) };
    let mut groups = Groups::default();
    let mut late_barriers = BTreeSet::new();
    for (index, world) in worlds.into_iter().enumerate() {
        let calls = world.traces.iter().map(|(&rank, trace)| (rank, &trace.new_groups[..]));
        groups::note_disagreement(calls.collect(), &schedule.origins, &mut notes);
        // Each world has communicators of its own, so only the first can be `world`.
        let default_group = match index == 0 && world.ranks == ranks {
            true => GroupId::WORLD,
            false => groups.id(index, groups::Declared::everyone(world.ranks)),
        };
        for (rank, mut trace) in world.traces {
            let declared = trace.groups.into_iter().map(|group| groups.id(index, group));
            let ids: Vec<_> = [default_group].into_iter().chain(declared).collect();
            for statement in &mut trace.listed.statements {
                statement.action.regroup(|own| ids[own.0 as usize]);
            }
            late_barriers.extend(trace.listed.late_barriers.iter().map(|own| ids[own.0 as usize]));
            schedule.ranks[rank as usize].append(&mut trace.listed.statements);
            notes.merge(trace.notes);
        }
    }
    // A barrier that one rank waits for later is a collective there, and must meet collectives.
    for statement in schedule.ranks.iter_mut().flatten() {
        if let Action::Barrier(group) = statement.action
            && late_barriers.contains(&group)
        {
            statement.action = Action::BareCollective { handle: None, group };
        }
    }
    groups.declare_in(&mut schedule);
    Some(Recording { schedule, notes: notes.into_list(), cuts, test })
}
