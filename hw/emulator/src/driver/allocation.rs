//! Allocations, and the table that finds one by address.
//!
//! Each is a file in memory, so that another process can map it. The application knows device
//! memory by addresses that no process can map, as with Intel's driver. So the host faults on them,
//! and libraries that probe an address can tell that it isn't the host's.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::device::Device;
use super::os::{self, Mapping};
use super::{lock, topology};

pub const PAGE_BYTES: usize = 64 << 10;

/// Added to the address at which device memory is mapped, it gives the application's address.
const DEVICE_ADDRESSES: usize = 0xff00_0000_0000_0000;

/// The live allocations, by their first address.
static TABLE: Mutex<BTreeMap<usize, Arc<Allocation>>> = Mutex::new(BTreeMap::new());

/// A `ze_memory_type_t`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Host = 1,
    Device = 2,
    Shared = 3,
}

/// What a process must know to map an allocation. It travels as the name of the allocation's file,
/// since only a descriptor of that file reaches the other process.
#[derive(Clone, Copy)]
pub struct Label {
    pub kind: Kind,
    /// The index of the GPU that holds it, if it is device memory.
    pub owner: Option<u32>,
    /// The size that was asked for.
    pub size: usize,
}

impl Label {
    fn to_name(self) -> String {
        let place = match (self.kind, self.owner) {
            (Kind::Device, Some(owner)) => owner.to_string(),
            (Kind::Shared, _) => "shared".into(),
            _ => "host".into(),
        };
        format!("emulated-gpu-memory:{place}:{}", self.size)
    }

    fn from_name(name: &str) -> Option<Self> {
        let (place, size) = name.strip_prefix("emulated-gpu-memory:")?.split_once(':')?;
        let (kind, owner) = match place {
            "host" => (Kind::Host, None),
            "shared" => (Kind::Shared, None),
            owner => (Kind::Device, Some(owner.parse().ok()?)),
        };
        Some(Self { kind, owner, size: size.parse().ok()? })
    }

    /// The label of the allocation behind `fd`, if it is one.
    pub fn of(fd: c_int) -> Option<Self> {
        Self::from_name(&os::memory_file_name(fd)?)
    }

    fn mapped_bytes(self) -> usize {
        self.size.next_multiple_of(PAGE_BYTES)
    }
}

pub struct Allocation {
    pub label: Label,
    /// Never repeated within a process, although addresses are.
    pub id: u64,
    /// Its first address, for the application.
    pub start: usize,
    /// The GPU that it was allocated or opened for.
    pub device: Option<&'static Device>,
    /// The file behind it, unless it was opened from an IPC handle.
    pub file: Option<File>,
    _mapping: Mapping,
}

impl Allocation {
    /// Makes an allocation, and returns its first address.
    pub fn create(
        label: Label,
        alignment: usize,
        device: Option<&'static Device>,
    ) -> io::Result<usize> {
        let file = os::memory_file(&label.to_name(), label.mapped_bytes())?;
        let allocation = Self::map(file.as_fd(), label, alignment, device)?;
        Ok(Self { file: Some(file), ..allocation }.register())
    }

    /// Maps the allocation behind `file`, and returns its first address.
    pub fn open(file: BorrowedFd, label: Label, device: &'static Device) -> io::Result<usize> {
        let device = (label.kind != Kind::Host).then_some(device);
        Ok(Self::map(file, label, PAGE_BYTES, device)?.register())
    }

    fn map(
        file: BorrowedFd,
        label: Label,
        alignment: usize,
        device: Option<&'static Device>,
    ) -> io::Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let len = label.mapped_bytes();
        let alignment = alignment.max(PAGE_BYTES);
        let mut mapping = Mapping::reserve(len + alignment)?;
        let mut start = mapping.start.next_multiple_of(alignment);
        mapping.overlay(start, file, len)?;
        if label.kind == Kind::Device {
            start += DEVICE_ADDRESSES;
        }
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Ok(Self { label, id, start, device, file: None, _mapping: mapping })
    }

    fn register(self) -> usize {
        let start = self.start;
        lock(&TABLE).insert(start, Arc::new(self));
        start
    }

    /// The allocation whose pages hold `address`.
    pub fn find(address: usize) -> Option<Arc<Self>> {
        let table = lock(&TABLE);
        let (start, allocation) = table.range(..=address).next_back()?;
        (address - start < allocation.label.mapped_bytes()).then(|| Arc::clone(allocation))
    }

    /// Frees it. Commands that were submitted before keep its memory until they have run.
    pub fn release(&self) {
        lock(&TABLE).remove(&self.start);
    }

    pub fn is_imported(&self) -> bool {
        self.file.is_none()
    }
}

/// Bytes that an engine is about to read or write.
pub struct Span {
    /// Where the engine finds them.
    address: usize,
    pub len: usize,
    /// `None` for ordinary memory of the host.
    allocation: Option<Arc<Allocation>>,
}

impl Span {
    /// The `len` bytes at the application's `address`, as `device` reaches them. If it can't, the
    /// process aborts, as it does on a page fault of a real GPU.
    pub fn resolve(device: &Device, address: usize, len: usize) -> Self {
        let Some(allocation) = Allocation::find(address) else {
            if address >= DEVICE_ADDRESSES {
                page_fault(device, &format!("nothing is allocated at {address:#x}"));
            }
            return Self { address, len, allocation: None };
        };
        let offset = address - allocation.start;
        if len > allocation.label.mapped_bytes() - offset {
            let size = allocation.label.size;
            page_fault(device, &format!("{len} bytes at offset {offset} of {size} allocated"));
        }
        // Without peer access, the kernel moves exported memory to where the importer reaches it.
        if let Some(owner) = allocation.label.owner
            && !allocation.is_imported()
            && !topology::can_access(device.index, owner)
        {
            page_fault(device, &format!("it has no access to the memory of GPU {owner}"));
        }
        Self { address: address & !DEVICE_ADDRESSES, len, allocation: Some(allocation) }
    }

    /// All pages of the allocation that holds these bytes, with the application's address of them.
    /// Unlike a copy, a kernel can't reach the host's ordinary memory.
    #[cold]
    pub fn allocation_around(device: &Device, address: usize, len: usize) -> (usize, Self) {
        let Some(allocation) = Self::resolve(device, address, len).allocation else {
            page_fault(device, &format!("nothing is allocated at {address:#x}"));
        };
        let (start, len) = (allocation.start, allocation.label.mapped_bytes());
        (start, Self { address: start & !DEVICE_ADDRESSES, len, allocation: Some(allocation) })
    }

    pub fn pointer(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address)
    }

    /// The index of the GPU that holds these bytes, if one does.
    pub fn owner(&self) -> Option<u32> {
        self.allocation.as_ref()?.label.owner
    }
}

fn page_fault(device: &Device, cause: &str) -> ! {
    os::print_line(&format!("page fault on emulated GPU {}: {cause}", device.index));
    std::process::abort()
}
