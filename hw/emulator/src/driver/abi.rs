//! The types of `ze_api.h`, and the calling conventions that many entry points share.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use super::structures::Extensible;

/// A `ze_result_t`: Rust lays `Ok(())` out as 0, which is `ZE_RESULT_SUCCESS`.
pub type Status = Result<(), Error>;

/// A `ze_result_t` other than success.
#[repr(transparent)]
#[derive(Clone, Copy, Debug)]
pub struct Error(NonZeroU32);

impl Error {
    pub const NOT_READY: Self = Self::new(1);
    pub const UNINITIALIZED: Self = Self::new(0x7800_0001);
    pub const UNSUPPORTED_FEATURE: Self = Self::new(0x7800_0003);
    pub const INVALID_ARGUMENT: Self = Self::new(0x7800_0004);
    pub const INVALID_SIZE: Self = Self::new(0x7800_0008);
    pub const UNSUPPORTED_SIZE: Self = Self::new(0x7800_0009);
    pub const UNSUPPORTED_ALIGNMENT: Self = Self::new(0x7800_000a);
    pub const INVALID_KERNEL_NAME: Self = Self::new(0x7800_0011);
    pub const INVALID_GROUP_SIZE_DIMENSION: Self = Self::new(0x7800_0013);
    pub const INVALID_KERNEL_ARGUMENT_INDEX: Self = Self::new(0x7800_0015);
    pub const INVALID_COMMAND_LIST_TYPE: Self = Self::new(0x7800_0019);
    pub const UNKNOWN: Self = Self::new(0x7fff_fffe);

    const fn new(code: u32) -> Self {
        Self(NonZeroU32::new(code).expect("0 is success"))
    }

    /// Fails with this error unless `condition` holds.
    pub fn unless(self, condition: bool) -> Status {
        if condition { Ok(()) } else { Err(self) }
    }
}

/// A parameter that receives a result.
pub type Out<'a, T> = &'a mut MaybeUninit<T>;

/// Stores the result of a call that has succeeded.
pub fn answer<T>(out: Out<T>, value: T) -> Status {
    out.write(value);
    Ok(())
}

/// Answers a query for a list. With no room given, the caller learns how many items there are.
/// Otherwise `fill` is called for as many as fit.
///
/// # Safety
///
/// `out` is null, or points to `count` items.
pub unsafe fn enumerate<T>(
    count: &mut u32,
    out: *mut T,
    available: usize,
    mut fill: impl FnMut(usize, *mut T),
) -> Status {
    if *count == 0 || out.is_null() {
        *count = available as u32;
        return Ok(());
    }
    *count = (*count).min(available as u32);
    for index in 0..*count as usize {
        // SAFETY: the index is below the caller's count.
        fill(index, unsafe { out.add(index) });
    }
    Ok(())
}

/// [`enumerate`] for items that are written whole, such as handles.
///
/// # Safety
///
/// `out` is null, or points to room for `count` items.
pub unsafe fn list_of<T: Copy>(count: &mut u32, out: *mut T, items: &[T]) -> Status {
    // SAFETY: the caller vouches for the room.
    unsafe { enumerate(count, out, items.len(), |index, item| item.write(items[index])) }
}

/// [`enumerate`] for properties, whose headers belong to the caller.
///
/// # Safety
///
/// `out` is null, or points to `count` structures.
pub unsafe fn properties_of<T: Extensible>(count: &mut u32, out: *mut T, items: &[T]) -> Status {
    // SAFETY: the caller vouches for the structures.
    unsafe { enumerate(count, out, items.len(), |index, item| (*item).set(items[index])) }
}

/// An array parameter, which may be null if it is empty.
///
/// # Safety
///
/// `items` points to `count` items that outlive the result.
pub unsafe fn array<'a, T>(items: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller vouches for the items.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(items, count) } }
}

/// When a wait of `nanos` ends. The largest value means never.
pub fn deadline(nanos: u64) -> Option<Instant> {
    (nanos != u64::MAX).then(|| Instant::now() + Duration::from_nanos(nanos))
}

/// `ZE_MAKE_VERSION`.
pub const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}

/// `text` as a C string in an array.
pub fn c_name<const N: usize>(text: &str) -> [u8; N] {
    let mut name = [0; N];
    name[..text.len()].copy_from_slice(text.as_bytes());
    name
}

/// An IPC handle, of memory or of an event pool. As in Intel's driver it starts with a file
/// descriptor. oneCCL hands that to the other process, and drops the rest.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct IpcHandle {
    pub fd: c_int,
    rest: [u8; 60],
}

impl IpcHandle {
    pub fn new(fd: c_int) -> Self {
        Self { fd, rest: [0; 60] }
    }
}

/// Stores the properties that a query asked for.
pub fn describe<T: Extensible>(out: &mut T, value: T) -> Status {
    out.set(value);
    Ok(())
}
