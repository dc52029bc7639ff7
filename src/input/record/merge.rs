//! Joins the ranks' traces into one schedule.

use std::collections::{BTreeMap, BTreeSet};
use std::io::BufRead;
use std::path::Path;

use p2pfuzz_schedule::{Action, Group, GroupId, Name, Rank, Schedule};
use rustc_hash::FxHashMap;

use super::recording::{Cut, Recording};
use super::replay::{Replayed, Shared, replay};

/// The traces from one call of `init_process_group` on each rank.
struct Launch {
    ranks: u32,
    traces: BTreeMap<Rank, Replayed>,
}

/// Gives each group one id for all ranks.
#[derive(Default)]
struct Groups {
    declared: Vec<Group>,
    ids: FxHashMap<(usize, String, Vec<Rank>), GroupId>,
}

impl Recording {
    /// Merges the traces that the recorder wrote, in any order. The user's files are named from
    /// the folder `base`. Gives nothing if no trace says whose it is.
    pub fn from_traces(
        traces: impl IntoIterator<Item = impl BufRead>,
        base: &Path,
    ) -> Option<Self> {
        let mut shared = Shared::new(base);
        let replayed = traces.into_iter().filter_map(|trace| replay(trace, &mut shared)).collect();
        let mut launches = into_launches(replayed);
        // What follows a launch that failed is a restart, not the schedule's next part.
        let kept = launches.iter().position(|it| !it.cuts().is_empty()).map(|failed| failed + 1);
        for left_out in launches.split_off(kept.unwrap_or(launches.len())) {
            for &rank in left_out.traces.keys() {
                let message = "a later launch is left out, since an earlier one was cut off";
                shared.notes.add(rank, None, &shared.names, message);
            }
        }
        let cuts = launches.last()?.cuts();
        let ranks = launches.iter().map(|launch| launch.ranks).max()?;
        let mut schedule = Schedule { names: shared.names, ..Schedule::new(ranks) };
        let recorded = append(launches, &mut schedule);
        Some(Self { schedule, notes: shared.notes.into_list(), cuts, recorded })
    }
}

fn into_launches(mut traces: Vec<Replayed>) -> Vec<Launch> {
    traces.sort_by_key(|trace| (trace.start.nanos, trace.start.rank));
    let mut launches: Vec<Launch> = Vec::new();
    for trace in traces {
        let (rank, ranks) = (trace.start.rank, trace.start.ranks);
        match launches.iter_mut().find(|it| it.ranks == ranks && !it.traces.contains_key(&rank)) {
            Some(launch) => drop(launch.traces.insert(rank, trace)),
            None => launches.push(Launch { ranks, traces: [(rank, trace)].into() }),
        }
    }
    launches
}

impl Launch {
    fn cuts(&self) -> Vec<Cut> {
        let cut = |rank| match self.traces.get(&rank) {
            Some(trace) => trace.cut.clone(),
            None => Some(Cut::untraced(rank)),
        };
        (0..self.ranks).filter_map(cut).collect()
    }
}

/// Lists the launches one after another, and gives how many of each rank's statements come before
/// the waits that only close its list.
fn append(launches: Vec<Launch>, schedule: &mut Schedule) -> Vec<usize> {
    let mut groups = Groups::default();
    let mut recorded = vec![0; schedule.ranks.len()];
    let mut late_barriers = BTreeSet::new();
    for (index, launch) in launches.into_iter().enumerate() {
        // Each launch has communicators of its own, so only the first can be `world`.
        let is_world = index == 0 && launch.ranks as usize == schedule.ranks.len();
        for (rank, mut trace) in launch.traces {
            let world = match is_world {
                true => GroupId::WORLD,
                false => groups.id(index, String::new(), (0..launch.ranks).collect()),
            };
            let declared = trace.groups.into_iter().map(|(name, all)| groups.id(index, name, all));
            let ids: Vec<_> = [world].into_iter().chain(declared).collect();
            for statement in &mut trace.listed.statements {
                regroup(&mut statement.action, |own| ids[own.0 as usize]);
            }
            late_barriers.extend(trace.listed.late_barriers.iter().map(|own| ids[own.0 as usize]));
            let statements = &mut schedule.ranks[rank as usize];
            recorded[rank as usize] = statements.len() + trace.listed.recorded;
            statements.append(&mut trace.listed.statements);
        }
    }
    // A barrier that one rank waits for later is a collective there, and must meet collectives.
    for statement in schedule.ranks.iter_mut().flatten() {
        if let Action::Barrier(group) = statement.action
            && late_barriers.contains(&group)
        {
            statement.action = Action::Collective { handle: None, group };
        }
    }
    schedule.groups = groups.declared;
    recorded
}

impl Groups {
    fn id(&mut self, launch: usize, name: String, members: Vec<Rank>) -> GroupId {
        *self.ids.entry((launch, name, members)).or_insert_with_key(|(.., members)| {
            let id = GroupId::declared(self.declared.len());
            self.declared.push(Group { name: Name::numbered(id.0), members: members.clone() });
            id
        })
    }
}

fn regroup(action: &mut Action, id_of: impl Fn(GroupId) -> GroupId) {
    match action {
        Action::Collective { group, .. } | Action::Barrier(group) => *group = id_of(*group),
        _ => action.transfers_mut().for_each(|transfer| transfer.group = id_of(transfer.group)),
    }
}
