//! Command queues, and the fences that tell when a submission to one has run.

use super::abi::{Error, Out, Status, answer, array};
use super::command::Command;
use super::device::Device;
use super::engine::Engine;
use super::event::Event;
use super::flag::Flag;
use super::init::Context;
use super::list::List;
use super::structures::{ze_command_queue_desc_t, ze_fence_desc_t};

const FENCE_FLAG_SIGNALED: u32 = 0b1;

#[unsafe(no_mangle)]
extern "C" fn zeCommandQueueCreate(
    _: &Context,
    device: &'static Device,
    desc: &ze_command_queue_desc_t,
    out: Out<Box<Engine>>,
) -> Status {
    answer(out, Box::new(Engine::new(device, desc)?))
}

#[unsafe(no_mangle)]
extern "C" fn zeCommandQueueDestroy(_: Box<Engine>) -> Status {
    Ok(())
}

/// One call's commands have ended before those of the next start.
#[unsafe(no_mangle)]
unsafe extern "C" fn zeCommandQueueExecuteCommandLists(
    queue: &Engine,
    count: u32,
    lists: *const &List,
    fence: Option<&Flag>,
) -> Status {
    Error::INVALID_SIZE.unless(count > 0)?;
    // SAFETY: the caller passes `count` lists.
    let mut commands = List::commands_of(unsafe { array(lists, count as usize) })?;
    commands.push(Command::barrier(fence.cloned().map(Event::Plain)));
    queue.submit(commands);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn zeCommandQueueSynchronize(queue: &Engine, timeout_nanos: u64) -> Status {
    queue.synchronize(timeout_nanos)
}

#[unsafe(no_mangle)]
extern "C" fn zeFenceCreate(_: &Engine, desc: &ze_fence_desc_t, out: Out<Box<Flag>>) -> Status {
    answer(out, Box::new(Flag::new(desc.flags & FENCE_FLAG_SIGNALED != 0)))
}

#[unsafe(no_mangle)]
extern "C" fn zeFenceDestroy(_: Box<Flag>) -> Status {
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn zeFenceReset(fence: &Flag) -> Status {
    fence.clear();
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn zeFenceHostSynchronize(fence: &Flag, timeout_nanos: u64) -> Status {
    fence.synchronize(timeout_nanos)
}

#[unsafe(no_mangle)]
extern "C" fn zeFenceQueryStatus(fence: &Flag) -> Status {
    fence.synchronize(0)
}
