//! Makes a rendered schedule read well, without changing what it does.

use p2pfuzz_schedule::{Action, Direction, Name, Names, Part, Ref, Schedule, Statement};
use rustc_hash::FxHashMap;

use super::render::BUSY_BUFFER;

pub(super) fn present(schedule: &mut Schedule) {
    let Schedule { groups, ranks, names, .. } = schedule;
    let group_count = groups.len();
    for (index, group) in groups.iter_mut().enumerate() {
        group.name = names.intern(&nth_name(&["g"], index, group_count));
    }
    for statements in ranks {
        fold_immediate_waits(statements);
        omit_whole_ranges(statements);
        name_buffers(statements, names);
        name_handles(statements, names);
    }
}

/// One of `letters` if there are enough for all `count` names, or else the first with a number.
fn nth_name(letters: &[&str], index: usize, count: usize) -> String {
    if count <= letters.len() {
        letters[index].to_owned()
    } else {
        format!("{}{index}", letters[0])
    }
}

/// Turns `h = send ...; wait h` into `send ...` where nothing else names `h`.
fn fold_immediate_waits(statements: &mut Vec<Statement>) {
    let mut mentions = FxHashMap::<Name, u32>::default();
    for statement in &*statements {
        if let Action::Wait(handle) | Action::Drop(handle) = statement.action {
            *mentions.entry(handle).or_default() += 1;
        }
    }
    statements.dedup_by(|next, post| match (&next.action, post.action.handle_mut()) {
        (Action::Wait(waited), Some(handle))
            if *handle == Some(*waited) && mentions[waited] == 1 && post.stream == next.stream =>
        {
            *handle = None;
            true
        }
        _ => false,
    });
}

/// Turns `a[0..8]` into `a` where that is all of it.
fn omit_whole_ranges(statements: &mut [Statement]) {
    let mut lengths = FxHashMap::default();
    for statement in statements {
        if let Action::Buf(buffer) = statement.action {
            lengths.insert(buffer.name, buffer.len);
        }
        let omit = |data: &mut Ref| {
            if data.part == Part::Range(0..lengths[&data.buffer]) {
                data.part = Part::Whole;
            }
        };
        statement.action.edit_refs(omit);
    }
}

/// Calls what is sent `a`, `b`, `c`, and what is received into `x`, `y`, `z`.
fn name_buffers(statements: &mut [Statement], names: &mut Names) {
    let (mut sent, mut received) = (Vec::new(), Vec::new());
    let mut renamed = FxHashMap::default();
    let mut note = |data: &Ref, direction| {
        if renamed.insert(data.buffer, data.buffer).is_none() {
            if direction == Direction::Send { &mut sent } else { &mut received }.push(data.buffer);
        }
    };
    for Statement { action, .. } in &*statements {
        action.transfers().for_each(|transfer| note(&transfer.data, transfer.direction));
        if let Some(call) = action.collective() {
            call.inputs.iter().for_each(|data| note(data, Direction::Send));
            call.outputs.iter().for_each(|data| note(data, Direction::Recv));
        }
    }
    for (letters, buffers) in [(["a", "b", "c"], sent), (["x", "y", "z"], received)] {
        for (index, &buffer) in buffers.iter().enumerate() {
            renamed.insert(buffer, names.intern(&nth_name(&letters, index, buffers.len())));
        }
    }
    renamed.insert(BUSY_BUFFER, names.intern("busy"));
    let rename = |name: &mut Name| *name = renamed[name];
    for statement in statements {
        match &mut statement.action {
            Action::Buf(buffer) => rename(&mut buffer.name),
            Action::Free(buffer) => rename(buffer),
            other => other.edit_refs(|data| rename(&mut data.buffer)),
        }
    }
}

fn name_handles(statements: &mut [Statement], names: &mut Names) {
    let handles: Vec<_> = statements.iter().filter_map(|line| line.action.handle()).collect();
    let renamed: FxHashMap<_, _> = (handles.iter().enumerate())
        .map(|(index, &handle)| (handle, names.intern(&nth_name(&["h"], index, handles.len()))))
        .collect();
    for statement in statements {
        let handle = match &mut statement.action {
            Action::Wait(handle) | Action::Drop(handle) => Some(handle),
            post => post.handle_mut().and_then(Option::as_mut),
        };
        if let Some(handle) = handle {
            *handle = renamed[handle];
        }
    }
}
