//! The descriptors and properties of `ze_api.h` and `zes_api.h`, under the headers' names.
//!
//! The emulator links to this file, and compiles it with the standard library alone.

#![allow(dead_code, missing_docs, non_camel_case_types, non_snake_case)]

use std::ffi::c_char;

/// The start of every descriptor and of every set of properties.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Header {
    pub stype: u32,
    next: *mut Header,
}

impl Header {
    /// The structure of type `stype` that the caller has chained to this one.
    pub fn extension(&self, stype: u32) -> Option<*mut Self> {
        let mut next = self.next;
        // SAFETY: only callers link headers, and their chains end with null.
        while let Some(header) = unsafe { next.as_ref() } {
            if header.stype == stype {
                return Some(next);
            }
            next = header.next;
        }
        None
    }
}

/// A structure that starts with a [`Header`].
pub trait Extensible: Copy {
    /// Takes every field from `value`, but for the header.
    fn set(&mut self, value: Self);
}

/// Each structure's name comes with its `stype`, if the bindings pass it to a driver.
macro_rules! structures {
    ($($name:ident $(= $stype:literal)? { $($field:ident: $type:ty),* $(,)? })*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub struct $name {
                pub header: Header,
                $(pub $field: $type,)*
            }

            impl Default for $name {
                /// All zeros but for `stype`.
                fn default() -> Self {
                    let header = Header { stype: 0 $(+ $stype)?, next: std::ptr::null_mut() };
                    // SAFETY: the fields are integers and raw pointers, for which zero is valid.
                    Self { header, ..unsafe { std::mem::zeroed() } }
                }
            }

            impl Extensible for $name {
                fn set(&mut self, value: Self) {
                    *self = Self { header: self.header, ..value };
                }
            }
        )*

        #[cfg(test)]
        const LAYOUTS: &[tests::Layout] = &[$(tests::Layout {
            name: stringify!($name),
            stype: 0 $(+ $stype)?,
            size: size_of::<$name>(),
            fields: &[
                $((stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>())),*
            ],
        }),*];
    };
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PciAddress {
    pub domain: u32,
    pub bus: u32,
    pub device: u32,
    pub function: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct PciSpeed {
    pub generation: i32,
    pub lanes: i32,
    pub bytes_per_second: i64,
}

structures! {
    ze_driver_properties_t = 0x1 { uuid: [u8; 16], driverVersion: u32 }
    ze_driver_ipc_properties_t { flags: u32 }
    ze_device_properties_t = 0x3 {
        r#type: u32,
        vendorId: u32,
        deviceId: u32,
        flags: u32,
        subdeviceId: u32,
        coreClockRate: u32,
        maxMemAllocSize: u64,
        maxHardwareContexts: u32,
        maxCommandQueuePriority: u32,
        numThreadsPerEU: u32,
        physicalEUSimdWidth: u32,
        numEUsPerSubslice: u32,
        numSubslicesPerSlice: u32,
        numSlices: u32,
        timerResolution: u64,
        timestampValidBits: u32,
        kernelTimestampValidBits: u32,
        uuid: [u8; 16],
        name: [u8; 256],
    }
    ze_device_ip_version_ext_t { ipVersion: u32 }
    ze_device_compute_properties_t {
        maxTotalGroupSize: u32,
        maxGroupSizeX: u32,
        maxGroupSizeY: u32,
        maxGroupSizeZ: u32,
        maxGroupCountX: u32,
        maxGroupCountY: u32,
        maxGroupCountZ: u32,
        maxSharedLocalMemory: u32,
        numSubGroupSizes: u32,
        subGroupSizes: [u32; 8],
    }
    ze_device_module_properties_t {
        spirvVersionSupported: u32,
        flags: u32,
        fp16flags: u32,
        fp32flags: u32,
        fp64flags: u32,
        maxArgumentsSize: u32,
        printfBufferSize: u32,
        nativeKernelSupported: [u8; 16],
    }
    ze_device_memory_properties_t = 0x7 {
        flags: u32,
        maxClockRate: u32,
        maxBusWidth: u32,
        totalSize: u64,
        name: [u8; 256],
    }
    ze_device_memory_access_properties_t {
        hostAllocCapabilities: u32,
        deviceAllocCapabilities: u32,
        sharedSingleDeviceAllocCapabilities: u32,
        sharedCrossDeviceAllocCapabilities: u32,
        sharedSystemAllocCapabilities: u32,
    }
    ze_device_cache_properties_t { flags: u32, cacheSize: usize }
    ze_device_image_properties_t {
        maxImageDims1D: u32,
        maxImageDims2D: u32,
        maxImageDims3D: u32,
        maxImageBufferSize: u64,
        maxImageArraySlices: u32,
        maxSamplers: u32,
        maxReadImageArgs: u32,
        maxWriteImageArgs: u32,
    }
    ze_device_p2p_properties_t { flags: u32 }
    ze_pci_ext_properties_t = 0x1_0008 { address: PciAddress, maxSpeed: PciSpeed }
    zes_pci_properties_t {
        address: PciAddress,
        maxSpeed: PciSpeed,
        haveBandwidthCounters: u8,
        havePacketCounters: u8,
        haveReplayCounters: u8,
    }
    ze_command_queue_group_properties_t = 0x6 {
        flags: u32,
        maxMemoryFillPatternSize: usize,
        numQueues: u32,
    }
    ze_command_queue_desc_t = 0xe { ordinal: u32, index: u32, flags: u32, mode: u32, priority: u32 }
    ze_command_list_desc_t = 0xf { commandQueueGroupOrdinal: u32, flags: u32 }
    ze_context_desc_t = 0xd { flags: u32 }
    ze_device_mem_alloc_desc_t = 0x15 { flags: u32, ordinal: u32 }
    ze_host_mem_alloc_desc_t = 0x16 { flags: u32 }
    ze_fence_desc_t { flags: u32 }
    ze_event_pool_desc_t { flags: u32, count: u32 }
    ze_event_desc_t { index: u32, signal: u32, wait: u32 }
    ze_memory_allocation_properties_t { r#type: u32, id: u64, pageSize: u64 }
    ze_module_desc_t {
        format: u32,
        inputSize: usize,
        pInputModule: *const u8,
        pBuildFlags: *const c_char,
        pConstants: *const (),
    }
    ze_module_program_exp_desc_t {
        count: u32,
        inputSizes: *const usize,
        pInputModules: *const *const u8,
        pBuildFlags: *const *const c_char,
        pConstants: *const *const (),
    }
    ze_module_properties_t { flags: u32 }
    ze_kernel_desc_t { flags: u32, pKernelName: *const c_char }
    ze_kernel_properties_t {
        numKernelArgs: u32,
        requiredGroupSizeX: u32,
        requiredGroupSizeY: u32,
        requiredGroupSizeZ: u32,
        requiredNumSubGroups: u32,
        requiredSubgroupSize: u32,
        maxSubgroupSize: u32,
        maxNumSubgroups: u32,
        localMemSize: u32,
        privateMemSize: u32,
        spillMemSize: u32,
        uuid: [u8; 32],
    }
}

#[cfg(test)]
mod tests {
    use std::fmt::Write;
    use std::process::Command;

    pub struct Layout {
        pub name: &'static str,
        pub stype: u32,
        pub size: usize,
        /// Each field's name, offset and size.
        pub fields: &'static [(&'static str, usize, usize)],
    }

    #[test]
    #[ignore = "needs a C compiler and the Level Zero headers"]
    fn layouts_are_the_headers() {
        let mut program = String::from("#include <level_zero/zes_api.h>\n");
        let mut require = |claim| writeln!(program, "_Static_assert({claim}, \"\");").unwrap();
        for &Layout { name, stype, size, fields } in super::LAYOUTS {
            // Debian 12's headers are older than this extension.
            if name == "ze_device_ip_version_ext_t" {
                continue;
            }
            require(format!("sizeof({name}) == {size}"));
            if stype != 0 {
                let constant = name["ze_".len()..name.len() - "_t".len()].to_uppercase();
                require(format!("ZE_STRUCTURE_TYPE_{constant} == {stype}"));
            }
            for (field, offset, size) in fields {
                let field = field.trim_start_matches("r#");
                require(format!("offsetof({name}, {field}) == {offset}"));
                require(format!("sizeof((({name} *)0)->{field}) == {size}"));
            }
        }
        let source = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
        std::fs::write(&source, program).unwrap();
        let output = Command::new("cc").arg("-fsyntax-only").arg(source.path()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
