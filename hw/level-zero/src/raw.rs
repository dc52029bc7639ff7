//! The part of `ze_api.h` that this crate uses, under the header's own names.

#![allow(missing_docs, non_camel_case_types, non_snake_case)]

use std::ffi::{c_char, c_void};

use libloading::Library;

pub use crate::structures::*;

pub type ze_result_t = u32;
/// A driver, device, context, command queue, command list, event or fence.
pub type ze_handle_t = *mut c_void;

macro_rules! constants {
    ($($name:ident = $value:expr,)*) => {
        $(pub const $name: u32 = $value;)*

        /// Every constant by name, to be held against the header.
        pub const CONSTANTS: &[(&str, u32)] = &[$((stringify!($name), $name)),*];
    };
}

constants! {
    ZE_RESULT_SUCCESS = 0,
    ZE_RESULT_NOT_READY = 1,
    ZE_RESULT_ERROR_DEVICE_LOST = 0x7000_0001,
    ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY = 0x7000_0002,
    ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY = 0x7000_0003,
    ZE_RESULT_ERROR_DEVICE_REQUIRES_RESET = 0x7000_0006,
    ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS = 0x7001_0000,
    ZE_RESULT_ERROR_DEPENDENCY_UNAVAILABLE = 0x7002_0000,
    ZE_RESULT_ERROR_UNINITIALIZED = 0x7800_0001,
    ZE_RESULT_ERROR_UNSUPPORTED_VERSION = 0x7800_0002,
    ZE_RESULT_ERROR_UNSUPPORTED_FEATURE = 0x7800_0003,
    ZE_RESULT_ERROR_INVALID_ARGUMENT = 0x7800_0004,
    ZE_RESULT_ERROR_UNSUPPORTED_SIZE = 0x7800_0009,
    ZE_RESULT_ERROR_UNKNOWN = 0x7fff_fffe,
    ZE_INIT_FLAG_GPU_ONLY = 1,
    ZE_DEVICE_TYPE_GPU = 1,
    ZE_DEVICE_PROPERTY_FLAG_INTEGRATED = 1,
    ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE = 1,
    ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY = 2,
    ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS = 2,
}

macro_rules! functions {
    ($($name:ident($($parameter:ident: $type:ty),* $(,)?);)*) => {
        /// The loader's entry points. One that it doesn't export is `None`.
        #[derive(Debug)]
        pub struct Api {
            $(pub $name: Option<unsafe extern "C" fn($($parameter: $type),*) -> ze_result_t>,)*
        }

        impl Api {
            /// Looks up every entry point.
            ///
            /// # Safety
            ///
            /// `library` must be a Level Zero loader.
            pub unsafe fn load(library: &'static Library) -> Self {
                Self {
                    // SAFETY: a loader's symbols have the header's types, and it stays loaded.
                    $($name: unsafe { library.get(stringify!($name)) }.ok().map(|found| *found),)*
                }
            }
        }
    };
}

functions! {
    zeInit(flags: u32);
    zeDriverGet(count: *mut u32, drivers: *mut ze_handle_t);
    zeDriverGetProperties(driver: ze_handle_t, properties: *mut ze_driver_properties_t);
    zeDriverGetExtensionFunctionAddress(driver: ze_handle_t, name: *const c_char, function: *mut *mut c_void);
    zeDeviceGet(driver: ze_handle_t, count: *mut u32, devices: *mut ze_handle_t);
    zeDeviceGetProperties(device: ze_handle_t, properties: *mut ze_device_properties_t);
    zeDeviceGetMemoryProperties(
        device: ze_handle_t,
        count: *mut u32,
        properties: *mut ze_device_memory_properties_t,
    );
    zeDeviceGetCommandQueueGroupProperties(
        device: ze_handle_t,
        count: *mut u32,
        properties: *mut ze_command_queue_group_properties_t,
    );
    zeDevicePciGetPropertiesExt(device: ze_handle_t, properties: *mut ze_pci_ext_properties_t);
    zeDeviceCanAccessPeer(device: ze_handle_t, peer: ze_handle_t, value: *mut u8);
    zeContextCreate(driver: ze_handle_t, desc: *const ze_context_desc_t, context: *mut ze_handle_t);
    zeContextDestroy(context: ze_handle_t);
    zeMemAllocDevice(
        context: ze_handle_t,
        desc: *const ze_device_mem_alloc_desc_t,
        size: usize,
        alignment: usize,
        device: ze_handle_t,
        pointer: *mut *mut c_void,
    );
    zeMemAllocHost(
        context: ze_handle_t,
        desc: *const ze_host_mem_alloc_desc_t,
        size: usize,
        alignment: usize,
        pointer: *mut *mut c_void,
    );
    zeMemFree(context: ze_handle_t, pointer: *mut c_void);
    zeCommandQueueCreate(
        context: ze_handle_t,
        device: ze_handle_t,
        desc: *const ze_command_queue_desc_t,
        queue: *mut ze_handle_t,
    );
    zeCommandQueueExecuteCommandLists(
        queue: ze_handle_t,
        count: u32,
        lists: *mut ze_handle_t,
        fence: ze_handle_t,
    );
    zeCommandQueueSynchronize(queue: ze_handle_t, timeout_nanos: u64);
    zeCommandQueueDestroy(queue: ze_handle_t);
    zeCommandListCreate(
        context: ze_handle_t,
        device: ze_handle_t,
        desc: *const ze_command_list_desc_t,
        list: *mut ze_handle_t,
    );
    zeCommandListAppendMemoryCopy(
        list: ze_handle_t,
        destination: *mut c_void,
        source: *const c_void,
        size: usize,
        signal: ze_handle_t,
        wait_count: u32,
        waits: *mut ze_handle_t,
    );
    zeCommandListClose(list: ze_handle_t);
    zeCommandListDestroy(list: ze_handle_t);
}
