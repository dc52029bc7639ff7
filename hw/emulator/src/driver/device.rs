//! The GPUs, and what they say about themselves.

use std::env;
use std::sync::LazyLock;

use super::abi::{Out, Status, answer, c_name, describe, list_of, properties_of, version};
use super::init::Driver;
use super::structures::*;
use super::{has_fault, machine, os};
use crate::Fault;

const NAME: &str = "Intel(R) Arc(TM) Pro B60 Graphics (emulated)";
const VENDOR_ID: u16 = 0x8086;
const DEVICE_ID: u16 = 0xe211;
/// Battlemage G21, as architecture 20, release 1.
const IP_VERSION: u32 = 0x0500_4000;
const MEMORY_BYTES: u64 = 23256 << 20;
pub const MAX_ALLOCATION_BYTES: usize = 22 << 30;
pub const MAX_GROUP_SIZE: u32 = 1024;
pub const MAX_SUBGROUP_SIZE: u32 = 32;
/// How many sub-groups can be under way at once: the slices, subslices, EUs and threads below.
pub const HARDWARE_THREADS: u64 = 5 * 4 * 8 * 8;

const DEVICE_TYPE_GPU: u32 = 1;
const STRUCTURE_TYPE_DEVICE_IP_VERSION: u32 = 0x1_000f;
const STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2: u32 = 0x2_0006;
const MODULES_WITH_FP16_FP64_AND_INT64_ATOMICS: u32 = 0b111;
const ALL_IEEE_FEATURES: u32 = 0b11_1111;
const READ_WRITE_AND_ATOMIC: u32 = 0b11;
const ENGINE_COMPUTES: u32 = 0b001;
const ENGINE_COPIES: u32 = 0b010;
const ENGINE_COOPERATES: u32 = 0b100;

/// The flags and the longest fill pattern of each group of engines.
pub const ENGINE_GROUPS: [(u32, usize); 2] =
    [(ENGINE_COMPUTES | ENGINE_COPIES | ENGINE_COOPERATES, 128), (ENGINE_COPIES, 1)];

/// One GPU. Its address is also its handle as a Sysman device and as a fabric vertex.
pub struct Device {
    /// Its place in the machine, which is the same in every process.
    pub index: u32,
}

/// The GPUs that `ZE_AFFINITY_MASK` leaves to this process.
pub fn visible() -> &'static [Device] {
    static DEVICES: LazyLock<Vec<Device>> = LazyLock::new(|| {
        let mask = env::var("ZE_AFFINITY_MASK").unwrap_or_default();
        let is_listed = |index: &u32| mask.split(',').any(|item| item.trim().parse() == Ok(*index));
        let indices = (0..machine().gpus).filter(|index| mask.is_empty() || is_listed(index));
        indices.map(|index| Device { index }).collect()
    });
    &DEVICES
}

impl Device {
    pub fn pci_address(&self) -> PciAddress {
        PciAddress { domain: 0, bus: 0x18 + 4 * self.index, device: 0, function: 0 }
    }

    /// Intel's driver makes it from the PCI ids and the address.
    pub fn uuid(&self) -> [u8; 16] {
        let mut uuid = [0; 16];
        uuid[0..2].copy_from_slice(&VENDOR_ID.to_le_bytes());
        uuid[2..4].copy_from_slice(&DEVICE_ID.to_le_bytes());
        uuid[8] = self.pci_address().bus as u8;
        uuid
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn zeDeviceGet(_: &Driver, count: &mut u32, out: *mut &Device) -> Status {
    let devices: Vec<_> = visible().iter().collect();
    // SAFETY: the caller gives room for `count` handles.
    unsafe { list_of(count, out, &devices) }
}

#[unsafe(no_mangle)]
extern "C" fn zeDeviceGetProperties(device: &Device, out: &mut ze_device_properties_t) -> Status {
    if let Some(extension) = out.header.extension(STRUCTURE_TYPE_DEVICE_IP_VERSION) {
        // SAFETY: the header says what structure it starts.
        unsafe { (*extension.cast::<ze_device_ip_version_ext_t>()).ipVersion = IP_VERSION };
    }
    // The timer ticks every nanosecond. Version 1.2 gives its frequency, and not its period.
    let gives_frequency = out.header.stype == STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2;
    let properties = ze_device_properties_t {
        r#type: DEVICE_TYPE_GPU,
        vendorId: VENDOR_ID.into(),
        deviceId: DEVICE_ID.into(),
        coreClockRate: 2400,
        maxMemAllocSize: MAX_ALLOCATION_BYTES as u64,
        maxHardwareContexts: 65536,
        numThreadsPerEU: 8,
        physicalEUSimdWidth: 16,
        numEUsPerSubslice: 8,
        numSubslicesPerSlice: 4,
        numSlices: 5,
        timerResolution: if gives_frequency { 1_000_000_000 } else { 1 },
        timestampValidBits: 64,
        kernelTimestampValidBits: 64,
        uuid: device.uuid(),
        name: c_name(NAME),
        ..Default::default()
    };
    describe(out, properties)
}

#[unsafe(no_mangle)]
extern "C" fn zeDeviceGetComputeProperties(
    _: &Device,
    out: &mut ze_device_compute_properties_t,
) -> Status {
    let properties = ze_device_compute_properties_t {
        maxTotalGroupSize: MAX_GROUP_SIZE,
        maxGroupSizeX: MAX_GROUP_SIZE,
        maxGroupSizeY: MAX_GROUP_SIZE,
        maxGroupSizeZ: MAX_GROUP_SIZE,
        maxGroupCountX: u32::MAX,
        maxGroupCountY: u32::MAX,
        maxGroupCountZ: u32::MAX,
        maxSharedLocalMemory: 128 << 10,
        numSubGroupSizes: 2,
        subGroupSizes: [16, MAX_SUBGROUP_SIZE, 0, 0, 0, 0, 0, 0],
        ..Default::default()
    };
    describe(out, properties)
}

#[unsafe(no_mangle)]
extern "C" fn zeDeviceGetModuleProperties(
    _: &Device,
    out: &mut ze_device_module_properties_t,
) -> Status {
    let properties = ze_device_module_properties_t {
        spirvVersionSupported: version(1, 5),
        flags: MODULES_WITH_FP16_FP64_AND_INT64_ATOMICS,
        fp16flags: ALL_IEEE_FEATURES,
        fp32flags: ALL_IEEE_FEATURES,
        fp64flags: ALL_IEEE_FEATURES,
        maxArgumentsSize: 2048,
        ..Default::default()
    };
    describe(out, properties)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zeDeviceGetMemoryProperties(
    _: &Device,
    count: &mut u32,
    out: *mut ze_device_memory_properties_t,
) -> Status {
    if has_fault(Fault::SilentQueries) {
        return Ok(());
    }
    let memory = ze_device_memory_properties_t {
        maxBusWidth: 64,
        totalSize: MEMORY_BYTES,
        name: c_name("DDR"),
        ..Default::default()
    };
    // SAFETY: the caller passes `count` structures.
    unsafe { properties_of(count, out, &[memory]) }
}

#[unsafe(no_mangle)]
extern "C" fn zeDeviceGetMemoryAccessProperties(
    _: &Device,
    out: &mut ze_device_memory_access_properties_t,
) -> Status {
    let properties = ze_device_memory_access_properties_t {
        hostAllocCapabilities: READ_WRITE_AND_ATOMIC,
        deviceAllocCapabilities: READ_WRITE_AND_ATOMIC,
        sharedSingleDeviceAllocCapabilities: READ_WRITE_AND_ATOMIC,
        ..Default::default()
    };
    describe(out, properties)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zeDeviceGetCacheProperties(
    _: &Device,
    count: &mut u32,
    out: *mut ze_device_cache_properties_t,
) -> Status {
    let cache = ze_device_cache_properties_t { cacheSize: 18 << 20, ..Default::default() };
    // SAFETY: the caller passes `count` structures.
    unsafe { properties_of(count, out, &[cache]) }
}

/// All zeros, which says that there are no images.
#[unsafe(no_mangle)]
extern "C" fn zeDeviceGetImageProperties(
    _: &Device,
    out: &mut ze_device_image_properties_t,
) -> Status {
    describe(out, Default::default())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zeDeviceGetCommandQueueGroupProperties(
    _: &Device,
    count: &mut u32,
    out: *mut ze_command_queue_group_properties_t,
) -> Status {
    let groups =
        ENGINE_GROUPS.map(|(flags, longest_pattern)| ze_command_queue_group_properties_t {
            flags,
            maxMemoryFillPatternSize: longest_pattern,
            numQueues: 1,
            ..Default::default()
        });
    // SAFETY: the caller passes `count` structures.
    unsafe { properties_of(count, out, &groups) }
}

#[unsafe(no_mangle)]
extern "C" fn zeDeviceGetGlobalTimestamps(_: &Device, host: Out<u64>, device: Out<u64>) -> Status {
    let now = os::monotonic_nanos();
    host.write(now);
    answer(device, now)
}

#[unsafe(no_mangle)]
extern "C" fn zeDeviceGetStatus(_: &Device) -> Status {
    Ok(())
}
