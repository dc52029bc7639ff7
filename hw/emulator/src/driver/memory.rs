//! The calls that allocate memory, and share it with other processes.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::fs::{self, File};
use std::io;
use std::os::fd::{BorrowedFd, FromRawFd, IntoRawFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Mutex;

use super::abi::{Error, IpcHandle, Out, Status, answer};
use super::allocation::{Allocation, Kind, Label, PAGE_BYTES};
use super::device::{Device, MAX_ALLOCATION_BYTES};
use super::init::Context;
use super::structures::ze_memory_allocation_properties_t;
use super::{lock, refuse};

/// The IPC handles that are out, by the id of their allocation.
static EXPORTS: Mutex<BTreeMap<u64, Export>> = Mutex::new(BTreeMap::new());

/// The descriptor in an allocation's IPC handle. Applications often close it themselves, after
/// which its number may belong to another file. So it is checked before each use.
struct Export {
    fd: c_int,
    inode: u64,
    /// How many more times the handle has been got than put.
    references: usize,
}

impl Export {
    fn of(file: &File) -> io::Result<Self> {
        let inode = file.metadata()?.ino();
        Ok(Self { fd: file.try_clone()?.into_raw_fd(), inode, references: 0 })
    }

    fn is_open(&self) -> bool {
        let file = fs::metadata(format!("/proc/self/fd/{}", self.fd));
        file.is_ok_and(|file| file.ino() == self.inode)
    }

    fn close(self) {
        if self.is_open() {
            // SAFETY: the descriptor is still the one that this export opened.
            drop(unsafe { File::from_raw_fd(self.fd) });
        }
    }
}

/// The host's limits are the emulator's own, and nothing that the application should be blamed for.
pub fn or_refuse<T>(result: io::Result<T>) -> T {
    result.unwrap_or_else(|cause| refuse(format_args!("this much memory on this host: {cause}")))
}

fn allocate(
    kind: Kind,
    size: usize,
    alignment: usize,
    device: Option<&'static Device>,
    out: Out<usize>,
) -> Status {
    Error::UNSUPPORTED_SIZE.unless((1..=MAX_ALLOCATION_BYTES).contains(&size))?;
    Error::UNSUPPORTED_ALIGNMENT.unless(alignment == 0 || alignment.is_power_of_two())?;
    let owner = device.filter(|_| kind == Kind::Device).map(|device| device.index);
    answer(out, or_refuse(Allocation::create(Label { kind, owner, size }, alignment, device)))
}

#[unsafe(no_mangle)]
extern "C" fn zeMemAllocDevice(
    _: &Context,
    _desc: usize,
    size: usize,
    alignment: usize,
    device: &'static Device,
    out: Out<usize>,
) -> Status {
    allocate(Kind::Device, size, alignment, Some(device), out)
}

#[unsafe(no_mangle)]
extern "C" fn zeMemAllocHost(
    _: &Context,
    _desc: usize,
    size: usize,
    alignment: usize,
    out: Out<usize>,
) -> Status {
    allocate(Kind::Host, size, alignment, None, out)
}

#[unsafe(no_mangle)]
extern "C" fn zeMemAllocShared(
    _: &Context,
    _device_desc: usize,
    _host_desc: usize,
    size: usize,
    alignment: usize,
    device: Option<&'static Device>,
    out: Out<usize>,
) -> Status {
    allocate(Kind::Shared, size, alignment, device, out)
}

#[unsafe(no_mangle)]
extern "C" fn zeMemFree(_: &Context, address: usize) -> Status {
    let allocation = Allocation::find(address).ok_or(Error::INVALID_ARGUMENT)?;
    Error::INVALID_ARGUMENT.unless(!allocation.is_imported())?;
    if let Some(export) = lock(&EXPORTS).remove(&allocation.id) {
        export.close();
    }
    allocation.release();
    Ok(())
}

/// Every free is deferred until the submitted commands have run, which satisfies either policy.
#[unsafe(no_mangle)]
extern "C" fn zeMemFreeExt(context: &Context, _policy: usize, address: usize) -> Status {
    zeMemFree(context, address)
}

/// An address outside every allocation is no error: its type is `ZE_MEMORY_TYPE_UNKNOWN`.
#[unsafe(no_mangle)]
extern "C" fn zeMemGetAllocProperties(
    _: &Context,
    address: usize,
    out: &mut ze_memory_allocation_properties_t,
    device: Option<Out<Option<&Device>>>,
) -> Status {
    let allocation = Allocation::find(address);
    let allocation = allocation.as_ref();
    out.r#type = allocation.map_or(0, |allocation| allocation.label.kind as u32);
    out.id = allocation.map_or(0, |allocation| allocation.id);
    out.pageSize = allocation.map_or(0, |_| PAGE_BYTES as u64);
    if let Some(device) = device {
        device.write(allocation.and_then(|allocation| allocation.device));
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn zeMemGetAddressRange(
    _: &Context,
    address: usize,
    start: Option<Out<usize>>,
    size: Option<Out<usize>>,
) -> Status {
    let allocation = Allocation::find(address).ok_or(Error::UNKNOWN)?;
    if let Some(start) = start {
        start.write(allocation.start);
    }
    if let Some(size) = size {
        size.write(allocation.label.size);
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn zeMemGetIpcHandle(_: &Context, address: usize, out: Out<IpcHandle>) -> Status {
    let allocation = Allocation::find(address).ok_or(Error::INVALID_ARGUMENT)?;
    let file = allocation.file.as_ref().ok_or(Error::INVALID_ARGUMENT)?;
    let mut exports = lock(&EXPORTS);
    let known = exports.remove(&allocation.id).filter(Export::is_open);
    let mut export = known.unwrap_or_else(|| or_refuse(Export::of(file)));
    export.references += 1;
    out.write(IpcHandle::new(export.fd));
    exports.insert(allocation.id, export);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn zeMemPutIpcHandle(_: &Context, handle: IpcHandle) -> Status {
    let is_last_reference = |_: &u64, export: &mut Export| {
        let is_this = export.fd == handle.fd && export.is_open();
        export.references -= usize::from(is_this);
        export.references == 0
    };
    lock(&EXPORTS).extract_if(.., is_last_reference).for_each(|(_, export)| export.close());
    Ok(())
}

/// The descriptor stays the caller's.
#[unsafe(no_mangle)]
extern "C" fn zeMemOpenIpcHandle(
    _: &Context,
    device: &'static Device,
    handle: IpcHandle,
    _flags: u32,
    out: Out<usize>,
) -> Status {
    let label = Label::of(handle.fd).ok_or(Error::INVALID_ARGUMENT)?;
    // SAFETY: the descriptor is open, since it has a label.
    let file = unsafe { BorrowedFd::borrow_raw(handle.fd) };
    answer(out, or_refuse(Allocation::open(file, label, device)))
}

#[unsafe(no_mangle)]
extern "C" fn zeMemCloseIpcHandle(_: &Context, address: usize) -> Status {
    let allocation = Allocation::find(address).ok_or(Error::INVALID_ARGUMENT)?;
    Error::INVALID_ARGUMENT.unless(allocation.is_imported())?;
    allocation.release();
    Ok(())
}
