//! Names a defect the same on every run, box and release. Users store these names, so what goes
//! into one must never change.

use p2pfuzz_schedule::text::Printer;
use p2pfuzz_schedule::{Action, Buffer, Name, Schedule, Statement, Switch};
use p2pfuzz_sim::fault::Flag;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::fuzz::compare::Symptom;

/// Whether a stored finding is expected to fail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// It is: campaigns steer around it.
    #[default]
    Open,
    /// It is not: if it fails, that is a regression.
    Fixed,
}

/// An id such as `oneccl-wrong-data-0123abcd`. All wrong data is one kind of failure, since its
/// look depends on what the memory held.
pub(crate) fn id(library: &str, symptom: Symptom, settings: &Switch, minimal: &Schedule) -> String {
    let kind = if symptom.is_stop() { symptom.name() } else { "wrong-data" };
    let mut lines: Vec<_> = (0..minimal.ranks.len()).map(|rank| outline(minimal, rank)).collect();
    lines.extend(minimal.groups.iter().map(|group| format!("group of {}", group.members.len())));
    lines.extend(settings.0.iter().map(|(name, value)| format!("{name}={value}")));
    lines.sort();
    // FNV-1a, since the hashers of std and rustc-hash may change between their releases.
    let fnv = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    let hash = lines.join("\n").bytes().fold(0x811c_9dc5, fnv);
    let library = library.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    format!("{library}-{kind}-{hash:08x}")
}

/// What one rank does, less its sleeps, busy work and labels. What it names is numbered in the order
/// of use. Busy work moves allocations, so a buffer is described where it is used.
fn outline(minimal: &Schedule, rank: usize) -> String {
    let statements = &minimal.ranks[rank];
    let actions = statements.iter().map(|statement| &statement.action);
    let posts = actions.filter(|action| !matches!(action, Action::Read(_) | Action::Write(_)));
    let posted: FxHashSet<_> = posts.flat_map(Action::refs).map(|data| data.buffer).collect();
    let is_busy_work = |it: &Buffer| {
        it.len.saturating_mul(it.dtype.size()) >= Flag::BUSY_BYTES && !posted.contains(&it.name)
    };
    // With no groups declared, the printer numbers them.
    let mut context = Schedule::default();
    let (mut allocated, mut handles) = (FxHashMap::default(), FxHashMap::default());
    let [mut buffers, mut streams, mut events] = [(); 3].map(|()| FxHashMap::default());
    let mut peers = FxHashMap::from_iter([(rank, 0)]);
    let mut stream_name = |stream: Name| match &*minimal.names.stream(stream) {
        built_in @ ("default" | "host") => built_in.to_owned(),
        _ => number(&mut streams, stream.index()).to_string(),
    };
    let mut lines = Vec::new();
    for (index, Statement { mut action, stream, .. }) in statements.iter().cloned().enumerate() {
        let (names, mut is_timing_aid) = (&mut context.names, false);
        let mut describe = |name: &mut Name| match allocated.get(name) {
            Some(&(at, ref buffer, stream)) if !is_busy_work(buffer) => {
                let Buffer { dtype, len, specials, empty, .. } = buffer;
                let text = format!("{} {dtype} {len} {specials}", number(&mut buffers, at));
                let text = if *empty { text + " empty" } else { text };
                *name = names.intern(&on_stream(text, Option::map(stream, &mut stream_name)));
            }
            _ => is_timing_aid = true,
        };
        action.edit_refs(|data| describe(&mut data.buffer));
        match &mut action {
            Action::Sleep { .. } => continue,
            Action::Buf(buffer) => {
                allocated.insert(buffer.name, (index, *buffer, stream));
                continue;
            }
            Action::Free(name) => describe(name),
            Action::Wait(name) | Action::Drop(name) => {
                *name = handles.get(name).copied().unwrap_or(Name::numbered(0));
            }
            Action::Record(name) | Action::WaitEvent(name) | Action::SyncEvent(name) => {
                *name = Name::numbered(number(&mut events, name.index()));
            }
            Action::WaitStream(name) | Action::SyncStream(name) => {
                *name = names.intern(&stream_name(*name));
            }
            Action::Collective { collective, .. } => collective.label = None,
            Action::BareCollective { label, .. } => *label = None,
            Action::Single { .. } | Action::Batch { .. } | Action::Barrier(_) => {}
            Action::Read(_) | Action::Write(_) | Action::Sync => {}
        }
        if let Some(Some(name)) = action.handle_mut() {
            let by_line = names.intern(&lines.len().to_string());
            handles.insert(std::mem::replace(name, by_line), by_line);
        }
        for transfer in action.transfers_mut() {
            (transfer.peer, transfer.label) = (number(&mut peers, transfer.peer as usize), None);
        }
        if !is_timing_aid {
            let text = Printer(&context).action(&action).to_string();
            lines.push(on_stream(text, stream.map(&mut stream_name)));
        }
    }
    lines.join("; ")
}

fn on_stream(text: String, stream: Option<String>) -> String {
    match stream.filter(|name| name != "default") {
        Some(name) => format!("{text} on {name}"),
        None => text,
    }
}

fn number(seen: &mut FxHashMap<usize, u32>, key: usize) -> u32 {
    let next = seen.len() as u32;
    *seen.entry(key).or_insert(next)
}
