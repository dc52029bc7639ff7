//! Command lists, and the calls that append to them.

use std::sync::Mutex;

use super::abi::{Error, Out, Status, answer, array};
use super::command::{Action, Command, Order};
use super::device::{Device, ENGINE_GROUPS};
use super::engine::Engine;
use super::event::Event;
use super::init::Context;
use super::kernel::Kernel;
use super::loader::no_ops;
use super::lock;
use super::structures::{ze_command_list_desc_t, ze_command_queue_desc_t};

const QUEUE_FLAG_IN_ORDER: u32 = 0b10;
const LIST_FLAG_IN_ORDER: u32 = 0b1000;

pub struct List {
    /// The order of its copies, fills and kernels.
    order: Order,
    kind: Kind,
}

enum Kind {
    /// A command is submitted as it is appended.
    Immediate(Engine),
    /// The commands are kept, to be submitted any number of times once the list is closed.
    Regular(Mutex<Recording>),
}

#[derive(Default)]
struct Recording {
    commands: Vec<Command>,
    is_closed: bool,
}

/// The last three parameters of most calls that append.
struct Events<'a> {
    signal: Option<&'a Event>,
    wait_count: u32,
    waits: *const &'a Event,
}

impl List {
    fn new(is_in_order: bool, kind: Kind) -> Box<Self> {
        Box::new(Self { order: if is_in_order { Order::Serial } else { Order::Overlapping }, kind })
    }

    /// # Safety
    ///
    /// `events.waits` points to `events.wait_count` handles.
    unsafe fn append(&self, action: Action, order: Order, events: Events) -> Status {
        // SAFETY: the caller vouches for the handles.
        let waits = unsafe { array(events.waits, events.wait_count as usize) };
        let waits = waits.iter().copied().cloned().collect();
        self.push(Command { action, order, waits, signal: events.signal.cloned() })
    }

    fn push(&self, command: Command) -> Status {
        match &self.kind {
            Kind::Immediate(engine) => engine.submit([command]),
            Kind::Regular(recording) => {
                let mut recording = lock(recording);
                Error::INVALID_ARGUMENT.unless(!recording.is_closed)?;
                recording.commands.push(command);
            }
        }
        Ok(())
    }

    fn engine(&self) -> Result<&Engine, Error> {
        match &self.kind {
            Kind::Immediate(engine) => Ok(engine),
            Kind::Regular(_) => Err(Error::INVALID_ARGUMENT),
        }
    }

    /// The commands of `lists`, which must be regular and closed.
    pub fn commands_of(lists: &[&Self]) -> Result<Vec<Command>, Error> {
        let mut commands = Vec::new();
        for list in lists {
            let Kind::Regular(recording) = &list.kind else {
                return Err(Error::INVALID_COMMAND_LIST_TYPE);
            };
            let recording = lock(recording);
            Error::INVALID_ARGUMENT.unless(recording.is_closed)?;
            commands.extend_from_slice(&recording.commands);
        }
        Ok(commands)
    }
}

#[unsafe(no_mangle)]
extern "C" fn zeCommandListCreate(
    _: &Context,
    _: &Device,
    desc: &ze_command_list_desc_t,
    out: Out<Box<List>>,
) -> Status {
    Error::INVALID_ARGUMENT
        .unless((desc.commandQueueGroupOrdinal as usize) < ENGINE_GROUPS.len())?;
    answer(out, List::new(desc.flags & LIST_FLAG_IN_ORDER != 0, Kind::Regular(Mutex::default())))
}

#[unsafe(no_mangle)]
extern "C" fn zeCommandListCreateImmediate(
    _: &Context,
    device: &'static Device,
    desc: &ze_command_queue_desc_t,
    out: Out<Box<List>>,
) -> Status {
    let engine = Engine::new(device, desc)?;
    answer(out, List::new(desc.flags & QUEUE_FLAG_IN_ORDER != 0, Kind::Immediate(engine)))
}

#[unsafe(no_mangle)]
extern "C" fn zeCommandListDestroy(_: Box<List>) -> Status {
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn zeCommandListClose(list: &List) -> Status {
    if let Kind::Regular(recording) = &list.kind {
        lock(recording).is_closed = true;
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn zeCommandListReset(list: &List) -> Status {
    if let Kind::Regular(recording) = &list.kind {
        *lock(recording) = Recording::default();
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn zeCommandListIsImmediate(list: &List, out: Out<bool>) -> Status {
    answer(out, list.engine().is_ok())
}

#[unsafe(no_mangle)]
extern "C" fn zeCommandListHostSynchronize(list: &List, timeout_nanos: u64) -> Status {
    list.engine()?.synchronize(timeout_nanos)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zeCommandListAppendMemoryCopy(
    list: &List,
    to: usize,
    from: usize,
    len: usize,
    signal: Option<&Event>,
    wait_count: u32,
    waits: *const &Event,
) -> Status {
    let events = Events { signal, wait_count, waits };
    // SAFETY: the caller passes `wait_count` handles.
    unsafe { list.append(Action::Copy { to, from, len }, list.order, events) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zeCommandListAppendMemoryFill(
    list: &List,
    to: usize,
    pattern: *const u8,
    pattern_len: usize,
    len: usize,
    signal: Option<&Event>,
    wait_count: u32,
    waits: *const &Event,
) -> Status {
    Error::INVALID_SIZE.unless(pattern_len.is_power_of_two())?;
    // SAFETY: the caller passes a pattern of that length, and `wait_count` handles.
    unsafe {
        let fill = Action::Fill { to, len, pattern: array(pattern, pattern_len).to_vec() };
        list.append(fill, list.order, Events { signal, wait_count, waits })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zeCommandListAppendLaunchKernel(
    list: &List,
    kernel: &Kernel,
    groups: &[u32; 3],
    signal: Option<&Event>,
    wait_count: u32,
    waits: *const &Event,
) -> Status {
    let launch = Action::Launch(kernel.launch(*groups));
    // SAFETY: the caller passes `wait_count` handles.
    unsafe { list.append(launch, list.order, Events { signal, wait_count, waits }) }
}

/// A barrier that is given events waits only for those, and not for the commands before it.
#[unsafe(no_mangle)]
unsafe extern "C" fn zeCommandListAppendBarrier(
    list: &List,
    signal: Option<&Event>,
    wait_count: u32,
    waits: *const &Event,
) -> Status {
    let order = if wait_count == 0 { Order::Serial } else { list.order };
    // SAFETY: the caller passes `wait_count` handles.
    unsafe { list.append(Action::Nothing, order, Events { signal, wait_count, waits }) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zeCommandListAppendMemoryRangesBarrier(
    list: &List,
    _range_count: u32,
    _sizes: usize,
    _ranges: usize,
    signal: Option<&Event>,
    wait_count: u32,
    waits: *const &Event,
) -> Status {
    // SAFETY: the caller passes `wait_count` handles.
    unsafe { list.append(Action::Nothing, Order::Serial, Events { signal, wait_count, waits }) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zeCommandListAppendWaitOnEvents(
    list: &List,
    wait_count: u32,
    waits: *const &Event,
) -> Status {
    // SAFETY: the caller passes `wait_count` handles.
    unsafe { list.append(Action::Nothing, list.order, Events { signal: None, wait_count, waits }) }
}

/// The specification leaves open whether a signal or a reset may overtake earlier commands.
/// Here neither does, so that no application is blamed for assuming so.
#[unsafe(no_mangle)]
extern "C" fn zeCommandListAppendSignalEvent(list: &List, event: &Event) -> Status {
    list.push(Command::barrier(Some(event.clone())))
}

#[unsafe(no_mangle)]
extern "C" fn zeCommandListAppendEventReset(list: &List, event: &Event) -> Status {
    let action = Action::ResetEvent(event.plain()?.clone());
    list.push(Command { action, ..Command::barrier(None) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zeCommandListImmediateAppendCommandListsExp(
    list: &List,
    count: u32,
    lists: *const &List,
    signal: Option<&Event>,
    wait_count: u32,
    waits: *const &Event,
) -> Status {
    let engine = list.engine()?;
    // SAFETY: the caller passes `count` lists.
    let mut commands = List::commands_of(unsafe { array(lists, count as usize) })?;
    commands.push(Command::barrier(signal.cloned()));
    // SAFETY: the caller passes `wait_count` handles.
    unsafe { zeCommandListAppendWaitOnEvents(list, wait_count, waits) }?;
    engine.submit(commands);
    Ok(())
}

// These are hints about where memory should live.
no_ops! { zeCommandListAppendMemAdvise zeCommandListAppendMemoryPrefetch }
