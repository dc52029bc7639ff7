//! The edits that make one line simpler. They know of no defect.

use std::iter::repeat;

use p2pfuzz_schedule::Dtype;

use crate::fuzz::property::Property;
use crate::fuzz::scenario::{Call, DIRECTIONS, End, Line, Message, Op, Splits, Storage, Wait};

pub(super) type Edit = Box<dyn Fn(&mut Line)>;

/// These take most away, so they are also tried on a part of a line's copies.
pub(super) const BROAD: [fn(&mut Message); 7] = [
    |it| *it = it.plain().apart(Wait::Now).batched(false),
    |it| *it = it.plain(),
    |it| it.elements = 1,
    |it| *it = it.apart(Wait::Now).batched(false),
    |it| *it = it.apart(Wait::Later).batched(false),
    |it| *it = it.with_ends(|end| end.wait = Wait::Now),
    |it| *it = it.with_ends(|end| end.priority = 0),
];

/// Each is tried at both ends, and at either.
const OF_ENDS: [fn(&mut End); 10] = [
    |it| *it = it.plain(),
    |it| it.wait = Wait::Now,
    |it| it.wait = it.wait.min(Wait::Later),
    |it| it.priority = it.priority.saturating_sub(1),
    |it| it.closes_batch = false,
    |it| (it.batched, it.wait) = (false, Wait::Now),
    |it| (it.batched, it.wait) = (false, Wait::Later),
    |it| it.synced = false,
    |it| it.lead = it.lead.min(1),
    // A slice of a flat buffer may matter only for being misaligned.
    |it| {
        if it.storage == Storage::Adjacent {
            (it.storage, it.lead) = (Storage::Fresh, 1);
        }
    },
];

const NARROW: [fn(&mut Message); 7] = [
    // These two are simpler only where they leave no message empty.
    |it| it.elements = it.elements.max(1),
    |it| it.elements += 1,
    |it| *it = it.apart(Wait::Now),
    // A message from a shared buffer may be long only so as to differ from the one before it.
    |it| {
        if it.ends[0].storage == Storage::Shared {
            (it.elements, it.ends[0].lead) = (1, 16);
        }
    },
    // Where either end will do, the order gives a detail to the receiver.
    |it| {
        let [send, recv] = it.ends;
        it.ends = [recv, send];
        for (end, old) in it.ends.iter_mut().zip([send, recv]) {
            (end.late, end.busy) = (old.late, old.busy);
        }
    },
    |it| *it = it.reversed(),
    |it| *it = it.in_new_batch(),
];

const OF_CALLS: [fn(&mut Call, &mut Wait); 8] = [
    |it, _| *it = Call::plain(it.kind, it.group),
    |it, _| it.splits = Splits::Even,
    |it, _| it.splits = it.splits.min(Splits::Listed),
    |it, _| it.reduction = Call::plain(it.kind, it.group).reduction,
    |it, _| it.out_of_place = false,
    |it, _| it.root = 0,
    |_, wait| *wait = Wait::Now,
    |_, wait| *wait = Wait::Later.min(*wait),
];

pub(super) fn of_message(edit: impl Fn(&mut Message) + 'static) -> Edit {
    Box::new(move |line| line.message_mut().into_iter().for_each(&edit))
}

/// Every edit, the broadest first.
pub(super) fn all() -> Vec<Edit> {
    let mut edits = Vec::from_iter(BROAD.into_iter().chain(NARROW).map(of_message));
    for edit in OF_CALLS {
        edits.push(Box::new(move |line| {
            if let Op::Call(call, wait) = &mut line.op {
                edit(call, wait);
            }
        }));
    }
    for ends in [&DIRECTIONS[..], &DIRECTIONS[..1], &DIRECTIONS[1..]] {
        let removable = Property::all().filter(|it| it.is_removable());
        edits.extend(removable.map(|property| of_message(move |it| property.remove_at(it, ends))));
        edits.extend(
            OF_ENDS
                .map(|edit| of_message(move |it| ends.iter().for_each(|&end| edit(&mut it[end])))),
        );
    }
    edits.extend(Property::all().filter(|it| it.is_removable()).map(|property| {
        of_message(move |it| {
            property.remove_at(it, &DIRECTIONS[..1]);
            property.force_at(it, &DIRECTIONS[1..]);
        })
    }));
    // Narrower elements: as many as before, or the same bytes, or one element short of that.
    let lengths: [fn(u64, u64) -> u64; 3] =
        [|old, _| old, |old, ratio| old * ratio, |old, ratio| (old * ratio).saturating_sub(1)];
    for (length, &new) in lengths.into_iter().flat_map(|it| repeat(it).zip(Dtype::BASIC)) {
        edits.push(Box::new(move |line| {
            if let Some((dtype, elements)) = line.data_mut().filter(|it| new < *it.0) {
                (*elements, *dtype) = (length(*elements, dtype.size().div_ceil(new.size())), new);
            }
        }));
    }
    edits
}

/// A number of a line that can be bisected.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Number {
    Count,
    Elements,
    Tag,
    /// Elements in front of the message, at the sender (0) or the receiver (1).
    Lead(usize),
}

impl Number {
    pub const ALL: [Self; 5] =
        [Self::Count, Self::Elements, Self::Tag, Self::Lead(0), Self::Lead(1)];

    /// 0 if the line has no such number.
    pub fn of(self, line: &Line) -> u64 {
        match (self, &line.op) {
            (Self::Count, _) => line.count,
            (Self::Elements, Op::Call(call, _)) => call.elements,
            (Self::Elements, Op::Message(it)) => it.elements,
            (Self::Tag, Op::Message(it)) => it.tag.into(),
            (Self::Lead(end), Op::Message(it)) => it.ends[end].lead.into(),
            _ => 0,
        }
    }

    /// `value` is below the present one, so it fits.
    pub fn lower(self, line: &mut Line, value: u64) {
        match (self, &mut line.op) {
            (Self::Count, _) => line.count = value,
            (Self::Elements, Op::Call(call, _)) => call.elements = value,
            (Self::Elements, Op::Message(it)) => it.elements = value,
            (Self::Tag, Op::Message(it)) => it.tag = value as u32,
            (Self::Lead(end), Op::Message(it)) => it.ends[end].lead = value as u8,
            _ => {}
        }
    }
}
