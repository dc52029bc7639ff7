//! Events and their pools.

use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::{Arc, Mutex};

use super::abi::{Error, IpcHandle, Out, Status, answer};
use super::device::Device;
use super::flag::Flag;
use super::init::Context;
use super::lock;
use super::memory::or_refuse;
use super::os::{self, Mapping};
use super::structures::{ze_event_desc_t, ze_event_pool_desc_t};

const POOL_FLAG_IPC: u32 = 0b10;
const STRUCTURE_TYPE_COUNTER_BASED_POOL: u32 = 0x2_0014;
const FILE_NAME: &str = "emulated-gpu-events";

/// Clones are the same event, so a command that holds one outlives the event's handle.
#[derive(Clone)]
pub enum Event {
    /// It stays signalled until it is reset.
    Plain(Flag),
    /// It is never reset. It stands for the command that was last submitted to signal it, and
    /// counts as signalled before there is one.
    CounterBased(Arc<Mutex<Flag>>),
}

impl Event {
    fn counter_based() -> Self {
        Self::CounterBased(Arc::new(Mutex::new(Flag::new(true))))
    }

    /// What a wait that is submitted now waits for.
    pub fn flag_to_wait_for(&self) -> Flag {
        match self {
            Self::Plain(flag) => flag.clone(),
            Self::CounterBased(latest) => lock(latest).clone(),
        }
    }

    /// What a command that is submitted now sets when it ends.
    pub fn flag_to_signal(&self) -> Flag {
        if let Self::CounterBased(latest) = self {
            *lock(latest) = Flag::new(false);
        }
        self.flag_to_wait_for()
    }

    /// Its flag, for the calls that counter-based events don't allow.
    pub fn plain(&self) -> Result<&Flag, Error> {
        match self {
            Self::Plain(flag) => Ok(flag),
            Self::CounterBased(_) => Err(Error::UNSUPPORTED_FEATURE),
        }
    }
}

struct Pool {
    count: usize,
    kind: PoolKind,
}

enum PoolKind {
    Private,
    CounterBased,
    /// Made here for IPC.
    Exported(Arc<Mapping>, File),
    /// Opened from an IPC handle.
    Imported(Arc<Mapping>),
}

#[unsafe(no_mangle)]
extern "C" fn zeEventPoolCreate(
    _: &Context,
    desc: &ze_event_pool_desc_t,
    _device_count: u32,
    _devices: usize,
    out: Out<Box<Pool>>,
) -> Status {
    let count = desc.count as usize;
    Error::INVALID_SIZE.unless(count > 0)?;
    let kind = if desc.header.extension(STRUCTURE_TYPE_COUNTER_BASED_POOL).is_some() {
        PoolKind::CounterBased
    } else if desc.flags & POOL_FLAG_IPC != 0 {
        let file = or_refuse(os::memory_file(FILE_NAME, count * Flag::BYTES));
        let words = or_refuse(Mapping::of(file.as_fd(), count * Flag::BYTES));
        PoolKind::Exported(Arc::new(words), file)
    } else {
        PoolKind::Private
    };
    answer(out, Box::new(Pool { count, kind }))
}

#[unsafe(no_mangle)]
extern "C" fn zeEventPoolDestroy(_: Box<Pool>) -> Status {
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn zeEventPoolGetIpcHandle(pool: &Pool, out: Out<IpcHandle>) -> Status {
    let PoolKind::Exported(_, file) = &pool.kind else { return Err(Error::UNSUPPORTED_FEATURE) };
    answer(out, IpcHandle::new(file.as_raw_fd()))
}

#[unsafe(no_mangle)]
extern "C" fn zeEventPoolOpenIpcHandle(_: &Context, of: IpcHandle, out: Out<Box<Pool>>) -> Status {
    Error::INVALID_ARGUMENT.unless(os::memory_file_name(of.fd).as_deref() == Some(FILE_NAME))?;
    let len = or_refuse(fs::metadata(format!("/proc/self/fd/{}", of.fd))).len() as usize;
    // SAFETY: the descriptor is open, since it has a name.
    let words = or_refuse(Mapping::of(unsafe { BorrowedFd::borrow_raw(of.fd) }, len));
    let kind = PoolKind::Imported(Arc::new(words));
    answer(out, Box::new(Pool { count: len / Flag::BYTES, kind }))
}

#[unsafe(no_mangle)]
extern "C" fn zeEventPoolCloseIpcHandle(_: Box<Pool>) -> Status {
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn zeEventCreate(pool: &Pool, desc: &ze_event_desc_t, out: Out<Box<Event>>) -> Status {
    let index = desc.index as usize;
    Error::INVALID_ARGUMENT.unless(index < pool.count)?;
    let event = match &pool.kind {
        PoolKind::Private => Event::Plain(Flag::new(false)),
        PoolKind::CounterBased => Event::counter_based(),
        PoolKind::Exported(words, _) => {
            let flag = Flag::Shared(Arc::clone(words), index);
            flag.clear();
            Event::Plain(flag)
        }
        // It is the other process's event, in whatever state that has left it.
        PoolKind::Imported(words) => Event::Plain(Flag::Shared(Arc::clone(words), index)),
    };
    answer(out, Box::new(event))
}

/// Intel's `zexCounterBasedEventCreate2`, which needs no pool.
pub extern "C" fn create_counter_based(
    _: &Context,
    _: &Device,
    _desc: usize,
    out: Out<Box<Event>>,
) -> Status {
    answer(out, Box::new(Event::counter_based()))
}

#[unsafe(no_mangle)]
extern "C" fn zeEventDestroy(_: Box<Event>) -> Status {
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn zeEventHostSignal(event: &Event) -> Status {
    event.plain().map(Flag::set)
}

#[unsafe(no_mangle)]
extern "C" fn zeEventHostReset(event: &Event) -> Status {
    event.plain().map(Flag::clear)
}

#[unsafe(no_mangle)]
extern "C" fn zeEventHostSynchronize(event: &Event, timeout_nanos: u64) -> Status {
    event.flag_to_wait_for().synchronize(timeout_nanos)
}

#[unsafe(no_mangle)]
extern "C" fn zeEventQueryStatus(event: &Event) -> Status {
    zeEventHostSynchronize(event, 0)
}
