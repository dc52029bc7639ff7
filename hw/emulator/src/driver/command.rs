//! Commands: as a list records them, and as an engine runs them.

use std::thread;

use super::allocation::Span;
use super::device::Device;
use super::event::Event;
use super::flag::Flag;
use super::has_fault;
use super::kernel::Launch;
use crate::Fault;

/// What was appended to a list. It holds copies of its arguments.
#[derive(Clone)]
pub struct Command {
    pub action: Action,
    pub order: Order,
    pub waits: Vec<Event>,
    pub signal: Option<Event>,
}

#[derive(Clone)]
pub enum Action {
    Nothing,
    ResetEvent(Flag),
    Copy { to: usize, from: usize, len: usize },
    Fill { to: usize, len: usize, pattern: Vec<u8> },
    Launch(Launch),
}

/// Commands start in the order of their submission. This says what else holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// It may overlap its neighbours, and end before or after them.
    Overlapping,
    /// It starts when all earlier commands have ended, and ends before a later one starts.
    Serial,
}

/// It is called until it has ended. Only a kernel takes more than one call.
pub type Work = Box<dyn FnMut() -> Progress + Send>;

/// What a call of some [`Work`] came to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Ended,
    Moved,
    /// It can do nothing until something else writes to memory.
    Waiting,
}

/// A command that has been submitted.
pub struct Task {
    /// What it does to memory, if anything. Only such work is delayed.
    pub work: Option<Work>,
    pub order: Order,
    pub waits: Vec<Flag>,
    pub reset: Option<Flag>,
    pub signal: Option<Flag>,
}

impl Command {
    /// A command that only waits until all earlier ones have ended.
    pub fn barrier(signal: Option<Event>) -> Self {
        Self { action: Action::Nothing, order: Order::Serial, waits: Vec::new(), signal }
    }

    /// Ties it to what its addresses and its counter-based events stand for at this moment.
    pub fn bind(self, device: &'static Device) -> Task {
        // The waits come first, since a command may wait for the event that it signals.
        let waits = self.waits.iter().map(Event::flag_to_wait_for).collect();
        let signal = self.signal.as_ref().map(Event::flag_to_signal);
        let mut task = Task { work: None, order: self.order, waits, reset: None, signal };
        match self.action {
            Action::Nothing => {}
            Action::ResetEvent(flag) => task.reset = Some(flag),
            Action::Copy { to, from, len } => {
                let to = Span::resolve(device, to, len);
                let from = Span::resolve(device, from, len);
                task.work = Some(at_once(move || copy(device, &to, &from)));
            }
            Action::Fill { to, len, pattern } => {
                let to = Span::resolve(device, to, len);
                task.work = Some(at_once(move || fill(&to, &pattern)));
            }
            Action::Launch(launch) => {
                let mut run = launch.start(device);
                task.work = Some(Box::new(move || run.advance()));
            }
        }
        task
    }
}

impl Task {
    pub fn advance(&mut self) -> Progress {
        let progress = self.work.as_mut().map_or(Progress::Ended, |work| work());
        if progress == Progress::Ended {
            // Whoever sees the signal may expect freed memory to be gone.
            self.work = None;
            self.reset.iter().for_each(Flag::clear);
            self.signal.iter().for_each(Flag::set);
        }
        progress
    }
}

fn at_once(work: impl Fn() + Send + 'static) -> Work {
    Box::new(move || {
        work();
        Progress::Ended
    })
}

fn copy(device: &Device, to: &Span, from: &Span) {
    let is_peers = |span: &Span| span.owner().is_some_and(|owner| owner != device.index);
    let is_upload = from.owner().is_none() && to.owner().is_some();

    while is_peers(from) && has_fault(Fault::StuckPeerRead) {
        thread::park();
    }
    if to.len == 0 || is_peers(to) && has_fault(Fault::LostPeerWrite) {
        return;
    }
    if is_peers(from) && has_fault(Fault::PeerRead) {
        return fill(to, &[0]);
    }
    // SAFETY: both spans are mapped, and of this length. Races on them are the application's.
    unsafe { to.pointer().copy_from(from.pointer(), to.len) };
    if is_peers(to) && has_fault(Fault::PeerWrite) || is_upload && has_fault(Fault::Upload) {
        // SAFETY: it is the last byte of the span.
        unsafe { *to.pointer().add(to.len - 1) ^= 1 };
    }
}

fn fill(to: &Span, pattern: &[u8]) {
    const PATTERNS_PER_BLOCK: usize = 4096;
    let block = pattern.repeat(PATTERNS_PER_BLOCK.min(to.len.div_ceil(pattern.len())).max(1));
    for offset in (0..to.len).step_by(block.len()) {
        let len = block.len().min(to.len - offset);
        // SAFETY: these bytes lie within the span.
        unsafe { to.pointer().add(offset).copy_from_nonoverlapping(block.as_ptr(), len) };
    }
}
