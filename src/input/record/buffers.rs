//! Turns torch's storages into buffers, and its tensors into parts of them.
//!
//! A buffer has one dtype, so a storage gets a buffer for each dtype that it travels as.

use std::collections::BTreeMap;
use std::ops::Range;

use p2pfuzz_schedule::{
    Action, Direction, Dtype, Name, OriginId, Part, PerDimension, Ref, View, limits,
};
use rustc_hash::FxHashMap;

use super::event::{Id, Region};
use super::list::List;

/// Each rank's share of [`limits::VIEW_PIECES`] is spent on accesses; the rest is left for ops.
const PIECES_FOR_ACCESSES: u64 = limits::VIEW_PIECES / 2;

pub(super) struct Buffers {
    storages: FxHashMap<Id, Storage>,
    pieces_left: u64,
}

#[derive(Default)]
struct Storage {
    bytes: u64,
    buffers: Vec<Typed>,
    /// The ops that the schedule hasn't waited yet.
    flights: BTreeMap<Id, Flight>,
    receives_in_flight: usize,
    /// What has been received and not yet read.
    unread: Vec<Ref>,
    /// Whether the program has let go of it. The backend hasn't, while it has flights.
    dead: bool,
}

#[derive(Clone, Copy)]
struct Typed {
    dtype: Dtype,
    name: Name,
    /// The index of its `buf` in the list.
    line: usize,
}

struct Flight {
    buffer: Typed,
    direction: Direction,
    data: Ref,
    bytes: Range<u64>,
    contiguous: bool,
}

/// A use whose elements can't be told apart from those of an op in flight.
pub(super) struct Unplaced;

impl Buffers {
    pub fn new(ranks: u32) -> Self {
        Self { storages: FxHashMap::default(), pieces_left: PIECES_FOR_ACCESSES / u64::from(ranks) }
    }

    pub fn declare(&mut self, storage: Id, bytes: u64) {
        self.storages.entry(storage).or_default().bytes = bytes;
    }

    /// Puts `op` in flight, and gives the elements that it moves.
    pub fn launch(
        &mut self,
        op: Id,
        direction: Direction,
        region: &Region,
        changed: bool,
        list: &mut List,
    ) -> Ref {
        let storage = self.storages.entry(region.storage).or_default();
        let dtype = region.dtype();
        let known = storage.buffers.iter().copied().find(|buffer| buffer.dtype == dtype);
        let buffer = known.unwrap_or_else(|| {
            let (name, line) = list.allocate(dtype, storage.bytes / dtype.size());
            storage.buffers.push(Typed { dtype, name, line });
            Typed { dtype, name, line }
        });
        let data = buffer.part(region, list);
        // New content each time is what lets a replay tell a stale message from the right one.
        if known.is_some() && changed && direction == Direction::Send && storage.flights.is_empty()
        {
            let written = buffer.stretch(region.bytes(), list);
            list.push(Action::Write(written), None);
        }
        storage.receives_in_flight += usize::from(direction == Direction::Recv);
        let (bytes, contiguous) = (region.bytes(), region.is_contiguous());
        let flight = Flight { buffer, direction, data: data.clone(), bytes, contiguous };
        storage.flights.insert(op, flight);
        data
    }

    /// What `op` does to the ops in flight that see its storage as another dtype.
    pub fn clashes(&self, op: Id, storage: Id, list: &mut List) -> Vec<Action> {
        let storage = self.storages.get(&storage).filter(|storage| storage.buffers.len() > 1);
        let Some((storage, this)) = storage.and_then(|it| Some((it, it.flights.get(&op)?))) else {
            return Vec::new();
        };
        let earlier = storage.flights.range(..op).map(|(_, flight)| flight);
        let clashing = earlier.filter(|other| {
            other.buffer.dtype != this.buffer.dtype
                && this.contiguous
                && overlap(&other.bytes, &this.bytes)
                && [other.direction, this.direction].contains(&Direction::Recv)
        });
        let access = match this.direction {
            Direction::Send => Action::Read,
            Direction::Recv => Action::Write,
        };
        clashing.map(|other| access(other.buffer.stretch(this.bytes.clone(), list))).collect()
    }

    /// Ends the flight of `op`, which has `arrived` unless torch refused it.
    pub fn land(&mut self, op: Id, id: Id, arrived: bool, list: &mut List) {
        let Some(storage) = self.storages.get_mut(&id) else { return };
        if let Some(Flight { direction: Direction::Recv, data, .. }) = storage.flights.remove(&op) {
            storage.receives_in_flight -= 1;
            storage.unread.extend(arrived.then_some(data));
        }
        // A replay compares only what is read, and this read can't race with anything.
        if storage.receives_in_flight == 0 {
            storage.unread.drain(..).for_each(|data| list.push(Action::Read(data), None));
        }
        if storage.dead {
            self.free(id, list);
        }
    }

    pub fn free(&mut self, id: Id, list: &mut List) {
        let Some(storage) = self.storages.get_mut(&id) else { return };
        storage.dead = true;
        if storage.flights.is_empty() {
            storage.buffers.iter().for_each(|buffer| list.push(Action::Free(buffer.name), None));
            self.storages.remove(&id);
        }
    }

    /// Whether `region` may share bytes with `op`, which is in flight.
    pub fn meets(&self, op: Id, region: &Region) -> bool {
        let flight = self.storages.get(&region.storage).and_then(|it| it.flights.get(&op));
        flight.is_some_and(|flight| overlap(&flight.bytes, &region.bytes()))
    }

    /// Lists compute's use of `region`, or of some of it unless `exact`.
    pub fn access(
        &mut self,
        access: fn(Ref) -> Action,
        (region, exact): (&Region, bool),
        origin: Option<OriginId>,
        list: &mut List,
    ) -> Result<(), Unplaced> {
        let Some(storage) = self.storages.get(&region.storage) else { return Ok(()) };
        let bytes = region.bytes();
        if storage.flights.is_empty() || bytes.is_empty() {
            return Ok(());
        }
        for buffer in &storage.buffers {
            let flights = storage.flights.values().filter(|it| it.buffer.name == buffer.name);
            let mut met = flights.filter(|flight| overlap(&flight.bytes, &bytes)).peekable();
            let data = if exact && region.is_contiguous() {
                buffer.stretch(bytes.clone(), list)
            } else if met.peek().is_none() {
                continue;
            } else if met.any(|flight| flight.contiguous && contains(&flight.bytes, &bytes)) {
                buffer.stretch(bytes.clone(), list)
            } else if exact
                && region.element_bytes == buffer.dtype.size()
                && region.pieces() <= self.pieces_left
            {
                self.pieces_left -= region.pieces();
                buffer.part(region, list)
            } else {
                return Err(Unplaced);
            };
            list.push(access(data), origin);
        }
        Ok(())
    }
}

impl Typed {
    /// `region` must have elements of this buffer's size.
    fn part(self, region: &Region, list: &mut List) -> Ref {
        let hull = self.stretch(region.bytes(), list);
        let (shape, strides) = if !region.is_contiguous() {
            (region.shape[..].into(), region.strides[..].into())
        } else if (2..=limits::VIEW_DIMENSIONS).contains(&region.dimensions.len()) {
            (region.dimensions[..].into(), row_major_strides(&region.dimensions))
        } else {
            return hull;
        };
        Ref { part: Part::View(Box::new(View { offset: region.offset, shape, strides })), ..hull }
    }

    /// The elements that hold any of `bytes`.
    fn stretch(self, bytes: Range<u64>, list: &mut List) -> Ref {
        let elements = bytes.start / self.dtype.size()..bytes.end.div_ceil(self.dtype.size());
        // A storage can be resized.
        let len = list.grow(self.line, elements.end);
        if elements == (0..len) { self.name.into() } else { Ref::range(self.name, elements) }
    }
}

impl Region {
    /// Its own dtype where schedules have that, or else one of its size.
    pub fn dtype(&self) -> Dtype {
        self.dtype.parse().unwrap_or(match self.element_bytes {
            2 => Dtype::F16,
            4 => Dtype::I32,
            8 => Dtype::I64,
            _ => Dtype::U8,
        })
    }

    pub fn elements(&self) -> u64 {
        self.shape.iter().copied().fold(1, u64::saturating_mul)
    }

    fn is_contiguous(&self) -> bool {
        self.strides == [1]
    }

    /// From its first byte to its last.
    fn bytes(&self) -> Range<u64> {
        if self.shape.contains(&0) {
            return 0..0;
        }
        let steps = self.shape.iter().zip(&self.strides);
        let last = steps.fold(self.offset, |last, (size, &stride)| {
            last.saturating_add((size - 1).saturating_mul(stride))
        });
        let at = |element: u64| element.saturating_mul(self.element_bytes);
        at(self.offset)..at(last.saturating_add(1))
    }

    /// The most separate stretches of memory that it can cover.
    fn pieces(&self) -> u64 {
        let apart = self.shape.iter().zip(&self.strides).filter(|&(_, &stride)| stride > 1);
        apart.fold(1, |pieces, (&size, _)| pieces.saturating_mul(size))
    }
}

fn row_major_strides(shape: &[u64]) -> PerDimension {
    let stride = |after: usize| shape[after..].iter().copied().fold(1, u64::saturating_mul);
    (1..=shape.len()).map(stride).collect()
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

fn contains(outer: &Range<u64>, inner: &Range<u64>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}
