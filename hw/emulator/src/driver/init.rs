//! The one driver: its versions, its extensions and its contexts.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;

use super::abi::{Error, Out, Status, answer, c_name, describe, list_of, version};
use super::loader::no_ops;
use super::structures::{ze_driver_ipc_properties_t, ze_driver_properties_t};
use super::{device, event, has_fault, os};
use crate::Fault;

pub const API_VERSION: u32 = version(1, 13);

/// SYCL chooses code paths by the driver's version. This is that of Intel's driver of late 2025,
/// in its packed form and as text.
const DRIVER_VERSION: u32 = 0x0103_0000 + 35563;
const DRIVER_VERSION_TEXT: &str = "1.13.35563+7";

const EXTENSIONS: [&str; 7] = [
    "ZE_experimental_event_pool_counter_based",
    "ZE_experimental_global_offset",
    "ZE_experimental_immediate_command_list_append",
    "ZE_experimental_module_program",
    "ZE_extension_device_ip_version",
    "ZE_extension_pci_properties",
    "ZE_intel_get_driver_version_string",
];

const IPC_OF_MEMORY_AND_EVENT_POOLS: u32 = 0b11;

/// It holds nothing, but needs an address.
pub struct Driver(#[expect(dead_code)] u8);

pub static DRIVER: Driver = Driver(0);

/// It holds nothing, since all contexts share one address space, but each needs an address.
pub struct Context(#[expect(dead_code)] u8);

/// A `ze_driver_extension_properties_t`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Extension {
    name: [u8; 256],
    version: u32,
}

#[unsafe(no_mangle)]
pub extern "C" fn zeInit(_flags: u32) -> Status {
    // Each allocation holds a file descriptor, which on a real GPU it doesn't.
    os::raise_file_limit();
    Error::UNINITIALIZED.unless(!device::visible().is_empty())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zeInitDrivers(count: &mut u32, out: *mut &Driver, _kinds: usize) -> Status {
    zeInit(0)?;
    // SAFETY: the caller gives room for `count` handles.
    unsafe { zeDriverGet(count, out) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn zeDriverGet(count: &mut u32, out: *mut &Driver) -> Status {
    // SAFETY: the caller gives room for `count` handles.
    unsafe { list_of(count, out, &[&DRIVER]) }
}

#[unsafe(no_mangle)]
extern "C" fn zeDriverGetApiVersion(_: &Driver, out: Out<u32>) -> Status {
    answer(out, API_VERSION)
}

#[unsafe(no_mangle)]
extern "C" fn zeDriverGetProperties(_: &Driver, out: &mut ze_driver_properties_t) -> Status {
    if has_fault(Fault::SilentQueries) {
        return Ok(());
    }
    describe(out, ze_driver_properties_t { driverVersion: DRIVER_VERSION, ..Default::default() })
}

#[unsafe(no_mangle)]
extern "C" fn zeDriverGetIpcProperties(_: &Driver, out: &mut ze_driver_ipc_properties_t) -> Status {
    out.flags = IPC_OF_MEMORY_AND_EVENT_POOLS;
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zeDriverGetExtensionProperties(
    _: &Driver,
    count: &mut u32,
    out: *mut Extension,
) -> Status {
    let extensions =
        EXTENSIONS.map(|name| Extension { name: c_name(name), version: version(1, 0) });
    // SAFETY: the caller gives room for `count` extensions.
    unsafe { list_of(count, out, &extensions) }
}

/// Callers probe for extensions, so one that is missing is an error and no refusal.
#[unsafe(no_mangle)]
unsafe extern "C" fn zeDriverGetExtensionFunctionAddress(
    _: &Driver,
    name: *const c_char,
    out: Out<*const c_void>,
) -> Status {
    // SAFETY: the caller passes a C string.
    let function = match unsafe { CStr::from_ptr(name) }.to_bytes() {
        b"zeIntelGetDriverVersionString" => driver_version_text as *const c_void,
        b"zexCounterBasedEventCreate2" => event::create_counter_based as *const c_void,
        _ => ptr::null(),
    };
    out.write(function);
    Error::INVALID_ARGUMENT.unless(!function.is_null())
}

/// Without a buffer, it gives the text's length. The text gets no terminator.
unsafe extern "C" fn driver_version_text(_: &Driver, buffer: *mut u8, len: &mut usize) -> Status {
    if buffer.is_null() {
        *len = DRIVER_VERSION_TEXT.len();
    } else {
        let len = DRIVER_VERSION_TEXT.len().min(*len);
        // SAFETY: the caller gives room for `len` bytes.
        unsafe { buffer.copy_from(DRIVER_VERSION_TEXT.as_ptr(), len) };
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn zeContextCreate(_: &Driver, _desc: usize, out: Out<Box<Context>>) -> Status {
    answer(out, Box::new(Context(0)))
}

/// It belongs to the driver, and the application must not destroy it.
#[unsafe(no_mangle)]
extern "C" fn zeDriverGetDefaultContext(_: &Driver) -> &'static Context {
    static DEFAULT: Context = Context(0);
    &DEFAULT
}

#[unsafe(no_mangle)]
extern "C" fn zeContextDestroy(_: Box<Context>) -> Status {
    Ok(())
}

// Memory is always resident and coherent.
no_ops! { zeContextMakeMemoryResident zeContextEvictMemory zeContextSystemBarrier }
